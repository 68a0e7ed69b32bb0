//! Error codes by name, a thread's last error, and finding the driver's functions.

use super::{Calls, Needs::*, Request};
use crate::code::{Code, Names, Result};

pub const CALLS: Calls = &[
    ("cuGetErrorName", Nothing, |r| r.describe_for_driver(|names| names.driver)),
    ("cuGetErrorString", Nothing, |r| r.describe_for_driver(|names| names.text)),
    ("cudaGetErrorName", Nothing, |r| r.describe_for_runtime(|names| names.runtime)),
    ("cudaGetErrorString", Nothing, |r| r.describe_for_runtime(|names| names.text)),
    ("cudaGetLastError", Nothing, |r| r.last_error(true)),
    ("cudaPeekAtLastError", Nothing, |r| r.last_error(false)),
    ("cuGetProcAddress", Nothing, |r| r.find_function(r.int(2), r.word(3), 1)?.ok_or(Code::NOT_FOUND)),
    ("cuGetProcAddress_v2@12000", Nothing, |r| {
        let is_missing = r.find_function(r.int(2), r.word(3), 1)?.is_none();
        r.offer(4, &u32::from(is_missing).to_le_bytes())
    }),
    ("cuGetExportTable", Nothing, |r| {
        r.note(
            "the program asks for the driver's private interfaces, which only NVIDIA's driver has, so it needs a GPU. \
             A statically linked CUDA runtime does that, as in NVIDIA's own libraries; a program built with \
             `nvcc -cudart shared` does not"
                .into(),
        );
        Err(Code::NOT_SUPPORTED)
    }),
];

impl Request<'_> {
    fn describe_for_driver(&mut self, part: fn(Names) -> &'static str) -> Result {
        let text = Code(self.int(0)).names().filter(|names| !names.driver.is_empty()).map(part);
        let address = text.map(|text| self.string(text)).transpose()?;
        self.put_word(1, address.unwrap_or(0))?;
        address.map(drop).ok_or(Code::INVALID_VALUE)
    }

    fn describe_for_runtime(&mut self, part: fn(Names) -> &'static str) -> Result {
        self.result = Some(self.string(Code(self.int(0)).names().map_or("unrecognized error code", part))?);
        Ok(())
    }

    fn last_error(&mut self, clear: bool) -> Result {
        let (fault, last) = (self.state.fault, &mut self.thread().last_error);
        let last = if clear { std::mem::take(last) } else { *last };
        self.result = Some(fault.filter(|(_, is_reported)| *is_reported).map_or(last, |(code, _)| code).0.into());
        Ok(())
    }

    /// Writes the address of the function that the first argument names, or else null, to where `out` points.
    fn find_function(&mut self, version: u32, flags: u64, out: usize) -> Result<Option<()>> {
        let (name, table) = (self.text(0)?, &self.stand_in.table);
        let lacking = || ["", "_v2"].into_iter().find_map(|suffix| table.number(&format!("{name}{suffix}")));
        let number = table.resolve(&name, version, flags).or_else(lacking).filter(|_| !crate::table::is_runtime(&name));
        let address = number.map(|number| self.call.divert(number, self.call.real)).transpose()?;
        self.put_word(out, address.unwrap_or(0))?;
        Ok(address.map(drop))
    }
}
