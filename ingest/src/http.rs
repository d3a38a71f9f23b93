//! Asks a schema registry or a token server for a small JSON document.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::{Certificate, Client, Identity, RequestBuilder, StatusCode};
use serde_json::Value;
use tokio::runtime::Handle;

use crate::blocking::wait_for;
use crate::limits::RECORD_BYTES_MAX;

const TIMEOUT: Duration = Duration::from_secs(10);

/// Makes a client. `authority` is a PEM file of the certificates to trust, and `identity` has the PEM files
/// of the client's own certificate and key.
pub(crate) fn client(authority: Option<&str>, identity: &[&str]) -> Result<Client> {
    let read = |path: &str| std::fs::read(path).with_context(|| format!("cannot read {path}"));
    let mut builder =
        Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
    if let Some(path) = authority {
        let certificates = Certificate::from_pem_bundle(&read(path)?)?;
        ensure!(!certificates.is_empty(), "{path} holds no certificate in PEM");
        builder = builder.tls_certs_only(certificates);
    }
    if !identity.is_empty() {
        let parts: Vec<_> = identity.iter().map(|path| read(path)).collect::<Result<_>>()?;
        builder = builder.identity(Identity::from_pem(&parts.join(&b'\n'))?);
    }
    Ok(builder.build()?)
}

/// Returns the reply's status, and its body, which is null unless it is JSON. An error does not show the
/// URL, which may hold a password.
pub(crate) fn ask(runtime: &Handle, request: RequestBuilder) -> Result<(StatusCode, Value)> {
    wait_for(runtime, async move {
        let (mut response, mut body) =
            (request.send().await.map_err(reqwest::Error::without_url)?, Vec::new());
        while let Some(part) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            body.extend_from_slice(&part);
            ensure!(
                body.len() <= RECORD_BYTES_MAX,
                "its answer is larger than the limit of 16 MiB"
            );
        }
        Ok((response.status(), serde_json::from_slice(&body).unwrap_or_default()))
    })?
}
