//! The server's patterns for names, in which `*` stands for any text.

/// Whether some name matches both. A name is a pattern too, so this also tells whether one matches.
pub fn overlap(first: &str, second: &str) -> bool {
    let (first, second) = (first.as_bytes(), second.as_bytes());
    // `row[j]` tells whether the first's bytes so far and the second's first `j` can spell one text.
    let mut row = vec![false; second.len() + 1];
    row[0] = true;
    for i in 0..=first.len() {
        let mut next_row = vec![false; row.len()];
        for j in 0..row.len() {
            if !row[j] {
                continue;
            }
            let (left, right) = (first.get(i), second.get(j));
            if left == Some(&b'*') || right == Some(&b'*') {
                // The star either ends here, or takes the other's next byte.
                next_row[j] = true;
                if right.is_some() {
                    row[j + 1] = true;
                }
            } else if left.is_some() && left == right {
                next_row[j + 1] = true;
            }
        }
        if i < first.len() {
            row = next_row;
        }
    }
    row[second.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_overlap_if_one_name_can_match_both() {
        for (first, second, expected) in [
            ("sdp", "sdp", true),
            ("sdp", "sd", false),
            ("sdp", "sdp*", true),
            ("sdp", "sdp-*", false),
            ("*", "", true),
            ("sdp-2*.*.*", "sdp-2026.09.21", true),
            ("sdp-2*.*.*", "sdp-2026.09", false),
            ("sdp-2*.*.*", "*-audit", true),
            ("sdp-2*.*.*", "sdp-other-*", false),
            ("a*b", "a*c", false),
        ] {
            assert_eq!(overlap(first, second), expected, "{first} {second}");
            assert_eq!(overlap(second, first), expected, "{second} {first}");
        }
    }
}
