//! Options, with the names that Hudi's Flink writer uses. All errors in them are reported at once.

mod declared;
mod foreign;
mod names;
mod reference;
mod values;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use declared::DECLARED;
use foreign::Treatment;
use values::CatalogMode;
pub(crate) use values::Value;
use weir_storage::{Message, Result, error, log_warning, message};
use weir_timeline::{CatalogAddress, Retention, SyncSettings};

use crate::Disk;

pub use reference::reference_page;
pub use values::{
    BufferType, IndexType, MarkersType, Mebibytes, MemoryType, MergeMode, MissingColumns,
    Operation, TableType, Trigger, Unfilled, WaitStrategy,
};

pub use declared::Settings;
pub use names::may_show_name;

/// The least memory of a write task.
pub const TASK_BYTES_MIN: usize = 64 << 20;

/// The least memory in which a worker can merge, encode and upload at once.
pub const WORKER_BYTES_MIN: usize = 32 << 20;

/// The memory of a worker, unless an option or the size of its job says otherwise.
pub const WORKER_BYTES_DEFAULT: usize = 100 << 20;

const RING_SLOTS_MAX: usize = 1 << 18;
const MEMORY_PAGE_BYTES_MAX: usize = 1 << 20;
const TASKS_MAX: usize = 4096;

/// A bucket's number has eight digits in a file's name.
pub(crate) const BUCKETS_MAX: u32 = 99_999_999;

/// Options as they were given.
pub type Options = BTreeMap<String, String>;

struct Declaration {
    section: &'static str,
    /// The main name, then others.
    names: &'static [&'static str],
    default: &'static str,
    expected: fn() -> String,
    meaning: &'static str,
}

struct Parser<'a> {
    given: &'a Options,
    faults: Vec<Message>,
}

impl Parser<'_> {
    fn value<T: Value>(&mut self, names: &[&str], default: &str) -> Option<T> {
        let mut given = names.iter().filter_map(|name| Some((name, self.given.get(*name)?.trim())));
        let Some((name, text)) = given.next() else {
            return T::unset().or_else(|| T::parse(default));
        };
        if let Some((other, _)) = given.find(|(_, other)| !is_same_value(name, text, other)) {
            self.faults.push(message![
                "{name} and {other} are one option, and were given two values. Keep one"
            ]);
        }
        let value = T::parse(text);
        if value.is_none() {
            self.faults.push(format!("{name} cannot be `{text}`. Give {}", T::expected()).into());
        }
        value
    }

    // The values of undeclared options are never shown, since they may be secrets.
    fn check_undeclared(&mut self) {
        for (key, value) in self.given.iter().filter(|(key, _)| declaration(key).is_none()) {
            match foreign::find(key) {
                _ if !may_show_name(key) => self.faults.push(
                    "one of the options has an invalid name. The name is not shown, since it may be a \
                     secret: look for a value that spans lines, or for a missing `=`"
                        .into(),
                ),
                Some((entry, fine))
                    if entry.treatment == Treatment::Refuse && !is_fine(fine, value) =>
                {
                    let remedy =
                        fine.map_or(String::new(), |fine| format!(", or set it to {fine}"));
                    self.faults.push(message![
                        "{key} is not supported: ",
                        (entry.reason)(),
                        ". Remove it{remedy}"
                    ]);
                }
                Some(_) => {}
                None => self.faults.push(names::unknown(key)),
            }
        }
    }

    fn check_limits(&mut self, settings: &Settings) {
        if settings.key.as_ref().is_some_and(Vec::is_empty) {
            self.faults.push(
                "hoodie.datasource.write.recordkey.field is empty, as when a variable is not set. \
                 Name the key, or leave the option out for an append-only table"
                    .into(),
            );
        }
        let ring_size = settings.ring_size.get();
        let too_many = |name, tasks: Option<NonZeroUsize>| {
            (tasks.is_some_and(|it| it.get() > TASKS_MAX), name, format!("at most {TASKS_MAX}"))
        };
        for (is_wrong, name, limit) in [
            (
                !ring_size.is_power_of_two() || ring_size > RING_SLOTS_MAX,
                "write.buffer.disruptor.ring.size",
                format!("a power of two, up to {RING_SLOTS_MAX}"),
            ),
            (
                settings.memory_page.get() > MEMORY_PAGE_BYTES_MAX,
                "write.memory.segment.page.size",
                format!("at most {MEMORY_PAGE_BYTES_MAX}"),
            ),
            (
                settings.catalog_mode == Some(CatalogMode::Glue) && settings.metastores.is_some(),
                "hive_sync.metastore.uris",
                "left out with hive_sync.mode=glue".to_owned(),
            ),
            (
                settings.catalog_mode == Some(CatalogMode::Metastore)
                    && settings.metastores.is_none()
                    && settings.has_catalog != Some(false),
                "hive_sync.metastore.uris",
                "given with hive_sync.mode=hms".to_owned(),
            ),
            too_many("write.tasks", settings.tasks),
            too_many("write.bucket_assign.tasks", settings.assigners),
            too_many("write.index_bootstrap.tasks", settings.loaders),
            too_many("compaction.tasks", settings.workers),
            (
                settings.worker_memory.is_some_and(|size| size.bytes < WORKER_BYTES_MIN),
                "compaction.max_memory",
                "at least 32".to_owned(),
            ),
            (
                settings.max_commits.is_some() && settings.max_commits <= settings.min_commits,
                "archive.max_commits",
                "above archive.min_commits".to_owned(),
            ),
            (
                settings.buckets.is_some_and(|buckets| buckets.get() > BUCKETS_MAX),
                "hoodie.bucket.index.num.buckets",
                format!("at most {BUCKETS_MAX}"),
            ),
            (
                settings.task_size.is_some_and(|size| size.bytes < TASK_BYTES_MIN),
                "write.task.max.size",
                "at least 64".to_owned(),
            ),
        ] {
            if is_wrong {
                self.faults.push(message!["{name} must be {limit}"]);
            }
        }
    }
}

