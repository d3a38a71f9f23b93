//! Works out the types of a new table or a new column.

pub(crate) mod column_types;
mod encoded;
pub(crate) mod evidence;
pub(crate) mod example;
pub(crate) mod inference;
mod shape;
mod text_order;
