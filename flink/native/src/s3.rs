//! Translates Hadoop's S3 options, which existing jobs often have.

use std::sync::Arc;

use anyhow::Result;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::{ObjectStore, StaticCredentialProvider};

const PREFIXES: [&str; 2] = ["hadoop.fs.s3a.", "properties.hadoop.fs.s3a."];

/// These options only tune Hadoop's own client, so they are ignored.
const TUNING: &str = "impl connection. attempts. retry. threads. fast.upload multipart. buffer.dir \
                      block.size max.total.tasks readahead. socket. paging. list.version committer. \
                      experimental. change.detection. directory.marker. bucket.probe";

/// These credential providers use the same sources as weir: the options, the environment and the
/// machine's role.
const PROVIDERS: &str = "Simple Temporary EnvironmentVariable Default IAMInstance InstanceProfile \
                         WebIdentityToken Container EC2Container";

/// What the options add to the environment's settings.
#[derive(Default)]
pub(crate) struct S3 {
    keys: Vec<(AmazonS3ConfigKey, String)>,
    endpoint: Option<String>,
    is_plain: bool,
    pub(crate) ignored: Vec<String>,
}

impl S3 {
    /// Takes the option if it is one of Hadoop's for S3, and says whether it is. No message shows a
    /// value, which may be a secret.
    pub(crate) fn take(&mut self, option: &str, value: &str, faults: &mut Vec<String>) -> bool {
        use AmazonS3ConfigKey::*;
        let Some(name) = PREFIXES.iter().find_map(|prefix| option.strip_prefix(prefix)) else {
            return false;
        };
        let value = value.trim();
        let mut flag = || crate::flag::parse_flag(option, value, faults);
        match name {
            "access.key" => self.keys.push((AccessKeyId, value.to_owned())),
            "secret.key" => self.keys.push((SecretAccessKey, value.to_owned())),
            "session.token" => self.keys.push((Token, value.to_owned())),
            "endpoint.region" => self.keys.push((Region, value.to_owned())),
            "endpoint" => self.endpoint = Some(value.to_owned()),
            "connection.ssl.enabled" => self.is_plain = !flag(),
            "path.style.access" if flag() => {}
            "path.style.access" => self.ignored.push(option.to_owned()),
            "aws.credentials.provider" if value.split(',').all(is_usual_provider) => {}
            _ if TUNING.split_whitespace().any(|family| name.starts_with(family)) => {
                self.ignored.push(option.to_owned())
            }
            _ => faults.push(format!(
                "{option} is not supported, and may decide who writes or how files are protected. \
                 Remove it, and use the AWS_* environment of the cluster's processes"
            )),
        }
        true
    }

    /// Returns `None` if the environment variables alone describe the store.
    pub(crate) fn store(&self, location: &str) -> Result<Option<Arc<dyn ObjectStore>>> {
        let is_s3 = location.starts_with("s3://") || location.starts_with("s3a://");
        if !is_s3 || self.keys.is_empty() && self.endpoint.is_none() {
            return Ok(None);
        }
        let mut builder = AmazonS3Builder::from_env().with_url(location);
        if let Some(region) = self.endpoint.as_deref().and_then(region_of) {
            builder = builder.with_region(region);
        }
        builder = self.keys.iter().fold(builder, |it, (key, value)| it.with_config(*key, value));
        // Keys from the options must not be combined with a session token from the environment.
        if let Some(credential) = self.credential() {
            builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)));
        }
        if let Some(given) = &self.endpoint {
            let scheme = if given.contains("://") {
                ""
            } else if self.is_plain {
                "http://"
            } else {
                "https://"
            };
            let endpoint = format!("{scheme}{given}");
            builder = builder
                .with_allow_http(endpoint.starts_with("http://"))
                .with_config(AmazonS3ConfigKey::S3Endpoint, endpoint);
        }
        Ok(Some(Arc::new(weir_writer::distributed::s3_store(builder)?)))
    }

    fn credential(&self) -> Option<AwsCredential> {
        use AmazonS3ConfigKey::*;
        let given = |key| self.keys.iter().find(|it| it.0 == key).map(|it| it.1.clone());
        let (key_id, secret_key) = (given(AccessKeyId)?, given(SecretAccessKey)?);
        Some(AwsCredential { key_id, secret_key, token: given(Token) })
    }
}

/// Hadoop takes the region from an endpoint of AWS.
fn region_of(endpoint: &str) -> Option<&str> {
    let (host, _) = endpoint.split_once(".amazonaws.com")?;
    let label = host.trim_end_matches(".vpce").rsplit(['.', '/']).next()?;
    Some(label.trim_start_matches("s3-")).filter(|region| region.matches('-').count() >= 2)
}

fn is_usual_provider(class: &str) -> bool {
    const PACKAGES: [&str; 3] =
        ["org.apache.hadoop.fs.s3a.", "com.amazonaws.auth.", "software.amazon.awssdk.auth."];
    let name = class.trim().rsplit('.').next().unwrap_or_default();
    PACKAGES.iter().any(|package| class.trim().starts_with(package))
        && PROVIDERS.split_whitespace().any(|usual| name.starts_with(usual))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_provider_of_another_package_is_not_taken_for_a_usual_one() {
        assert!(is_usual_provider(" com.amazonaws.auth.DefaultAWSCredentialsProviderChain"));
        assert!(!is_usual_provider("com.example.DefaultVaultProvider"));
    }

    #[test]
    fn an_endpoint_of_aws_names_the_region() {
        for (endpoint, region) in [
            ("s3.eu-west-1.amazonaws.com", Some("eu-west-1")),
            ("https://s3-eu-west-1.amazonaws.com/", Some("eu-west-1")),
            ("s3.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
            ("bucket.vpce-1a.s3.us-west-2.vpce.amazonaws.com", Some("us-west-2")),
            ("https://s3.amazonaws.com", None),
            ("minio-of-ours-1:9000", None),
        ] {
            assert_eq!(region_of(endpoint), region, "{endpoint}");
        }
    }
}
