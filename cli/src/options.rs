//! The `-o` and `--config` of every command.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use weir_writer::options::{
    Property, check_options, is_same_value, main_name, may_show_name, read_properties,
};

use crate::usage::UsageError;

pub(crate) type Options = BTreeMap<String, String>;

/// A flag, the option that it sets, and its value if it is given.
pub(crate) type Shorthand = (&'static str, &'static str, Option<String>);

#[derive(clap::Args)]
pub(crate) struct OptionFlags {
    /// Set an option, under its name in Hudi's Flink writer; `weir options` lists them
    #[arg(
        short = 'o',
        long = "option",
        alias = "hoodie-conf",
        value_name = "KEY=VALUE",
        help_heading = "Options of Hudi"
    )]
    options: Vec<String>,

    /// Read options from a properties file: KEY=VALUE lines, in UTF-8
    #[arg(long, alias = "props", value_name = "FILE", help_heading = "Options of Hudi")]
    config: Option<PathBuf>,
}

impl OptionFlags {
    /// Returns the options from the `--config` file, overridden by `-o` and by the `shorthands`
    /// flags.
    pub(crate) fn gather(&self, shorthands: &[Shorthand]) -> Result<Options> {
        let mut given = Given::default();
        for (number, option) in (1..).zip(&self.options) {
            // The text is not repeated, since it may be a secret.
            let Some((key, value)) = option.split_once('=').filter(|it| may_show_name(it.0.trim()))
            else {
                bail!(UsageError(format!(
                    "-o takes KEY=VALUE, with an option's name before the `=`, and -o number \
                     {number} is not that. `weir options` lists the names"
                )));
            };
            given.add(format!("-o {}", key.trim()), key.trim(), value)?;
        }
        for (flag, key, value) in shorthands {
            match value {
                Some(value) if value.trim().is_empty() => bail!(UsageError(format!(
                    "{flag} is empty, as when a shell variable is not set. Give it a value, or \
                     leave it out"
                ))),
                Some(value) => given.add((*flag).to_owned(), key, value)?,
                None => {}
            }
        }
        let mut options = self.config.as_deref().map(read_config).transpose()?.unwrap_or_default();
        options.extend(given.into_options());
        check_options(&options)?;
        Ok(options)
    }
}

/// The options from the command line or from one file, under their main names. Each has a
/// description of where it was given, and its value.
#[derive(Default)]
struct Given(BTreeMap<String, (String, String)>);

impl Given {
    fn add(&mut self, place: String, key: &str, value: &str) -> Result<()> {
        let name = main_name(key);
        if let Some((other_place, other)) = self.0.get(name)
            && !is_same_value(name, value, other)
        {
            bail!(UsageError(format!(
                "{place} and {other_place} are one option, and were given two values. Keep one"
            )));
        }
        self.0.insert(name.to_owned(), (place, value.to_owned()));
        Ok(())
    }

    fn into_options(self) -> Options {
        self.0.into_iter().map(|(name, (_, value))| (name, value)).collect()
    }
}

fn read_config(path: &Path) -> Result<Options> {
    let file = path.display();
    let unreadable = |cause: &dyn Display| UsageError(format!("cannot read {file}: {cause}"));
    let text = std::fs::read_to_string(path).map_err(|cause| unreadable(&cause))?;
    let mut given = Given::default();
    for Property { line, key, value } in read_properties(&text).map_err(|it| unreadable(&it))? {
        // The line is not repeated: it may be the rest of a secret, which reads as a key.
        if !may_show_name(&key) || !key.contains('.') {
            bail!(UsageError(format!(
                "{file}, line {line}: this is not an option's name, `=` and its value. If a value \
                 spans lines, as a PEM key does, end each but its last with \\n\\"
            )));
        }
        given.add(format!("{key} on line {line} of {file}"), &key, &value)?;
    }
    Ok(given.into_options())
}
