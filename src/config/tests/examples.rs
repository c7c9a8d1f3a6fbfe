//! Every example that a user might copy is loaded here.

use std::path::PathBuf;

use super::*;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
const ETC: &str = "/etc/sdp-forwarder/";

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(PROJECT).join(folder)).unwrap();
    (entries.map(|entry| entry.unwrap().path()))
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .collect()
}

/// Loads `text` on a site that has every file and variable that it names.
fn load_example(text: &str, path: &Path) -> Result<Config> {
    let site = Site::new();
    let contents = |name| fs::read(site.path(name)).unwrap();
    let connection = "Endpoint=sb://a.example.net/;SharedAccessKeyName=n;SharedAccessKey=k";
    for after in text.split(ETC).skip(1) {
        let name = after.split([' ', '\n', '"', ',', '}']).next().unwrap();
        let made = match name.rsplit('.').next() {
            _ if name.is_empty() || site.path(name).exists() => continue,
            Some("pem" | "crt") => contents("client.pem"),
            Some("key") => contents("client.key"),
            Some("keytab") => vec![5, 2, 0],
            Some("json") => b"{}".to_vec(),
            Some("avsc") => br#"{"type":"record","name":"p","fields":[]}"#.to_vec(),
            _ => connection.into(),
        };
        fs::create_dir_all(site.path(name).parent().unwrap()).unwrap();
        site.write(name, made);
    }
    let text = text.replace(ETC, &format!("{}/", site.0.path().display()));
    let environment = |name: &str| match name.contains("CONNECTION") {
        true => Some(connection.to_owned()),
        false => Some("value".to_owned()),
    };
    resolve(&text, &Reader::new(path, Purpose::Run, &environment))?.accepted()
}

/// A page may show only some sections, or only a list of publishers.
fn completed(example: &str) -> String {
    if example.trim_start().starts_with("- ") {
        format!("output:\n  publishers:\n{}", indented(example, 4))
    } else if example.lines().any(|line| line.starts_with("output:")) {
        example.to_owned()
    } else {
        with(example)
    }
}

#[test]
fn every_example_file_loads_and_only_sdps_own_draws_notices() {
    let examples = [files("config", "yml"), files("packaging", "yml")].concat();
    assert!(examples.len() >= 10);
    for path in examples {
        let config = load_example(&fs::read_to_string(&path).unwrap(), &path).unwrap();
        let is_sdps = path.ends_with("sdp-drop-in.yml");
        assert_eq!(
            !config.notices.is_empty(),
            is_sdps,
            "{path:?}: {:?}",
            config.notices
        );
    }
}

/// YAML that is not the forwarder's is fenced with a second word, such as `yaml sdp`.
#[test]
fn every_yaml_example_in_the_docs_loads() {
    let mut loaded = 0;
    let mut faults = Vec::new();
    for path in [files(".", "md"), files("docs", "md")].concat() {
        for after in fs::read_to_string(&path)
            .unwrap()
            .split("```yaml\n")
            .skip(1)
        {
            let example = after.split("```").next().unwrap();
            match load_example(&completed(example), &path) {
                // A fragment in the wrong place would otherwise pass as one of SDP's sections.
                Ok(config)
                    if !example.contains("isLive")
                        && config.notices.iter().any(|n| n.starts_with("not used")) =>
                {
                    faults.push(format!(
                        "{}: {:?}\n{example}",
                        path.display(),
                        config.notices
                    ));
                }
                Ok(_) => loaded += 1,
                Err(error) => faults.push(format!("{error}\n{example}")),
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(loaded > 0);
}

#[test]
fn the_reference_mentions_every_key() {
    let reference = include_str!("../../../docs/configuration.md");
    let folders = ["src", "settings", "kafka-client", "destinations"];
    let files = folders.map(|folder| sdp_harness::files_under(&Path::new(PROJECT).join(folder)));
    let sources: String = files
        .iter()
        .flatten()
        .flat_map(fs::read_to_string)
        .collect();
    let lists = sources.split("const ").filter_map(|item| {
        let (name, list) = item
            .split_once(';')?
            .0
            .split_once(concat!(": Keys", " = "))?;
        (!["LOOKALIKES", "ADDED_SINCE_0_1"].contains(&name)).then_some(list)
    });
    let lists: String = lists.collect();
    let is_mentioned = |key: &str| {
        ["`", "."].iter().any(|before| {
            ["`", "."]
                .iter()
                .any(|after| reference.contains(&format!("{before}{key}{after}")))
        })
    };
    let keys: Vec<&str> = lists.split('"').skip(1).step_by(2).collect();
    assert!(keys.contains(&"batch-size") && keys.contains(&"serviceUrl"));
    let missing: Vec<_> = keys.iter().filter(|key| !is_mentioned(key)).collect();
    assert!(
        missing.is_empty(),
        "not in docs/configuration.md: {missing:?}"
    );
}
