//! Compares a page's sample output with the real output, whose figures differ.

/// The words of `text`, without what depends on its figures: the figures, their units, and plurals.
fn words(text: &str) -> impl Iterator<Item = &str> {
    const UNITS: [&str; 8] = ["", "B", "KiB", "MiB", "GiB", "TiB", "day", "year"];
    let words = text.split(|it: char| !it.is_alphanumeric());
    let singular = words.map(|it| it.trim_end_matches('s'));
    singular.filter(|it| !it.contains(char::is_numeric) && !UNITS.contains(it))
}

/// The first line of `sample` whose words do not follow in `real`. A sample may leave words out.
pub fn first_line_unlike<'s>(sample: &'s str, real: &str) -> Option<&'s str> {
    let mut real = words(real);
    (sample.lines()).find(|line| !words(line).all(|word| real.any(|it| it == word)))
}

#[test]
fn a_sample_may_differ_in_figures_and_wrapping_but_not_in_words_or_their_order() {
    let real = "default\n  Full in 3h at this\n  rate (53 B of room).\nThe disk has room.";
    let unlike = |sample| first_line_unlike(sample, real);
    assert_eq!(
        unlike("Full in 1d 0h at this rate (10.0 GiB of room)."),
        None
    );
    assert_eq!(unlike("default\nEmpty in 3h"), Some("Empty in 3h"));
    assert_eq!(unlike("The disk\ndefault"), Some("default"));
}
