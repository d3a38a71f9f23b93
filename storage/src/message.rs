//! Messages in which options and remedies are typed, so that each host can use its own names for
//! them.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::secrets::redact_urls;

/// An option or a call that a message names, and that a host may know by another name.
///
/// It displays as the library's own name for it.
// A table stores the message of a failed sync, so the variants' names are a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Term {
    /// The option with this key.
    Option(Cow<'static, str>),
    /// A field of a configuration struct or a method of a builder, such as `FormatConfig::delimiter`.
    Setting(Cow<'static, str>),
    /// Exporting the rows of the table at this location.
    Export(String),
    /// The instruction to take the table over from another job.
    TakeOver,
    /// The choice to store a null for an unchanged value that no row can supply.
    UnfilledNull,
    /// The schema that a sink is given.
    Schema,
    /// The time between two commits.
    CommitInterval,
    /// The columns that a read asks for.
    Columns,
    /// The instant after which a read begins.
    Since,
    /// Writing to the table.
    Write,
    /// Running the pending compactions.
    Compact,
    /// Planning a compaction, and running it.
    ScheduleCompaction,
    /// Merging small files.
    Cluster,
    /// Cleaning and archiving.
    Clean,
    /// Checking all files and rows.
    Verify,
    /// Repairing the table.
    Repair,
    /// Showing what a repair of the table at this location would do.
    RepairDryRun(String),
    /// Adopting a table that Java Hudi wrote.
    Adopt,
    /// Changing a table's columns, key or bucket count.
    Alter,
    /// Returning the table to an earlier commit.
    Restore,
    /// Removing a savepoint.
    DeleteSavepoint,
    /// Removing the partitions of old dates.
    DropPartitions,
    /// Bringing the catalog and the Iceberg metadata up to date.
    Sync,
    /// The choice of a catalog.
    Catalog,
    /// The name of the table's entry in its catalog.
    CatalogTable,
    /// The choice to see a MOR table's base files without its logs.
    ReadOptimized,
    /// Listing the timeline.
    Timeline,
    /// An alteration that the user can run as it is.
    AlterCommand {
        /// The table's location.
        table: String,
        /// Each change, such as `rename`, with its argument, such as `a=b`.
        changes: Vec<(String, String)>,
    },
    /// The list of all options.
    OptionList,
}

impl Term {
    /// The option with this key.
    pub const fn option(key: &'static str) -> Self {
        Self::Option(Cow::Borrowed(key))
    }

    /// The setting with this path.
    pub const fn setting(path: &'static str) -> Self {
        Self::Setting(Cow::Borrowed(path))
    }

    /// The `weir` command that does this, if there is one. It is for hosts whose users run that command.
    pub fn command(&self) -> Option<String> {
        let command = match self {
            Self::Write => "`weir write`",
            Self::ScheduleCompaction => "`weir compact --schedule`",
            Self::Cluster => "`weir cluster`",
            Self::Clean => "`weir clean`",
            Self::Verify => "`weir verify`",
            Self::Repair => "`weir repair`",
            Self::Adopt => "`weir adopt`",
            Self::Alter => "`weir alter`",
            Self::Sync => "`weir sync`",
            Self::Restore => "`weir restore`",
            Self::DeleteSavepoint => "`weir savepoint --delete`",
            Self::DropPartitions => "`weir delete --partitions-older-than`",
            Self::Timeline => "`weir timeline`",
            Self::OptionList => "`weir options`",
            Self::Compact => "`weir compact`",
            Self::Export(table) => {
                return Some(format!("`weir read {} --output rows.parquet`", shell_word(table)));
            }
            Self::RepairDryRun(table) => {
                return Some(format!("`weir repair {} --dry-run`", shell_word(table)));
            }
            Self::AlterCommand { table, changes } => {
                let changes =
                    changes.iter().map(|(flag, it)| format!(" --{flag} {}", shell_word(it)));
                return Some(format!(
                    "weir alter {}{}",
                    shell_word(table),
                    String::from_iter(changes)
                ));
            }
            _ => return None,
        };
        Some(command.to_owned())
    }
}

/// Quotes `text` for a shell, unless it needs no quotes.
fn shell_word(text: &str) -> String {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "_-+=,./:@".contains(it);
    match !text.is_empty() && text.chars().all(is_plain) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Option(key) => key,
            Self::Setting(path) => return write!(f, "`{path}`"),
            Self::Export(_) => "`Table::scan`",
            Self::TakeOver => "call the builder's `take_over`",
            Self::UnfilledNull => "write.unfilled=null",
            Self::Schema => "the builder's schema",
            Self::CommitInterval => "the time between checkpoints",
            Self::Columns => "`Scan::columns`",
            Self::Since => "`Scan::since`",
            Self::Write => "`Sink`",
            Self::Compact => "`Maintenance::compact`",
            Self::ScheduleCompaction => "`Maintenance::compact` with `schedule`",
            Self::Cluster => "`Maintenance::cluster`",
            Self::Clean => "`Maintenance::clean`",
            Self::Verify => "`MaintenanceBuilder::verify`",
            Self::Repair => "`MaintenanceBuilder::repair`",
            Self::RepairDryRun(_) => "`MaintenanceBuilder::repair_dry_run`",
            Self::Adopt => "`MaintenanceBuilder::adopt`",
            Self::Alter => "`MaintenanceBuilder::alter`",
            Self::Restore => "`MaintenanceBuilder::restore`",
            Self::DeleteSavepoint => "`Maintenance::delete_savepoint`",
            Self::DropPartitions => "`AlterRequest::remove_partitions_older_than`",
            Self::Sync => "`MaintenanceBuilder::sync`",
            Self::Catalog => "hive_sync.metastore.uris or hive_sync.mode=glue",
            Self::CatalogTable => "hive_sync.db and hive_sync.table",
            Self::ReadOptimized => "`Table::base_files`",
            Self::Timeline => "`MaintenanceBuilder::timeline`",
            Self::AlterCommand { changes, .. } => {
                f.write_str("`MaintenanceBuilder::alter` with")?;
                return changes.iter().try_for_each(|(change, of)| write!(f, " `{change} {of}`"));
            }
            Self::OptionList => "`options::reference_page`",
        })
    }
}

