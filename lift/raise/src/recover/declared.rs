//! What the mangled name of a C++ kernel says of its parameters.

/// For each of `count` parameters, the number of stars in its type. Nothing if the name does not tell.
pub fn pointers(name: &str, count: usize) -> Option<Vec<usize>> {
    let text = cpp_demangle::Symbol::new(name).ok()?.demangle().ok()?;
    let (mut list, mut depth, mut pointers) = (text.strip_suffix(')')?, 0, Vec::new());
    for (index, letter) in list.char_indices().rev() {
        match letter {
            ',' | '(' if depth == 0 => {
                let ty = list[index + 1..].replace(" restrict", "").replace(" const", "");
                pointers.insert(0, ty.len() - ty.trim_end_matches('*').len());
                list = &list[..index];
                if letter == '(' {
                    break;
                }
            }
            ')' | '>' => depth += 1,
            '(' | '<' => depth -= 1,
            _ => {}
        }
    }
    (pointers.len() == count).then_some(pointers)
}

#[cfg(test)]
mod tests {
    use super::pointers;

    #[test]
    fn only_a_whole_parameter_counts() {
        // void k<float>(float const*, pair<int*, int>, unsigned long, char**)
        assert_eq!(pointers("_Z1kIfEvPKT_4pairIPiiEmPPc", 4), Some(vec![1, 0, 0, 2]));
        assert_eq!([pointers("_Z1kPi", 2), pointers("saxpy", 1)], [None, None]);
    }
}
