//! Splits a `WITH` clause into the connector's own options and those of the sink and the source.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail};
use arrow::datatypes::SchemaRef;
use object_store::ObjectStore;
use weir_writer::options::{check_options, main_name, warn_of_ignored};
use weir_writer::source::{Source, is_source_option};
use weir_writer::{Sink, SinkBuilder};

use crate::flag::parse_flag;
use crate::s3::S3;
use crate::spelling::spell;

/// The defaults that differ from the library's. Flink's deletes are whole rows, so a null partition
/// value in one is the row's own.
const DEFAULTS: [(&str, &str); 2] =
    [("write.buffer.memory.type", "MANAGED"), ("write.delete.null-partition", "true")];

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) location: String,
    pub(crate) for_sink: BTreeMap<String, String>,
    pub(crate) allows_mismatch: bool,
    takes_over: bool,
    s3: S3,
    for_source: BTreeMap<String, String>,
}

impl Options {
    /// Parses the options. The error lists all problems at once.
    pub(crate) fn new(given: BTreeMap<String, String>) -> Result<Self> {
        let (mut options, mut faults) = (Self::default(), Vec::new());
        for (name, value) in given {
            match main_name(&name) {
                "path" => options.location = location(value.trim()),
                "write.take-over" => options.takes_over = parse_flag(&name, &value, &mut faults),
                "write.restore.allow-mismatch" => {
                    options.allows_mismatch = parse_flag(&name, &value, &mut faults)
                }
                "ordering.fields" if value.trim() == "no_precombine" => {}
                _ if is_source_option(&name) => drop(options.for_source.insert(name, value)),
                _ if options.s3.take(&name, &value, &mut faults) => {}
                _ => drop(options.for_sink.insert(name, value)),
            }
        }
        for (name, value) in DEFAULTS {
            options.for_sink.entry(name.to_owned()).or_insert(value.to_owned());
        }
        if !options.location.starts_with('/') && !options.location.contains("://") {
            faults.push(
                "path must be an absolute path or a URL, since several processes use it".to_owned(),
            );
        }
        faults.extend(
            check_options(&options.for_sink).err().map(|error| error.message().spelled(spell)),
        );
        if !faults.is_empty() {
            bail!("{}", faults.join("\n"));
        }
        Ok(options)
    }

    pub(crate) fn warn_of_ignored(&self) {
        warn_of_ignored(&self.for_sink);
        for name in &self.s3.ignored {
            tracing::warn!("{name} has no effect: weir has its own S3 client");
        }
    }

    pub(crate) fn store(&self) -> Result<Option<Arc<dyn ObjectStore>>> {
        self.s3.store(&self.location)
    }

    pub(crate) fn source(&self, columns: &SchemaRef) -> Result<Source> {
        let all = self.for_sink.clone().into_iter().chain(self.for_source.clone()).collect();
        let source = Source::new(&self.location, columns, &all)?;
        Ok(self.store()?.into_iter().fold(source, Source::store))
    }

    pub(crate) fn builder(&self, schema: SchemaRef) -> Result<SinkBuilder> {
        let builder = Sink::builder(&self.location).schema(schema);
        let builder =
            self.for_sink.iter().fold(builder, |it, (name, value)| it.option(name, value));
        let builder = self.store()?.into_iter().fold(builder, SinkBuilder::store);
        Ok(if self.takes_over { builder.take_over() } else { builder })
    }
}

/// Hadoop spells a local URL with one slash.
fn location(path: &str) -> String {
    match path.strip_prefix("file:") {
        Some(local) if !local.starts_with("//") => local.to_owned(),
        _ => path.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deletes_reach_the_null_partition_unless_the_job_says_otherwise() {
        const NAME: &str = "write.delete.null-partition";
        for (given, value) in [(None, "true"), (Some((NAME, "false")), "false")] {
            let given = given.into_iter().chain([("path", "/lake/t")]);
            let options = Options::new(given.map(|(k, v)| (k.into(), v.into())).collect());
            assert_eq!(options.unwrap().for_sink[NAME], value);
        }
    }
}
