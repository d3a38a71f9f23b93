//! Parses dates and timestamps in text inputs, using weir's shared time parser.

use weir_storage::message;
use weir_storage::time_text::{self, Moment, TimeParseError};
use weir_writer::Message;

use crate::config::format::DateOrder;
use crate::setting;

#[inline]
pub(crate) fn parse(text: &str, order: Option<DateOrder>) -> Result<Moment, TimeParseError> {
    let order = order.map(|order| match order {
        DateOrder::Dmy => time_text::DateOrder::DayFirst,
        DateOrder::Mdy => time_text::DateOrder::MonthFirst,
    });
    time_text::parse(text, order)
}

/// Returns the advice for a date that is [`TimeParseError::Ambiguous`].
pub(crate) fn ambiguous_advice(order: Option<DateOrder>) -> Message {
    if order.is_some() {
        message!(
            "is a date only with day and month the other way round. Change ",
            setting::DATE_ORDER,
            ", or correct the value."
        )
    } else {
        message!(
            "is a date in a spelling that puts the day first in some countries and the \
                 month first in others. Pass ",
            setting::DATE_ORDER,
            " dmy or ",
            setting::DATE_ORDER,
            " mdy."
        )
    }
}
