//! How many fields of an index's mapping a point needs.

use sdp_formats::json::members;

/// The servers' own limit. Each level is scanned again, so this also bounds the work.
const MAX_DEPTH: usize = 20;

/// An object counts as a field itself. What is inside an array does not, so this may count too few.
pub fn has_more_fields_than(point: &[u8], limit: usize) -> bool {
    count(point, MAX_DEPTH) > limit
}

fn count(object: &[u8], depth_left: usize) -> usize {
    let of_value = |value: &[u8]| match value {
        b"null" => 0,
        [b'{', ..] if depth_left > 0 => 1 + count(value, depth_left - 1),
        _ => 1,
    };
    members(object).map(|member| of_value(member.value)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_and_their_members_count_and_nulls_do_not() {
        let point = br#"{"a":1,"b":{"c":"{","d":{"e":[1,2]}},"f":null}"#;
        assert!(has_more_fields_than(point, 4) && !has_more_fields_than(point, 5));
    }
}
