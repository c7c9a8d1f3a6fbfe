//! Writing the rows that the lake lacks.

mod damaged;
mod flush;
mod keys;
mod ledger;
mod own;
mod series;

use std::collections::BTreeMap;

use sdp_formats::point_time::Day;

pub(super) use self::flush::Flush;
use self::ledger::Ledger;
pub(super) use self::series::{Series, Topics};
use super::spool::Spool;

/// Those of one series are next to each other.
pub(super) type Spools = BTreeMap<(Series, Day), Spool>;

impl Flush<'_> {
    pub async fn write(&mut self, spools: Spools) -> anyhow::Result<()> {
        let mut ledger: Option<Ledger<'_>> = None;
        for ((series, day), spool) in spools {
            let (year, month, day_of_month) = day.date();
            let folder = format!(
                "{}/year={year:04}/month={month:02}/day={day_of_month:02}",
                self.store.topic
            );
            let rows = match series {
                Series::Own(stream) => own::write(self, (stream, day, &folder), &spool).await?,
                Series::Read(series) => {
                    let name = series.ledger_name(&self.topics);
                    ledger.take_if(|it| it.name != name);
                    let ledger = ledger.get_or_insert_with(|| Ledger::new(self.store, name));
                    ledger.write(self, (series, &folder, &spool)).await?
                }
            };
            self.written.lock().repeated_points += spool.rows.saturating_sub(rows);
            // Lets a command in between files.
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}
