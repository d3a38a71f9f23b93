//! Calls one of AWS's JSON services, such as Glue, with the credentials that S3 would use.
//!
//! Such a service takes each operation as one signed POST, so it needs none of AWS's SDK.

use std::env;
use std::time::Duration;

use object_store::ClientOptions;
use object_store::aws::{
    AmazonS3Builder, AmazonS3ConfigKey as Key, AwsAuthorizer, AwsCredentialProvider,
};
use object_store::client::{HttpClient, HttpConnector, HttpRequest, ReqwestConnector};
use serde_json::Value;
use url::Url;

use super::{check_header_values, credentials, profile};
use crate::faults::{explain, is_transient};
use crate::{Result, error, fail, retry};

const TIMEOUT: Duration = Duration::from_secs(20);

/// A client of one service.
#[derive(Debug)]
pub struct AwsService {
    name: &'static str,
    endpoint: Url,
    region: String,
    credentials: AwsCredentialProvider,
    client: HttpClient,
}

/// A service's reply to a request that it will not carry out.
#[derive(Debug)]
pub struct Refusal {
    /// The kind of fault, such as `EntityNotFoundException`.
    pub code: String,
    /// What the service says about it.
    pub message: String,
}

impl AwsService {
    /// Makes a client of the service with this signing name. As in AWS's own tools, the endpoint
    /// comes from `AWS_ENDPOINT_URL_NAME`, `AWS_ENDPOINT_URL`, the profile or the region.
    pub fn from_env(name: &'static str) -> Result<Self> {
        let builder = profile::apply(AmazonS3Builder::from_env())?;
        check_header_values(&builder)?;
        let Some(region) = builder.get_config_value(&Key::Region) else {
            fail!(InvalidOptions, "the region of AWS's service `{name}` is unknown. Set AWS_REGION")
        };
        let variable = format!("AWS_ENDPOINT_URL_{}", name.to_ascii_uppercase());
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let endpoint = (env::var(&variable).ok().filter(|it| !it.is_empty()))
            .or_else(|| builder.get_config_value(&Key::Endpoint))
            .unwrap_or_else(|| format!("https://{name}.{region}.{domain}"));
        let endpoint = Url::parse(&endpoint).ok().filter(|url| url.scheme().starts_with("http"));
        let Some(endpoint) = endpoint else {
            fail!(InvalidOptions, "{variable} is no URL. Give one such as http://localhost:5000")
        };
        let unusable = |cause: object_store::Error| {
            error!(InvalidOptions, "cannot use the AWS settings: {cause}").with_source(&cause)
        };
        let options = ClientOptions::new().with_allow_http(true).with_timeout(TIMEOUT);
        let client = ReqwestConnector::default().connect(&options).map_err(unusable)?;
        let credentials = credentials(builder.with_bucket_name(name)).map_err(unusable)?;
        Ok(Self { name, endpoint, region, credentials, client })
    }

    /// Sends an operation, such as `AWSGlue.GetTable`, and repeats it while the service is busy.
    pub async fn call(&self, target: &str, input: &Value) -> Result<Result<Value, Refusal>> {
        let mut retries = 0;
        loop {
            let (status, reply) = self.send(target, input).await.map_err(|cause| {
                let (endpoint, explained) = (&self.endpoint, explain(&*cause));
                error!(Unavailable, "cannot reach {endpoint}: {explained}").with_source(&*cause)
            })?;
            if status == 200 {
                return Ok(Ok(reply));
            }
            let refusal = Refusal::of(status, &reply);
            let is_busy = is_transient(status) || refusal.code == "ThrottlingException";
            if !is_busy || retries == retry::RETRIES_MAX {
                return Ok(Err(refusal));
            }
            retries += 1;
            tokio::time::sleep(retry::PAUSE).await;
        }
    }

    async fn send(
        &self,
        target: &str,
        input: &Value,
    ) -> Result<(u16, Value), Box<dyn std::error::Error + Send + Sync>> {
        let mut request = HttpRequest::new(input.to_string().into());
        (*request.method_mut(), *request.uri_mut()) =
            ("POST".parse()?, self.endpoint.as_str().parse()?);
        request.headers_mut().insert("content-type", "application/x-amz-json-1.1".parse()?);
        request.headers_mut().insert("x-amz-target", target.parse()?);
        let credential = self.credentials.get_credential().await?;
        AwsAuthorizer::new(&credential, self.name, &self.region)
            .try_authorize(&mut request, None)?;
        let response = self.client.execute(request).await?;
        let (status, body) = (response.status().as_u16(), response.into_body().bytes().await?);
        // An operation without a result may have no body, and a proxy's refusal is not JSON.
        let is_optional = body.is_empty() || status != 200;
        let reply = serde_json::from_slice(&body);
        Ok((status, if is_optional { reply.unwrap_or_default() } else { reply? }))
    }
}

impl Refusal {
    fn of(status: u16, reply: &Value) -> Self {
        let code = reply["__type"].as_str().and_then(|it| it.rsplit('#').next());
        let message = reply["message"].as_str().or(reply["Message"].as_str()).unwrap_or_default();
        Self {
            code: code.map_or_else(|| format!("status {status}"), str::to_owned),
            // After a wrong signature, the later lines repeat the request with its session token.
            message: message.lines().next().unwrap_or_default().trim_end_matches('.').to_owned(),
        }
    }
}
