//! Writing one request's points and dead letters, short of the sync that its sender waits for.

use sdp_formats::advice;
use sdp_formats::avro::Decoders;
use sdp_formats::batching::Placer;
use sdp_formats::point::{Content, forget_reading, mark_as_echo, mark_as_unchecked, screened_meta};
use sdp_storage::{Arrival, Placement, Record, Records};

use super::job::{Append, Request};
use super::state::{Appender, Staged, WaitingSender};
use crate::attempt::Attempt;
use crate::dead::Letter;
use crate::settings::Publisher;
use crate::store::{Notes, Place};
use crate::waiters::{NoAck, Run};

impl Appender {
    pub(super) fn stage(&mut self, mut append: Append) {
        let trust = append.batch().map(|_| self.store.sequences.trust());
        let sequences = &self.store.sequences;
        let repeats = append.batch().map(|batch| sequences.repeats_in(batch));
        let looked_up = (repeats.transpose()).map(|repeats| {
            if let Some(repeats) = repeats {
                append.left_out = repeats;
            }
        });
        let attempt = append.request.attempt.as_ref();
        let is_held = attempt.is_some_and(|it| it.holders.contains(&self.store.log));
        let staged = if attempt.is_some_and(Attempt::has_previous_failed) {
            Err("an earlier batch could not be stored, and must be sent again first".into())
        } else if is_held {
            // It still waits for the sync, which may be that of the earlier attempt.
            Ok((0, None))
        } else {
            (looked_up.and_then(|()| self.write(&append))).map_err(|error| {
                self.health.lock().is_failing = true;
                self.store.report.disk_failed(&error)
            })
        };
        let filtered_points = if is_held { 0 } else { append.filtered_points() };
        if let Some(filter) = append.publisher.settings.filter.in_force()
            && let Some(seen) = append.verdicts.fields_seen
        {
            let now = self.store.host.now();
            self.store.report.fields.lock().note(filter, seen, now);
        }
        let is_traffic = append.is_traffic();
        let sender = WaitingSender {
            synced: append.synced,
            attempt: attempt.cloned(),
        };
        let (points, run) = match staged {
            Ok(staged) => staged,
            Err(cause) => return sender.answer(Err(cause)),
        };
        match (append.acked, &run) {
            (Some(acked), _) if append.verdicts.has_bad() => {
                let list = advice::admin("dead list", &[self.store.name.get()]);
                let cause = format!("a point became a dead letter: see {list}");
                let _ = acked.send(Err(NoAck::Kept(cause)));
            }
            (Some(acked), Some(run)) => self.store.waiters.add(run.clone(), acked),
            (Some(acked), None) => drop(acked.send(Ok(()))),
            (None, _) => {}
        }
        let holders = attempt.filter(|_| !is_held).map(|it| it.holders.clone());
        if let Some(holders) = &holders {
            holders.add(&self.store.log, trust);
        }
        self.staged.push(Staged {
            run,
            points,
            is_traffic,
            filtered_points,
            holders,
            may_drop_oldest: append.may_drop_oldest,
            sender,
            room: append.room,
        });
    }

    /// Returns how many points it has appended, and where.
    fn write(&mut self, append: &Append) -> sdp_storage::Result<(u64, Option<Run>)> {
        let avro = self.avro_for(append)?;
        self.store.checkpoints.prepare(append.sender());
        let is_letter = self.write_dead_letters(append)?;
        let letters = (0..is_letter.len()).filter(|&at| is_letter[at]);
        let mut notes = append.batch().map(Notes::new);
        let appended = self.append_good(append, &avro, notes.as_mut());
        // What came before an error is committed all the same.
        if let Some(notes) = notes {
            let noted = notes.finish(&mut self.writer, letters.clone());
            self.store.sequences.stage(&noted, self.store.host.now());
        }
        let (points, run) = appended?;
        if let Some(attempt) = &append.request.attempt {
            let has_repeats = !append.left_out.is_empty();
            (attempt.repeats).count(has_repeats, points as usize + letters.count());
        }
        self.read_to.extend(&append.request.read_to);
        Ok((points, run))
    }

    /// Makes the schema of the request's Avro durable, and returns what its keys can be read by.
    fn avro_for(&self, append: &Append) -> sdp_storage::Result<Decoders> {
        if !append.verdicts.has(Content::Avro) {
            return Ok(Decoders::default());
        }
        let mut decoders = self
            .store
            .avro
            .decoders_for(append.request.points.records())?;
        for decoder in append.verdicts.avro() {
            if decoders.get(decoder.id()).is_none() {
                self.store.avro.keep(decoder)?;
                decoders.add(decoder.id(), decoder.clone());
            }
        }
        Ok(decoders)
    }

