//! Streams and events. All work is done by the time that its call returns, so they only have to be kept apart.

use std::collections::HashMap;
use std::time::Instant;

use super::{Calls, Needs::*, Request};
use crate::code::{Code, Result, require};

/// The last of the handles that stand for default streams.
const PER_THREAD_STREAM: u64 = 2;
const DISABLE_TIMING: u32 = 2;

#[derive(Default)]
pub struct Streams {
    /// With their flags.
    streams: HashMap<u64, u32>,
    events: HashMap<u64, Event>,
}

struct Event {
    is_timed: bool,
    recorded: Option<Instant>,
}

pub const CALLS: Calls = &[
    ("cudaStreamCreate", Context, |r| r.create_stream(0)),
    ("cuStreamCreate cuStreamCreateWithPriority", Context, |r| r.create_stream(r.int(1))),
    ("cudaStreamCreateWithFlags cudaStreamCreateWithPriority", Context, |r| r.create_stream(r.int(1))),
    ("cuStreamDestroy_v2 cudaStreamDestroy", Context, |r| {
        r.state.streams.streams.remove(&r.word(0)).map(drop).ok_or(Code::INVALID_HANDLE)
    }),
    ("cuStreamSynchronize cuStreamQuery cudaStreamSynchronize cudaStreamQuery", Idle, |r| {
        r.stream(r.word(0)).map(drop)
    }),
    ("cuStreamGetFlags cudaStreamGetFlags", Context, |r| r.put_int(1, r.stream(r.word(0))?)),
    ("cuStreamGetId cudaStreamGetId", Context, |r| r.stream(r.word(0)).and_then(|_| r.put_word(1, r.word(0)))),
    ("cuStreamGetCtx", Context, |r| r.current_context().and_then(|context| r.put_word(1, context))),
    // There is one priority and one device, and no stream is ever captured.
    ("cuStreamGetPriority cudaStreamGetPriority cuStreamGetDevice cudaStreamGetDevice", Context, zero_for_stream),
    ("cuStreamIsCapturing cudaStreamIsCapturing", Context, zero_for_stream),
    ("cuCtxGetStreamPriorityRange cudaDeviceGetStreamPriorityRange", Context, |r| {
        r.offer(0, &[0; 4]).and_then(|()| r.offer(1, &[0; 4]))
    }),
    ("cuStreamAttachMemAsync cudaStreamAttachMemAsync", Context, |r| r.stream(r.word(0)).map(drop)),
    ("cuStreamWaitEvent cudaStreamWaitEvent", Context, |r| r.stream(r.word(0)).and_then(|_| r.event(1).map(drop))),
    ("cuLaunchHostFunc cudaLaunchHostFunc", Idle, |r| r.call_back([r.word(2), 0, 0])),
    ("cuStreamAddCallback cudaStreamAddCallback", Idle, |r| r.call_back([r.word(0), 0, r.word(2)])),
    ("cudaEventCreate", Context, |r| r.create_event(0)),
    ("cuEventCreate cudaEventCreateWithFlags", Context, |r| r.create_event(r.int(1))),
    ("cuEventDestroy_v2 cudaEventDestroy", Context, |r| {
        r.state.streams.events.remove(&r.word(0)).map(drop).ok_or(Code::INVALID_HANDLE)
    }),
    ("cuEventRecord cuEventRecordWithFlags cudaEventRecord cudaEventRecordWithFlags", Context, |r| {
        r.stream(r.word(1))?;
        r.event(0).map(|event| event.recorded = Some(Instant::now()))
    }),
    ("cuEventQuery cuEventSynchronize cudaEventQuery cudaEventSynchronize", Idle, |r| r.event(0).map(drop)),
    ("cuEventElapsedTime cuEventElapsedTime_v2@12080 cudaEventElapsedTime cudaEventElapsedTime_v2", Context, |r| {
        let mut time =
            |argument| r.event(argument).and_then(|it| it.recorded.filter(|_| it.is_timed).ok_or(Code::INVALID_HANDLE));
        let (start, end) = (time(1)?, time(2)?);
        let seconds = end.duration_since(start).as_secs_f32() - start.duration_since(end).as_secs_f32();
        r.put(0, &(1e3 * seconds).to_le_bytes())
    }),
];

fn zero_for_stream(request: &mut Request<'_>) -> Result {
    request.stream(request.word(0)).and_then(|_| request.put_int(1, 0))
}

impl Request<'_> {
    /// A stream's flags.
    pub fn stream(&self, handle: u64) -> Result<u32> {
        let default = (handle <= PER_THREAD_STREAM).then_some(0);
        default.or_else(|| self.state.streams.streams.get(&handle).copied()).ok_or(Code::INVALID_HANDLE)
    }

    fn create_stream(&mut self, flags: u32) -> Result {
        let handle = self.state.new_handle();
        require(flags <= 1, Code::INVALID_VALUE).and_then(|()| self.put_word(0, handle))?;
        self.state.streams.streams.insert(handle, flags);
        Ok(())
    }

    fn call_back(&mut self, arguments: [u64; 3]) -> Result {
        self.stream(self.word(0))?;
        require(self.word(1) != 0, Code::INVALID_VALUE).map(|()| self.callback = Some((self.word(1), arguments)))
    }

    fn event(&mut self, argument: usize) -> Result<&mut Event> {
        self.state.streams.events.get_mut(&self.call.arguments[argument]).ok_or(Code::INVALID_HANDLE)
    }

    fn create_event(&mut self, flags: u32) -> Result {
        let handle = self.state.new_handle();
        self.put_word(0, handle)?;
        self.state.streams.events.insert(handle, Event { is_timed: flags & DISABLE_TIMING == 0, recorded: None });
        Ok(())
    }
}
