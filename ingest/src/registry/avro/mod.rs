//! Avro's binary records. `arrow-avro` decodes batches of them, and weir's own walk through a record
//! checks the limits, names the field at fault, and turns keys and change events into JSON.

mod arrays;
mod connect;
pub(crate) mod container;
pub(crate) mod schema;
mod shape;
mod walk;
