//! The labels of a folder's metrics.

use metrics::Label;

use super::Storage;

/// The label that distinguishes the metrics of several subtasks in one process.
pub const SCOPE_LABEL: &str = "scope";

impl Storage {
    /// The same folder, whose metrics have this [`SCOPE_LABEL`].
    #[must_use]
    pub fn scoped(mut self, scope: Option<u64>) -> Self {
        self.scope = scope;
        self
    }

    /// The last segment of the location.
    pub fn name(&self) -> &str {
        self.location().rsplit('/').next().unwrap_or_default()
    }

    /// The labels for a metric: the table's name and location, `other` if it is given, and the scope.
    pub fn labels(&self, other: Option<(&'static str, String)>) -> Vec<Label> {
        let table = self.name().to_owned();
        let scope = self.scope.map(|scope| (SCOPE_LABEL, scope.to_string()));
        let labels = [("table", table), ("location", self.location().to_owned())]
            .into_iter()
            .chain(other)
            .chain(scope);
        labels.map(|(key, it)| Label::new(key, it)).collect()
    }
}
