use super::*;

const BACKLOG: Contents = Contents {
    points: 7,
    dead_points: 0,
    retained_bytes: 0,
};
const NOTHING: Contents = Contents {
    points: 0,
    ..BACKLOG
};

fn publisher(name: &str, topic: &str) -> PublisherSettings {
    PublisherSettings::for_test(name, topic)
}

fn filtered(name: &str, topic: &str) -> PublisherSettings {
    PublisherSettings {
        shares_no_topic: true,
        ..publisher(name, topic)
    }
}

fn renamed(name: &str, topic: &str, from: &str) -> PublisherSettings {
    PublisherSettings {
        renamed_from: Some(from.into()),
        ..publisher(name, topic)
    }
}

fn first(publishers: &[PublisherSettings]) -> Layout {
    Layout::default().then(publishers)
}

impl Layout {
    fn then(&self, publishers: &[PublisherSettings]) -> Self {
        let known = |it: &Place| Place::new(it.entry.clone(), it.contents, it.used.clone());
        Self::plan(
            self.queues.iter().map(known).collect(),
            &Vec::from_iter(publishers),
        )
    }

    fn with(mut self, name: &str, contents: Contents, used: &[&str]) -> Self {
        let at = self.position(name).unwrap();
        self.queues[at].contents = contents;
        self.queues[at].used = used.iter().map(|it| it.to_string()).collect();
        self
    }

    /// A line for each queue: its name, its folder and its topics.
    fn lines(&self) -> Vec<String> {
        let line = |it: &Place| {
            format!(
                "{} in {}: {}",
                it.name(),
                it.folder(),
                it.topics.topics.join(" ")
            )
        };
        self.queues
            .iter()
            .map(|it| line(it).trim_end().to_owned())
            .collect()
    }
}

#[test]
fn one_going_as_another_comes_is_refused_for_each_thing_at_stake_and_for_nothing_else() {
    let letters = Contents {
        dead_points: 2,
        ..NOTHING
    };
    let retained = Contents {
        retained_bytes: 9,
        ..NOTHING
    };
    for (contents, used, expected) in [
        (BACKLOG, "sdp", Some("7 undelivered points")),
        (letters, "sdp", Some("2 dead letters")),
        (retained, "sdp", Some("retained points")),
        (NOTHING, "earlier", Some("the topic `earlier`")),
        (NOTHING, "old", Some("the topic `old`")),
        (NOTHING, "sdp", None),
    ] {
        let before = first(&[publisher("old", "sdp")]).with("old", contents, &[used]);
        let refusals = before.then(&[publisher("new", "sdp")]).refusals;
        assert_eq!(refusals.len(), expected.iter().len(), "{refusals:?}");
        assert!(
            refusals
                .iter()
                .zip(expected)
                .all(|(it, part)| it.contains(part)),
            "{refusals:?}"
        );

        let both = before.then(&[publisher("old", "sdp"), publisher("new", "sdp")]);
        assert_eq!(both.then(&[publisher("new", "sdp")]).refusals, [""; 0]);
        assert_eq!(
            before.then(&[renamed("new", "sdp", "old")]).refusals,
            [""; 0]
        );
    }
}

#[test]
fn a_stranded_orphan_accepts_its_topics_through_later_starts_and_a_removed_one_does_not() {
    let before =
        first(&[publisher("a", "x"), publisher("old", "sdp")]).with("old", BACKLOG, &["earlier"]);
    let after = [publisher("a", "x"), publisher("new", "y")];
    let stranded = before.then(&after).then(&after);
    assert_eq!(stranded.lines()[2], "old in old: earlier sdp old");
    assert_eq!(
        (stranded.refusals.len(), stranded.queues[2].stores_like),
        (1, Some(0))
    );

    let removed = before.then(&after[..1]);
    assert!(removed.warnings(|_| true)[0].contains("`earlier` to reach `old`, and are refused"));
    let later = removed.then(&after);
    assert_eq!(
        (&*later.lines()[2], later.refusals.len()),
        ("old in old:", 0)
    );
}

#[test]
fn a_rename_happens_once_and_frees_the_name_but_not_the_folder() {
    let before = first(&[publisher("old", "sdp")]).with("old", BACKLOG, &["sdp", "old"]);
    let after = before.then(&[renamed("new", "batched", "old")]);
    assert_eq!(after.lines(), ["new in old: batched sdp old"]);

    let reused = after.then(&[publisher("new", "batched"), publisher("old", "z")]);
    assert_eq!(
        reused.lines(),
        ["new in old: batched sdp", "old in old~2: z"]
    );
    let again = reused
        .with("old", BACKLOG, &[])
        .then(&[renamed("new", "batched", "old")]);
    assert_eq!(
        again.lines(),
        ["new in old: batched sdp old", "old in old~2:"]
    );
}

