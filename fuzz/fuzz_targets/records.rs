//! The readers of what a record holds: its time, provenance, batch, Avro and lossless line.

#![no_main]

use std::sync::LazyLock;

use sdp_formats::avro::Decoder;
use sdp_formats::batching::unpack;
use sdp_formats::json::check_point;
use sdp_formats::point::Points;
use sdp_formats::point_time::{self, Day};
use sdp_formats::provenance::{Provenance, source_headers};
use sdp_formats::record_line::RecordLine;

static SDP: LazyLock<Decoder> = LazyLock::new(|| Decoder::new(None).unwrap());

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    time(data);
    provenance(data);
    unpack(data, &mut Vec::new());
    avro(data);
    record_line(data);
});

fn time(data: &[u8]) {
    let of_text = str::from_utf8(data).ok().and_then(point_time::of_text);
    let of_point = point_time::of_point(data, &["time".into(), "a.b".into()]);
    for micros in of_text.into_iter().chain(of_point) {
        assert_eq!(Day::of(micros).to_string().len(), "2000-01-01".len());
    }
}

fn provenance(data: &[u8]) {
    if let Some(provenance) = Provenance::parse(data) {
        let mut bytes = Vec::new();
        provenance.put(&mut bytes);
        assert_eq!(Provenance::parse(&bytes).unwrap_or_default(), provenance);
        source_headers([provenance.read; 2].into_iter()).for_each(drop);
    }
}

fn avro(data: &[u8]) {
    let mut json = Vec::new();
    match SDP.to_json(data, &mut json) {
        Ok(()) => assert!(check_point(&json).is_ok()),
        Err(_) => assert!(json.is_empty()),
    }
}

/// What is exported after an import can be imported, and then exports the same.
fn record_line(data: &[u8]) {
    let again = |line: &[u8]| {
        let (mut points, mut written) = (Points::default(), Vec::new());
        RecordLine::parse(line)
            .ok()?
            .add_to(&mut points, Some(&SDP))
            .ok()?;
        RecordLine::of(points.records().next()?, Some(&SDP)).write(&mut written);
        Some(written)
    };
    if let Some(first) = again(data) {
        assert_eq!(again(&first), Some(first));
    }
}
