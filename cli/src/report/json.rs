//! Log lines as JSON objects, for log collectors.

use std::fmt;

use chrono::{SecondsFormat, Utc};
use serde_json::json;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;
use weir_writer::SpellingVisitor;

use super::secrets::redacted;
use super::spelling::spell;

pub(super) struct JsonLines;

/// The table that a span is about.
struct Table(String);

/// Collects the values of fields as text.
#[derive(Default)]
struct Text(String);

impl Visit for Text {
    fn record_debug(&mut self, _: &Field, value: &dyn fmt::Debug) {
        self.0 += &format!("{value:?}");
    }

    fn record_str(&mut self, _: &Field, value: &str) {
        self.0 += value;
    }
}

pub(super) fn print(level: Level, message: &str, table: Option<&str>) {
    #[expect(clippy::disallowed_methods, reason = "a log line has the time of day")]
    let time = Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true);
    let mut line = json!({"time": time, "level": level.as_str(), "message": redacted(message)});
    table.inspect(|table| line["table"] = redacted(table).into());
    // A closed standard error must not fail a load.
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("{line}\n").as_bytes());
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for JsonLines {
    fn on_new_span(&self, fields: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut table = Text::default();
        fields.record(&mut table);
        context.span(id).inspect(|span| span.extensions_mut().insert(Table(table.0)));
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut message = SpellingVisitor(Text::default(), spell);
        event.record(&mut message);
        let table = context
            .event_span(event)
            .and_then(|span| Some(span.extensions().get::<Table>()?.0.clone()));
        print(*event.metadata().level(), &message.0.0, table.as_deref());
    }
}
