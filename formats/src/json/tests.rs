use fastrand::Rng;
use serde_json::value::RawValue;

use super::*;

type Split = (Vec<String>, Vec<Error>);

fn split_in_chunks(input: &[u8], mut size: impl FnMut() -> usize) -> Split {
    let (mut points, mut errors) = Split::default();
    let mut sink = |item: Result<&[u8], Error>| match item {
        Ok(point) => points.push(String::from_utf8(point.to_vec()).unwrap()),
        Err(error) => errors.push(error),
    };
    let mut splitter = Splitter::default();
    let mut rest = input;
    while !rest.is_empty() {
        let (chunk, after) = rest.split_at(size().min(rest.len()));
        splitter.feed(chunk, &mut sink);
        assert!(splitter.held_bytes() < 3 * MAX_POINT_BYTES);
        rest = after;
    }
    splitter.finish(&mut sink);
    (points, errors)
}

/// Splits whole and in pieces, which must agree.
fn split(input: impl AsRef<[u8]>) -> Split {
    let input = input.as_ref();
    let whole = split_in_chunks(input, || usize::MAX);
    let mut rng = Rng::with_seed(input.len() as u64);
    let shown = input[..input.len().min(500)].escape_ascii();
    assert_eq!(split_in_chunks(input, || 1), whole, "{shown}");
    assert_eq!(
        split_in_chunks(input, || 1 << rng.u32(..13)),
        whole,
        "{shown}"
    );
    whole
}

/// The points joined by spaces, and the lines of the errors.
fn outcome(input: impl AsRef<[u8]>) -> (String, Vec<u64>) {
    let (points, errors) = split(input);
    (
        points.join(" "),
        errors.iter().map(|error| error.line).collect(),
    )
}

fn point_of_size(bytes: usize) -> String {
    format!(r#"{{"a":"{}"}}"#, "x".repeat(bytes - 8))
}

fn random_value(rng: &mut Rng, depth: u32) -> String {
    const SCALARS: [&str; 12] = [
        "0",
        "-0",
        "7",
        "1.0",
        "0.25",
        "-12.5e+3",
        "1E9",
        "18446744073709551616",
        "true",
        "false",
        "null",
        "0e0",
    ];
    match rng.u8(..if depth == 0 { 2 } else { 4 }) {
        0 => rng.choice(SCALARS).unwrap().to_owned(),
        1 => random_string(rng),
        2 => random_object(rng, depth - 1),
        _ => {
            let items: Vec<_> = (0..rng.u8(..4))
                .map(|_| random_value(rng, depth - 1))
                .collect();
            format!("[{}]", items.join(","))
        }
    }
}

fn random_string(rng: &mut Rng) -> String {
    const PARTS: [&str; 12] = [
        "a",
        "deviceName",
        " ",
        "#!",
        "\\\"",
        "\\\\",
        "\\u00e9",
        "\\n",
        "é",
        "日本😀",
        "{}[],:",
        "\x7f",
    ];
    let text: String = (0..rng.u8(..5))
        .map(|_| rng.choice(PARTS).unwrap())
        .collect();
    format!("\"{text}\"")
}

fn random_object(rng: &mut Rng, depth: u32) -> String {
    let members: Vec<_> = (0..rng.u8(..5))
        .map(|_| {
            let [a, b, c] = [(); 3].map(|()| rng.choice(["", "", "", "", " ", "\t"]).unwrap());
            format!(
                "{a}{}:{b}{}{c}",
                random_string(rng),
                random_value(rng, depth)
            )
        })
        .collect();
    format!("{{{}}}", members.join(","))
}

fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let at = rng.usize(..bytes.len());
    let byte = if rng.bool() {
        rng.u8(..)
    } else {
        *rng.choice(b"{}[]\",:\\0-.e \n").unwrap()
    };
    match rng.u8(..3) {
        0 => bytes[at] = byte,
        1 => bytes.insert(at, byte),
        _ => drop(bytes.remove(at)),
    }
}

fn serde_point(bytes: &[u8]) -> Option<String> {
    let raw: &RawValue = serde_json::from_str(std::str::from_utf8(bytes).ok()?).ok()?;
    raw.get()
        .starts_with('{')
        .then(|| raw.get().replace(['\r', '\n'], ""))
}

