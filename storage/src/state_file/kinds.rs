//! Every kind of small file in the queue folder.

/// What a kind of file is called, which form it has, and what its loss means.
#[derive(Debug)]
pub struct Kind {
    /// It stands in the header, so that no file passes for one of another kind.
    pub(super) label: &'static str,
    /// The version of the body that is written. All earlier ones are read too.
    pub(super) version: u32,
    pub(super) name: Name,
    pub(super) headerless: Headerless,
    /// What follows from its loss, and what to do.
    pub(super) consequence: &'static str,
}

#[derive(Debug)]
pub(super) enum Name {
    Fixed(&'static str),
    /// An id stands between these two.
    Around(&'static str, &'static str),
}

/// The form that version 0.1 wrote, which had no header. It is read as version 0.
#[derive(Debug)]
pub(super) enum Headerless {
    Json,
    /// Whole lines of text, or nothing.
    Lines,
    /// This many bytes that end in their CRC-32. Zeros, or nothing, mean that it is blank.
    Checksummed(usize),
}

impl Kind {
    pub fn names(&self, file_name: &str) -> bool {
        match self.name {
            Name::Fixed(name) => file_name == name,
            Name::Around(start, end) => file_name.starts_with(start) && file_name.ends_with(end),
        }
    }
}

impl Headerless {
    pub(super) fn fits(&self, bytes: &[u8]) -> bool {
        match *self {
            Self::Json => serde_json::from_slice::<serde::de::IgnoredAny>(bytes).is_ok(),
            // A body in JSON ends in no line break, so a damaged header does not pass for this.
            Self::Lines => {
                bytes.is_empty()
                    || bytes.ends_with(b"\n")
                        && !bytes.contains(&0)
                        && str::from_utf8(bytes).is_ok()
            }
            Self::Checksummed(length) => {
                let is_sound =
                    |(body, crc): (&[u8], &[u8; 4])| crc32fast::hash(body).to_le_bytes() == *crc;
                bytes.iter().all(|&it| it == 0)
                    || bytes.len() == length && bytes.split_last_chunk().is_some_and(is_sound)
            }
        }
    }
}

pub static ROSTER: Kind = Kind {
    label: "roster",
    version: 1,
    name: Name::Fixed("roster"),
    headerless: Headerless::Json,
    consequence: "the queues' names are taken from their own folders",
};

pub static BACKUP_MANIFEST: Kind = Kind {
    label: "backup-manifest",
    version: 1,
    name: Name::Fixed("backup-manifest"),
    headerless: Headerless::Json,
    consequence: "files may be missing from the backup",
};

pub static SCHEMA_CACHE: Kind = Kind {
    label: "schema-cache",
    version: 1,
    name: Name::Around("schema-cache", ".json"),
    headerless: Headerless::Json,
    consequence: "points wait until the schema registry answers",
};

pub static SOURCE_START: Kind = Kind {
    label: "source-start",
    version: 1,
    name: Name::Around("source-start-", ".json"),
    headerless: Headerless::Json,
    consequence: "if the source's group has no offsets, it starts at the oldest messages",
};

pub static AVRO_SCHEMA: Kind = Kind {
    label: "avro-schema",
    version: 1,
    name: Name::Around("", ".avsc"),
    headerless: Headerless::Json,
    consequence: "queued Avro records of that schema cannot be decoded unless the schema is still \
        configured; put a copy of the schema in its place, or delete the file if no such points \
        are left",
};

pub static QUEUE_NAME: Kind = Kind {
    label: "queue-name",
    version: 1,
    name: Name::Fixed("name"),
    headerless: Headerless::Json,
    consequence: "the queue's name is taken from the `roster` file, and if it is not there the \
        queue has no publisher",
};

pub static INPUT_TOPICS: Kind = Kind {
    label: "input-topics",
    version: 1,
    name: Name::Fixed("input-topics"),
    headerless: Headerless::Lines,
    consequence: "the queue may have forgotten topics that its senders use; list them in `input-topics`",
};

pub static READINGS: Kind = Kind {
    label: "readings",
    version: 1,
    name: Name::Fixed("readings"),
    headerless: Headerless::Json,
    consequence: "the sources continue from their consumer groups' offsets, and may store some \
        points twice",
};

pub static SEQUENCES: Kind = Kind {
    label: "sequences",
    version: 1,
    name: Name::Fixed("sequences"),
    headerless: Headerless::Json,
    consequence: "if an idempotent producer retries a batch from before this start, the batch is \
        stored twice",
};

pub static REPLAY: Kind = Kind {
    label: "replay",
    version: 1,
    name: Name::Fixed("replay"),
    headerless: Headerless::Json,
    consequence: "the replay that was running has stopped; start it again",
};

pub static TRANSACTIONAL_ID: Kind = Kind {
    label: "transactional-id",
    version: 1,
    name: Name::Fixed("transactional-id"),
    headerless: Headerless::Json,
    consequence: "a new transactional id is used, so the last transaction may arrive twice",
};

pub static LAKE_COLUMNS: Kind = Kind {
    label: "lake-columns",
    version: 1,
    name: Name::Around("lake-", ".json"),
    headerless: Headerless::Json,
    consequence: "the column types are taken from the lake, or chosen again if the forwarder may \
        not read the lake",
};

pub static FILE_WRITE: Kind = Kind {
    label: "file-write",
    version: 1,
    name: Name::Around("file-", ""),
    headerless: Headerless::Checksummed(108),
    consequence: "a line that a crash cut short may stay in the publisher's file",
};

pub static SPLUNK_ACKS: Kind = Kind {
    label: "splunk-acks",
    version: 1,
    name: Name::Fixed("splunk-acks"),
    headerless: Headerless::Json,
    consequence: "the points that Splunk had not yet acknowledged are sent again",
};
