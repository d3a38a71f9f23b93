//! Escapes control characters, so that no name or value can send commands to a terminal.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};

/// Escapes each control character other than line feed and tab, in the form `\u001b`. That form
/// keeps JSON valid, and its meaning unchanged.
pub(crate) fn escaped(text: &str) -> Cow<'_, str> {
    if !text.contains(is_command) {
        return text.into();
    }
    let mut shown = String::new();
    for character in text.chars() {
        if is_command(character) {
            write!(shown, "\\u{:04x}", u32::from(character)).expect("a String takes any text");
        } else {
            shown.push(character);
        }
    }
    shown.into()
}

fn is_command(character: char) -> bool {
    let reorders_text = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    reorders_text || character.is_control() && !matches!(character, '\n' | '\t')
}

/// A writer that passes on text [`escaped`]. Each write must hold whole characters.
pub(crate) struct Escaping<W> {
    out: W,
    is_on: bool,
}

impl<W: Write> Write for Escaping<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.is_on {
            return self.out.write(bytes);
        }
        self.out.write_all(escaped(&String::from_utf8_lossy(bytes)).as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Returns standard output for reports, which are always escaped.
pub(crate) fn stdout() -> Escaping<io::Stdout> {
    Escaping { is_on: true, ..rows_stdout() }
}

/// Returns standard output for a table's rows. See [`rows_to`].
#[expect(clippy::disallowed_methods, reason = "this is the one way to standard output")]
pub(crate) fn rows_stdout() -> Escaping<io::Stdout> {
    rows_to(io::stdout())
}

/// Wraps `out` so that rows are escaped on a terminal, and reach a file or a pipe unchanged.
pub(crate) fn rows_to<W: IsTerminal>(out: W) -> Escaping<W> {
    Escaping { is_on: out.is_terminal(), out }
}

impl<W: IsTerminal> Escaping<W> {
    pub(crate) fn is_terminal(&self) -> bool {
        self.out.is_terminal()
    }
}

#[cfg(test)]
mod tests {
    use super::escaped;

    #[test]
    fn json_keeps_its_meaning() {
        let name = "a\u{1b}]0;x\u{7}\r\u{7f}\u{9b}2J\u{202e}é";
        assert_eq!(escaped(name), r"a\u001b]0;x\u0007\u000d\u007f\u009b2J\u202eé");
        let json = serde_json::to_string(name).unwrap();
        assert_eq!(serde_json::from_str::<String>(&escaped(&json)).unwrap(), name);
    }
}
