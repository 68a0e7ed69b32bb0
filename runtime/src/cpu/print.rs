//! A kernel's `printf`. As on a GPU, the host's C library formats each argument.
#![allow(unsafe_code)]

use std::ffi::CString;

use crate::FaultKind;

/// The longest format, string argument or formatted argument. The rest is cut off.
const MAX_TEXT: usize = 1 << 16;

type Read<'a> = &'a dyn Fn(u64) -> Result<u8, FaultKind>;

/// Returns the text, and the number of arguments that went into it. Each argument is aligned to its size.
pub fn format(format: u64, mut arguments: u64, byte: Read<'_>) -> Result<(Vec<u8>, u64), FaultKind> {
    let (format, mut text, mut count) = (string(format, byte)?, Vec::new(), 0);
    let mut argument = |size: u64| {
        let start = arguments.wrapping_add(size - 1) & !(size - 1);
        (arguments, count) = (start.wrapping_add(size), count + 1);
        (0..size).try_rfold(0, |value, index| Ok(value << 8 | u64::from(byte(start.wrapping_add(index))?)))
    };
    let mut rest = format.as_bytes();
    while let Some(percent) = rest.iter().position(|&it| it == b'%') {
        text.extend(&rest[..percent]);
        let (flags, after) = split_while(&rest[percent + 1..], b"#0- +.*123456789");
        let (length, after) = split_while(after, b"hlzjt");
        let (conversion, after) = after.split_first().map_or((0, after), |(&conversion, after)| (conversion, after));
        let mut specification = vec![b'%'];
        for &flag in flags {
            match flag {
                b'*' => specification.extend((argument(4)? as i32).to_string().bytes()),
                _ => specification.push(flag),
            }
        }
        let is_long = length.iter().any(|&letter| letter != b'h');
        let integer_length: &[u8] = if is_long { b"ll" } else { &length[..length.len().min(2)] };
        let with =
            |length: &[u8]| CString::new([&specification[..], length, &[conversion]].concat()).unwrap_or_default();
        let mut buffer = vec![0_u8; MAX_TEXT];
        let (place, room) = (buffer.as_mut_ptr().cast(), buffer.len());
        // SAFETY: the specification has no `*`, `$` or `n`, and its one argument has the type that it names.
        let written = unsafe {
            match conversion {
                b'd' | b'i' | b'o' | b'u' | b'x' | b'X' if is_long => {
                    libc::snprintf(place, room, with(integer_length).as_ptr(), argument(8)?)
                }
                b'd' | b'i' | b'o' | b'u' | b'x' | b'X' => {
                    libc::snprintf(place, room, with(integer_length).as_ptr(), argument(4)? as u32)
                }
                b'c' => libc::snprintf(place, room, with(b"").as_ptr(), argument(4)? as u32),
                b'p' => libc::snprintf(place, room, with(b"").as_ptr(), argument(8)?),
                b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G' => {
                    libc::snprintf(place, room, with(b"").as_ptr(), f64::from_bits(argument(8)?))
                }
                b's' => {
                    let string =
                        Some(argument(8)?).filter(|&address| address != 0).map(|address| string(address, byte));
                    libc::snprintf(
                        place,
                        room,
                        with(b"").as_ptr(),
                        string.transpose()?.as_deref().unwrap_or(c"(null)").as_ptr(),
                    )
                }
                b'%' => libc::snprintf(place, room, c"%%".as_ptr()),
                _ => -1,
            }
        };
        // What is not understood is printed as it stands.
        text.extend(
            usize::try_from(written)
                .map_or(&rest[percent..rest.len() - after.len()], |size| &buffer[..size.min(room - 1)]),
        );
        rest = after;
    }
    text.extend(rest);
    Ok((text, count))
}

fn split_while<'a>(text: &'a [u8], letters: &[u8]) -> (&'a [u8], &'a [u8]) {
    text.split_at(text.iter().take_while(|letter| letters.contains(letter)).count())
}

pub fn string(address: u64, byte: Read<'_>) -> Result<CString, FaultKind> {
    let bytes = (0..MAX_TEXT as u64).map(|index| byte(address.wrapping_add(index))).take_while(|read| *read != Ok(0));
    Ok(CString::new(bytes.collect::<Result<Vec<_>, _>>()?).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_aligned_and_formatted_as_in_c() {
        let mut memory = b"%d|%5.2f|%-4s|%llx|%c|%*u|100%%|%n|%".to_vec();
        memory.resize(48, 0);
        memory.extend(b"hi\0\0\0\0\0\0");
        let words = [0xdead_0000_ffff_fff9, 2.5_f64.to_bits(), 48, 1 << 40, 3 << 32 | u64::from(b'x'), 9];
        memory.extend(words.into_iter().flat_map(u64::to_le_bytes));
        let byte = |address| memory.get(address as usize).copied().ok_or(FaultKind::Trap);
        assert_eq!(format(0, 56, &byte), Ok((b"-7| 2.50|hi  |10000000000|x|  9|100%|%n|%".to_vec(), 7)));
        assert_eq!(format(0, 1000, &byte), Err(FaultKind::Trap));
    }
}
