//! The kinds of value that options take.

use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::{Position, Url};
use weir_timeline::{CleanPolicy, TableVersion};

use crate::{BlockFormat, Codec, TimeZone};

pub(crate) trait Value: Sized {
    /// What a value looks like, for the reference page and for errors.
    fn expected() -> String;

    fn parse(text: &str) -> Option<Self>;

    /// The value of an option that is not set and has no default.
    fn unset() -> Option<Self> {
        None
    }
}

impl<T: Value> Value for Option<T> {
    fn expected() -> String {
        T::expected()
    }

    fn parse(text: &str) -> Option<Self> {
        T::parse(text).map(Some)
    }

    fn unset() -> Option<Self> {
        Some(None)
    }
}

macro_rules! parsed {
    ($($type:ty: $expected:literal),*) => {$(
        impl Value for $type {
            fn expected() -> String {
                $expected.to_owned()
            }

            fn parse(text: &str) -> Option<Self> {
                text.parse().ok().filter(|_| !text.is_empty())
            }
        }
    )*};
}

parsed!(
    String: "text",
    TimeZone: "a zone such as `America/New_York`, `UTC` or `+05:30`",
    u16: "a whole number up to 65535",
    u32: "a whole number",
    NonZeroU32: "a whole number from 1",
    NonZeroU64: "a whole number from 1",
    NonZeroUsize: "a whole number from 1"
);

impl Value for TableVersion {
    fn expected() -> String {
        "`6` or `9`, or `8` for a table that has it".to_owned()
    }

    fn parse(text: &str) -> Option<Self> {
        Self::parse(text)
    }
}

/// A size that is given in MiB.
#[derive(Clone, Copy, Debug)]
pub struct Mebibytes {
    /// The size in bytes.
    pub bytes: usize,
}

impl Value for Mebibytes {
    fn expected() -> String {
        "a number of MiB".to_owned()
    }

    fn parse(text: &str) -> Option<Self> {
        let bytes = text.parse::<f64>().ok()? * f64::from(1 << 20);
        (1.0..=(1u64 << 44) as f64).contains(&bytes).then_some(Self { bytes: bytes as usize })
    }
}

/// A time that is given in days.
#[derive(Clone, Copy, Debug)]
pub struct Days(pub Duration);

/// How long ago something was.
#[derive(Clone, Copy, Debug)]
pub struct Age(pub Duration);

impl Value for Age {
    fn expected() -> String {
        "a time of at least an hour, with its unit".to_owned()
    }

    fn parse(text: &str) -> Option<Self> {
        humantime::parse_duration(text).ok().filter(|it| it.as_secs() >= 3600).map(Self)
    }
}

impl Value for Days {
    fn expected() -> String {
        "a number of days".to_owned()
    }

    fn parse(text: &str) -> Option<Self> {
        Duration::try_from_secs_f64(text.parse::<f64>().ok()? * 86_400.0).ok().map(Self)
    }
}

/// A wait between requests that is given in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Pause(pub Duration);

impl Value for Pause {
    fn expected() -> String {
        "a number from 0.01".to_owned()
    }

    fn parse(text: &str) -> Option<Self> {
        let seconds = text.parse().ok().filter(|it| (0.01..=f64::from(u32::MAX)).contains(it))?;
        Some(Self(Duration::from_secs_f64(seconds)))
    }
}

/// The `HOST:PORT` of each server of a Hive metastore.
#[derive(Clone, Debug)]
pub struct Metastores(pub Vec<String>);

impl Value for Metastores {
    fn expected() -> String {
        "`thrift://HOST:PORT`, or several with commas between".to_owned()
    }

    fn parse(text: &str) -> Option<Self> {
        let server = |uri: &str| {
            let url = Url::parse(uri.trim()).ok().filter(|url| url.scheme() == "thrift")?;
            let is_bare = url.authority().split('@').count() == 1
                && matches!(&url[Position::BeforePath..], "" | "/");
            is_bare.then_some(format!("{}:{}", url.host()?, url.port().unwrap_or(9083)))
        };
        text.split(',').map(server).collect::<Option<_>>().map(Self)
    }
}

/// The name of a database or a table in a catalog, which keeps names in lower case.
#[derive(Clone, Debug)]
pub struct CatalogName(pub String);

impl Value for CatalogName {
    fn expected() -> String {
        "a name of letters, digits, `_` and `-`".to_owned()
    }

