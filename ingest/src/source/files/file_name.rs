//! What the name of a file says about its format, its compression and its rotation.

use std::path::Path;

use crate::config::format::FormatKind;
use crate::record::dead_letter::LETTERS_SUFFIX;

/// Returns the format that a file's name implies, if any.
pub(crate) fn format_of(path: &Path) -> Option<FormatKind> {
    let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
    let name = split_rotation(&name).map_or(without_compression(&name), |(base, _)| base);
    match name.rsplit_once('.')?.1 {
        _ if name.ends_with(LETTERS_SUFFIX) => Some(FormatKind::DeadLetters),
        "csv" | "tsv" | "tab" | "psv" => Some(FormatKind::Csv),
        "jsonl" | "ndjson" | "json" => Some(FormatKind::Jsonl),
        "parquet" | "parq" | "pq" => Some(FormatKind::Parquet),
        "arrow" | "arrows" | "feather" | "ipc" => Some(FormatKind::Arrow),
        "avro" => Some(FormatKind::Avro),
        _ => None,
    }
}

pub(crate) fn without_compression(name: &str) -> &str {
    let suffixes = [".gz", ".gzip", ".zst", ".zstd"];
    suffixes.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name)
}

/// Splits a name such as `app.jsonl.2.gz` or `app.jsonl-20310304` into the log's name and the
/// counter or date. Returns `None` if it is not the name of a rotated log.
pub(crate) fn split_rotation(name: &str) -> Option<(&str, &str)> {
    let name = without_compression(name);
    let base = name.trim_end_matches(|c: char| c.is_ascii_digit() || ".-_".contains(c));
    let suffix = name[base.len()..].strip_prefix(['.', '-'])?;
    // `.001` numbers the pieces of a file that was split, perhaps within a line.
    let is_piece = suffix.len() > 1 && suffix.starts_with('0');
    (base.contains('.') && !is_piece && suffix.starts_with(|c: char| c.is_ascii_digit()))
        .then_some((base, suffix))
}

/// Parses a rotation's `suffix` as a counter. Returns `None` if it is a date.
pub(crate) fn counter(suffix: &str) -> Option<u16> {
    suffix.parse().ok().filter(|_| suffix.len() <= 3)
}