#[test]
fn a_point_is_valid_exactly_when_serde_json_says_so() {
    let mut valid = 0;
    for seed in 0..20_000 {
        let mut rng = Rng::with_seed(seed);
        let mut bytes = random_object(&mut rng, 3).into_bytes();
        (0..rng.u8(..3)).for_each(|_| mutate(&mut rng, &mut bytes));
        let ours = check_point(&bytes)
            .ok()
            .map(|point| String::from_utf8(point.into()).unwrap());
        assert_eq!(ours, serde_point(&bytes), "seed {seed}");
        valid += usize::from(ours.is_some());
    }
    assert!((5_000..15_000).contains(&valid), "{valid} valid");
}

#[test]
fn every_byte_at_every_offset_of_a_string_is_judged_as_serde_json_does() {
    for byte in 0..=255 {
        for offset in 0..20 {
            let mut bytes = point_of_size(28).into_bytes();
            bytes[6 + offset] = byte;
            assert_eq!(
                check_point(&bytes).is_ok(),
                serde_point(&bytes).is_some(),
                "{byte} at {offset}"
            );
        }
    }
}

#[test]
fn lines_and_arrays_give_the_same_points_however_they_are_cut() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let points: Vec<_> = (0..rng.u8(..30))
            .map(|_| random_object(&mut rng, 2))
            .collect();
        for input in [
            points.join("\n"),
            format!("\u{feff}\r\n{}\r\n", points.join(" \r\n\r\n")),
            format!("[{}]", points.join(",")),
            format!("[\n  {}\n]\n", points.join(",\n  ")),
        ] {
            assert_eq!(split(input), (points.clone(), vec![]), "seed {seed}");
        }
    }
}

#[test]
fn a_line_cut_short_anywhere_costs_only_that_line() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let [a, bad, b, c] = [(); 4].map(|()| random_object(&mut rng, 2));
        for cut in 1..bad.len() {
            let around = |before: String, after: String| {
                outcome([before.as_bytes(), &bad.as_bytes()[..cut], after.as_bytes()].concat())
            };
            let expected = (format!("{a} {b} {c}"), vec![2]);
            assert_eq!(
                around(format!("{a}\n"), format!("\n{b}\n{c}\n")),
                expected,
                "seed {seed}, cut {cut}"
            );
            let (points, errors) = around(format!("[{a},\n"), format!("\n{b},\n{c}]"));
            assert_eq!((points, errors), expected, "array, seed {seed}, cut {cut}");
        }
    }
}

