//! The configuration of a schema registry.

use std::collections::BTreeMap;
use std::fmt;

/// A schema registry with Confluent's API, which has the schemas of a topic's messages.
#[derive(Clone)]
#[non_exhaustive]
pub struct RegistryConfig {
    /// Its address, such as `https://registry:8081`.
    pub url: String,
    /// Settings under the names of Confluent's clients: `basic.auth.user.info`, `bearer.auth.token`,
    /// `ssl.ca.location`, `ssl.certificate.location` and `ssl.key.location`.
    pub properties: BTreeMap<String, String>,
}

impl RegistryConfig {
    /// Creates a configuration without credentials.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), properties: BTreeMap::new() }
    }
}

/// Leaves out the URL and the properties, which may hold passwords.
impl fmt::Debug for RegistryConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegistryConfig").finish_non_exhaustive()
    }
}
