//! Puts the library's messages into the words of Flink SQL.

use std::fmt;

use tracing::field::{Field, Visit};
use tracing_subscriber::field::{RecordFields, VisitOutput};
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultVisitor, Writer};
use weir_writer::{Error, Message, Term};

/// The clause, the option or the command that stands for a term.
pub(crate) fn spell(term: &Term) -> Option<String> {
    let spelling = match term {
        Term::Option(key) => match &**key {
            "hoodie.datasource.write.recordkey.field" => "PRIMARY KEY",
            "hoodie.datasource.write.partitionpath.field" => "PARTITIONED BY",
            _ => return None,
        },
        Term::TakeOver => "set write.take-over=true",
        Term::Schema => "the DDL's column list",
        Term::CommitInterval => "execution.checkpointing.interval",
        Term::Verify => "`weir verify`",
        Term::Repair => "`weir repair`",
        Term::Adopt => "`weir adopt`",
        Term::Timeline => "`weir timeline`",
        Term::OptionList => "`weir options`",
        Term::RepairDryRun(table) => return Some(format!("`weir repair {table} --dry-run`")),
        _ => return None,
    };
    Some(spelling.to_owned())
}

/// Formats an error with its causes. An error of the library ends the chain, because its message
/// already includes them.
pub(crate) fn describe(error: &anyhow::Error) -> String {
    let mut texts = Vec::new();
    for cause in error.chain() {
        let own = cause.downcast_ref::<Error>();
        texts.push(own.map_or_else(|| cause.to_string(), |it| it.message().spelled(spell)));
        if own.is_some() {
            break;
        }
    }
    texts.join(": ")
}

/// Formats a log line as usual, but with the library's messages in this spelling.
pub(crate) struct SpelledFields;

impl<'w> FormatFields<'w> for SpelledFields {
    fn format_fields<R: RecordFields>(&self, writer: Writer<'w>, fields: R) -> fmt::Result {
        let mut visitor = SpellingVisitor(DefaultVisitor::new(writer, true));
        fields.record(&mut visitor);
        visitor.0.finish()
    }
}

struct SpellingVisitor<'w>(DefaultVisitor<'w>);

impl Visit for SpellingVisitor<'_> {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0.record_debug(field, value);
    }

    fn record_error(&mut self, field: &Field, value: &(dyn std::error::Error + 'static)) {
        match value.downcast_ref::<Message>() {
            Some(message) => self.0.record_str(field, &message.spelled(spell)),
            None => self.0.record_error(field, value),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_term_is_spelled_as_a_flag_of_the_command_line() {
        let zone = Term::option("hoodie.keygen.timebased.timezone");
        for term in [zone, Term::Schema, Term::CommitInterval, Term::TakeOver] {
            assert!(!spell(&term).unwrap_or_default().contains("--"), "{term:?}");
        }
    }
}