#[test]
fn a_damaged_line_never_costs_its_neighbours() {
    for seed in 0..2_000 {
        let mut rng = Rng::with_seed(seed);
        let mut bad = random_object(&mut rng, 2).into_bytes();
        (0..2).for_each(|_| mutate(&mut rng, &mut bad));
        let (points, _) = outcome([b"{\"n\":1}\n", &bad[..], b"\n{\"n\":2}\n{\"n\":3}"].concat());
        assert!(points.starts_with(r#"{"n":1}"#), "seed {seed}: {points}");
        assert!(
            points.ends_with(r#"{"n":2} {"n":3}"#),
            "seed {seed}: {points}"
        );
    }
}

#[test]
fn each_bad_line_is_named_and_no_part_of_it_is_delivered() {
    let input =
        "{}\r\nnonsense\r\n42\r\n\"text\"\r\n{\"a\":1},\"b\":2}\r\n{\"a\":1} x\r\n[1]\r\n{\"z\":0}";
    assert_eq!(
        outcome(input),
        (r#"{} {"z":0}"#.into(), vec![2, 3, 4, 5, 6, 7])
    );
}

#[test]
fn a_bad_element_of_an_array_on_one_line_costs_only_itself() {
    let input = r#"[{"n":1},42,{"a":NaN,"b":[{"inner":"],"}]},null,{"n":2}]"#;
    assert_eq!(outcome(input), (r#"{"n":1} {"n":2}"#.into(), vec![1, 1, 1]));
}

#[test]
fn an_object_inside_a_bad_pretty_printed_point_is_not_taken_for_a_point() {
    let input =
        "[\n {\n  \"a\": oops,\n  \"b\": [\n   {\"inner\":1}\n  ]\n },\n {\n  \"n\": 1\n }\n]\n";
    assert_eq!(outcome(input), (r#"{  "n": 1 }"#.into(), vec![3]));
}

#[test]
fn faults_between_points_are_reported_and_lose_no_point() {
    for (input, line) in [
        ("[{},\n{}", 2),
        ("[{},\n{},]", 2),
        ("[{}\n{}]", 2),
        ("[,{},{}]", 1),
        ("[{},{}]\n]", 2),
    ] {
        assert_eq!(outcome(input), ("{} {}".into(), vec![line]), "{input}");
    }
}

#[test]
fn the_size_limit_is_exact_and_an_oversized_line_costs_only_itself() {
    let (largest, over) = (
        point_of_size(MAX_POINT_BYTES),
        point_of_size(MAX_POINT_BYTES + 1),
    );
    assert!(check_point(largest.as_bytes()).is_ok());
    assert_eq!(
        check_point(over.as_bytes()).unwrap_err().cause,
        Cause::TooLarge
    );
    // `split` also feeds this a byte at a time, which would never end if bytes were rescanned.
    let digits = "1".repeat(MAX_POINT_BYTES);
    let (points, errors) = split(format!("{largest}\n{over}\n{{\"a\":{digits}}}\n{{}}"));
    assert!(points == [largest.as_str(), "{}"]);
    let too_large = |line| Error {
        line,
        column: 1,
        cause: Cause::TooLarge,
    };
    assert_eq!(errors, [too_large(2), too_large(3)]);
}

#[test]
fn sixty_four_levels_are_allowed_and_an_enclosing_array_does_not_count() {
    let nested = |levels: usize| {
        format!(
            "{{\"a\":{}{}}}",
            "[".repeat(levels - 1),
            "]".repeat(levels - 1)
        )
    };
    assert_eq!(
        split(format!("[{}]", nested(64))),
        (vec![nested(64)], vec![])
    );
    assert_eq!(
        check_point(nested(65).as_bytes()).unwrap_err().cause,
        Cause::TooDeep
    );
}

#[test]
fn utf16_is_named_once() {
    for text in ["\u{feff}{}\n{}\n", "{}\n{}\n"] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<u8> = text.encode_utf16().flat_map(order).collect();
            let error = Error {
                line: 1,
                column: 1,
                cause: Cause::Utf16,
            };
            assert_eq!(check_point(&bytes), Err(error));
            assert_eq!(split(bytes), (vec![], vec![error]));
        }
    }
}

#[test]
fn an_error_gives_line_column_and_cause() {
    let message = |input: &[u8]| check_point(input).unwrap_err().to_string();
    assert_eq!(
        message(b"{\r\n \"a\" 1}"),
        "line 2, column 6: invalid JSON: expected ':', found '1'"
    );
    assert_eq!(
        message(b"{\"a\":\"caf\xe9\"}"),
        "line 1, column 10: the text is not valid UTF-8; save it as UTF-8"
    );
    assert_eq!(
        message(b"{}\x1b"),
        "line 1, column 3: invalid JSON: expected nothing after the point, found byte 0x1B"
    );
}

#[test]
fn a_point_keeps_its_bytes_but_for_line_breaks() {
    let point = check_point(b"\xEF\xBB\xBF {\r\n \"a\": 1.0,\n\"b\":9007199254740993}\n").unwrap();
    assert_eq!(&*point, br#"{ "a": 1.0,"b":9007199254740993}"#);
}

fn key(point: &[u8]) -> Option<String> {
    let fields = KeyFields {
        fields: vec!["a".into(), "b".into()],
        delimiter: "::".into(),
    };
    let mut out = b"kept ".to_vec();
    let found = key_of(point, &fields, &mut out);
    let key = out.strip_prefix(b"kept ").unwrap();
    assert!(found || key.is_empty());
    found.then(|| String::from_utf8_lossy(key).into_owned())
}

#[test]
fn a_key_joins_top_level_values_in_the_configured_order() {
    assert_eq!(key(br#"{"b":"x","a":12}"#).unwrap(), "12::x");
    assert_eq!(
        key(br#" { "n" : {"a":["}",1]} , "s":"\"a\":", "b" : 2.50 }"#).unwrap(),
        "::2.50"
    );
    assert_eq!(key(br#"{"n":{"a":1},"ab":2}"#), None);
    assert_eq!(key(b"\x02avro"), None);
}

#[test]
fn a_key_is_found_after_any_value_and_broken_json_is_survived() {
    for seed in 0..5_000 {
        let mut rng = Rng::with_seed(seed);
        let mut point =
            format!(r#"{{"x":{},"a":1,"b":"two"}}"#, random_value(&mut rng, 3)).into_bytes();
        assert_eq!(key(&point).unwrap(), "1::two", "seed {seed}");
        mutate(&mut rng, &mut point);
        key(&point[..rng.usize(..point.len())]);
    }
}
