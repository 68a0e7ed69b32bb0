//! Demangles kernel names, and picks kernels by the names that people type.

use cpp_demangle::{DemangleOptions, Symbol};
use wildmatch::WildMatch;

/// The C++ signature that a mangled name stands for, or `None` for a plain name.
pub fn demangle(name: &str) -> Option<String> {
    demangle_with(name, DemangleOptions::new().no_return_type())
}

fn demangle_with(name: &str, options: DemangleOptions) -> Option<String> {
    // Separate compilation puts a file's identity before the names of its static kernels.
    let start = if name.starts_with("__nv_static_") { name.find("__Z")? + 1 } else { 0 };
    let mangled = Some(&name[start..]).filter(|name| name.starts_with("_Z"))?;
    Symbol::new(mangled).ok()?.demangle_with_options(&options).ok()
}

/// Picks kernels by name. With no pattern it picks all.
///
/// A pattern may use `*` and `?`, and spaces do not count. For `ns::scale<float>(float*)` it is held against the
/// mangled name, that signature, `ns::scale<float>`, `ns::scale` and `scale`.
#[derive(Clone, Debug, Default)]
pub struct KernelFilter {
    patterns: Vec<(String, WildMatch)>,
}

impl KernelFilter {
    /// A filter that picks what any of the patterns matches.
    pub fn new(patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let compile = |pattern: String| {
            let glob = WildMatch::new(&pattern.replace(' ', ""));
            (pattern, glob)
        };
        Self { patterns: patterns.into_iter().map(Into::into).map(compile).collect() }
    }

    /// Whether the filter picks every kernel because it has no pattern.
    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// Whether the filter picks the kernel with this mangled name.
    pub fn matches(&self, name: &str) -> bool {
        self.is_empty() || spellings(name).iter().any(|name| self.patterns.iter().any(|(_, glob)| glob.matches(name)))
    }

    /// The first pattern that matches none of these mangled names.
    pub fn unmatched<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Option<&str> {
        let mut left: Vec<_> = self.patterns.iter().collect();
        for name in names {
            if left.is_empty() {
                break;
            }
            let spellings = spellings(name);
            left.retain(|(_, glob)| !spellings.iter().any(|name| glob.matches(name)));
        }
        left.first().map(|(pattern, _)| pattern.as_str())
    }
}

fn spellings(name: &str) -> Vec<String> {
    let mut spellings = vec![name.to_owned()];
    spellings.extend(demangle(name));
    if let Some(instance) = demangle_with(name, DemangleOptions::new().no_return_type().no_params()) {
        let template = instance.split('<').next().unwrap_or_default();
        spellings.extend([template, template.rsplit("::").next().unwrap_or_default(), &instance].map(str::to_owned));
    }
    spellings.iter().map(|spelling| spelling.replace(' ', "")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCALE: &str = "_ZN2ns5scaleIfEEvPT_i";

    #[test]
    fn a_kernel_answers_to_each_of_its_names() {
        assert_eq!(demangle(SCALE).unwrap(), "ns::scale<float>(float*, int)");
        for pattern in [SCALE, "ns::scale<float>(float *,int)", "ns::scale<float>", "ns::scale", "scale", "sc?l*"] {
            assert!(KernelFilter::new([pattern]).matches(SCALE), "{pattern}");
        }
        for pattern in ["scal", "ns", "ns::scale<int>", ""] {
            assert!(!KernelFilter::new([pattern]).matches(SCALE), "{pattern}");
        }
    }

    #[test]
    fn plain_names_are_not_read_as_types() {
        assert_eq!(demangle("f"), None);
    }

    #[test]
    fn a_pattern_that_picks_nothing_is_named() {
        let filter = KernelFilter::new(["scale", "saxpy", "dot"]);
        assert_eq!(filter.unmatched([SCALE, "dot"]), Some("saxpy"));
        assert_eq!(filter.unmatched([SCALE, "dot", "saxpy"]), None);
    }
}
