//! Change data capture: typed change events, and the order in which they apply.

pub(crate) mod change_event;
pub(crate) mod log_position;
pub(crate) mod mirror;
pub(crate) mod order;
