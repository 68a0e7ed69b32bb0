//! The file that a run is streamed to.
//!
//! After [`MAGIC`] and the version come frames: a byte for the kind, the size in 32 bits, and an LZ4 block that starts
//! with its own size. A note is JSON. Messages lie column by column, with headers and addresses as differences.

use std::io::{self, Read, Write};

use recubin_probe::Header;
use recubin_runtime::Message;

use crate::event::Note;
use crate::{Error, Result};

/// How a record starts.
pub const MAGIC: &[u8; 12] = b"recubin log\0";
const VERSION: u32 = 1;
const NOTE: u8 = 0;
const MESSAGES: u8 = 1;
const FRAME_MESSAGES: usize = 1 << 14;
/// No frame that we write is larger, whether compressed or not.
const MAX_FRAME: usize = 1 << 29;

/// Whoever follows a run, as it happens or from its record.
pub trait Follower {
    fn note(&mut self, note: &Note);
    fn messages(&mut self, messages: &[Message]);
}

/// Predicts a header from the last, and an address from the last of the same site.
struct Predictor {
    header: u64,
    addresses: [u64; 1024],
}

impl Predictor {
    const NEW: Self = Self { header: 0, addresses: [0; 1024] };

    fn address(&mut self) -> &mut u64 {
        &mut self.addresses[Header(self.header).site() as usize % 1024]
    }
}

/// Writes a record. The first failure ends the writing, and is kept for [`Writer::finish`].
pub struct Writer {
    file: io::Result<Box<dyn Write + Send>>,
    pending: Vec<Message>,
}

impl Writer {
    pub fn new(mut file: Box<dyn Write + Send>) -> Self {
        let started = file.write_all(MAGIC).and_then(|()| file.write_all(&VERSION.to_le_bytes()));
        Self { file: started.map(|()| file), pending: Vec::new() }
    }

    fn frame(&mut self, kind: u8, body: &[u8]) {
        let Ok(file) = &mut self.file else { return };
        let packed = lz4_flex::block::compress_prepend_size(body);
        let frame = [&[kind][..], &(packed.len() as u32).to_le_bytes(), &packed].concat();
        if let Err(error) = file.write_all(&frame).and_then(|()| file.flush()) {
            self.file = Err(error);
        }
    }

    fn write_pending(&mut self) {
        let (count, mut last) = (self.pending.len(), Predictor::NEW);
        let mut words = vec![[0; 8]; 4 * count];
        for (index, [header, address, value, upper]) in self.pending.drain(..).enumerate() {
            let step = header.wrapping_sub(std::mem::replace(&mut last.header, header));
            let stride = address.wrapping_sub(std::mem::replace(last.address(), address));
            for (column, word) in [step, stride, value, upper].into_iter().enumerate() {
                words[column * count + index] = word.to_le_bytes();
            }
        }
        if count > 0 {
            self.frame(MESSAGES, words.as_flattened());
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.write_pending();
        self.file.map(drop)
    }
}

impl Follower for Writer {
    fn note(&mut self, note: &Note) {
        self.write_pending();
        match serde_json::to_vec(note) {
            Ok(json) => self.frame(NOTE, &json),
            Err(error) => self.file = Err(error.into()),
        }
    }

    fn messages(&mut self, messages: &[Message]) {
        self.pending.extend_from_slice(messages);
        if self.pending.len() >= FRAME_MESSAGES {
            self.write_pending();
        }
    }
}

/// Plays a record to `follower`. Returns false if it breaks off within a frame.
pub fn play(mut file: impl Read, follower: &mut dyn Follower) -> Result<bool> {
    let mut read = |size: usize| {
        let mut bytes = Vec::new();
        (&mut file).take(size as u64).read_to_end(&mut bytes).map(|_| bytes)
    };
    let damaged = |why: &dyn std::fmt::Display| Error::Record(format!("the record is damaged: {why}"));
    match read(MAGIC.len() + 4)?.strip_prefix(MAGIC).and_then(|rest| rest.try_into().ok()).map(u32::from_le_bytes) {
        Some(VERSION) => {}
        Some(other) => return Err(Error::Record(format!("the record is of version {other}, and we read {VERSION}"))),
        None => return Err(Error::Record("it is not a record".into())),
    }
    loop {
        let head = read(5)?;
        let [kind, a, b, c, d] = head[..] else { return Ok(head.is_empty()) };
        let size = u32::from_le_bytes([a, b, c, d]) as usize;
        let packed = read(size.min(MAX_FRAME))?;
        if packed.len() < size {
            return Ok(false);
        } else if packed.first_chunk().is_none_or(|&size| u32::from_le_bytes(size) as usize > MAX_FRAME) {
            return Err(damaged(&"a frame has an impossible size"));
        }
        let body = lz4_flex::block::decompress_size_prepended(&packed).map_err(|error| damaged(&error))?;
        match kind {
            NOTE => follower.note(&serde_json::from_slice(&body).map_err(|error| damaged(&error))?),
            MESSAGES => follower.messages(&decode(body.as_chunks().0)),
            _ => return Err(damaged(&"a frame is of no known kind")),
        }
    }
}

fn decode(words: &[[u8; 8]]) -> Vec<Message> {
    let (count, mut last) = (words.len() / 4, Predictor::NEW);
    let message = |index| {
        let [step, stride, value, upper] =
            std::array::from_fn(|column| u64::from_le_bytes(words[column * count + index]));
        last.header = last.header.wrapping_add(step);
        *last.address() = last.address().wrapping_add(stride);
        [last.header, *last.address(), value, upper]
    };
    (0..count).map(message).collect()
}
