//! Reads and checks the file of `weir run`.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use toml_edit::{Document, Item, TableLike, Value};
use weir_ingest::{Job, Runner};

use super::entry::{Entry, Fault, Setting};
use crate::usage::UsageError;

const OPTIONS: &str = "options";

/// Returns the memory ceiling and the jobs. The error lists every fault, with its line. `running` is the ceiling of the
/// process if the file is read again.
pub(super) fn read(path: &Path, running: Option<usize>) -> Result<(usize, Vec<Job>)> {
    let name: Arc<str> = path.display().to_string().into();
    let text = std::fs::read_to_string(path)
        .map_err(|cause| UsageError(format!("cannot read {name}: {cause}")))?;
    let mut reader = Reader { text: text.trim_start_matches('\u{FEFF}'), name, faults: Vec::new() };
    let outcome = reader.file(running);
    reader.faults.sort_by_key(|fault| fault.line);
    reader.faults.dedup();
    if !reader.faults.is_empty() {
        bail!(UsageError(
            Vec::from_iter(reader.faults.iter().map(|it| it.within(&reader.name))).join("\n")
        ));
    }
    Ok(outcome)
}

struct Reader<'a> {
    text: &'a str,
    name: Arc<str>,
    faults: Vec<Fault>,
}

impl Reader<'_> {
    fn line(&self, span: Option<Range<usize>>) -> usize {
        1 + self.text.bytes().take(span.map_or(0, |it| it.start)).filter(|it| *it == b'\n').count()
    }

    fn refuse(&mut self, line: usize, key: &str, problem: &str) {
        self.faults.push(Fault::new(line, key, problem));
    }

    fn file(&mut self, running: Option<usize>) -> (usize, Vec<Job>) {
        let mut ceiling = running.unwrap_or_else(Runner::default_ceiling);
        // The parser's own message would quote the line, which may have a secret.
        let document = match Document::parse(self.text) {
            Ok(document) => document,
            Err(error) => {
                self.refuse(self.line(error.span()), "", error.message().trim());
                return (ceiling, Vec::new());
            }
        };
        let (root, mut defaults, mut entries) = (document.as_table(), Vec::new(), Vec::new());
        for (key, item) in root.iter() {
            let line = self.line(root.key(key).and_then(|it| it.span()));
            match (key, item.as_table_like(), item.as_array_of_tables()) {
                ("memory", ..) => {
                    match item.as_str().and_then(|it| parse_size(&super::entry::expanded(it).ok()?))
                    {
                        Some(bytes) if running.is_none_or(|it| it == bytes) => ceiling = bytes,
                        Some(_) => self.refuse(
                            line,
                            key,
                            "it cannot change while weir runs. Restart weir for that",
                        ),
                        None => self.refuse(
                            line,
                            key,
                            "give a size with its unit, such as \"512MiB\" or \"4GiB\"",
                        ),
                    }
                }
                ("defaults", Some(table), _) => defaults = self.settings(table),
                ("job", _, Some(jobs)) => {
                    entries =
                        jobs.iter().map(|it| (self.line(it.span()), self.settings(it))).collect()
                }
                _ => self.refuse(
                    line,
                    key,
                    "the top of the file has only `memory`, `[defaults]` and `[[job]]`",
                ),
            }
        }
        if entries.is_empty() && running.is_none() && self.faults.is_empty() {
            self.refuse(1, "", "the file has no `[[job]]`");
        }
        let (mut jobs, mut tables) = (Vec::new(), HashMap::new());
        for (line, own) in entries {
            let entry = Entry::new(self.name.clone(), line, &defaults, own);
            match entry.checked_job(ceiling) {
                Ok((job, table)) => {
                    if let Some(other) = table.and_then(|table| tables.insert(table, line)) {
                        self.refuse(
                            line,
                            "table",
                            &format!("the job on line {other} writes the same table. Keep one"),
                        );
                    }
                    jobs.push(job);
                }
                Err(faults) => self.faults.extend(faults),
            }
        }
        (ceiling, jobs)
    }

    fn settings(&mut self, table: &dyn TableLike) -> Vec<Setting> {
        let mut all = Vec::new();
        self.collect(table, None, &mut all);
        all
    }

    /// Within `options`, `parent` has the start of the name, since TOML takes a bare name's dots for nesting.
    fn collect(&mut self, table: &dyn TableLike, parent: Option<&str>, all: &mut Vec<Setting>) {
        for (name, item) in table.iter() {
            let line = self.line(table.key(name).and_then(|it| it.span()));
            let key = parent.map_or(name.to_ascii_lowercase().replace('_', "-"), |parent| {
                format!("{parent}{name}")
            });
            match (item.as_table_like(), parent, texts(item)) {
                (Some(inner), None, _) if key == OPTIONS => self.collect(inner, Some(""), all),
                (Some(inner), Some(_), _) => self.collect(inner, Some(&format!("{key}.")), all),
                (_, _, Some(values)) => {
                    all.push(Setting { key, is_option: parent.is_some(), line, values })
                }
                _ => self.refuse(
                    line,
                    &key,
                    "give a text, a number, true or false, or a list of those",
                ),
            }
        }
    }
}

fn texts(item: &Item) -> Option<Vec<String>> {
    let text = |value: &Value| match value {
        Value::String(it) => Some(it.value().clone()),
        Value::Integer(it) => Some(it.value().to_string()),
        Value::Float(it) => Some(it.value().to_string()),
        Value::Boolean(it) => Some(it.value().to_string()),
        Value::Datetime(it) => Some(it.value().to_string()),
        Value::Array(_) | Value::InlineTable(_) => None,
    };
    match item.as_value()? {
        Value::Array(values) => values.iter().map(text).collect(),
        single => Some(vec![text(single)?]),
    }
}

/// Parses a size such as `512MiB`, `1.5 GB` or Kubernetes's `2Gi`.
fn parse_size(text: &str) -> Option<usize> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let bytes: f64 = match unit.to_ascii_lowercase().trim_end().trim_end_matches('b') {
        "m" => 1e6,
        "g" => 1e9,
        "mi" => (1 << 20).into(),
        "gi" => (1 << 30).into(),
        _ => return None,
    };
    Some((number.trim().parse::<f64>().ok().filter(|it| (0.0..1e6).contains(it))? * bytes) as usize)
}
