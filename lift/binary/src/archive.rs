//! Reads static archives, and writes them back with some members replaced.

use std::borrow::Cow;

use crate::{Error, Result, bytes::Bytes, limit::Count};

pub(crate) const MAGIC: &[u8] = b"!<arch>\n";
pub(crate) const THIN_MAGIC: &[u8] = b"!<thin>\n";
const HEADER_SIZE: usize = 60;
/// The fields of a member's header that we read. Both are text, padded with spaces.
const NAME: std::ops::Range<usize> = 0..16;
const SIZE: std::ops::Range<usize> = 48..58;
/// The longest path on Linux. It bounds the work on many members that all name one long text.
const MAX_NAME: usize = 4096;

pub(crate) struct Member<'a> {
    pub name: Cow<'a, str>,
    pub data: &'a [u8],
    /// Where its header starts.
    offset: usize,
    /// Its header, and the name after it in BSD's format.
    header: &'a [u8],
}

fn number(text: &[u8]) -> Result<usize> {
    let number = std::str::from_utf8(text).ok().and_then(|text| text.trim().parse().ok());
    number.ok_or_else(|| Error::Corrupt("a member's header has no number where one should be".into()))
}

/// Every member, the index of symbols and the table of long names among them.
pub(crate) fn members(data: &[u8]) -> Result<Vec<Member<'_>>> {
    let (file, mut members, mut count) = (Bytes::new(data, "the archive"), Vec::new(), Count::default());
    let (mut offset, mut long_names) = (MAGIC.len(), &[][..]);
    while offset < data.len() {
        count.add()?;
        let header = file.part(offset as u64, HEADER_SIZE as u64, "a member's header")?.data;
        if !header.ends_with(b"`\n") {
            return Err(Error::Corrupt(format!("no member starts at {offset:#x}, where one should")));
        }
        let body = file.part((offset + HEADER_SIZE) as u64, number(&header[SIZE])? as u64, "a member")?.data;
        let (name, contents) = match header[NAME].trim_ascii_end() {
            name @ (b"/" | b"/SYM64/") => (name, body),
            name @ b"//" => {
                long_names = body;
                (name, body)
            }
            [b'#', b'1', b'/', size @ ..] => body.split_at_checked(number(size)?).ok_or(Error::Truncated("a name"))?,
            [b'/', start @ ..] if start.first().is_some_and(u8::is_ascii_digit) => {
                (long_names.get(number(start)?..).ok_or(Error::Truncated("the table of long names"))?, body)
            }
            name => (name, body),
        };
        let name = name[..name.len().min(MAX_NAME)].split(|byte| b"\n\0".contains(byte)).next().unwrap_or_default();
        let name = if name.starts_with(b"/") { name } else { name.strip_suffix(b"/").unwrap_or(name) };
        let header = &data[offset..][..HEADER_SIZE + body.len() - contents.len()];
        members.push(Member { name: String::from_utf8_lossy(name), data: contents, offset, header });
        offset += (HEADER_SIZE + body.len()).next_multiple_of(2);
    }
    Ok(members)
}

/// The archive with new contents for the members at these places, which are in order.
pub(crate) fn rewrite(file: &[u8], changes: Vec<(usize, Vec<u8>)>) -> Result<Vec<u8>> {
    let (members, mut changes) = (members(file)?, changes.into_iter().peekable());
    let (mut out, mut offsets) = (MAGIC.to_vec(), Vec::new());
    for (index, member) in members.iter().enumerate() {
        let changed = changes.next_if(|(changed, _)| *changed == index);
        let (start, data) = (out.len(), changed.as_ref().map_or(member.data, |(_, data)| data));
        out.extend_from_slice(member.header);
        let size = format!("{:<10}", member.header.len() - HEADER_SIZE + data.len());
        out[start..][SIZE].copy_from_slice(&size.as_bytes()[..SIZE.len()]);
        out.extend_from_slice(data);
        out.resize(out.len().next_multiple_of(2), b'\n');
        offsets.push(start);
    }
    let moved = |old: u64| Some(offsets[members.binary_search_by_key(&old, |it| it.offset as u64).ok()?] as u64);
    if let Some(index) = members.first() {
        update_index(&index.name, &mut out[MAGIC.len() + index.header.len()..][..index.data.len()], moved)?;
    }
    Ok(out)
}

/// The index names the member that defines each symbol by its offset: after a count, in big-endian words.
fn update_index(name: &str, index: &mut [u8], moved: impl Fn(u64) -> Option<u64>) -> Result<()> {
    let width = match name {
        "/" => 4,
        "/SYM64/" => 8,
        _ if name.starts_with("__.SYMDEF") => return Err(Error::Unsupported("rewriting a BSD archive".into())),
        _ => return Ok(()),
    };
    let read = |word: &[u8]| word.iter().fold(0, |value, &byte| value << 8 | u64::from(byte));
    let mut words = index.chunks_exact_mut(width);
    for _ in 0..words.next().map_or(0, |count| read(count)) {
        let word = words.next().ok_or(Error::Truncated("the index of symbols"))?;
        let offset = moved(read(word)).ok_or_else(|| Error::Corrupt("the index of symbols names no member".into()))?;
        word.copy_from_slice(&offset.to_be_bytes()[8 - width..]);
        if read(word) != offset {
            return Err(Error::Unsupported("an archive that outgrows its 32-bit index".into()));
        }
    }
    Ok(())
}
