//! Boolean option values.

/// Parses `true` or `false` in any case. Any other value adds a message to `faults`.
pub(crate) fn parse_flag(name: &str, value: &str, faults: &mut Vec<String>) -> bool {
    value.trim().to_lowercase().parse().unwrap_or_else(|_| {
        faults.push(format!("{name} must be true or false"));
        false
    })
}
