//! A lake in S3 or Azure storage. Credentials are the configuration's, and never looked for.

use std::time::Duration;

use anyhow::{anyhow, bail};
use object_store::aws::AmazonS3Builder;
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::path::Path;
use object_store::{ClientOptions, ObjectStore, RetryConfig};

use crate::destination::lake::{AzureCredential, LakePlace};

pub(super) struct Bucket {
    client: Box<dyn ObjectStore>,
    root: String,
}

impl Bucket {
    pub fn open(place: &LakePlace, topic: &str, timeout: Duration) -> anyhow::Result<Self> {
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
        let root = format!("{prefix}/{topic}");
        Ok(Self { client, root })
    }

    fn path(&self, inner: &str) -> anyhow::Result<Path> {
        Ok(Path::parse(format!("{}/{inner}", self.root))?)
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

    pub async fn put(&self, folder: &str, name: &str, file: Vec<u8>) -> anyhow::Result<()> {
        let path = self.path(&format!("{folder}/{name}"))?;
        let put = self.client.put(&path, file.into()).await;
        put.map(drop).map_err(explain)
    }
}

/// The client quotes whole URLs, and a SAS token is in the query.
fn explain(error: object_store::Error) -> anyhow::Error {
    let text = error.to_string();
    let words = text
        .split_whitespace()
        .map(|word| match word.contains("://") {
            true => word.split('?').next().unwrap_or_default(),
            false => word,
        });
    let text: String = words
        .collect::<Vec<_>>()
        .join(" ")
        .chars()
        .take(500)
        .collect();
    anyhow!("{text}; check the endpoint, the bucket and the credentials")
}
