use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use sdp_storage::Stream;

use super::day::day_of;
use super::spool::Spool;
use super::store::Store;
use super::write::write;
use super::*;

const STREAM: Stream = Stream { run: 7, lane: 0 };

/// Writes `points`, numbered from `first`, and returns the day's files.
fn flush(dir: &Path, first: u64, points: &[&str], schema: Option<&str>) -> Vec<PathBuf> {
    let store = Store::open(&LakePlace::Folder(dir.into()), "t", Duration::MAX).unwrap();
    let (day, mut spool) = (day_of(b"{}", &[], 0), Spool::default());
    for (number, point) in (first..).zip(points) {
        spool.push(number, point.as_bytes()).unwrap();
    }
    futures::executor::block_on(write(
        &store,
        (STREAM, day),
        &[],
        &spool,
        (schema, usize::MAX),
    ))
    .unwrap();
    let entries = fs::read_dir(dir.join("t/year=1970/month=01/day=01")).unwrap();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn read(files: &[PathBuf]) -> Vec<String> {
    let mut points = Vec::new();
    for file in files {
        rows(file, |row| {
            points.push(String::from_utf8(row.into()).unwrap())
        })
        .unwrap();
    }
    points
}

fn types(file: &Path) -> String {
    let reader = ParquetRecordBatchReaderBuilder::try_new(fs::File::open(file).unwrap()).unwrap();
    let fields = reader.schema().fields().iter();
    let fields: Vec<_> = fields
        .map(|it| format!("{}:{}", it.name(), it.data_type()))
        .collect();
    fields.join(" ")
}

#[test]
fn each_column_has_the_narrowest_type_that_loses_nothing() {
    let points = [
        r#"{"i":-9007199254740993,"u":18446744073709551615,"d":0.30000000000000004,"b":true,"s":"é\n","wide":9007199254740993,"mixed":"1"}"#,
        r#"{"i":1,"u":0,"d":2.0,"wide":0.5,"mixed":1,"new":{"a":[1.0]}}"#,
    ];
    let dir = tempfile::tempdir().unwrap();
    let files = flush(dir.path(), 0, &points, None);
    assert_eq!(
        types(&files[0]),
        "i:Int64 u:UInt64 d:Float64 b:Boolean s:Utf8 wide:Utf8 mixed:Utf8 new:Utf8"
    );
    assert_eq!(read(&files), points);
}

#[test]
fn a_schema_gives_the_types_and_keeps_columns_that_no_point_has() {
    let schema = r##"{"properties":{"value":{"type":["number","null"]},"id":{"$ref":"#/$defs/id"}},
                      "$defs":{"id":{"type":"integer"}}}"##;
    let dir = tempfile::tempdir().unwrap();
    let files = flush(
        dir.path(),
        0,
        &[r#"{"value":1,"extra":true}"#],
        Some(schema),
    );
    assert_eq!(types(&files[0]), "value:Float64 id:Int64 extra:Boolean");
}

#[test]
fn fields_that_cannot_have_a_column_are_kept_in_the_rest() {
    let fields: Vec<String> = (0..300).map(|n| format!("\"f{n}\":{n}")).collect();
    let wide = format!("{{{}}}", fields.join(","));
    let odd = r#"{"a":1,"a":2,"A":3,"":4,"_sdp_rest":5,"\ud800":6,"b\\":7}"#;
    for point in [&wide, odd, "{}"] {
        let dir = tempfile::tempdir().unwrap();
        assert_eq!(read(&flush(dir.path(), 0, &[point], None)), [point]);
    }
}

#[test]
fn a_resend_that_is_cut_differently_adds_no_row_twice() {
    let points: Vec<String> = (0..30_000).map(|n| format!("{{\"n\":{n}}}")).collect();
    let points: Vec<&str> = points.iter().map(String::as_str).collect();
    let dir = tempfile::tempdir().unwrap();
    flush(dir.path(), 0, &points[..100], None);
    assert_eq!(flush(dir.path(), 0, &points[..50], None).len(), 1);
    let files = flush(dir.path(), 50, &points[50..], None);
    assert!(files[1].ends_with("0000000000000007-0-00000000-000000000100-000000029999.parquet"));
    assert_eq!(read(&files), points);
}

#[test]
fn a_file_written_under_other_time_fields_does_not_stand_for_the_points_between_its_own() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&LakePlace::Folder(dir.path().into()), "t", Duration::MAX).unwrap();
    let mut spool = Spool::default();
    for number in [0, 2] {
        spool.push(number, b"{}").unwrap();
    }
    let (place, time_fields) = ((STREAM, day_of(b"{}", &[], 0)), ["time".to_owned()]);
    futures::executor::block_on(write(
        &store,
        place,
        &time_fields,
        &spool,
        (None, usize::MAX),
    ))
    .unwrap();
    let between = r#"{"time":86400}"#;
    assert!(read(&flush(dir.path(), 1, &[between], None)).contains(&between.to_owned()));
}