/// A host's name for a term, or `None` where it uses the library's.
pub type Spelling = fn(&Term) -> Option<String>;

/// Text for a person, with [`Term`]s in it. It never holds the credentials of a URL.
///
/// A warning that may contain a term is logged with a `Message` as its `message` field. A
/// subscriber receives it in `Visit::record_error`, which is why this type implements
/// [`std::error::Error`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message(Vec<Segment>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Segment {
    Text(String),
    Term(Term),
}

impl Message {
    /// This message, followed by some text, a term or another message.
    #[must_use]
    pub fn and(mut self, more: impl Into<Self>) -> Self {
        self.0.extend(more.into().0);
        self
    }

    /// Joins messages into one, with each on a line of its own.
    pub fn lines(lines: impl IntoIterator<Item = Self>) -> Self {
        lines.into_iter().reduce(|all, line| all.and("\n").and(line)).unwrap_or_default()
    }

    /// The text, with each term in a host's spelling.
    pub fn spelled(&self, spelling: Spelling) -> String {
        let text = |segment: &Segment| match segment {
            Segment::Text(text) => text.clone(),
            Segment::Term(term) => spelling(term).unwrap_or_else(|| term.to_string()),
        };
        self.0.iter().map(text).collect()
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelled(|_| None))
    }
}

impl std::error::Error for Message {}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        Self(vec![Segment::Text(redact_urls(text).into_owned())])
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<Term> for Message {
    fn from(term: Term) -> Self {
        Self(vec![Segment::Term(term)])
    }
}

impl From<&Message> for Message {
    fn from(message: &Message) -> Self {
        message.clone()
    }
}

/// Joins parts into a [`Message`]. A literal is a format string, and any other part is a [`Term`],
/// a message or text.
#[macro_export]
macro_rules! message {
    (@part $text:literal) => { format!($text) };
    (@part $other:expr) => { $other };
    ($($part:expr),+ $(,)?) => {
        $crate::Message::default()$(.and($crate::message!(@part $part)))+
    };
}

/// Logs a warning from the parts of a [`message!`], whose terms the host's subscriber can spell.
#[macro_export]
macro_rules! log_warning {
    ($($parts:tt)+) => {
        tracing::warn!(message = &$crate::message!($($parts)+) as &dyn std::error::Error)
    };
}

/// Like [`log_warning!`], for an error.
#[macro_export]
macro_rules! log_error {
    ($($parts:tt)+) => {
        tracing::error!(message = &$crate::message!($($parts)+) as &dyn std::error::Error)
    };
}

/// Formats input text for a message: in backticks, truncated, and with control characters escaped.
pub fn quoted(text: &str) -> String {
    let mut shown = String::from("`");
    for (count, c) in text.chars().enumerate() {
        if count == 60 {
            shown.push_str("...");
            break;
        } else if c.is_control() {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown + "`"
}