#[test]
fn input_topics_do_not_cut_off_a_sender_that_uses_the_earlier_name() {
    let before = first(&[publisher("old", "sdp")]).with("old", NOTHING, &["sdp", "old"]);
    let listed = PublisherSettings {
        input_topics: Some(vec!["x".into()]),
        ..renamed("new", "sdp", "old")
    };
    assert_eq!(before.then(&[listed]).lines(), ["new in old: x old"]);
}

#[test]
fn a_late_rename_replaces_an_empty_queue_and_is_refused_beside_a_backlog() {
    let before = first(&[publisher("old", "sdp")]).with("old", BACKLOG, &["sdp"]);
    let stranded = || before.then(&[publisher("new", "y")]);
    let mended = [renamed("new", "y", "old")];
    let taken = stranded().with("new", NOTHING, &["new"]).then(&mended);
    assert_eq!(taken.lines(), ["new in old: y sdp", "new~2 in new:"]);
    assert_eq!(
        (&taken.queues[0].used[..], taken.refusals.len()),
        (&["sdp".to_owned(), "new".into()][..], 0)
    );

    let refused = stranded().with("new", BACKLOG, &[]).then(&mended);
    assert!(refused.refusals[0].contains("admin move old new"));
    assert_eq!(refused.lines()[0], "new in new: y");
}

#[test]
fn a_filtered_publisher_takes_no_topic_that_another_has_or_remembers() {
    let three = [
        publisher("all", "sdp"),
        filtered("core", "sdp"),
        filtered("own", "own-topic"),
    ];
    let layout = first(&three);
    assert_eq!(
        layout.lines(),
        ["all in all: sdp", "core in core:", "own in own: own-topic"]
    );
    let topicless = layout.queues.iter().map(|it| it.takes_points_without_topic);
    assert_eq!(Vec::from_iter(topicless), [true, false, false]);
    assert!(
        layout.refusals.is_empty() && layout.warnings(|_| false)[0].contains("`core` gets nothing")
    );

    // Batching is turned on, to a new topic, while SDP goes on sending to the old one.
    let used = layout
        .with("all", NOTHING, &["sdp"])
        .with("core", NOTHING, &["sdp"]);
    let moved = used.then(&[
        publisher("all", "batched"),
        three[1].clone(),
        three[2].clone(),
    ]);
    assert_eq!(
        moved.lines()[..2],
        ["all in all: batched sdp", "core in core:"]
    );
}

#[test]
fn a_topic_that_only_filtered_publishers_have_is_refused_and_held() {
    let layout = first(&[filtered("a", "t/1"), filtered("b", "t/1")]);
    assert!(layout.refusals[0].contains("`t/1` selects no publisher"));
    let [.., of_topic, of_none] = &layout.queues[..] else {
        panic!()
    };
    assert!(of_topic.folder().starts_with("unrouted-t1-") && of_topic.topics.topics == ["t/1"]);
    assert!(of_none.takes_points_without_topic && of_none.stores_like.is_some());
}

#[test]
fn a_stored_roster_is_read_and_a_folder_that_it_lacks_is_an_orphan() {
    let stored = r#"{"queues": [
        {"name": "new", "folder": "old", "standing": "configured", "topics": ["sdp"], "former_names": ["old"]},
        {"name": "gone", "folder": "gone", "standing": "stranded", "topics": null, "former_names": []}]}"#;
    let roster = serde_json::from_str(stored).unwrap();
    let entries = Roster::complete(Some(&roster), &["new".into(), "old".into()]);
    let found = entries
        .iter()
        .map(|it| (&*it.name, &*it.folder, it.standing));
    assert_eq!(
        Vec::from_iter(found),
        [
            ("new", "old", Standing::Configured),
            ("new~2", "new", Standing::Removed)
        ]
    );
}

#[test]
fn a_takeover_that_cannot_be_done_is_refused_once_with_advice_that_works() {
    let before = first(&[publisher("old", "sdp")]).with("old", BACKLOG, &["sdp"]);
    let stranded = before
        .then(&[publisher("new", "sdp")])
        .with("new", BACKLOG, &[]);
    let refusals = stranded.then(&[renamed("new", "sdp", "old")]).refusals;
    assert_eq!(refusals.len(), 1, "{refusals:?}");
    assert!(refusals[0].contains("admin move old new"), "{refusals:?}");
}
