//! A lake, whose files' names say which points it holds.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sdp_harness::{Asked, Config, Reply, StandIn, files_under};

use super::scene::Scene;
use crate::topic::OUT;

/// A slow bucket that keeps its objects in `folder`. Its credentials may only list and write, so
/// the forwarder has nothing but the names to go by.
fn answer(folder: &Path, asked: &Asked) -> Reply {
    let path = asked.path.replace("%2F", "/").replace("%3D", "=");
    match (&*asked.method, path.split_once("prefix=")) {
        ("GET", Some((_, rest))) => {
            let prefix = rest.split('&').next().unwrap();
            let entry = |file: PathBuf| {
                let key = file.strip_prefix(folder).unwrap().to_str().unwrap();
                let bytes = file.metadata().unwrap().len();
                key.starts_with(prefix).then(|| {
                    format!(
                        "<Contents><Key>{key}</Key><Size>{bytes}</Size>\
                         <LastModified>2026-01-01T00:00:00.000Z</LastModified></Contents>"
                    )
                })
            };
            let entries: String = files_under(folder).into_iter().filter_map(entry).collect();
            Reply::new(
                200,
                format!("<ListBucketResult>{entries}</ListBucketResult>"),
            )
        }
        ("PUT", _) => {
            std::thread::sleep(Duration::from_millis(100));
            let file = folder.join(path.strip_prefix("/points/").unwrap());
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, &asked.body).unwrap();
            Reply {
                headers: vec![("ETag", "\"1\"".into())],
                ..Reply::new(200, "")
            }
        }
        _ => Reply::new(403, "<Error><Code>AccessDenied</Code></Error>"),
    }
}

#[test]
fn a_lake_gets_new_points_first_and_no_files_name_hides_the_backlog_from_it() {
    let folder = tempfile::tempdir().unwrap();
    let objects = folder.path().to_owned();
    let bucket = StandIn::start(move |asked| answer(&objects, &asked));
    let settings = format!(
        "type: parquet\ntopic: sdp\npath: s3://points\nflush-max-wait-ms: 50\n\
         s3: {{endpoint: '{}', access-key-id: a, secret-access-key: b}}",
        bucket.url()
    );
    let config = (Config::new().publisher(OUT, &settings)).env("NO_PROXY", "127.0.0.1");
    let mut scene = Scene::slowed_by("flush-size: 100", config, 20_000);
    scene.resume();
    for _ in 0..3 {
        scene.send_fresh();
    }
    scene.drain_at_full_speed();

    fs::write(
        scene.forwarder.folder().join("input"),
        scene.sent.join("\n"),
    )
    .unwrap();
    let lake = folder.path().join("sdp");
    let compared = (scene.forwarder).admin(&["parity", lake.to_str().unwrap(), "input"]);
    assert_eq!(compared.code, Some(0), "{compared:?}");
}
