//! How much history a table keeps. The decision log stores these settings, so that every process
//! obeys them.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_storage::{Result, fail};

/// The default minimum age. In a busy stream, thirty commits can take less time than one query.
const MIN_AGE_DEFAULT: Duration = Duration::from_secs(15 * 60);

/// Which old files the cleaner keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CleanPolicy {
    /// Keeps the files that are needed to read the table as of any of the latest commits.
    #[default]
    #[serde(rename = "KEEP_LATEST_COMMITS")]
    Commits,
    /// Keeps the files that are needed to read the table as of any time in the latest hours.
    #[serde(rename = "KEEP_LATEST_BY_HOURS")]
    Hours,
    /// Keeps the latest slices of each file group.
    #[serde(rename = "KEEP_LATEST_FILE_VERSIONS")]
    FileVersions,
}

/// A table's retention settings. Those that are not set have the defaults of Hudi's Flink writer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "these are the `clean.*` and `archive.*` options")]
pub struct Retention {
    pub policy: Option<CleanPolicy>,
    pub retain_commits: Option<u32>,
    pub retain_hours: Option<u32>,
    pub retain_file_versions: Option<u32>,
    pub min_commits: Option<u32>,
    pub max_commits: Option<u32>,
}

impl Retention {
    /// These settings, with the missing ones taken from `stored`.
    #[must_use]
    pub fn or(self, stored: Self) -> Self {
        Self {
            policy: self.policy.or(stored.policy),
            retain_commits: self.retain_commits.or(stored.retain_commits),
            retain_hours: self.retain_hours.or(stored.retain_hours),
            retain_file_versions: self.retain_file_versions.or(stored.retain_file_versions),
            min_commits: self.min_commits.or(stored.min_commits),
            max_commits: self.max_commits.or(stored.max_commits),
        }
    }

    /// Fails if limits are set here, but the policy in effect uses none of them. Files would then be deleted
    /// sooner than the user expects.
    pub fn check(self, stored: Self) -> Result<()> {
        let limits = [
            (CleanPolicy::Commits, self.retain_commits, "commits", "COMMITS"),
            (CleanPolicy::Hours, self.retain_hours, "hours", "BY_HOURS"),
            (
                CleanPolicy::FileVersions,
                self.retain_file_versions,
                "file_versions",
                "FILE_VERSIONS",
            ),
        ];
        let (effective, mut given) = (self.or(stored), limits.iter().filter(|it| it.1.is_some()));
        let is_ineffective =
            self.policy.is_none() && given.clone().all(|it| it.0 != effective.policy());
        if let Some((_, _, limit, policy)) = given.next().filter(|_| is_ineffective) {
            fail!(
                InvalidOptions,
                "clean.retain_{limit} has no effect while the table keeps {effective}. \
                 Also set clean.policy=KEEP_LATEST_{policy}"
            );
        }
        Ok(())
    }

    /// The policy in effect.
    pub fn policy(&self) -> CleanPolicy {
        self.policy.unwrap_or_default()
    }

    /// The commits that [`CleanPolicy::Commits`] keeps readable.
    pub fn commits(&self) -> usize {
        self.retain_commits.unwrap_or(30) as usize
    }

    /// How long a replaced file is kept at least, however many commits follow. It is zero once the
    /// user has set a policy or a number of commits.
    pub fn min_age(&self) -> Duration {
        let is_set = self.policy.is_some() || self.retain_commits.is_some();
        if is_set { Duration::ZERO } else { MIN_AGE_DEFAULT }
    }

    /// The time that [`CleanPolicy::Hours`] keeps readable.
    pub fn age(&self) -> Duration {
        Duration::from_secs(3600) * self.retain_hours.unwrap_or(24)
    }

    /// The slices that [`CleanPolicy::FileVersions`] keeps of each group.
    pub fn file_versions(&self) -> usize {
        self.retain_file_versions.unwrap_or(5) as usize
    }

    /// Returns how many commits archival leaves on the active timeline, and the count above which
    /// it begins.
    pub fn active_commits(&self) -> (usize, usize) {
        let max = self.max_commits.map(|max| max as usize);
        let min = self.min_commits.map(|min| min as usize);
        let min = min.unwrap_or(max.map_or(40, |max| (max * 4 / 5).clamp(1, 40)));
        // As in Hudi, archival must leave more commits than the cleaner retains, since the cleaner
        // counts them on the active timeline.
        if self.policy() == CleanPolicy::Commits && self.commits() >= min {
            return (self.commits() + 10, max.unwrap_or(0).max(self.commits() + 20));
        }
        (min, max.filter(|max| *max > min).unwrap_or(min + 10))
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.policy() {
            CleanPolicy::Commits if !self.min_age().is_zero() => {
                let (commits, minutes) = (self.commits(), self.min_age().as_secs() / 60);
                write!(f, "the last {commits} commits and the last {minutes} minutes")
            }
            CleanPolicy::Commits => write!(f, "the last {} commit(s)", self.commits()),
            CleanPolicy::Hours => write!(f, "the last {} hour(s)", self.age().as_secs() / 3600),
            CleanPolicy::FileVersions => {
                write!(f, "{} version(s) of each file", self.file_versions())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn archival_leaves_the_commits_that_the_cleaner_counts() {
        let bounds = |retain_commits, min_commits, max_commits| {
            Retention { retain_commits, min_commits, max_commits, ..Retention::default() }
                .active_commits()
        };
        assert_eq!(bounds(None, None, None), (40, 50));
        assert_eq!(bounds(Some(2), Some(5), Some(6)), (5, 6));
        assert_eq!(bounds(Some(2), None, Some(10)), (8, 10));
        assert_eq!(bounds(Some(100), None, None), (110, 120));
        assert_eq!(bounds(None, Some(60), None), (60, 70));
    }
}
