//! A kind of destination, and the settings of one.

use std::any::Any;
use std::fmt::Debug;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sdp_engine::connection::{Connection, Precedent};
use sdp_engine::settings::PublisherSettings;
use sdp_settings::address::Address;
use sdp_settings::keys::{Keys, Place};
use sdp_settings::{Renewable, Value};

use crate::table::Table;
use crate::{Entry, Request};

/// The settings of a destination of any type.
#[derive(Clone, Debug)]
pub struct Destination {
    settings: Arc<dyn Settings>,
    /// Shared by its clones.
    renewed: Renewable<Arc<dyn Settings>>,
}

impl Destination {
    pub fn new(settings: impl Settings) -> Self {
        let settings: Arc<dyn Settings> = Arc::new(settings);
        let renewed = Renewable::new(settings.clone());
        Self { settings, renewed }
    }

    /// Takes `new`, which differs only in its credentials. Its clones see that in [`Self::latest`].
    pub fn renew(&mut self, new: &Self) {
        self.settings = new.settings.clone();
        self.renewed.renew(new.settings.clone());
    }

    /// What a new connection is to be made with.
    pub fn latest(&self) -> Arc<dyn Settings> {
        self.renewed.latest()
    }

    /// Its settings, if it is of the type that has these.
    pub fn downcast<T: Settings>(&self) -> Option<&T> {
        let settings: &dyn Any = &*self.settings;
        settings.downcast_ref()
    }

    pub fn is<T: Settings>(&self) -> bool {
        self.downcast::<T>().is_some()
    }
}

impl Deref for Destination {
    type Target = dyn Settings;

    fn deref(&self) -> &Self::Target {
        &*self.settings
    }
}

impl PartialEq for Destination {
    fn eq(&self, other: &Self) -> bool {
        (*self.settings).equals(&*other.settings)
    }
}

/// Equality between settings whose types may differ. A destination reconnects when a changed
/// file makes its settings differ. Deriving `PartialEq` provides it.
pub trait Comparable: Any {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: Any + PartialEq> Comparable for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

pub type ReadSettings = fn(&Entry<'_, '_>) -> sdp_settings::Result<Destination>;

/// What is known of a publisher's `type` before its settings are read.
pub struct Type {
    pub name: &'static str,
    pub keys: Keys,
    /// The mappings below those keys, but for one whose keys the user chooses.
    pub sections: &'static [Place],
    /// Those of `keys` that SDP's publisher of this type has too. None, if SDP lacks the type.
    pub sdp_keys: Keys,
    /// The keys that other publishers have in common, and that have no effect on this type.
    pub ignored_keys: &'static [Keys],
    pub read: ReadSettings,
    pub check_topic: fn(&Value<'_>) -> sdp_settings::Result<()>,
    pub needs_topic: bool,
    /// Only a broker can have a dead-letter topic.
    pub is_broker: bool,
    /// It reads each point, so it gets batches whatever `enable-batching` says.
    pub takes_only_points: bool,
    pub has_transactions: bool,
    pub can_be_fallback: bool,
    /// Unless `send-timeout-ms` is set.
    pub send_timeout: Duration,
    /// Unless `batch-size` is set.
    pub batch_size: usize,
    /// Its keys are such plain words that one of SDP's, on another type, may look like a slip for one.
    pub has_plain_keys: bool,
}

impl Type {
    /// A type with a broker's traits, which are those that a type has unless it says otherwise.
    pub const fn broker(name: &'static str, read: ReadSettings) -> Self {
        Self {
            name,
            keys: &[],
            sections: &[],
            sdp_keys: &[],
            ignored_keys: &[],
            read,
            check_topic: |_| Ok(()),
            needs_topic: true,
            is_broker: true,
            takes_only_points: false,
            has_transactions: false,
            can_be_fallback: true,
            send_timeout: Duration::from_secs(30),
            batch_size: 100,
            has_plain_keys: false,
        }
    }
}

/// The files in which what was delivered can be read again.
pub enum ReadBack {
    Lines(PathBuf),
    Folder(PathBuf),
}

/// One destination's settings, and what can be done with them.
#[async_trait]
pub trait Settings: Comparable + Debug + Send + Sync {
    fn kind(&self) -> &'static Type;

    fn describe(&self, table: &mut Table);

    /// Success means that the broker answered and took the credentials.
    async fn connect(&self, request: Request<'_>) -> Result<Connection, String>;

    /// For `check --connect`. It leaves nothing behind.
    async fn check(&self, request: Request<'_>) -> Result<(), String> {
        self.connect(request).await.map(drop)
    }

    /// Asked once [`Settings::check`] has passed: whether a message would be taken, without
    /// sending one. It returns warnings, among them what could not be found out.
    async fn would_accept(&self, _request: Request<'_>) -> Result<Vec<String>, String> {
        Ok(Vec::new())
    }

    /// For `check`: warnings about what it has stored on this machine. It uses no network.
    async fn local_warnings(&self, _topic: &str) -> Vec<String> {
        Vec::new()
    }

    /// Whether every connection will say that its topic may be compacted, whatever the topic.
    fn cannot_rule_out_compaction(&self) -> bool {
        false
    }

    /// If it refuses a server that cannot confirm that it stores points rightly, and `precedent` is
    /// reason to go on: settings that do not refuse it.
    fn unconfirmed(&self, _precedent: Precedent) -> Option<Destination> {
        None
    }

    /// Replaces those of a publisher's settings that the destination decides itself.
    fn adjust(&self, _publisher: &mut PublisherSettings) {}

    /// The topic to use if none is written.
    fn own_topic(&self) -> Option<String> {
        None
    }

    /// Those of its servers. One could be the forwarder's own listener, by mistake, and delivery
    /// connects anew when a name among them moves.
    fn addresses(&self) -> Vec<Address> {
        Vec::new()
    }

    /// Those that it dates points by, if it does.
    fn time_fields(&self) -> Option<&[String]> {
        None
    }

    fn read_back(&self, _topic: &str) -> Option<ReadBack> {
        None
    }
}
