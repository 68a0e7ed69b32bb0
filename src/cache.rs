//! A content-addressed store of results on disk, which processes and machines can share without locks.
//!
//! An entry is one file, named by its key, that appears by rename and carries a checksum. Whatever is missing, damaged
//! or unreadable is a miss. A ledger has the size of each entry written; when it adds up to more than the limit, the
//! entries that were used longest ago are removed.

use std::fs::{self, File, Permissions};
use std::hash::{Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use sha2::{Digest, Sha256};

/// The folder of the entries, with the version of their format: a SHA-256 of key and body, then the body in LZ4.
const ENTRIES: &str = "results-1";
const LEDGER: &str = "results-1.ledger";
/// The least that a file takes on disk.
const BLOCK: u64 = 4096;

/// The name of a result: a hash of all that it depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key([u8; 32]);

impl Key {
    /// The key of what `purpose` makes from `inputs`.
    pub fn of(purpose: &str, inputs: &impl Hash) -> Self {
        struct Strong(Sha256);
        impl Hasher for Strong {
            fn write(&mut self, bytes: &[u8]) {
                self.0.update(bytes);
            }

            fn finish(&self) -> u64 {
                self.0.clone().finalize().iter().fold(0, |low, &byte| low << 8 | u64::from(byte))
            }
        }
        let mut hasher = Strong(Sha256::new());
        (purpose, inputs).hash(&mut hasher);
        Self(hasher.0.finalize().into())
    }

    fn checksum(&self, body: &[u8]) -> [u8; 32] {
        Sha256::new().chain_update(self.0).chain_update(body).finalize().into()
    }
}

/// A cache in a directory. It never fails a request: at worst the work is done again.
#[derive(Clone, Debug)]
pub struct Cache {
    directory: PathBuf,
    limit: u64,
    failure: Arc<OnceLock<String>>,
}

impl Cache {
    /// The cache in `directory`, which need not exist yet, of at most `limit` bytes.
    pub fn new(directory: impl Into<PathBuf>, limit: u64) -> Self {
        Self { directory: directory.into(), limit, failure: Arc::default() }
    }

    /// The result that was stored under `key`, if it is still there and intact.
    pub fn get(&self, key: &Key) -> Option<Vec<u8>> {
        let (mut file, mut entry) = (File::open(self.path(key)).ok()?, Vec::new());
        file.read_to_end(&mut entry).ok()?;
        let (_, body) = entry.split_first_chunk().filter(|(checksum, body)| **checksum == key.checksum(body))?;
        // A cache that we may only read keeps its times.
        file.set_modified(SystemTime::now()).ok();
        lz4_flex::block::decompress_size_prepended(body).ok()
    }

    /// Stores a result, unless it is larger than the whole cache.
    pub fn put(&self, key: &Key, result: &[u8]) {
        if let Err(error) = self.write(key, result) {
            self.failure.get_or_init(|| format!("cannot write to the cache in {}: {error}", self.directory.display()));
        }
    }

    /// Why the first result that could not be stored was not.
    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    fn path(&self, Key(key): &Key) -> PathBuf {
        self.directory.join(ENTRIES).join(key.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
    }

    fn write(&self, key: &Key, result: &[u8]) -> io::Result<()> {
        let body = lz4_flex::block::compress_prepend_size(result);
        let checksum = key.checksum(&body);
        let size = ((checksum.len() + body.len()) as u64).next_multiple_of(BLOCK);
        if size > self.limit {
            return Ok(());
        }
        let entries = self.directory.join(ENTRIES);
        fs::create_dir_all(&entries)?;
        // Entered first, so that what a killed process leaves behind is counted too.
        let is_within_limit = self.enter(size)?.is_some_and(|total| total <= self.limit);
        let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(&entries)?;
        file.write_all(&checksum)?;
        file.write_all(&body)?;
        match file.persist(self.path(key)) {
            // Another process has evicted it already.
            Err(failure) if failure.error.kind() == io::ErrorKind::NotFound => {}
            other => drop(other?),
        }
        if is_within_limit { Ok(()) } else { self.trim(&entries) }
    }

    /// Adds to the ledger and returns its sum, or `None` if it is new or damaged.
    fn enter(&self, size: u64) -> io::Result<Option<u64>> {
        let path = self.directory.join(LEDGER);
        File::options().create(true).append(true).open(&path)?.write_all(format!("{size}\n").as_bytes())?;
        let ledger = fs::read_to_string(path).unwrap_or_default();
        let mut sizes = ledger.strip_prefix("counted ").map(str::lines);
        Ok(sizes.as_mut().and_then(|sizes| sizes.try_fold(0_u64, |sum, size| sum.checked_add(size.parse().ok()?))))
    }

    /// Counts the entries, and if they are too many, leaves a tenth of the room free so that this stays rare.
    fn trim(&self, entries: &Path) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len().next_multiple_of(BLOCK), entry.path()))
        };
        let mut files: Vec<_> = fs::read_dir(entries)?.flatten().filter_map(describe).collect();
        files.sort();
        let mut total: u64 = files.iter().map(|(_, size, _)| size).sum();
        let room = if total > self.limit { self.limit / 10 * 9 } else { self.limit };
        for (_, size, path) in files {
            if total > room && fs::remove_file(path).is_ok() {
                total -= size;
            }
        }
        fs::write(self.directory.join(LEDGER), format!("counted {total}\n"))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn noise(seed: u64, size: usize) -> (Key, Vec<u8>) {
        let mut random = fastrand::Rng::with_seed(seed);
        (Key::of("noise", &seed), std::iter::repeat_with(|| random.u8(..)).take(size).collect())
    }

    fn size_on_disk(cache: &Cache) -> u64 {
        fs::read_dir(cache.directory.join(ENTRIES)).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum()
    }

    #[test]
    fn a_damaged_or_misplaced_entry_is_a_miss() {
        let directory = tempfile::tempdir().unwrap();
        let (cache, (key, result), (other, _)) = (Cache::new(directory.path(), 1 << 20), noise(1, 100), noise(2, 0));
        cache.put(&key, &result);
        let entry = fs::read(cache.path(&key)).unwrap();
        fs::write(cache.path(&other), &entry).unwrap();
        assert_eq!((cache.get(&key), cache.get(&other)), (Some(result.clone()), None));
        for at in 0..entry.len() {
            for damaged in [&entry[..at], &[&entry[..at], &[!entry[at]], &entry[at + 1..]].concat()] {
                fs::write(cache.path(&key), damaged).unwrap();
                assert_eq!(cache.get(&key), None);
            }
        }
        cache.put(&key, &result);
        assert_eq!(cache.get(&key), Some(result));
    }

    #[test]
    fn what_was_used_longest_ago_makes_room() {
        let directory = tempfile::tempdir().unwrap();
        let (cache, (favourite, _)) = (Cache::new(directory.path(), 100_000), noise(0, 0));
        for seed in 0..40 {
            let (key, result) = noise(seed, 8000);
            cache.put(&key, &result);
            let written = SystemTime::now() - Duration::from_secs(100 - seed);
            File::open(cache.path(&key)).unwrap().set_modified(written).unwrap();
            assert!(cache.get(&favourite).is_some() && size_on_disk(&cache) <= cache.limit);
            match seed {
                15 => fs::write(directory.path().join(LEDGER), [0xff; 9]).unwrap(),
                25 => fs::remove_file(directory.path().join(LEDGER)).unwrap(),
                _ => {}
            }
        }
        assert_eq!([1, 38].map(|seed| cache.get(&noise(seed, 0).0).is_some()), [false, true]);
        let (key, too_large) = noise(99, 100_000);
        cache.put(&key, &too_large);
        assert!(cache.get(&key).is_none() && cache.get(&favourite).is_some() && cache.failure().is_none());
    }

    #[test]
    fn users_of_one_directory_get_the_right_result_or_none() {
        let directory = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for user in 0..4 {
                let cache = Cache::new(directory.path(), 60_000);
                scope.spawn(move || {
                    for (key, result) in (0..100).map(|turn| noise((turn + user) % 12, 8000)) {
                        cache.put(&key, &result);
                        assert!(cache.get(&key).is_none_or(|found| found == result));
                    }
                    assert_eq!(cache.failure(), None);
                });
            }
        });
    }
}