impl Settings {
    /// Parses the options. The error lists all problems at once.
    pub fn new(given: &Options) -> Result<Self> {
        let mut parser = Parser { given, faults: Vec::new() };
        let settings = Self::parse(&mut parser);
        settings.iter().for_each(|settings| parser.check_limits(settings));
        parser.check_undeclared();
        settings
            .filter(|_| parser.faults.is_empty())
            .ok_or_else(|| error!(InvalidOptions, [Message::lines(parser.faults)]))
    }

    /// The retention settings among the options.
    pub fn retention(&self) -> Retention {
        Retention {
            policy: self.clean_policy,
            retain_commits: self.retain_commits.map(u32::from),
            retain_hours: self.retain_hours.map(u32::from),
            retain_file_versions: self.retain_file_versions.map(u32::from),
            min_commits: self.min_commits.map(u32::from),
            max_commits: self.max_commits.map(u32::from),
        }
    }

    /// The sync settings among the options.
    pub fn sync(&self) -> SyncSettings {
        let address = match self.catalog_mode {
            Some(CatalogMode::Glue) => Some(CatalogAddress::Glue),
            _ => self.metastores.clone().map(|servers| CatalogAddress::Metastore(servers.0)),
        };
        SyncSettings {
            has_catalog: self.has_catalog.or(address.as_ref().map(|_| true)),
            address,
            database: self.catalog_database.clone().map(|name| name.0),
            table: self.catalog_table.clone().map(|name| name.0),
            has_iceberg: self.has_iceberg,
        }
    }

    /// How long a base file keeps a delete, or `None` for forever.
    pub fn delete_retention(&self) -> Option<Duration> {
        self.delete_days.map(|days| days.0)
    }

    /// Whether the options let a job run compaction or clustering workers.
    pub fn has_workers(&self) -> bool {
        self.has_services && (self.runs_compaction || self.runs_clustering)
    }

