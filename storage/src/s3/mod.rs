//! Builds the clients of S3 and of other services of AWS.

mod profile;
mod service;
mod signing;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use object_store::aws::{
    AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential, AwsCredentialProvider,
    S3CopyIfNotExists,
};
use object_store::{ClientConfigKey, CredentialProvider};
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::Url;

pub use self::service::{AwsService, Refusal};
use self::signing::SigningConnector;
use crate::faults::MonitoringConnector;
use crate::{Result, error, fail, retry};

/// How long a credential is cached. Its expiry is not known, so this is well below any lifetime.
const CACHE_TIME: Duration = Duration::from_secs(3);

/// Caches the credential, so that the token service is not called for every request. `object_store`
/// renews a token ten times a second once it has less than five minutes left, which is always the
/// case for a short-lived token.
#[derive(Debug)]
struct CachedCredentials {
    source: AwsCredentialProvider,
    latest: Mutex<Option<(Instant, Arc<AwsCredential>)>>,
}

#[async_trait]
impl CredentialProvider for CachedCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut latest = self.latest.lock().await;
        if let Some((_, credential)) =
            latest.as_ref().filter(|(asked, _)| asked.elapsed() < CACHE_TIME)
        {
            return Ok(credential.clone());
        }
        let asked = Instant::now();
        let credential = self.source.get_credential().await?;
        *latest = Some((asked, credential.clone()));
        Ok(credential)
    }
}

/// Builds the store that `builder` describes, with the AWS profile applied and the settings
/// checked.
pub fn s3_store(builder: AmazonS3Builder) -> Result<AmazonS3> {
    let builder = profile::apply(builder)?;
    check_header_values(&builder)?;
    check_endpoint(&builder)?;
    build(builder).map_err(|cause| {
        error!(InvalidOptions, "cannot use the S3 settings: {cause}").with_source(&cause)
    })
}

/// Rejects values that would make `object_store` panic when it signs a request. The messages never
/// show a value, since it may be a secret.
fn check_header_values(builder: &AmazonS3Builder) -> Result<()> {
    let value = |key| builder.get_config_value(&key);
    for (name, value) in [
        ("endpoint (AWS_ENDPOINT_URL)", endpoint(builder)),
        ("region (AWS_REGION)", value(Key::Region)),
        ("access key (AWS_ACCESS_KEY_ID)", value(Key::AccessKeyId)),
        ("session token (AWS_SESSION_TOKEN)", value(Key::Token)),
    ] {
        if value.is_some_and(|it| it.contains(|it: char| !it.is_ascii_graphic() || it == '"')) {
            fail!(
                InvalidOptions,
                "S3's {name} has a space, a line break, a quote or a non-ASCII character. Remove it"
            );
        }
    }
    Ok(())
}

fn endpoint(builder: &AmazonS3Builder) -> Option<String> {
    builder.get_config_value(&Key::S3Endpoint).or(builder.get_config_value(&Key::Endpoint))
}

fn check_endpoint(builder: &AmazonS3Builder) -> Result<()> {
    let Some(endpoint) = endpoint(builder) else { return Ok(()) };
    let allows_http = builder.get_config_value(&Key::Client(ClientConfigKey::AllowHttp));
    let allows_http = allows_http.as_deref() != Some("false");
    match Url::parse(&endpoint).as_ref().map(Url::scheme) {
        Ok("http") if !allows_http => fail!(
            InvalidOptions,
            "S3's endpoint is plain HTTP. Set AWS_ALLOW_HTTP=true, or give one with https://"
        ),
        Ok("http" | "https") if endpoint.contains("://") => Ok(()),
        _ => fail!(
            InvalidOptions,
            "S3's endpoint (AWS_ENDPOINT_URL) is no URL. Give one such as http://localhost:9000"
        ),
    }
}

fn build(builder: AmazonS3Builder) -> object_store::Result<AmazonS3> {
    let mut builder = builder.with_retry(retry::config());
    // With SSE-C, a multipart copy would fail, since it does not send the customer's key for its
    // source.
    if builder.get_config_value(&"server_side_encryption".parse()?).as_deref() != Some("sse-c") {
        builder = builder.with_copy_if_not_exists(S3CopyIfNotExists::Multipart);
    }
    let credentials = credentials(builder.clone().with_http_connector(MonitoringConnector))?;
    builder
        .with_http_connector(SigningConnector(credentials.clone()))
        .with_credentials(credentials)
        .build()
}

fn credentials(builder: AmazonS3Builder) -> object_store::Result<AwsCredentialProvider> {
    let source = builder.build()?.credentials().clone();
    Ok(Arc::new(CachedCredentials { source, latest: Mutex::default() }))
}
