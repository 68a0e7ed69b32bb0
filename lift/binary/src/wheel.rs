//! Reads wheels and other zip files, and writes them back with some members replaced and `RECORD` to match.
//!
//! Members are only ever held in memory. Their paths name nothing on disk.

use std::collections::{BTreeMap, HashSet};
use std::io::{Cursor, Read, Write};
use std::{fmt, sync::OnceLock};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use sha2::{Digest, Sha256};
use zip::{ZipArchive, ZipWriter};

use crate::limit::{self, MAX_MEMBER_SIZE, MEMBERS_ALLOWANCE};
use crate::{Container, Dependencies, Error, Limit, Result, dependencies};

pub(crate) const MAGIC: &[u8] = b"PK\x03\x04";

/// Holds the decompressed members of one wheel for as long as a [`Container`] borrows them.
#[derive(Debug, Default)]
pub struct Unpacked(OnceLock<Result<Contents>>);

#[derive(Debug, Default)]
struct Contents {
    members: Vec<Member>,
    dependencies: Vec<Dependencies>,
}

#[derive(Debug)]
pub(crate) struct Member {
    pub index: usize,
    pub name: String,
    pub data: Vec<u8>,
}

impl Unpacked {
    /// The members that have GPU code.
    pub(crate) fn members(&self, file: &[u8]) -> Result<&[Member]> {
        self.0.get_or_init(|| unpack(file)).as_ref().map(|contents| &contents.members[..]).map_err(Clone::clone)
    }

    /// What the libraries and programs in the wheel need from outside it. A file that is no wheel has none.
    pub fn dependencies(&self) -> &[Dependencies] {
        self.0.get().and_then(|contents| contents.as_ref().ok()).map_or(&[], |contents| &contents.dependencies)
    }
}

fn damaged(cause: impl fmt::Display) -> Error {
    Error::Corrupt(format!("the zip file cannot be read: {}", cause.to_string().escape_debug()))
}

struct Reader<'a> {
    file: &'a [u8],
    zip: ZipArchive<Cursor<&'a [u8]>>,
    names: Vec<String>,
    expanded: u64,
}

impl<'a> Reader<'a> {
    fn new(file: &'a [u8]) -> Result<Self> {
        let mut zip = ZipArchive::new(Cursor::new(file)).map_err(damaged)?;
        limit::check_count(zip.len())?;
        let names: Vec<_> = zip.file_names_raw().map(|name| String::from_utf8_lossy(name).into_owned()).collect();
        // We would write it back, for an installer to follow.
        let escapes = |name: &&String| name.starts_with(['/', '\\']) || name.split(['/', '\\']).any(|it| it == "..");
        if let Some(name) = names.iter().find(escapes) {
            return Err(Error::Corrupt(format!("the path {name:?} leads out of the archive")));
        }
        let mut stored = 0_u64;
        for index in 0..zip.len() {
            stored = stored.saturating_add(zip.by_index_raw(index).map_err(damaged)?.compressed_size());
        }
        if stored > file.len() as u64 {
            return Err(Error::Corrupt("its members overlap or are cut short".into()));
        }
        Ok(Self { file, zip, names, expanded: 0 })
    }

    fn read(&mut self, index: usize) -> Result<Vec<u8>> {
        let member = self.zip.by_index(index).map_err(damaged)?;
        let size = Some(member.size()).filter(|&size| size <= MAX_MEMBER_SIZE).ok_or(Error::TooLarge(Limit::Member))?;
        self.expanded += size;
        limit::check_expansion(self.file, self.expanded, MEMBERS_ALLOWANCE)?;
        let data = limit::read(member, size, |cause| damaged(cause))?;
        if data.len() as u64 == size { Ok(data) } else { Err(damaged("a member is not of the size that it claims")) }
    }

    /// Adds a member to `contents` if it is code.
    fn examine(&mut self, index: usize, contents: &mut Contents) -> Result<()> {
        let mut start = Vec::new();
        self.zip.by_index(index).map_err(damaged)?.take(8).read_to_end(&mut start).map_err(damaged)?;
        if Container::may_start_with(&start) {
            let data = self.read(index)?;
            contents.dependencies.extend(dependencies(&data));
            if Container::find(&data)?.is_some() {
                contents.members.push(Member { index, name: self.names[index].clone(), data });
            }
        }
        Ok(())
    }
}