    /// Returns for each point whether it has made a letter of it. That is empty if none is bad.
    fn write_dead_letters(&self, append: &Append) -> sdp_storage::Result<Vec<bool>> {
        if !append.verdicts.has_bad() {
            return Ok(Vec::new());
        }
        let (
            Publisher {
                settings, screen, ..
            },
            time_ms,
        ) = (&*append.publisher, self.store.host.unix_ms());
        let Request { points, origin, .. } = &*append.request;
        // Letters are synced before the other points, so a failure can leave them without a mark.
        let (readings, dead) = (&self.store.readings, &self.store.dead);
        let place = |record| Place::in_reading(record).filter(|_| append.is_from_source());
        let is_made = |place| readings.has_letter(place) || dead.has_from_earlier_run(place);
        let mut is_letter = vec![false; points.len()];
        for (at, record) in append.records() {
            is_letter[at] = append.verdicts.is_bad(at) && !place(record).is_some_and(is_made);
        }
        let bad = append.records().filter(|&(at, _)| is_letter[at]);
        let is_echo = |at| append.earlier_verdicts.iter().any(|it| it.is_bad(at));
        let (mut metas, mut meta) = (Records::default(), Vec::new());
        for (at, record) in bad.clone() {
            record.meta.clone_into(&mut meta);
            append.note_topic(&mut meta);
            if is_echo(at) {
                mark_as_echo(&mut meta);
            }
            metas.push(Record {
                meta: &meta,
                value: &[],
            });
        }
        let letters = bad.clone().zip(metas.iter());
        dead.add(letters.map(|((at, record), marked)| Letter {
            record: Record {
                meta: marked.meta,
                ..record
            },
            cause: screen.cause(record, settings.need(), &append.verdicts),
            origin: points.origin_of((at, record), origin),
            time_ms,
        }))?;
        if append.is_traffic() {
            let intake = &self.store.report.intake;
            intake.count_dead_letters(bad.clone().count(), self.store.host.now());
        }
        if append.is_from_source() {
            readings.note_letters(bad.clone().filter_map(|(_, record)| place(record)));
        }
        Ok(is_letter)
    }

    fn append_good(
        &mut self,
        append: &Append,
        avro: &Decoders,
        mut notes: Option<&mut Notes<'_>>,
    ) -> sdp_storage::Result<(u64, Option<Run>)> {
        let settings = &append.publisher.settings;
        let mut placer = Placer::new(&settings.batching, &settings.key, avro);
        let arrival = Arrival {
            at: self.store.host.now(),
            unix_ms: self.store.host.unix_ms(),
        };
        let (mut count, mut first, mut meta) = (0, None, Vec::new());
        let intake = &self.store.report.intake;
        let (sample_bytes, mut sample) = (intake.wanted_bytes(arrival.at), Records::default());
        for (at, record) in append.records() {
            if append.verdicts.is_bad(at) {
                continue;
            }
            screened_meta(
                record.meta,
                append.verdicts.of(at),
                append.verdicts.schema_of(at),
                &mut meta,
            );
            append.note_topic(&mut meta);
            if append.verdicts.is_unchecked(at) {
                mark_as_unchecked(&mut meta);
            }
            if !append.is_from_source() {
                forget_reading(&mut meta);
            }
            let record = Record {
                meta: &meta,
                value: record.value,
            };
            if sample.bytes() < sample_bytes {
                sample.push(record);
            }
            let placement = placer.place(record);
            self.has_singles |= matches!(placement, Placement::Single);
            if let Some(notes) = &mut notes {
                notes.before_append(&mut self.writer, record);
            }
            let position = self.writer.append(record, placement, arrival)?;
            if let Some(notes) = &mut notes {
                notes.after_append(at, position);
            }
            first.get_or_insert(position);
            self.writer.write_ahead();
            count += 1;
        }
        if !sample.is_empty() {
            let mut avro = avro.clone();
            (append.publisher.screen).add_for_opaque(sample.iter(), &mut avro);
            intake.count_sample(&sample, &avro, arrival.at);
        }
        Ok((count, first.map(|first| Run::new(first, count))))
    }
}
