//! The feed that copies dead letters to a `dead-letter-topic`. They stay on disk too.

use std::sync::Arc;

use sdp_formats::avro::Decoders;
use sdp_formats::batching::pass_through;
use sdp_formats::message::{BatchId, Message};
use sdp_formats::point::{KafkaRecord, Points, read_of};
use sdp_formats::time::rfc3339;
use sdp_storage::{Cursor, Item, Position, Reader, Record, Records, Stream};

use super::contract::Feed;
use super::pieces::Pieces;
use crate::connection::{Connecting, Connector, Topic};
use crate::dead::Letter;
use crate::delivery::machine::{Count, Disposal, Found, Notice, Refused, ScanStep};
use crate::progress::Progress;
use crate::report::{Fault, Report};
use crate::settings::{Publisher, SourceSettings, TOPIC_PLACEHOLDER};
use crate::store::{DeadLetters, SavedState, Store};

const HEADER_PREFIX: &[u8] = b"sdp-dead-";
/// On a letter that goes without its record. Its value is the size of that record.
const OMITTED_HEADER: &[u8] = b"sdp-dead-omitted";

/// The dead-letter topic of a publisher or of a source.
#[derive(Clone)]
pub(in crate::delivery) struct DeadTopic {
    pub name: String,
    pub connector: Arc<dyn Connector>,
    /// What its progress is saved as.
    pub saved_as: String,
    /// The index of the source whose letters it takes. Without one, it takes all.
    source: Option<usize>,
    /// Set if it takes only the letters of this one of the source's topics.
    read_topic: Option<String>,
    publisher: Arc<Publisher>,
}

impl DeadTopic {
    /// All but those that take turns.
    pub fn all_of(publisher: &Arc<Publisher>) -> Vec<Self> {
        let own = publisher
            .settings
            .dead_letter_topic
            .iter()
            .map(|name| Self {
                name: name.clone(),
                connector: publisher.connector.clone(),
                saved_as: "copied".into(),
                source: None,
                read_topic: None,
                publisher: publisher.clone(),
            });
        let sources = publisher.screen.sources.iter().enumerate();
        let sources = sources.filter(|(_, source)| !source.has_many_letter_topics());
        let of_sources = sources.filter_map(|(at, source)| {
            let (name, connector) = source.dead_letter_topic.clone()?;
            Some(Self {
                name,
                connector,
                saved_as: source.copies_saved_as(&source.topic),
                source: Some(at),
                read_topic: None,
                publisher: publisher.clone(),
            })
        });
        own.chain(of_sources).collect()
    }

    /// That for the letters which the source at this index has read in `topic`.
    pub fn of_one_topic(publisher: &Arc<Publisher>, at: usize, topic: &str) -> Option<Self> {
        let source = publisher.screen.sources.get(at)?;
        let (template, connector) = source.dead_letter_topic.as_ref()?;
        let name = template.replace(TOPIC_PLACEHOLDER, topic);
        Some(Self {
            connector: connector.with_dead_letter_topic(&name)?,
            name,
            saved_as: source.copies_saved_as(topic),
            source: Some(at),
            read_topic: Some(topic.to_owned()),
            publisher: publisher.clone(),
        })
    }

    pub fn takes_turns(&self) -> bool {
        self.read_topic.is_some()
    }

    fn takes(&self, record: Record<'_>) -> bool {
        let copying = || SourceSettings::copying(&self.publisher.screen.sources, record);
        let is_its_topic = |topic| self.read_topic.as_ref().is_none_or(|it| it == topic);
        self.source.is_none()
            || copying()
                .is_some_and(|(at, read)| Some(at) == self.source && is_its_topic(read.topic))
    }
}

pub(in crate::delivery) struct DeadFeed {
    pub topic: DeadTopic,
    /// Its turn is over, and its machine has been told to end.
    pub is_retiring: bool,
    /// The floor of the progress that was saved last.
    copied_to: Position,
    letters: Arc<DeadLetters>,
    saved: SavedState,
    report: Arc<Report>,
    /// Looks for the first letter for this topic, and is `None` once it has found one.
    lookout: Option<Cursor>,
    /// The end of the letters when the machine last heard of it.
    known_end: Option<Position>,
}

pub(in crate::delivery) struct DeadReader {
    reader: Reader,
    pieces: Pieces,
}

impl DeadFeed {
    /// Also gives what the topic has got so far. It lacks no letter before `from`.
    pub fn new(store: &Store, topic: DeadTopic, from: Position) -> (Self, Progress) {
        let mut progress = store.dead.copied(&topic.saved_as);
        progress.advance(&Cursor::at(from));
        let feed = Self {
            is_retiring: false,
            copied_to: progress.cursor.floor(),
            lookout: Some(progress.cursor.clone()),
            known_end: None,
            topic,
            letters: store.dead.clone(),
            saved: store.saved.clone(),
            report: store.report.clone(),
        };
        (feed, progress)
    }

    /// No letter before this is left to copy.
    pub fn copied_to(&self) -> Position {
        self.copied_to.max(self.letters.log.cursor().floor())
    }

    /// Until it has, there must be no connection, which would create the topic.
    pub fn has_had_a_letter(&self) -> bool {
        self.lookout.is_none()
    }

