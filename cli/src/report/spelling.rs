//! Puts the library's messages into the command line's words.

use std::fmt;

use tracing::field::{Field, Visit};
use tracing_subscriber::field::{RecordFields, VisitOutput};
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultVisitor, Writer};
use weir_writer::{Error, Message, Term};

/// Returns the flag or the command that stands for `term`, if there is one.
pub(crate) fn spell(term: &Term) -> Option<String> {
    let spelling = match term {
        Term::Option(key) => match &**key {
            "hoodie.datasource.write.recordkey.field" => "--key",
            "ordering.fields" => "--order-by",
            "hoodie.datasource.write.partitionpath.field" => "--partition-by",
            "hoodie.bucket.index.num.buckets" => "--buckets",
            "table.type" => "--type",
            "clustering.plan.strategy.sort.columns" => "--sort-by",
            "hoodie.keygen.timebased.timezone" => "--time-zone",
            "write.unfilled" => "--on-unfilled",
            _ => return None,
        },
        // Each flag of `weir write` is named after the setting that it fills.
        Term::Setting(path) => match path.rsplit("::").next()? {
            "column_types" => "--column-type",
            name => return Some(format!("--{}", name.replace('_', "-"))),
        },
        Term::Export(table) => return Some(format!("`weir read {table} --output rows.parquet`")),
        Term::TakeOver => "pass --take-over",
        Term::UnfilledNull => "--on-unfilled null",
        Term::Schema => "--schema",
        Term::CommitInterval => "--commit-every",
        Term::Columns => "--columns",
        Term::Since => "--since",
        Term::Follow => "`weir read --follow`",
        Term::Write => "`weir write`",
        Term::ScheduleCompaction => "`weir compact --schedule`",
        Term::Cluster => "`weir cluster`",
        Term::Clean => "`weir clean`",
        Term::Verify => "`weir verify`",
        Term::Repair => "`weir repair`",
        Term::Adopt => "`weir adopt`",
        Term::Alter => "`weir alter`",
        Term::Timeline => "`weir timeline`",
        Term::OptionList => "`weir options`",
        Term::Compact => "`weir compact`",
        Term::RepairDryRun(table) => return Some(format!("`weir repair {table} --dry-run`")),
        Term::AlterCommand { table, changes } => {
            let changes = changes.iter().map(|(flag, it)| format!(" --{flag} {}", shell_word(it)));
            return Some(format!("weir alter {}{}", shell_word(table), String::from_iter(changes)));
        }
        _ => return None,
    };
    Some(spelling.to_owned())
}

/// Quotes `text` for a shell, unless it needs no quotes.
fn shell_word(text: &str) -> String {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "_-+=,./:@".contains(it);
    match !text.is_empty() && text.chars().all(is_plain) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

/// Formats an error with its causes. A library error ends the chain, since its message already
/// includes its causes.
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
    use weir_writer::ErrorKind;

    use super::*;

    #[test]
    fn an_error_has_flags_and_each_cause_once() {
        let message = Message::from("the disk is full, so ").and(Term::TakeOver);
        let error = Error::new(ErrorKind::Owned, message)
            .with_source(&std::io::Error::other("the disk is full"));
        let error = anyhow::Error::from(error).context("t");
        assert_eq!(describe(&error), "t: the disk is full, so pass --take-over");
    }

    #[test]
    fn names_and_values_stay_text_in_a_command() {
        let changes = [("rename", "a=b"), ("fill", "c=it's $(x)")];
        let changes = changes.map(|(flag, value)| (flag.to_owned(), value.to_owned())).into();
        assert_eq!(
            spell(&Term::AlterCommand { table: "my lake/t".to_owned(), changes }).unwrap(),
            r"weir alter 'my lake/t' --rename a=b --fill 'c=it'\''s $(x)'"
        );
    }

    #[test]
    fn the_reference_page_is_current() {
        let page = weir_writer::options::reference_page(spell);
        assert!(
            page == include_str!("../../../docs/options.md"),
            "run: cargo run -- options > docs/options.md"
        );
    }
}