fn unpack(file: &[u8]) -> Result<Contents> {
    let (mut reader, mut contents) = (Reader::new(file)?, Contents::default());
    for index in 0..reader.names.len() {
        reader.examine(index, &mut contents).map_err(|error| error.in_member(&reader.names[index]))?;
    }
    let inside: HashSet<_> = reader.names.iter().filter_map(|path| path.rsplit('/').next()).collect();
    contents.dependencies.iter_mut().for_each(|member| member.needed.retain(|name| !inside.contains(name.as_str())));
    Ok(contents)
}

/// The name of a file in a wheel's own `.dist-info` folder. Those of vendored packages lie deeper.
fn in_metadata(path: &str) -> Option<&str> {
    path.split_once('/').filter(|(folder, _)| folder.ends_with(".dist-info")).map(|(_, name)| name)
}

/// The zip file with new contents for the members at these places. The others are copied as they are stored.
pub(crate) fn rewrite(file: &[u8], changes: Vec<(usize, Vec<u8>)>) -> Result<Vec<u8>> {
    let (mut reader, mut changes) = (Reader::new(file)?, BTreeMap::from_iter(changes));
    let record = reader.names.iter().position(|name| in_metadata(name) == Some("RECORD"));
    if let Some(record) = record {
        let old = reader.read(record).map_err(|error| error.in_member(&reader.names[record]))?;
        let old = String::from_utf8(old).map_err(|_| Error::Corrupt("RECORD is not UTF-8".into()))?;
        let changed = changes.iter().map(|(&index, data)| (reader.names[index].as_str(), &data[..])).collect();
        let new = update_record(&old, changed);
        changes.insert(record, new.into_bytes());
    }
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    let mut write = || {
        writer.set_raw_comment(reader.zip.comment().into())?;
        for (index, name) in reader.names.iter().enumerate() {
            let member = reader.zip.by_index_raw(index)?;
            match changes.remove(&index) {
                // They sign the old `RECORD`.
                _ if matches!(in_metadata(name), Some("RECORD.jws" | "RECORD.p7s")) => {}
                None => writer.raw_copy_file(member)?,
                Some(data) => {
                    writer.start_file(name, member.options().large_file(data.len() > 0xf000_0000))?;
                    writer.write_all(&data)?;
                }
            }
        }
        zip::result::ZipResult::Ok(())
    };
    write().and_then(|()| writer.finish()).map(Cursor::into_inner).map_err(damaged)
}

/// `RECORD` is CSV, with a path, a hash and a size in each row. Rows of other files keep their bytes.
fn update_record(old: &str, mut changed: BTreeMap<&str, &[u8]>) -> String {
    let describe = |data: &[u8]| format!("sha256={},{}", URL_SAFE_NO_PAD.encode(Sha256::digest(data)), data.len());
    let mut new = String::new();
    for line in old.split_inclusive('\n') {
        let row = line.trim_end_matches(['\r', '\n']);
        let field = row.rsplitn(3, ',').nth(2).unwrap_or_default();
        let path = field.trim_start_matches('\u{feff}');
        let quoted = path.strip_prefix('"').and_then(|path| path.strip_suffix('"'));
        match changed.remove(quoted.map(|path| path.replace("\"\"", "\"")).as_deref().unwrap_or(path)) {
            Some(data) => new += &format!("{field},{}{}", describe(data), &line[row.len()..]),
            None => new += line,
        }
    }
    for (path, data) in changed {
        let start = if new.is_empty() || new.ends_with('\n') { "" } else { "\n" };
        new += &format!("{start}\"{}\",{}\n", path.replace('"', "\"\""), describe(data));
    }
    new
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn record_keeps_its_quotes_and_line_ends_and_gains_missing_rows() {
        // SHA-256 of "abc", from FIPS 180-2.
        let abc = "sha256=ungWv48Bz-pBQUDeXa4iI7ADYaOWF3qctBD_YfIAFa0,3";
        let changed = ["a.so", "b,\"c\".so", "d.so"].map(|path| (path, &b"abc"[..])).into();
        assert_eq!(
            update_record("\u{feff}a.so,md5=x,9\r\n\r\n\"b,\"\"c\"\".so\",,\r\nA.SO,y,1\r\nRECORD,,", changed),
            format!("\u{feff}a.so,{abc}\r\n\r\n\"b,\"\"c\"\".so\",{abc}\r\nA.SO,y,1\r\nRECORD,,\n\"d.so\",{abc}\n")
        );
    }
}
