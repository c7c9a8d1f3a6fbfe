//! Finds the word that someone probably meant.

/// Letter case and separators aside, the closest word within a slip or two of `written`.
pub fn near_miss<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    closest(written, known, |length| match length {
        0..=7 => 1,
        _ => 2,
    })
}

/// As [`near_miss`] but bolder, for where `written` is an error whatever was meant.
pub fn likely<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    closest(written, known, |length| (length * 2 / 5).max(1))
}

fn closest<'a>(
    written: &str,
    known: impl IntoIterator<Item = &'a str>,
    slips_allowed: fn(usize) -> usize,
) -> Option<&'a str> {
    let written = letters(written);
    let candidates = known.into_iter().filter_map(|word| {
        let plain = letters(word);
        // A unit left off, as in `batch-max-wait`, is one slip however long the unit is.
        let slips = match plain.strip_prefix(&written) {
            Some("ms" | "file") => 1,
            _ if plain.len().abs_diff(written.len()) > plain.len() => return None,
            _ => strsim::osa_distance(&written, &plain),
        };
        (slips <= slips_allowed(plain.len())).then_some((slips, word))
    });
    candidates
        .min_by_key(|(slips, _)| *slips)
        .map(|(_, word)| word)
}

pub fn letters(word: &str) -> String {
    (word.chars().filter(|c| c.is_alphanumeric()))
        .flat_map(char::to_lowercase)
        .collect()
}
