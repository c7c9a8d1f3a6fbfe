//! A lake in S3 or Azure storage. Credentials are the configuration's, and never looked for.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail};
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::aws::{AmazonS3Builder, Checksum};
use object_store::azure::{self, AzureAccessKey, AzureConfigKey, MicrosoftAzureBuilder};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};

use super::contents::Contents;
use super::denied::Denied;
use super::listed::{Filter, Listed};
use super::transport::Transport;
use crate::{AzureCredential, LakePlace};

const MAX_CAUSE_CHARS: usize = 400;
/// S3 takes no smaller part.
const LEAST_PART_BYTES: u64 = 5 << 20;
const MAX_PARTS: u64 = 10_000;
const MALFORMED: &str = "the access-key or sas-token is malformed";

pub(super) struct Bucket {
    client: Arc<dyn ObjectStore>,
    /// Its uploads in parts replace no file.
    creator: Arc<dyn ObjectStore>,
    prefix: String,
}

fn connect(place: &LakePlace, transport: Transport) -> anyhow::Result<Arc<dyn ObjectStore>> {
    let no_retries = RetryConfig {
        max_retries: 0,
        ..RetryConfig::default()
    };
    match place {
        LakePlace::S3 {
            bucket,
            endpoint,
            region,
            access_key_id,
            secret_access_key,
            ..
        } => {
            let mut s3 = AmazonS3Builder::new()
                .with_http_connector(transport)
                .with_allow_http(true)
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
            Ok(Arc::new(s3.build().map_err(explain)?))
        }
        LakePlace::Azure {
            container,
            endpoint,
            account,
            credential,
            ..
        } => {
            let mut azure = MicrosoftAzureBuilder::new()
                .with_http_connector(transport)
                .with_allow_http(true)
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
            Ok(Arc::new(azure.build().map_err(|_| anyhow!(MALFORMED))?))
        }
        LakePlace::Folder(path) => bail!("{} is not a bucket", path.display()),
    }
}

impl Bucket {
    pub fn open(place: &LakePlace, prefix: &str, patience: Duration) -> anyhow::Result<Self> {
        let signer = match place {
            LakePlace::Azure {
                account,
                credential: AzureCredential::AccessKey(key),
                ..
            } => {
                let key = AzureAccessKey::try_new(key.expose()).map_err(|_| anyhow!(MALFORMED))?;
                Some((account.clone(), azure::AzureCredential::AccessKey(key)))
            }
            _ => None,
        };
        let transport = Transport::new(patience);
        Ok(Self {
            creator: connect(place, transport.only_creating(signer))?,
            client: connect(place, transport)?,
            prefix: prefix.to_owned(),
        })
    }

    pub fn client_within(&self, folder: &str) -> anyhow::Result<Arc<dyn ObjectStore>> {
        Ok(Arc::new(PrefixStore::new(
            self.client.clone(),
            self.path(folder)?,
        )))
    }

    fn path(&self, inner: &str) -> anyhow::Result<Path> {
        Ok(Path::parse(
            format!("{}/{inner}", self.prefix).trim_matches('/'),
        )?)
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

    pub async fn has_files(&self, folder: &str) -> anyhow::Result<bool> {
        let first = self.client.list(Some(&self.path(folder)?)).try_next().await;
        Ok(first.map_err(explain)?.is_some())
    }

    pub async fn list_deep(&self, folder: &str, keeps: Filter<'_>) -> anyhow::Result<Vec<Listed>> {
        let (mut objects, mut files) = (self.client.list(Some(&self.path(folder)?)), Vec::new());
        while let Some(object) = objects.try_next().await.map_err(explain)? {
            let inner = object.location.as_ref().strip_prefix(&self.prefix);
            let file = Listed {
                path: inner.unwrap_or_default().trim_start_matches('/').to_owned(),
                bytes: object.size,
                modified: object.last_modified.into(),
            };
            files.extend(Some(file).filter(keeps));
        }
        Ok(files)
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
        contents: &Contents,
        may_replace: bool,
    ) -> anyhow::Result<bool> {
        let path = self.path(path)?;
        let written = match contents {
            Contents::Memory(all) => {
                let mode = if may_replace {
                    PutMode::Overwrite
                } else {
                    PutMode::Create
                };
                let put = self.client.put_opts(&path, all.clone().into(), mode.into());
                put.await.map(drop)
            }
            Contents::Disk { .. } => {
                let client = if may_replace {
                    &self.client
                } else {
                    &self.creator
                };
                upload_in_parts(&**client, &path, contents).await?
            }
        };
        match written {
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) if !may_replace => {
                Ok(false)
            }
            written => written.map(|()| true).map_err(explain),
        }
    }
}

/// The inner result is that of joining the parts.
async fn upload_in_parts(
    client: &dyn ObjectStore,
    path: &Path,
    contents: &Contents,
) -> anyhow::Result<object_store::Result<()>> {
    let mut upload = client.put_multipart(path).await.map_err(explain)?;
    let part_bytes = LEAST_PART_BYTES.max(contents.bytes().div_ceil(MAX_PARTS));
    let uploaded = async {
        for part in contents.parts(part_bytes as usize) {
            upload.put_part(part?.into()).await.map_err(explain)?;
        }
        Ok(upload.complete().await.map(drop))
    };
    let uploaded = uploaded.await;
    if !matches!(uploaded, Ok(Ok(()))) {
        // If this fails too, the parts are left to the bucket's lifecycle rule.
        let _ = upload.abort().await;
    }
    uploaded
}

/// The store's own words come first.
fn explain(error: Error) -> anyhow::Error {
    let is_denied = matches!(error, Error::PermissionDenied { .. });
    let (text, error) = (error.to_string(), anyhow::Error::new(error));
    let between = |start: &str, end: &str| Some(text.split_once(start)?.1.split_once(end)?.0);
    let status = between("status code: ", ":");
    let cause = without_secrets(&match (status, between("<Code>", "</Code>")) {
        (Some(status), Some(code)) => {
            let message = between("<Message>", "</Message>").unwrap_or_default();
            format!("the store answers {status}, {code}: {message}")
        }
        (Some(_), None) => format!(
            "the store answers {}",
            text.rsplit("status code: ").next().unwrap_or_default()
        ),
        _ => format!("{}: {text}", error.root_cause()),
    });
    let advice = match status {
        Some(_) => format!("{cause}; check the endpoint, the bucket and the credentials"),
        None => format!("{cause}; check the endpoint and the network"),
    };
    // A store that cannot create a file only if it is absent says 501.
    match is_denied || status.is_some_and(|it| it.starts_with("501")) {
        true => Denied(advice).into(),
        false => anyhow!(advice),
    }
}

/// The client's errors quote whole URLs, and a SAS token is in the query.
pub fn without_secrets(text: &str) -> String {
    let words = text
        .split_whitespace()
        .map(|word| match word.contains("://") {
            true => word.split('?').next().unwrap_or_default(),
            false => word,
        });
    let line = Vec::from_iter(words).join(" ");
    line.chars().take(MAX_CAUSE_CHARS).collect()
}
