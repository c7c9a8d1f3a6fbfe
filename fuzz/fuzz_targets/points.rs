//! The point splitter, against serde_json and against itself under another chunking.

#![no_main]

use sdp_formats::json;
use serde_json::value::RawValue;

type Split = (Vec<Vec<u8>>, Vec<json::Error>);

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&chunking, input)) = data.split_first() else {
        return;
    };
    let whole = split(input, input.len().max(1));
    assert_eq!(split(input, 1 + usize::from(chunking).pow(2) / 32), whole);

    let (points, errors) = whole;
    for point in &points {
        assert_eq!(as_point(point).as_ref(), Some(point));
    }
    let unspaced: Vec<u8> = input
        .iter()
        .copied()
        .filter(|it| !b" \t".contains(it))
        .collect();
    match serde_points(input) {
        // An array right after a point is taken for a damaged line.
        Some(_) if !errors.is_empty() && unspaced.windows(2).any(|pair| pair == b"}[") => {}
        Some(expected) => assert_eq!((&points, &errors[..]), (&expected, &[][..])),
        // Byte order marks are the one thing that we take and serde_json does not.
        None => assert!(!errors.is_empty() || input.windows(3).any(|bytes| bytes == BOM)),
    }

    let checked = json::check_point(input).ok().map(Vec::from);
    assert_eq!(checked, as_point(input.strip_prefix(BOM).unwrap_or(input)));
    let key = json::KeyFields {
        fields: vec!["a".into(), "b".into()],
        delimiter: ":".into(),
    };
    let mut out = Vec::new();
    assert_eq!(json::key_of(input, &key, &mut out), !out.is_empty());
});

const BOM: &[u8] = b"\xEF\xBB\xBF";

fn split(input: &[u8], chunk_bytes: usize) -> Split {
    let (mut points, mut errors) = Split::default();
    let mut sink = |item: Result<&[u8], json::Error>| match item {
        Ok(point) => points.push(point.to_vec()),
        Err(error) => errors.push(error),
    };
    let mut splitter = json::Splitter::default();
    input
        .chunks(chunk_bytes)
        .for_each(|chunk| splitter.feed(chunk, &mut sink));
    splitter.finish(&mut sink);
    (points, errors)
}

/// The points of an input that has no fault.
fn serde_points(input: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut points = Vec::new();
    let text = str::from_utf8(input).ok()?;
    for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let value = value.ok()?;
        let elements: Vec<&RawValue> = serde_json::from_str(value.get()).unwrap_or(vec![value]);
        for element in elements {
            points.push(as_point(element.get().as_bytes())?);
        }
    }
    Some(points)
}

fn as_point(bytes: &[u8]) -> Option<Vec<u8>> {
    let text = serde_json::from_str::<&RawValue>(str::from_utf8(bytes).ok()?)
        .ok()?
        .get();
    let fits = text.len() <= json::MAX_POINT_BYTES && depth(text) <= json::MAX_DEPTH;
    (text.starts_with('{') && fits).then(|| text.replace(['\r', '\n'], "").into_bytes())
}

fn depth(valid: &str) -> usize {
    let without_escapes = valid.replace("\\\\", "").replace("\\\"", "");
    let outside_strings = without_escapes.split('"').step_by(2).flat_map(str::bytes);
    let depths = outside_strings.scan(0, |depth, byte| {
        *depth = *depth + usize::from(b"{[".contains(&byte)) - usize::from(b"}]".contains(&byte));
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}
