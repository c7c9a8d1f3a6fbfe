//! YAML, spelling, the environment and secrets.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let site = Site::new();
    let clean = with("sdp:\n  batch-size: 5\n  enable-batching: true");
    let windows = format!("\u{feff}---\n\n{clean}\n...\n").replace('\n', "\r\n");
    assert_eq!(site.load(&windows), site.load(&clean));
    let typed = with("sdp:\n  batch-size: \"5\"\n  enable-batching: 'Yes'");
    assert_eq!(site.load(&typed), site.load(&clean));
}

#[test]
fn a_file_that_is_not_utf8_or_not_there_is_named_as_such() {
    let site = Site::new();
    let message = |name| {
        super::super::load(&site.path(name))
            .unwrap_err()
            .to_string()
    };
    site.write("latin", b"sdp:\n# caf\xe9\n");
    assert!(message("latin").contains("line 2 is not UTF-8"));
    site.write("utf16", b"s\0d\0p\0");
    assert!(message("utf16").contains("save the file as UTF-8"));
    site.write("huge", vec![b'#'; 5 << 20]);
    assert!(message("huge").contains("4 MiB"));
    assert!(message("absent").contains("--config"));
}

#[test]
fn faults_in_the_yaml_give_their_line() {
    refuses("sdp:\n  batch-size: 1\n\tbatch-lanes: 2 # here", "YAML");
    refuses(
        "sdp:\n  batch-size: 1\n  batch-size: 2 # here",
        "also on line 2",
    );
    refuses("sdp: {}\n---\noutput: {} # here", "second YAML document");
    refuses("sdp: # here\n  batch-size:5", "a space after each colon");
    refuses(&with("sdp:\n  batch-size: [1] # here"), "one value");
    refuses(
        "output:\n  publishers: # here\n    name: out",
        "start each item",
    );
    refuses("# nothing\n", "empty");
    refuses("sdp: {}", "needs `publishers`");
}

#[test]
fn anchors_and_merge_keys_work() {
    let config = load(
        "output:\n  publishers:\n  - &first {name: a, type: file, path: a, batch-size: 9}\n  \
         - {<<: *first, name: b, path: b}",
    );
    assert_eq!(config.publishers[1].name, "b");
    assert_eq!(config.publishers[1].batching.size, 9);
}

