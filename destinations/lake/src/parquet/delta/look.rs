//! Finding a flush's rows in a table, by the statistics in its log.

use anyhow::ensure;
use delta_kernel::{Expression, Predicate};
use sdp_formats::text::printable;

use super::actions::application;
use super::log::Log;
use super::schema::Schema;
use crate::kind::Kind;
use crate::parquet::columns::{NUMBER, STREAM};
use crate::parquet::damaged;
use crate::parquet::flush::Flush;
use crate::parquet::held::{Examiner, Finding, SourceLedgers, Wanted, hold_listed};
use crate::parquet::names::Name;
use crate::parquet::store::Listed;

/// A file that the log lists, and that fails every query.
pub struct Broken {
    pub url_path: String,
    /// What happened to it, for the log.
    pub fate: String,
}

#[derive(Default)]
pub struct Look {
    examiner: Examiner,
    earlier_ledgers: SourceLedgers,
}

impl Look {
    /// Leaves out of `all` the rows that this version of the table holds.
    pub async fn leave_out_held(
        &mut self,
        flush: &Flush<'_>,
        (log, schema): (&Log, &Schema),
        all: &mut [Wanted<'_>],
    ) -> anyhow::Result<Vec<Broken>> {
        let noted = log
            .transactions(all.iter().map(|it| application(&it.text)).collect())
            .await?;
        for wanted in &mut *all {
            wanted.fresh_from = noted.get(&application(&wanted.text)).copied();
            self.earlier_ledgers.hold(flush, wanted).await?;
        }
        let mut doubted = Vec::from_iter(all.iter_mut().filter(|it| it.is_in_doubt()));
        if doubted.is_empty() {
            self.examiner.forget();
            return Ok(Vec::new());
        }
        let mut broken = Vec::new();
        let has = |name, kind| schema.columns.find(name).is_some_and(|it| *it.1 == kind);
        let has_ids = has(STREAM, Kind::String) && has(NUMBER, Kind::Long);
        let files = match has_ids {
            true => {
                log.files(Some(Predicate::or_from(
                    doubted.iter().map(|it| may_have(it)),
                )))
                .await?
            }
            false => Vec::new(),
        };
        for file in files {
            let path = file.path(flush.store)?;
            let fate = match self
                .examiner
                .examine(flush.store, (&path, &file.deleted), &mut doubted)
                .await?
            {
                Finding::Read | Finding::WithoutIds(_) => continue,
                Finding::Unreadable(cause) => {
                    damaged::warn_of_unreadable(&path, &cause);
                    continue;
                }
                // If it was compacted and vacuumed meanwhile, the commit that says this will fail.
                Finding::Absent => "is gone".to_owned(),
                Finding::Damaged => {
                    let copy = damaged::keep_copy(flush.store, &path).await?;
                    format!("is damaged, and its bytes are kept in {}", printable(&copy))
                }
            };
            ensure!(
                !schema.is_append_only() && file.deleted.is_empty(),
                "{} in the lake {fate}; restore it, or take it out of the table",
                printable(&path)
            );
            broken.push(Broken {
                fate: format!("{} in the lake {fate}", printable(&path)),
                url_path: file.url_path,
            });
        }
        self.hold_adopted(flush, &mut doubted).await?;
        doubted.into_iter().for_each(Wanted::end_look);
        Ok(broken)
    }

    /// Files whose rows have no ids count by their names, until a vacuum has deleted them.
    async fn hold_adopted(
        &mut self,
        flush: &Flush<'_>,
        doubted: &mut [&mut Wanted<'_>],
    ) -> anyhow::Result<()> {
        if doubted.iter().all(|it| it.id.is_shared()) {
            return Ok(());
        }
        let may_matter = |file: &Listed| {
            let name = Name::of(&file.path);
            // Each file that we write to a table has a suffix.
            matches!(
                name,
                Name::Own {
                    is_promise: true,
                    ..
                }
            ) && doubted.iter().any(|it| it.numbers_in(&name).is_some())
        };
        for file in flush.store.files(&flush.store.topic, &may_matter).await? {
            let name = Name::of(&file.path);
            for wanted in &mut *doubted {
                wanted
                    .numbers_in(&name)
                    .inspect(|it| wanted.meet(*it.end()));
                if wanted.is_named_by(&name)
                    && let Some(footer) =
                        Examiner::sound_without_ids(flush.store, &file.path).await?
                {
                    hold_listed(flush, &file, &footer, wanted)?;
                }
            }
        }
        Ok(())
    }
}

/// Until it is known how far the stream goes, its later rows matter too.
fn may_have(wanted: &Wanted<'_>) -> Predicate {
    let (first, last) = wanted.numbers().into_inner();
    let last = wanted.fresh_from.map_or(i64::MAX, |_| last.cast_signed());
    Predicate::and_from([
        Expression::column([STREAM]).eq(Expression::literal(&*wanted.text)),
        Expression::column([NUMBER]).ge(Expression::literal(first.cast_signed())),
        Expression::column([NUMBER]).le(Expression::literal(last)),
    ])
}
