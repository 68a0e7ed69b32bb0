//! The functions of a plan by name, in all their versions and variants.

use std::collections::HashMap;

/// The variants of a function in which the default stream is the thread's own.
const PER_THREAD: [&str; 2] = ["_ptsz", "_ptds"];
/// The version in which most functions got their `_v2`.
const SECOND_VERSIONS: u32 = 3020;

/// Functions with what answers them, in the order of the plan.
pub struct Table<T> {
    pub rows: Vec<(String, T)>,
    numbers: HashMap<String, usize>,
    /// For each name without a suffix: the CUDA versions from which `cuGetProcAddress` gives which function for it.
    versions: HashMap<String, Vec<(u32, String)>>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: Vec::new(), numbers: HashMap::new(), versions: HashMap::new() }
    }
}

impl<T: Copy> Table<T> {
    /// Adds the functions in a list, unless they are there. `name@12000` is one that came with that version of CUDA.
    pub fn add(&mut self, names: &str, answer: T) {
        for word in names.split_whitespace() {
            let (name, since) = word.split_once('@').map_or((word, None), |(name, since)| (name, since.parse().ok()));
            let base = name.rsplit_once("_v").map_or(name, |(base, _)| base);
            let since = since.unwrap_or(if base == name { 0 } else { SECOND_VERSIONS });
            self.versions.entry(base.to_owned()).or_default().push((since, name.to_owned()));
            self.add_symbol(name, answer);
        }
    }

    /// Adds a function that `cuGetProcAddress` is not to prefer for any version.
    pub fn add_symbol(&mut self, name: &str, answer: T) {
        self.numbers.entry(name.to_owned()).or_insert_with(|| {
            self.rows.push((name.to_owned(), answer));
            self.rows.len() - 1
        });
    }

    /// Adds one of a function's variants for per-thread streams, which is answered as the function is.
    pub fn add_variant(&mut self, name: &str, suffix: &str) {
        if let Some(number) = self.number(name) {
            self.add_symbol(&format!("{name}{suffix}"), self.rows[number].1);
        }
    }

    /// Adds every variant that any function may have.
    pub fn add_all_variants(&mut self) {
        for (name, _) in self.rows.clone() {
            PER_THREAD.iter().for_each(|suffix| self.add_variant(&name, suffix));
        }
    }

    pub fn number(&self, name: &str) -> Option<usize> {
        self.numbers.get(name).copied()
    }

    /// What `cuGetProcAddress` means by a name, a version of CUDA and its flags.
    pub fn resolve(&self, base: &str, version: u32, flags: u64) -> Option<usize> {
        const PER_THREAD_FLAG: u64 = 2;
        let (_, name) = self.versions.get(base)?.iter().filter(|(since, _)| *since <= version).max()?;
        let mut variants = PER_THREAD.iter().filter(|_| flags & PER_THREAD_FLAG != 0);
        variants.find_map(|suffix| self.number(&format!("{name}{suffix}"))).or_else(|| self.number(name))
    }
}

/// Whether a function takes stream 0 for the thread's own.
pub fn is_per_thread(name: &str) -> bool {
    PER_THREAD.iter().any(|suffix| name.ends_with(suffix))
}

/// Whether a function is the runtime's, and not the driver's.
pub fn is_runtime(name: &str) -> bool {
    name.trim_start_matches('_').starts_with("cuda")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_resolves_to_the_newest_function_that_the_version_has() {
        let mut table = Table::default();
        table.add("cuCtxCreate_v2 cuCtxCreate_v3@11040 cuLaunchKernel", ());
        table.add_variant("cuLaunchKernel", "_ptsz");
        let resolve = |name, version, flags| table.resolve(name, version, flags).map(|number| &*table.rows[number].0);
        assert_eq!(resolve("cuCtxCreate", 2000, 0), None);
        assert_eq!(resolve("cuCtxCreate", 11030, 2), Some("cuCtxCreate_v2"));
        assert_eq!(resolve("cuCtxCreate", 12000, 0), Some("cuCtxCreate_v3"));
        assert_eq!(resolve("cuLaunchKernel", 7000, 2), Some("cuLaunchKernel_ptsz"));
        assert_eq!(resolve("cuLaunchKernel", 7000, 1), Some("cuLaunchKernel"));
    }
}
