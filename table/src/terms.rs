//! The options that define a table, as the typed parts of messages.

use weir_storage::Term;

/// The key fields.
pub const KEY: Term = Term::option("hoodie.datasource.write.recordkey.field");
/// The ordering fields.
pub const ORDERING: Term = Term::option("ordering.fields");
/// The partition fields.
pub const PARTITION: Term = Term::option("hoodie.datasource.write.partitionpath.field");
/// The number of buckets.
pub const BUCKETS: Term = Term::option("hoodie.bucket.index.num.buckets");
/// COW or MOR.
pub const TABLE_TYPE: Term = Term::option("table.type");
/// The zone of times that state none.
pub const TIME_ZONE: Term = Term::option("hoodie.keygen.timebased.timezone");
/// The key fields that pick the bucket.
pub const HASHED: Term = Term::option("hoodie.bucket.index.hash.field");
/// The table version.
pub const TABLE_VERSION: Term = Term::option("hoodie.write.table.version");
