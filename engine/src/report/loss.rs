//! When a queue last gave up a point, in each of the ways that it can.

use serde::{Deserialize, Serialize};

/// A time for each way. In a status it is an age, and where it is saved it is since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub dead_letter_ms: Option<u64>,
    pub drop_ms: Option<u64>,
    pub damage_ms: Option<u64>,
}

impl Loss {
    /// A clock that was set back gives an age too, so that one loss does not count for days.
    pub(super) fn ages(self, now_ms: u64) -> Self {
        let age = |time_ms: Option<u64>| time_ms.map(|it| now_ms.abs_diff(it));
        Self {
            dead_letter_ms: age(self.dead_letter_ms),
            drop_ms: age(self.drop_ms),
            damage_ms: age(self.damage_ms),
        }
    }
}
