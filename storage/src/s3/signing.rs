//! Signs a request again if its region or its token is no longer the right one.
//!
//! `object_store` signs a request once, for one fixed region, and repeats it unchanged. But a token
//! can expire during the retries. And S3 refuses a request that is sent to another region or signed
//! for one, and names the bucket's region in a header.

use std::sync::Arc;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use parking_lot::Mutex;

use crate::faults::{MonitoringConnector, WrongRegion};

#[derive(Debug)]
pub(super) struct SigningConnector(pub(super) AwsCredentialProvider);

impl HttpConnector for SigningConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let (inner, credentials) = (MonitoringConnector.connect(options)?, self.0.clone());
        Ok(HttpClient::new(SigningClient { inner, credentials, region: Mutex::default() }))
    }
}

#[derive(Debug)]
struct SigningClient {
    inner: HttpClient,
    credentials: AwsCredentialProvider,
    /// The region that S3 has named, once it has refused a request.
    region: Mutex<Option<Arc<str>>>,
}

impl SigningClient {
    async fn send(
        &self,
        mut request: HttpRequest,
        region: Option<&str>,
    ) -> Result<HttpResponse, HttpError> {
        if let Some(given) = signed_region(&request) {
            let signed = self.sign_again(&mut request, &given, region.unwrap_or(&given)).await;
            signed.map_err(|cause| HttpError::new(HttpErrorKind::Request, cause))?;
        }
        self.inner.execute(request).await
    }

    /// Moves a request from one region to another, and gives it the current token.
    async fn sign_again(
        &self,
        request: &mut HttpRequest,
        from: &str,
        to: &str,
    ) -> object_store::Result<()> {
        let credential = self.credentials.get_credential().await?;
        let token = request.headers().get("x-amz-security-token").and_then(|it| it.to_str().ok());
        if from == to && token.is_none_or(|token| credential.token.as_deref() == Some(token)) {
            return Ok(());
        }
        if let Some(Ok(uri)) =
            moved_url(&request.uri().to_string(), from, to).map(|url| url.parse())
        {
            *request.uri_mut() = uri;
        }
        // The header has the payload's hash, or a word that says that it is not signed.
        let digest =
            request.headers().get("x-amz-content-sha256").and_then(|it| hex::decode(it).ok());
        request.headers_mut().remove("authorization");
        let signer = AwsAuthorizer::new(&credential, "s3", to).with_sign_payload(digest.is_some());
        signer.try_authorize(request, digest.as_deref())
    }
}

#[async_trait]
impl HttpService for SigningClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let known = self.region.lock().clone();
        let used = known.as_deref().map(str::to_owned).or_else(|| signed_region(&request));
        let mut response = self.send(request.clone(), known.as_deref()).await?;
        if let Some((region, _)) =
            named_region(&response).zip(used).filter(|(named, used)| named != used)
        {
            if self.region.lock().replace(region.as_str().into()).is_none() {
                tracing::debug!("the bucket is in the region {region}");
            }
            response = self.send(request, Some(&region)).await?;
        }
        match response.status().as_u16() {
            // `object_store` would drop the header that says where the bucket is.
            301 => {
                Err(HttpError::new(HttpErrorKind::Unknown, WrongRegion(named_region(&response))))
            }
            _ => Ok(response),
        }
    }
}

/// Returns the region in the request's signature, whose scope ends in `/REGION/s3/aws4_request`.
fn signed_region(request: &HttpRequest) -> Option<String> {
    let signature = request.headers().get("authorization")?.to_str().ok()?;
    Some(signature.split_once("/s3/aws4_request")?.0.rsplit('/').next()?.to_owned())
}

/// Returns the bucket's region from a refusal. It becomes part of a host's name, so it must be a word.
fn named_region(response: &HttpResponse) -> Option<String> {
    let region = response.headers().get("x-amz-bucket-region")?.to_str().ok()?;
    let is_word =
        !region.is_empty() && region.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-');
    (is_word && matches!(response.status().as_u16(), 301 | 307 | 400)).then(|| region.to_owned())
}

/// Returns the URL at the endpoint of the region `to`, or `None` if its host is not AWS's own.
fn moved_url(url: &str, from: &str, to: &str) -> Option<String> {
    let host_end = url.match_indices('/').nth(2).map_or(url.len(), |(at, _)| at);
    let bucket = url[..host_end].strip_suffix(&format!("s3.{from}.amazonaws.com"))?;
    Some(format!("{bucket}s3.{to}.amazonaws.com{}", &url[host_end..]))
}

#[cfg(test)]
mod tests {
    use super::moved_url;

    #[test]
    fn only_the_host_of_an_aws_endpoint_moves() {
        for (url, moved) in [
            (
                "https://s3.a-1.amazonaws.com/lake/t?x=1",
                Some("https://s3.b-2.amazonaws.com/lake/t?x=1"),
            ),
            ("https://lake.s3.a-1.amazonaws.com/t", Some("https://lake.s3.b-2.amazonaws.com/t")),
            ("http://127.0.0.1:9000/lake/s3.a-1.amazonaws.com", None),
        ] {
            assert_eq!(moved_url(url, "a-1", "b-2").as_deref(), moved);
        }
    }
}
