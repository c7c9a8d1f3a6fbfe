//! Finding the files that may hold a flush's rows, where no log lists them.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::bail;
use sdp_formats::text::printable;

use crate::parquet::damaged;
use crate::parquet::encode::Layout;
use crate::parquet::flush::Flush;
use crate::parquet::held::{Examiner, Finding, SourceLedgers, Wanted, hold_listed, hold_promised};
use crate::parquet::names::Name;
use crate::parquet::store::{Denied, Listed};

/// How far the store's clock may be behind ours.
const CLOCK_MARGIN: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Look {
    examiner: Examiner,
    earlier_ledgers: SourceLedgers,
}

impl Look {
    /// Leaves out of `all` the rows that the lake holds, as far as we may read it.
    pub async fn leave_out_held(
        &mut self,
        flush: &Flush<'_>,
        layout: &Layout,
        all: &mut [Wanted<'_>],
    ) -> anyhow::Result<()> {
        let (store, mut examined) = (flush.store, HashSet::new());
        for wanted in &mut *all {
            if wanted.id.is_shared() {
                let damaged = self.earlier_ledgers.hold(flush, wanted).await;
                for path in unless_denied(damaged)?.unwrap_or_default() {
                    damaged::replace_with_empty(flush, layout, &path).await?;
                }
                continue;
            }
            // No ledger guards our own streams, and a restored copy of the queue has the same ones.
            for day in BTreeSet::from_iter(wanted.rows.spools.keys().map(|it| it.folder())) {
                let is_named = |file: &Listed| wanted.is_named_by(&Name::of(&file.path));
                for file in store.files(&store.path(&day), &is_named).await? {
                    self.consult(flush, layout, &file, &mut [&mut *wanted])
                        .await?;
                    examined.insert(file.path);
                }
            }
        }
        let mut doubted = Vec::from_iter(all.iter_mut().filter(|it| it.is_in_doubt()));
        if doubted.is_empty() {
            self.examiner.forget();
            return Ok(());
        }
        let may_matter = |file: &Listed| {
            let name = Name::of(&file.path);
            let is_unknown = !name.tells_all(file, flush.time_fields);
            doubted.iter().any(|wanted| {
                wanted
                    .numbers_in(&name)
                    .is_some_and(|it| it.end() >= wanted.numbers().start())
                    || is_unknown && file.modified >= earliest_write(wanted, &name)
            })
        };
        for file in store.files(&store.topic, &may_matter).await? {
            let name = Name::of(&file.path);
            for wanted in &mut doubted {
                wanted
                    .numbers_in(&name)
                    .inspect(|it| wanted.meet(*it.end()));
            }
            // A file that was examined for the stream that it names may have others' rows too.
            let (tells_all, is_examined) = (
                name.tells_all(&file, flush.time_fields),
                examined.contains(&file.path),
            );
            let must_read = |wanted: &&mut Wanted<'_>| match wanted.is_named_by(&name) {
                true => !is_examined,
                false => !tells_all,
            };
            if doubted.iter().any(must_read) {
                self.consult(flush, layout, &file, &mut doubted).await?;
            }
        }
        doubted.into_iter().for_each(Wanted::end_look);
        Ok(())
    }

    async fn consult(
        &mut self,
        flush: &Flush<'_>,
        layout: &Layout,
        file: &Listed,
        all: &mut [&mut Wanted<'_>],
    ) -> anyhow::Result<()> {
        let (path, name) = (&*file.path, Name::of(&file.path));
        let finding = unless_denied(self.examiner.examine(flush.store, (path, &[]), all).await)?;
        let mut named =
            Vec::from_iter(all.iter_mut().filter(|it| it.is_named_by(&name))).into_iter();
        match finding {
            Some(Finding::Read) => {}
            Some(Finding::WithoutIds(footer)) => {
                named.try_for_each(|it| hold_listed(flush, file, &footer, it))?
            }
            None => named.try_for_each(|it| hold_promised(flush, file, it))?,
            // Its rows may be in a file that was made after the listing.
            Some(Finding::Absent) => bail!(
                "{} was removed from the lake while it was being read; the lake will be read again",
                printable(path)
            ),
            Some(Finding::Damaged) if named.len() > 0 => {
                damaged::replace_with_empty(flush, layout, path).await?
            }
            // Another tool may still be writing it.
            Some(Finding::Damaged) => {
                damaged::warn_of_unreadable(path, "it is damaged, or still being written")
            }
            Some(Finding::Unreadable(cause)) => damaged::warn_of_unreadable(path, &cause),
        }
        Ok(())
    }
}

/// A file that was last changed before this has none of the wanted rows.
fn earliest_write(wanted: &Wanted<'_>, name: &Name) -> SystemTime {
    let since_ms = match name {
        // A point of our own was in no file before it arrived.
        _ if !wanted.id.is_shared() => wanted.rows.arrived_ms,
        // A lake may have very many of these, and only a compaction puts rows with ids in one.
        Name::ReadWithoutIds => wanted.began_ms,
        _ => 0,
    };
    UNIX_EPOCH + Duration::from_millis(since_ms).saturating_sub(CLOCK_MARGIN)
}

fn unless_denied<T>(outcome: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    (outcome.map(Some)).or_else(|error| error.downcast::<Denied>().map(|_| None))
}
