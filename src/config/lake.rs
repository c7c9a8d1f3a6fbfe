//! A `parquet` publisher's settings.

use std::time::Duration;

use super::section::{Section, Setting};
use super::value::Value;
use super::{
    AzureCredential, BatchCompression, BatchFormat, Batching, LakePlace, LakeSettings, Result, keys,
};

pub fn read(section: &Section) -> Result<LakeSettings> {
    let path = section.require("path")?;
    if !cfg!(feature = "parquet") {
        return Err(section.error("needs a build with the `parquet` feature, as the packages are"));
    }
    let size = section.read("flush-size", |v| v.number(1..=100_000_000))?;
    let max_wait = section.read("flush-max-wait-ms", |v| v.milliseconds(0..=86_400_000))?;
    let time_fields = match section.find("time-fields").map(Setting::list).transpose()? {
        Some(fields) => fields.iter().map(Value::string).collect::<Result<_>>()?,
        None => vec!["time".into(), "timestamp".into()],
    };
    Ok(LakeSettings {
        place: place(section, &path)?,
        flush_size: size.unwrap_or(1_000_000),
        flush_max_wait: max_wait.unwrap_or(Duration::from_secs(300)),
        time_fields,
    })
}

/// How the lake's queue is written, whatever `sdp` says. Files are cut by the flush settings.
pub fn batching(lake: &LakeSettings) -> Batching {
    Batching {
        enabled: true,
        size: lake.flush_size.min(1000) as usize,
        max_wait: lake.flush_max_wait.min(Duration::from_secs(1)),
        max_bytes: 1_000_000,
        format: BatchFormat::Array,
        compression: BatchCompression::None,
        lanes: 1,
    }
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
            s3.allow_only(&[keys::S3])?;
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
            azure.allow_only(&[keys::AZURE])?;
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
