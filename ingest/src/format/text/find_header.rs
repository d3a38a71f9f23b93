//! Finds the header of a CSV input, and its separator.

use anyhow::Result;
use weir_storage::message;

use crate::format::csv::header::{DELIMITERS, Header, Line, count_fields, separators_in, shown};
use crate::format::text::framing::{CsvFramer, Framer};
use crate::format::text::scanner::Scanner;
use crate::read_options::ReadOptions;
use crate::record::record_error::{RecordError, not_utf8};
use crate::{names, setting};

pub(crate) fn find_header(scanner: &mut Scanner, options: &ReadOptions) -> Result<Header> {
    let mut delimiter = options.format.delimiter;
    let framer = |delimiter: Option<u8>| {
        let delimiters = delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
        Framer::Csv(CsvFramer::new(delimiters))
    };
    let mut line = scanner.next_line(&mut framer(delimiter), &options.cancellation)?;
    if let Some(stated) = line.as_ref().and_then(|line| excel_separator(&line.text)) {
        delimiter = delimiter.or(Some(stated));
        line = scanner.next_line(&mut framer(delimiter), &options.cancellation)?;
    }
    let Some(line) = line else {
        return Ok(Header::empty());
    };
    let name = scanner.name.clone();
    let refuse = |fault: RecordError| fault.at(&name, line.number);
    if line.text.contains('\0') {
        return Err(refuse(not_utf8()));
    }
    let candidates = match delimiter {
        Some(delimiter) => vec![delimiter],
        None => separators_in(&line.text),
    };
    let for_framing = if candidates.is_empty() { &DELIMITERS[..] } else { &candidates };
    let first = scanner.peek_line(&mut Framer::Csv(CsvFramer::new(for_framing)))?;
    let delimiter = choose(&candidates, &line, first.as_ref()).map_err(refuse)?;
    let hides = options.unpacker.hides();
    let header = Header::parse(&line, delimiter)
        .map_err(|fault| refuse(fault.unless_hidden(hides, "the line is no valid CSV header.")))?;
    // Check the first record now, or a title line would be reported as an unknown column.
    if let Some(first) = first
        && let Err(fault) = header.fields(&first.text, true, &mut String::new(), |_, _| Ok(()))
        && (fault.is_about_header() || !options.keeps_rejects)
    {
        let fault = fault.unless_hidden(hides, "the record is not valid CSV under its header.");
        return Err(fault.at(&name, first.number));
    }
    names::check_distinct(header.names.iter().flatten().map(String::as_str)).map_err(
        |problem| {
            refuse(RecordError::new(problem).unless_hidden(hides, "the header has a name twice."))
        },
    )?;
    Ok(header)
}

/// Returns the separator that a first line such as `sep=;` states.
fn excel_separator(line: &str) -> Option<u8> {
    match line.trim_matches('"').as_bytes() {
        [word @ .., separator] if word.eq_ignore_ascii_case(b"sep=") => Some(*separator),
        _ => None,
    }
}

/// Picks among the separators that occur in the header, by how they split the first record.
fn choose(
    candidates: &[u8],
    header: &Line,
    first: Option<&Line>,
) -> Result<Option<u8>, RecordError> {
    let columns = |delimiter: &u8| count_fields(&header.text, *delimiter);
    let fitting: Vec<u8> = (candidates.iter().copied())
        .filter(|it| first.is_some_and(|first| count_fields(&first.text, *it) == columns(it)))
        .collect();
    match fitting[..] {
        [] => Ok(candidates.iter().copied().max_by_key(columns)),
        [only] => Ok(Some(only)),
        // Names and values hold commas often, and tabs hardly ever.
        _ if fitting.contains(&b'\t') => Ok(Some(b'\t')),
        [one, other, ..] => Err(RecordError::new(message!(
            format!(
                "either {} or {} could be the separator. State it with ",
                shown(one),
                shown(other)
            ),
            setting::DELIMITER,
            "."
        ))),
    }
}
