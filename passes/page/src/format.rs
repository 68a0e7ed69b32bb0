//! Numbers as people read them, on a page or a terminal.

/// `1,234,567`.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// A share from 0 to 1, as in `12.5%`.
pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// Three digits, with a suffix for large numbers: `0.125`, `12.3k`, `4e-9`.
pub fn short(number: f64) -> String {
    let Ok(rounded) = format!("{number:.2e}").parse::<f64>() else { return number.to_string() };
    let scales = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    match scales.into_iter().find(|(scale, _)| rounded.abs() >= *scale) {
        _ if rounded != 0.0 && !(1e-3..1e15).contains(&rounded.abs()) => format!("{rounded:e}"),
        Some((scale, suffix)) => format!("{}{suffix}", rounded / scale),
        None => rounded.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_and_rounded() {
        assert_eq!([0, 999, 1000, 1_234_567].map(count), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!(
            [0.0, 0.12549, -12_345.0, 999_999.0, 4e-9, f64::INFINITY].map(short),
            ["0", "0.125", "-12.3k", "1M", "4e-9", "inf"]
        );
    }
}
