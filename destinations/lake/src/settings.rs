//! A `parquet` publisher's settings.

use std::path::PathBuf;
use std::time::Duration;

use sdp_destination::table::{HIDDEN, Table};
use sdp_destination::time_fields;
use sdp_formats::text::printable;
use sdp_settings::keys::Keys;
use sdp_settings::{Result, Secret, Section, Value};

use super::kind::{Column, FORMS, Kind};

pub(super) const KEYS: Keys = &[
    "path",
    "flush-size",
    "flush-max-wait-ms",
    "flush-max-bytes",
    "table-format",
    "time-fields",
    "columns",
    "s3",
    "azure",
];
pub(super) const S3: Keys = &[
    "endpoint",
    "region",
    "access-key-id",
    "secret-access-key",
    "secret-access-key-file",
];
pub(super) const AZURE: Keys = &[
    "endpoint",
    "account",
    "access-key",
    "access-key-file",
    "sas-token",
    "sas-token-file",
];
/// Files are written when a flush is due, so nothing paces the sends.
pub(super) const PACING: Keys = &[
    "max-in-flight",
    "max-bytes-per-second",
    "max-messages-per-second",
];

pub(super) const NEEDS_FEATURE: &str = "this build cannot write Parquet; install a release \
    package, or build with the `parquet` feature";

#[derive(Clone, Debug, PartialEq)]
pub struct LakeSettings {
    pub place: LakePlace,
    pub flush_size: u64,
    pub flush_max_wait: Duration,
    pub flush_max_bytes: u64,
    pub table_format: TableFormat,
    pub time_fields: Vec<String>,
    /// By the fields' names.
    pub columns: Vec<Column>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum TableFormat {
    /// A table is only a folder of files.
    #[default]
    None,
    Delta,
}

const TABLE_FORMATS: [(&str, TableFormat); 2] =
    [("none", TableFormat::None), ("delta", TableFormat::Delta)];
const DEFAULT_FLUSH_BYTES: u64 = 256 << 20;

#[derive(Clone, Debug, PartialEq)]
pub enum LakePlace {
    Folder(PathBuf),
    S3 {
        bucket: String,
        prefix: String,
        endpoint: Option<String>,
        region: String,
        access_key_id: String,
        secret_access_key: Secret,
    },
    Azure {
        container: String,
        prefix: String,
        endpoint: Option<String>,
        account: String,
        credential: AzureCredential,
    },
}

impl std::fmt::Display for LakePlace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::S3 { bucket, prefix, .. } => write!(f, "s3://{bucket}/{prefix}"),
            Self::Azure {
                container, prefix, ..
            } => write!(f, "az://{container}/{prefix}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum AzureCredential {
    AccessKey(Secret),
    SasToken(Secret),
}

pub(super) fn read(section: &Section) -> Result<LakeSettings> {
    let path = section.require("path")?;
    if !cfg!(feature = "parquet") {
        return Err(section.error(NEEDS_FEATURE));
    }
    let size = section.read("flush-size", |v| v.number(1..=100_000_000))?;
    let max_wait = section.read("flush-max-wait-ms", |v| v.milliseconds(0..=86_400_000))?;
    let columns = section.section("columns")?;
    let columns = columns.settings().iter().map(|column| {
        let value = column.value()?;
        let kind = Kind::parse(value.text()).ok_or_else(|| value.expected(FORMS))?;
        Ok(Column::new(column.key(), kind))
    });
    let max_bytes = section.read("flush-max-bytes", |v| v.bytes(1 << 20..=4 << 30));
    let format = section.read("table-format", |v| v.choice(&TABLE_FORMATS));
    Ok(LakeSettings {
        place: place(section, &path)?,
        flush_size: size.unwrap_or(1_000_000),
        flush_max_wait: max_wait.unwrap_or(Duration::from_secs(300)),
        flush_max_bytes: (section.reader.or_refuse(max_bytes, || None))
            .unwrap_or(DEFAULT_FLUSH_BYTES),
        // Plain files can join a table later, and none are written to a folder that is one.
        table_format: (section.reader.or_refuse(format, || None)).unwrap_or_default(),
        time_fields: time_fields(section)?,
        columns: columns.collect::<Result<_>>()?,
    })
}

fn place(section: &Section, path: &Value) -> Result<LakePlace> {
    let Some((scheme, rest)) = path.text().split_once("://") else {
        return path.path().map(LakePlace::Folder);
    };
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let (bucket, prefix) = (bucket.to_owned(), prefix.trim_matches('/').to_owned());
    let endpoint = |store: &Section| store.read("endpoint", |v| v.url(&["http", "https"]));
    let is_named = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
    let is_bucket = !bucket.is_empty() && bucket.chars().all(is_named);
    let plain = |value: &Value| match value.text().chars().all(is_named) {
        true => value.string(),
        false => Err(value.expected("letters, digits and . - _")),
    };
    match scheme.to_ascii_lowercase().as_str() {
        "s3" if is_bucket => {
            let s3 = section.section("s3")?;
            s3.allow_only(&[S3])?;
            Ok(LakePlace::S3 {
                bucket,
                prefix,
                endpoint: endpoint(&s3)?,
                region: s3.read("region", plain)?.unwrap_or("us-east-1".into()),
                access_key_id: plain(&s3.require("access-key-id")?)?,
                secret_access_key: s3.require_secret("secret-access-key")?,
            })
        }
        "az" if is_bucket => {
            let azure = section.section("azure")?;
            azure.allow_only(&[AZURE])?;
            let credential = match (azure.secret("access-key")?, azure.secret("sas-token")?) {
                (Some(key), None) => AzureCredential::AccessKey(key.secret()),
                (None, Some(token)) => AzureCredential::SasToken(token.secret()),
                _ => return Err(azure.error("needs either `access-key` or `sas-token`")),
            };
            Ok(LakePlace::Azure {
                container: bucket,
                prefix,
                endpoint: endpoint(&azure)?,
                account: plain(&azure.require("account")?)?,
                credential,
            })
        }
        _ => Err(path.error("expected a folder, s3://BUCKET/PREFIX or az://CONTAINER/PREFIX")),
    }
}

pub(super) fn describe(table: &mut Table, lake: &LakeSettings) {
    table.row("path", &lake.place);
    match &lake.place {
        LakePlace::Folder(_) => {}
        LakePlace::S3 {
            endpoint,
            region,
            access_key_id,
            ..
        } => {
            table.optional("s3.endpoint", endpoint.as_ref());
            table.row("s3.region", region);
            table.row("s3.access-key-id", access_key_id);
            table.row("s3.secret-access-key", HIDDEN);
        }
        LakePlace::Azure {
            endpoint,
            account,
            credential,
            ..
        } => {
            table.optional("azure.endpoint", endpoint.as_ref());
            table.row("azure.account", account);
            match credential {
                AzureCredential::AccessKey(_) => table.row("azure.access-key", HIDDEN),
                AzureCredential::SasToken(_) => table.row("azure.sas-token", HIDDEN),
            }
        }
    }
    table.row("flush-size", lake.flush_size);
    table.row("flush-max-wait-ms", lake.flush_max_wait.as_millis());
    table.row("flush-max-bytes", lake.flush_max_bytes);
    let format = TABLE_FORMATS.iter().find(|it| it.1 == lake.table_format);
    table.optional("table-format", format.map(|it| it.0));
    table.list("time-fields", &lake.time_fields);
    for Column { name, kind } in &lake.columns {
        table.row(&printable(&format!("columns.{name}")), kind);
    }
}
