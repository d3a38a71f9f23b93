//! The foundation of weir's other crates: errors, the clock and ids, threads, and files on local disk or in
//! an object store. It knows nothing of Hudi's formats.
//!
//! This crate is an internal part of `weir-writer`, and changes without notice. Depend on that one.

mod clock;
mod error;
mod faults;
mod gauges;
mod local;
mod message;
pub mod rate;
mod retry;
mod s3;
mod secrets;
mod spelling;
mod store;
mod threads;
pub mod time_text;
mod upload;

pub use clock::{Clock, Ids, RandomIds, SystemClock, new_uuid};
pub use error::{Error, ErrorKind, Result};
pub use faults::store_outage;
pub use gauges::{Age, Stall};
pub use message::{Message, Spelling, Term, quoted};
pub use s3::{AwsService, Refusal, s3_store};
pub use secrets::{redact_url, redact_urls};
pub use spelling::{SpellingVisitor, describe_error};
pub use store::{Created, Listed, Meter, SCOPE_LABEL, Storage};
pub use threads::{SharedThreads, Threads};
pub use upload::{PART_BYTES, Upload, Uploads};