    /// Looks at one more batch. Returns whether there may be more to look at.
    fn look_for_a_letter(&mut self) -> bool {
        let Some(from) = self.lookout.take() else {
            return false;
        };
        let mut reader = Reader::new(self.letters.log.clone(), from);
        let is_wanted = |record| self.topic.takes(Letter::parse(record).record);
        let has_more = match reader.read() {
            Ok(None) => false,
            Ok(Some(Item::Batch(batch))) if !batch.records.iter().any(is_wanted) => true,
            // The machine's own scan will also meet any damage or error, and report it.
            _ => return false,
        };
        self.lookout = Some(reader.cursor());
        has_more
    }

    fn report(&self, cause: &str) {
        let report = format!("cannot copy dead letters to {}: {cause}", self.topic.name);
        self.report.faults.report(Fault::DeadLetterTopic, &report);
    }
}

impl Feed for DeadFeed {
    type Reader = DeadReader;

    fn connect(&mut self, publisher: &Publisher) -> Connecting {
        publisher.connector.connect(Topic::DeadLetters, 0)
    }

    fn open(&mut self, from: Cursor, _: Option<Position>, _: &Publisher) -> DeadReader {
        // Letters that were retried or purged meanwhile are not copied.
        let log = &self.letters.log;
        let from = from.union(&log.cursor());
        DeadReader {
            reader: Reader::new(log.clone(), from.clone()),
            pieces: Pieces::after(from),
        }
    }

    fn read(&mut self, dead: &mut DeadReader, _: &Publisher) -> Result<ScanStep, String> {
        loop {
            if let Some(step) = dead.pieces.next() {
                return Ok(step);
            }
            let found = match dead.reader.read().map_err(|it| it.to_string())? {
                Some(Item::Batch(batch)) => {
                    let add = |stored: Record<'_>, out: &mut Records| {
                        let letter = Letter::parse(stored);
                        if self.topic.takes(letter.record) {
                            push_letter(letter, out);
                        }
                    };
                    let batch = (&batch, &Decoders::default());
                    dead.pieces
                        .cut(batch, usize::MAX, dead.reader.cursor(), add);
                    continue;
                }
                Some(Item::Damage(damage)) => {
                    self.report(&damage.to_string());
                    Found::Nothing
                }
                None => Found::End { is_urgent: false },
            };
            dead.pieces = Pieces::after(dead.reader.cursor());
            return Ok(ScanStep::new(found, dead.reader.cursor()));
        }
    }

    async fn grown(&mut self) {
        let letters = self.letters.clone();
        loop {
            let (added, end) = (letters.added.notified(), letters.log.end());
            if self.known_end != Some(end) {
                self.known_end = (!self.look_for_a_letter()).then_some(end);
                return;
            }
            added.await;
        }
    }

    /// A topic that refuses the letter's record still gets the news of the letter.
    fn dispose(&mut self, refused: &Refused, _: &Publisher) -> Disposal {
        let letter = refused.record.iter().next().and_then(KafkaRecord::of);
        let is_whole = |it: &KafkaRecord<'_>| it.headers().all(|(name, _)| name != OMITTED_HEADER);
        let Some(letter) = letter.filter(is_whole) else {
            return Disposal::Wait(
                "the dead-letter topic refuses a dead letter even without its record; check the \
                 topic's settings and the broker's log"
                    .into(),
            );
        };
        let size = letter.value.map_or(0, <[u8]>::len).to_string();
        let headers = letter
            .headers()
            .filter(|(name, _)| name.starts_with(HEADER_PREFIX));
        let headers = headers.chain([(OMITTED_HEADER, Some(size.as_bytes()))]);
        let (mut notice, key) = (Records::default(), refused.id.to_string());
        push_message(Some(key.as_bytes()), Some(&[]), headers, &mut notice);
        Disposal::Replace(notice)
    }

    fn release(&mut self, progress: Progress, _: Count) {
        self.copied_to = progress.cursor.floor();
        self.saved
            .put(&self.topic.saved_as, progress.encode(&self.letters.log));
    }

    fn notify(&mut self, notice: Notice, _: Option<&Publisher>) {
        if let Notice::Failing { cause, .. } = notice {
            self.report(&cause);
        }
    }
}

/// Adds the Kafka record that stands for a letter on its topic. It has no time, since its own may
/// be the very thing that the broker refused.
fn push_letter(letter: Letter<'_>, out: &mut Records) {
    // The machine gives the message its real id.
    let id = BatchId {
        stream: Stream { run: 0, lane: 0 },
        first: 0,
        count: 1,
    };
    let Message {
        key,
        mut body,
        headers,
        ..
    } = pass_through(letter.record, (id, 0), bytes::Bytes::copy_from_slice);
    if let Some(frame) = read_of(letter.record).and_then(|read| read.frame) {
        body = Some(
            [&[0][..], &frame, body.as_deref().unwrap_or_default()]
                .concat()
                .into(),
        );
    }
    let time = rfc3339(letter.time_ms);
    let own = [
        ("sdp-dead-cause", &letter.cause),
        ("sdp-dead-origin", &letter.origin),
        ("sdp-dead-time", &time),
    ];
    let own = own.map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
    let headers = headers
        .iter()
        .map(|(name, value)| (&name[..], value.as_deref()));
    push_message(key.as_deref(), body.as_deref(), headers.chain(own), out);
}

fn push_message<'a>(
    key: Option<&[u8]>,
    body: Option<&[u8]>,
    headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
    out: &mut Records,
) {
    let mut points = Points::default();
    points.push_record(key, body, None, headers);
    points.records().for_each(|record| out.push(record));
}
