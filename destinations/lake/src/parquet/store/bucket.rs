//! A lake in S3 or Azure storage. Credentials are the configuration's, and never looked for.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use anyhow::{anyhow, bail};
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::aws::{AmazonS3Builder, Checksum};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::path::Path;
use object_store::{ClientOptions, Error, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};

use super::denied::Denied;
use crate::{AzureCredential, LakePlace};

const MAX_CAUSE_CHARS: usize = 400;

pub(super) struct Bucket {
    client: Box<dyn ObjectStore>,
    prefix: String,
}

impl Bucket {
    pub fn open(place: &LakePlace, timeout: Duration) -> anyhow::Result<Self> {
        let options = ClientOptions::new()
            .with_timeout(timeout)
            .with_allow_http(true);
        let no_retries = RetryConfig {
            max_retries: 0,
            ..RetryConfig::default()
        };
        let (client, prefix): (Box<dyn ObjectStore>, _) = match place {
            LakePlace::S3 {
                bucket,
                prefix,
                endpoint,
                region,
                access_key_id,
                secret_access_key,
            } => {
                let mut s3 = AmazonS3Builder::new()
                    .with_client_options(options)
                    .with_retry(no_retries)
                    .with_bucket_name(bucket)
                    .with_region(region)
                    // A bucket with Object Lock takes no file without one.
                    .with_checksum_algorithm(Checksum::SHA256)
                    .with_access_key_id(access_key_id)
                    .with_secret_access_key(secret_access_key.expose());
                if let Some(endpoint) = endpoint {
                    s3 = s3.with_endpoint(endpoint.trim_end_matches('/'));
                }
                (Box::new(s3.build().map_err(explain)?), prefix)
            }
            LakePlace::Azure {
                container,
                prefix,
                endpoint,
                account,
                credential,
            } => {
                let mut azure = MicrosoftAzureBuilder::new()
                    .with_client_options(options)
                    .with_retry(no_retries)
                    .with_container_name(container)
                    .with_account(account);
                azure = match credential {
                    AzureCredential::AccessKey(key) => azure.with_access_key(key.expose()),
                    AzureCredential::SasToken(token) => {
                        azure.with_config(AzureConfigKey::SasKey, token.expose())
                    }
                };
                if let Some(endpoint) = endpoint {
                    azure = azure.with_endpoint(endpoint.trim_end_matches('/').to_owned());
                }
                let malformed = |_| anyhow!("the access-key or sas-token is malformed");
                (Box::new(azure.build().map_err(malformed)?), prefix)
            }
            LakePlace::Folder(path) => bail!("{} is not a bucket", path.display()),
        };
        Ok(Self {
            client,
            prefix: prefix.clone(),
        })
    }

    fn path(&self, inner: &str) -> anyhow::Result<Path> {
        Ok(Path::parse(format!("{}/{inner}", self.prefix))?)
    }

    pub async fn list(&self, folder: &str) -> anyhow::Result<Vec<String>> {
        let folder = self.path(folder)?;
        let listed = self.client.list_with_delimiter(Some(&folder)).await;
        let objects = listed.map_err(explain)?.objects;
        let names = objects
            .iter()
            .filter_map(|object| object.location.filename());
        Ok(names.map(String::from).collect())
    }

    pub async fn list_deep(&self, folder: &str) -> anyhow::Result<Vec<(SystemTime, String)>> {
        let files = self
            .client
            .list(Some(&self.path(folder)?))
            .map_ok(|object| {
                let inner = object
                    .location
                    .as_ref()
                    .strip_prefix(&self.prefix)
                    .unwrap_or_default();
                (
                    object.last_modified.into(),
                    inner.trim_start_matches('/').to_owned(),
                )
            });
        files.try_collect().await.map_err(explain)
    }

    /// Azure has no range that counts from the end.
    pub async fn read_end(&self, path: &str, bytes: u64) -> anyhow::Result<Option<Bytes>> {
        let path = self.path(path)?;
        let read = async {
            match self.client.head(&path).await?.size {
                0 => Ok(Bytes::new()),
                size => {
                    self.client
                        .get_range(&path, size.saturating_sub(bytes)..size)
                        .await
                }
            }
        };
        match read.await {
            Err(Error::NotFound { .. }) => Ok(None),
            read => read.map(Some).map_err(explain),
        }
    }

    pub async fn size(&self, path: &str) -> anyhow::Result<Option<u64>> {
        match self.client.head(&self.path(path)?).await {
            Err(Error::NotFound { .. }) => Ok(None),
            head => head.map(|it| Some(it.size)).map_err(explain),
        }
    }

    pub async fn read_range(&self, path: &str, range: Range<u64>) -> anyhow::Result<Bytes> {
        let read = self.client.get_range(&self.path(path)?, range).await;
        read.map_err(explain)
    }

    pub async fn copy(&self, from: &str, to: &str) -> anyhow::Result<()> {
        let copied = self.client.copy(&self.path(from)?, &self.path(to)?).await;
        copied.map_err(explain)
    }

    pub async fn write(
        &self,
        path: &str,
        contents: Bytes,
        may_replace: bool,
    ) -> anyhow::Result<bool> {
        let mode = if may_replace {
            PutMode::Overwrite
        } else {
            PutMode::Create
        };
        match self
            .client
            .put_opts(&self.path(path)?, contents.into(), mode.into())
            .await
        {
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) if !may_replace => {
                Ok(false)
            }
            written => written.map(|_| true).map_err(explain),
        }
    }
}

/// The store's own words come first. The client's quote whole URLs, and a SAS token is in the query.
fn explain(error: Error) -> anyhow::Error {
    let is_denied = matches!(error, Error::PermissionDenied { .. });
    let (text, error) = (error.to_string(), anyhow::Error::new(error));
    let between = |start: &str, end: &str| Some(text.split_once(start)?.1.split_once(end)?.0);
    let status = between("status code: ", ":");
    let cause = match (status, between("<Code>", "</Code>")) {
        (Some(status), Some(code)) => {
            let message = between("<Message>", "</Message>").unwrap_or_default();
            format!("the store answers {status}, {code}: {message}")
        }
        (Some(_), None) => format!(
            "the store answers {}",
            text.rsplit("status code: ").next().unwrap_or_default()
        ),
        _ => format!("{}: {text}", error.root_cause()),
    };
    let words = cause
        .split_whitespace()
        .map(|word| match word.contains("://") {
            true => word.split('?').next().unwrap_or_default(),
            false => word,
        });
    let cause: String = words
        .collect::<Vec<_>>()
        .join(" ")
        .chars()
        .take(MAX_CAUSE_CHARS)
        .collect();
    let advice = format!("{cause}; check the endpoint, the bucket and the credentials");
    // A store that cannot create a file only if it is absent says 501.
    match is_denied || status.is_some_and(|it| it.starts_with("501")) {
        true => Denied(advice).into(),
        false => anyhow!(advice),
    }
}