#[test]
fn nesting_and_aliases_cannot_exhaust_memory_or_the_stack() {
    refuses(&"- ".repeat(100_000), "levels deep");
    let link = |n: usize| format!("k{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1);
    let chain = |length| format!("k0: &a0 x\n{}", (1..length).map(link).collect::<String>());
    assert_notice(&load(&with(&chain(30))), "k29");
    refuses(&with(&chain(1000)), "levels deep");
}

#[test]
fn an_unknown_key_under_forwarder_is_an_error_with_the_likely_spelling() {
    let under = |lines| with(&format!("forwarder:\n{}", indented(lines, 2)));
    refuses(&under("queue:\n  max-byte: 1GiB # here"), "`max-bytes`?");
    refuses(&under("htpp: {} # here"), "`http`?");
    refuses(
        &under("colour: red # here"),
        "the keys here are queue, http",
    );
    refuses(&under("batch-size: 5 # here"), "belongs under `sdp`");
}

#[test]
fn a_near_miss_among_sdps_keys_is_an_error() {
    for written in [
        "batch_size",
        "batchSize",
        "Batch-Size",
        "bacth-size",
        "batch-sizes",
    ] {
        refuses(
            &with(&format!("sdp:\n  {written}: 5 # here")),
            "`batch-size`?",
        );
    }
    refuses(
        &with("sdp:\n  batch-max-wait: 5 # here"),
        "`batch-max-wait-ms`?",
    );
    refuses(&with("forwader: {} # here"), "`forwarder`?");
    refuses(&with("queue: {} # here"), "belongs under `forwarder`");
    refuses(&publisher("topc: sdp # here"), "`topic`?");
    refuses(
        &publisher("dir: /tmp # here"),
        "all publishers share one folder",
    );
}

#[test]
fn sdps_other_keys_load_with_one_notice() {
    let config = load(&format!(
        "log: {{level: info}}\ncache: {{}}\nnms:\n  password: ${{UNSET}}\nstatus: {{}}\n\
         filters: []\nsdp: {{clusterName: NMS, outputFormat: avro, workers: 10}}\n{}",
        publisher(
            "topic: t\nproducer: {bootstrap.servers: b}\nisLive: true\nversion: 2.8.0\ntenant: x"
        )
    ));
    assert_eq!(
        config.notices,
        [
            "not used by the forwarder: log, cache, nms, status, filters, sdp.clusterName, \
          sdp.outputFormat, sdp.workers, \
          output.publishers[0].version, output.publishers[0].tenant"
        ]
    );
}

#[test]
fn control_characters_never_reach_a_message() {
    let config = load(&with("\"a\\e[2Jb\": 1"));
    assert_notice(&config, "a\\u{1b}[2Jb");
    let message = refuses(&with("sdp: {batch-size: \"1\\n2\"}"), "1\\n2");
    assert!(!message.contains('\n'));
}

#[test]
fn variables_fill_values_and_cannot_change_the_structure() {
    let delimiter = |text: &str| {
        let config = load(&publisher(&format!(
            "type: file\npath: x\nkey-delimiter: {text}"
        )));
        config.publishers[0].key.delimiter.clone()
    };
    assert_eq!(delimiter("a${SIZE}b${SIZE}"), "a7b7");
    assert_eq!(delimiter("${TRICKY}"), "a: b # ${SIZE}");
    assert_eq!(delimiter("$${SIZE}$x"), "${SIZE}$x");
    assert_eq!(delimiter("${UNSET:-y}${EMPTY:-}"), "y");
    refuses(
        &with("sdp:\n  batch-size: ${UNSET} # here"),
        "UNSET is not set",
    );
    refuses(
        &with("sdp:\n  batch-size: ${EMPTY} # here"),
        "EMPTY is empty",
    );
}

#[test]
fn a_secret_comes_from_the_text_or_a_file_and_is_never_quoted() {
    let http = |lines| with(&format!("forwarder:\n  http:\n{}", indented(lines, 4)));
    let token = |lines| load(&http(lines)).http.unwrap().bearer_token.unwrap();
    assert_eq!(token("bearer-token: 007").expose(), "007");
    assert_eq!(token("bearer-token-file: secret").expose(), "from a file");
    refuses(&http("bearer-token-file: absent # here"), "cannot read");
    refuses(
        &http("bearer-token: a\nbearer-token-file: secret # here"),
        "remove one of the two",
    );
    refuses(&http("bearer-token:"), "needs a value");
    assert!(!refuses(&http("bearer-token: hunter${2"), "$${").contains("hunter"));
    assert!(!refuses(&http("bearer-token: !hunter2"), "quoted").contains("hunter"));
}

#[test]
fn a_slip_in_a_setting_that_holds_a_secret_does_not_print_it() {
    let own = |lines| with(&format!("forwarder:\n{}", indented(lines, 2)));
    let kafka = |lines| {
        let lines = indented(&format!("bootstrap.servers: b:1\n{lines}"), 2);
        publisher(&format!("topic: t\nproducer:\n{lines}"))
    };
    let pulsar = |client| publisher(&format!("type: pulsar\ntopic: t\nclient: {client}"));
    let lake = |key| {
        let azure = format!("azure: {{account: a, {key}}}");
        publisher(&format!("type: parquet\ntopic: t\npath: az://c/p\n{azure}"))
    };
    let site = Site::new();
    for text in [
        own("http: {bearer-token:hunter2}"),
        own("http: {bearer-token: a,hunter2}"),
        own("http: {bearer-token-file: hunter2}"),
        own("http: bearer-token=hunter2"),
        own("kafka:\n  sasl: {username: u, password hunter2}"),
        own("kafka:\n  listen: 19092\n    password hunter2"),
        own("schema:\n  registry: {url: 'ftp://u:hunter2@host', subject: s}"),
        kafka("security.protocol: SASL_SSL\n  sasl.password=hunter2"),
        kafka("sasl.password=hunter2: x"),
        lake("access-key:hunter2"),
        lake("access-key-file: hunter2"),
        kafka("security.protocol: SASL_SSL\nsasl.jaas.config: a.PlainLoginModule password=hunter2"),
        pulsar("{serviceUrl: 'http://u:hunter2@host'}"),
        pulsar("{serviceUrl: 'pulsar://host', authParams: 'file:hunter2'}"),
        publisher(
            "type: eventhub\nconnection-string-file: Endpoint=sb://a/;SharedAccessKey=hunter2",
        ),
        publisher("type: eventhub\nconnection-string: Endpoint=sb://a/ SharedAccessKey=hunter2"),
    ] {
        let said = match site.read(&text, Purpose::Run) {
            Ok(config) => config.notices.join("\n"),
            Err(error) => error.to_string(),
        };
        assert!(
            !said.is_empty() && !said.contains("hunter2"),
            "{said}\n{text}"
        );
    }
}

#[test]
fn admin_needs_neither_the_environment_nor_the_secrets() {
    let text = format!(
        "forwarder:\n  queue: {{dir: q}}\n  shutdown-timeout-ms: ${{UNSET}}\n  \
         http: {{tls: {{cert-file: absent, key-file: absent}}}}\n{}",
        publisher("type: eventhub\nconnection-string: ${UNSET}\nmax-bytes: 20MiB")
    );
    let site = Site::new();
    assert!(site.read(&text, Purpose::Run).is_err());
    let config = site.read(&text, Purpose::Admin).unwrap();
    assert_eq!(config.queue_dir, site.path("q"));
    assert_eq!(config.shutdown_timeout, Duration::from_secs(10));
    assert_eq!(config.publishers[0].name, "out");
    assert_eq!(config.publishers[0].queue.max_bytes, 20 << 20);
}

#[test]
fn admin_never_guesses_the_queue_folder() {
    let text = with("forwarder:\n  queue:\n    dir: ${UNSET}");
    let error = Site::new().read(&text, Purpose::Admin).unwrap_err();
    assert!(error.message.contains("UNSET"), "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_damaged_file_loads_or_is_refused_at_one_of_its_lines(
        at in any::<prop::sample::Index>(),
        removed in 0..12usize,
        inserted in "[-:\\[\\]{}&*!|>'\"%@#$é0-9a-z \t\n]{0,6}",
    ) {
        let mut text = include_str!("../../../config/sdp-drop-in.yml").to_owned();
        let start = at.index(text.len() - removed);
        text.replace_range(start..start + removed, &inserted);
        if let Err(error) = parse(&text, Path::new("config.yml")) {
            prop_assert!((1..=text.lines().count() + 1).contains(&error.line.unwrap()));
        }
    }
}