    fn parse(text: &str) -> Option<Self> {
        let is_allowed = |it: char| it.is_ascii_alphanumeric() || "_-".contains(it);
        (!text.is_empty() && text.chars().all(is_allowed)).then(|| Self(text.to_ascii_lowercase()))
    }
}

/// Column names.
impl Value for Vec<String> {
    fn expected() -> String {
        "column names, with commas between".to_owned()
    }

    fn parse(text: &str) -> Option<Self> {
        // This is how Hudi's options say that there are no such fields.
        if matches!(text.trim(), "" | "no_precombine") {
            return Some(Vec::new());
        }
        // An empty name among others is most often a shell variable that was not set.
        let names = text.split(',').map(str::trim);
        names.map(|name| (!name.is_empty()).then(|| name.to_owned())).collect()
    }
}

/// Gives an enum its spellings, in any letter case. Those after a `|` are left out of the docs.
macro_rules! spellings {
    ($type:ty { $($value:expr => $name:literal $(| $other:literal)*,)* }) => {
        impl Value for $type {
            fn expected() -> String {
                [$(concat!("`", $name, "`")),*].join(" or ")
            }

            fn parse(text: &str) -> Option<Self> {
                $(if [$name $(, $other)*].iter().any(|name| name.eq_ignore_ascii_case(text)) {
                    return Some($value);
                })*
                None
            }
        }
    };
}

macro_rules! choices {
    ($($type:ident { $($variant:ident => $name:literal $(| $other:literal)*,)* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        /// The values of an option.
        pub enum $type {
            $(#[doc = concat!("`", $name, "`.")] $variant,)*
        }

        spellings!($type { $(Self::$variant => $name $(| $other)*,)* });
    )*};
}

spellings!(bool { true => "true", false => "false", });
spellings!(BlockFormat { Self::Parquet => "parquet", Self::Avro => "avro", });
spellings!(Codec {
    Self::Zstd => "zstd",
    Self::Snappy => "snappy",
    Self::Gzip => "gzip",
    Self::Uncompressed => "uncompressed" | "none",
});

/// When a compaction is planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// After a number of commits since the last completed compaction.
    Commits,
    /// After a number of commits since the last planned compaction.
    CommitsAfterRequest,
    /// After some time since the last compaction.
    Time,
    /// Once both the commits and the time are reached.
    CommitsAndTime,
    /// Once either the commits or the time is reached.
    CommitsOrTime,
}

spellings!(Trigger {
    Self::Commits => "num_commits",
    Self::CommitsAfterRequest => "num_commits_after_last_request",
    Self::Time => "time_elapsed",
    Self::CommitsAndTime => "num_and_time",
    Self::CommitsOrTime => "num_or_time",
});
spellings!(CleanPolicy {
    Self::Commits => "KEEP_LATEST_COMMITS",
    Self::Hours => "KEEP_LATEST_BY_HOURS",
    Self::FileVersions => "KEEP_LATEST_FILE_VERSIONS",
});

choices! {
    TableType { CopyOnWrite => "COPY_ON_WRITE" | "cow", MergeOnRead => "MERGE_ON_READ" | "mor", }
    IndexType { State => "FLINK_STATE", Bucket => "BUCKET", }
    MergeMode { EventTime => "EVENT_TIME_ORDERING", CommitTime => "COMMIT_TIME_ORDERING", }
    Operation {
        Upsert => "upsert",
        Insert => "insert",
        Delete => "delete",
        BulkInsert => "bulk_insert",
        Overwrite => "insert_overwrite",
        OverwriteTable => "insert_overwrite_table",
    }
    MissingColumns { Keep => "keep", Null => "null", }
    Unfilled { Stop => "stop", Null => "null", }
    MemoryType { OnHeap => "ON_HEAP", Managed => "MANAGED", }
    BufferType { None => "NONE", BoundedInMemory => "BOUNDED_IN_MEMORY", Disruptor => "DISRUPTOR", }
    WaitStrategy {
        Blocking => "BLOCKING_WAIT",
        Sleeping => "SLEEPING_WAIT",
        Yielding => "YIELDING_WAIT",
        BusySpin => "BUSY_SPIN_WAIT",
    }
    CatalogMode { Metastore => "hms", Glue => "glue", }
    MarkersType { Direct => "DIRECT", TimelineServerBased => "TIMELINE_SERVER_BASED", }
}

impl TableType {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::CopyOnWrite => "COPY_ON_WRITE",
            Self::MergeOnRead => "MERGE_ON_READ",
        }
    }
}
