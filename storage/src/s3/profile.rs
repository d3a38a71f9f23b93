//! Reads the profile that `AWS_PROFILE` names. `object_store` does not, and the AWS SDK is too
//! large a dependency for one file format.
//!
//! Without this, a run that was meant to have a profile's rights would fall back on the machine's
//! role. As in AWS's own tools, a setting in the environment wins over the profile's.

use std::collections::HashMap;
use std::env;
use std::io::ErrorKind;
use std::path::PathBuf;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};

use crate::{Result, fail};

/// Settings under which a profile's credentials come from a service or a program.
const INDIRECT_CREDENTIALS: [&str; 5] =
    ["role_arn", "sso_session", "sso_start_url", "credential_process", "login_session"];

type Settings = HashMap<String, String>;

/// Fills in the settings that `builder` lacks from the profile that the environment names, if any.
pub(super) fn apply(builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let Some(name) = variable("AWS_PROFILE").or_else(|| variable("AWS_DEFAULT_PROFILE")) else {
        return Ok(builder);
    };
    let read = |variable_name, file_name| {
        let in_home = || env::home_dir().unwrap_or_default().join(".aws").join(file_name);
        let path = variable(variable_name).map_or_else(in_home, PathBuf::from);
        match std::fs::read_to_string(&path) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => fail!(
                InvalidOptions,
                "cannot read {} for AWS_PROFILE: {cause}. Fix that, or unset AWS_PROFILE",
                path.display()
            ),
            text => Ok(text.unwrap_or_default()),
        }
    };
    let config = read("AWS_CONFIG_FILE", "config")?;
    let credentials = read("AWS_SHARED_CREDENTIALS_FILE", "credentials")?;
    with_profile(builder, &name, &settings(&name, &config, &credentials))
}

/// The settings of a profile. The credentials file overrides the config file.
fn settings(name: &str, config: &str, credentials: &str) -> Settings {
    let mut settings = section(config, |heading| {
        heading.strip_prefix("profile ").map(str::trim) == Some(name)
            || heading == "default" && name == "default"
    });
    settings.extend(section(credentials, |heading| heading == name));
    settings
}

fn section(text: &str, is_wanted: impl Fn(&str) -> bool) -> Settings {
    let (mut settings, mut is_inside, mut in_group) = (Settings::new(), false, false);
    for line in text.trim_start_matches('\u{FEFF}').lines() {
        // A name with no value, such as `s3 =`, begins a group of indented settings of its own.
        let (is_nested, line) = (in_group && line.starts_with([' ', '\t']), line.trim());
        if let Some((heading, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            (is_inside, in_group) = (is_wanted(heading.trim()), false);
        } else if let Some((key, value)) = line.split_once('=')
            && is_inside
            && !is_nested
            && !line.starts_with(['#', ';'])
        {
            in_group = value.is_empty();
            settings.insert(key.trim().to_ascii_lowercase(), value.trim().to_owned());
        }
    }
    settings.retain(|_, value| !value.is_empty());
    settings
}

fn with_profile(
    mut builder: AmazonS3Builder,
    name: &str,
    profile: &Settings,
) -> Result<AmazonS3Builder> {
    let has = |key| builder.get_config_value(&key).is_some();
    let mut wanted = Vec::new();
    if !has(Key::AccessKeyId) {
        let has_keys = ["aws_access_key_id", "aws_secret_access_key"];
        let fault = match INDIRECT_CREDENTIALS.iter().find(|key| profile.contains_key(**key)) {
            Some(key) => Some(format!("gets its credentials through {key}, which weir does not")),
            None if profile.is_empty() => Some("is not in AWS's files".to_owned()),
            None if has_keys.iter().all(|key| profile.contains_key(*key)) => None,
            None => Some("has no access key with its secret".to_owned()),
        };
        if let Some(fault) = fault {
            fail!(
                InvalidOptions,
                "the profile `{name}` that AWS_PROFILE names {fault}. Put its keys into the \
                 environment, as `aws configure export-credentials --format env` prints them, or \
                 unset AWS_PROFILE to use this machine's role"
            );
        }
        wanted.extend([
            ("aws_access_key_id", Key::AccessKeyId),
            ("aws_secret_access_key", Key::SecretAccessKey),
            ("aws_session_token", Key::Token),
        ]);
    }
    if !has(Key::Region) {
        wanted.push(("region", Key::Region));
    }
    if !has(Key::Endpoint) && !has(Key::S3Endpoint) {
        if profile.contains_key("services") {
            fail!(
                InvalidOptions,
                "the profile `{name}` that AWS_PROFILE names has its endpoints in a `services` \
                 section, which weir does not read. Set AWS_ENDPOINT_URL"
            );
        }
        wanted.push(("endpoint_url", Key::Endpoint));
    }
    for (setting, key) in wanted {
        if let Some(value) = profile.get(setting) {
            builder = builder.with_config(key, value);
        }
    }
    Ok(builder)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "\
[default]
region = us-east-1
[profile lake]
# region = wrong
s3 =
  region = nested
region=eu-west-1
[profile sso]
sso_session = hush
[profile keyless]
region = eu-west-1
";
    const CREDENTIALS: &str = "\
[default]\r\naws_access_key_id = other\r\naws_secret_access_key = other\r\n\
[lake]\r\naws_access_key_id = id\r\naws_secret_access_key = se=cret\r\n";

    fn resolved(name: &str, builder: AmazonS3Builder) -> Result<[Option<String>; 3]> {
        let builder = with_profile(builder, name, &settings(name, CONFIG, CREDENTIALS))?;
        Ok([Key::AccessKeyId, Key::SecretAccessKey, Key::Region]
            .map(|key| builder.get_config_value(&key)))
    }

    #[test]
    fn a_profile_gives_what_the_environment_lacks() {
        let values = |texts: [&str; 3]| texts.map(|text| Some(text.to_owned()));
        let bare = AmazonS3Builder::new();
        assert_eq!(resolved("lake", bare.clone()).unwrap(), values(["id", "se=cret", "eu-west-1"]));
        let with_keys = bare.with_access_key_id("own").with_secret_access_key("own");
        assert_eq!(resolved("lake", with_keys).unwrap(), values(["own", "own", "eu-west-1"]));
    }

    #[test]
    fn a_profile_without_keys_does_not_fall_back_on_the_machines_role() {
        for (name, fault) in
            [("sso", "through sso_session"), ("keyless", "no access key"), ("absent", "is not in")]
        {
            let message = resolved(name, AmazonS3Builder::new()).unwrap_err().to_string();
            assert!(message.contains(fault) && !message.contains("hush"), "{message}");
        }
    }
}