    /// Where spill files and the index's cache go.
    pub fn disk(&self) -> Disk {
        Disk::new(
            self.local_dir.as_ref().map_or_else(std::env::temp_dir, PathBuf::from),
            self.disk_quota.map(|size| size.bytes as u64),
        )
    }
}

/// Validates options. The error lists all problems at once.
pub fn check_options(given: &Options) -> Result<()> {
    Settings::new(given).map(drop)
}

/// The main name of the option `key`, which may be another of its names.
pub fn main_name(key: &str) -> &str {
    declaration(key).map_or(key, |declaration| declaration.names[0])
}

/// Whether two texts are one value of the option `key`, as `cow` and `COPY_ON_WRITE` are.
pub fn is_same_value(key: &str, one: &str, other: &str) -> bool {
    let parsed = |value: &str| {
        let given = Options::from([(key.to_owned(), value.to_owned())]);
        let settings = Settings::parse(&mut Parser { given: &given, faults: Vec::new() });
        settings.map(|settings| format!("{settings:?}"))
    };
    let names_columns = |it: &Declaration| (it.expected)() == <Vec<String>>::expected();
    match declaration(key) {
        _ if one.trim() == other.trim() => true,
        Some(declaration) if names_columns(declaration) && one.eq_ignore_ascii_case(other) => true,
        Some(_) => parsed(one).is_some_and(|one| Some(one) == parsed(other)),
        None => false,
    }
}

/// Logs a warning for each Hudi option that was given and that weir ignores.
pub fn warn_of_ignored(given: &Options) {
    for (key, value) in given.iter().filter(|(key, _)| declaration(key).is_none()) {
        if let Some((entry, _)) = foreign::find(key).filter(|(_, fine)| !is_fine(*fine, value)) {
            log_warning!["{key} has no effect: ", (entry.reason)()];
        }
    }
}

/// The options that weir implements, which hold no secrets.
pub fn declared_only(given: &Options) -> Options {
    given
        .iter()
        .filter(|(key, _)| declaration(key).is_some())
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

fn is_fine(fine: Option<&str>, value: &str) -> bool {
    fine.is_some_and(|fine| fine.eq_ignore_ascii_case(value.trim()))
}

fn declaration(key: &str) -> Option<&'static Declaration> {
    DECLARED.iter().find(|declaration| declaration.names.contains(&key))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(given: &[(&str, &str)]) -> Result<Settings> {
        Settings::new(
            &given.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
        )
    }

    #[test]
    fn any_name_and_letter_case_sets_an_option() {
        let settings = parse(&[
            ("precombine.field", "a, b"),
            ("table.type", "merge_on_read"),
            ("cdc.enabled", "FALSE"),
        ])
        .unwrap();
        assert_eq!(settings.ordering.unwrap(), ["a", "b"]);
        assert_eq!(settings.table_type, Some(values::TableType::MergeOnRead));
        assert_eq!(settings.batch_size.bytes, 256 << 20);
    }

    #[test]
    fn two_names_of_an_option_must_agree_in_meaning() {
        assert!(parse(&[("table.type", "cow"), ("hoodie.table.type", "COPY_ON_WRITE")]).is_ok());
        assert!(parse(&[("ordering.fields", "a, b"), ("precombine.field", "a,b")]).is_ok());
        assert!(parse(&[("ordering.fields", "a,b"), ("precombine.field", "b,a")]).is_err());
    }

    #[test]
    fn all_faults_are_reported_at_once_and_no_secret_with_them() {
        let given = [
            ("write.task", "2"),
            ("write.rate.limit", "fast"),
            ("hadoop.fs.s3a.secret.key", "hunter2"),
            ("read.tasks", "1"),
        ];
        let message = parse(&given).unwrap_err().to_string();
        assert_eq!(message.lines().count(), 3, "{message}");
        for part in [
            "Did you mean write.tasks?",
            "write.rate.limit cannot be `fast`",
            "hadoop.fs.s3a.secret.key is not supported",
        ] {
            assert!(message.contains(part), "{message}");
        }
        assert!(!message.contains("hunter2"));
    }
}
