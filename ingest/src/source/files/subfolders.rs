//! Decides whether the subfolders of an input folder are read.
//!
//! They are, unless the table says otherwise. Releases that wrote stored format 1 skipped them, and
//! a job may rely on that, for example by moving its loaded files to `done/`. So for a folder that
//! such a release has loaded from, the user is asked once, and the table keeps the answer.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use weir_writer::Positions;

use crate::config::files::Subfolders;
use crate::error::bail_input;
use crate::source::files::identify::Identity;
use crate::source::files::input::InputFile;
use crate::source::files::listing::InputFolder;
use crate::source::files::loaded::LoadedFiles;
use crate::source::files::position::{FILE, FOLDER, VERSION, path_key, path_of};
use crate::{setting, stored};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Answer {
    Read,
    Skip,
    /// The folder's files were loaded under stored format 1, and the user has yet to answer.
    Ask,
}

#[derive(Serialize, Deserialize)]
struct StoredAnswer {
    v: u32,
    subfolders: Answer,
}

fn to_json(subfolders: Answer) -> String {
    serde_json::to_string(&StoredAnswer { v: VERSION, subfolders }).expect("plain values serialise")
}

/// The answers for a run's input folders.
pub(crate) struct Answers {
    by_folder: HashMap<Arc<Path>, Answer>,
    /// The answers that the table has yet to store.
    pub(crate) updates: Positions,
    /// Whether the user has given an answer that the table does not have.
    pub(crate) is_answered: bool,
}

impl Answers {
    pub(crate) async fn new(
        folders: &[InputFolder],
        given: Option<Subfolders>,
        loaded: &LoadedFiles,
    ) -> Result<Self> {
        let mut answers =
            Self { by_folder: HashMap::new(), updates: Positions::new(), is_answered: false };
        // Positions of stored format 1 are about to be replaced or archived, so record now that
        // their folders need an answer.
        for entry in loaded.recent_positions() {
            let (key, position) = entry?;
            if let Some(folder) = path_of(key).parent().filter(|_| key.starts_with(FILE))
                && position.v < VERSION
                && !loaded.recent.contains_key(&path_key(FOLDER, folder))
            {
                answers.updates.insert(path_key(FOLDER, folder), to_json(Answer::Ask));
            }
        }
        let stored = answers.stored(folders.iter().map(|it| &*it.canonical), loaded).await?;
        for InputFolder { canonical: folder, .. } in folders {
            let stored = stored.get(&path_key(FOLDER, folder)).copied();
            answers.by_folder.extend(stored.map(|answer| (folder.clone(), answer)));
            let Some(given) = given else { continue };
            let given = if given == Subfolders::Skip { Answer::Skip } else { Answer::Read };
            if stored.unwrap_or(Answer::Read) != given {
                answers.set(folder, given);
                answers.is_answered = true;
            }
            answers.by_folder.insert(folder.clone(), given);
        }
        Ok(answers)
    }

    /// Returns the stored or pending answers for `folders`, by position key.
    async fn stored(
        &self,
        folders: impl Iterator<Item = &Path>,
        loaded: &LoadedFiles,
    ) -> Result<HashMap<String, Answer>> {
        let keys: BTreeSet<_> = folders.map(|folder| path_key(FOLDER, folder)).collect();
        let mut stored = loaded.get(keys.iter().map(String::as_str)).await?;
        let unstored = keys.iter().filter_map(|key| self.updates.get_key_value(key));
        stored.extend(unstored.map(|(key, json)| (key.clone(), json.clone())));
        let parsed = |(key, json): (String, String)| {
            let stored: StoredAnswer = stored::parse(&key, &json, VERSION)?;
            Ok((key, stored.subfolders))
        };
        stored.into_iter().map(parsed).collect()
    }

    fn set(&mut self, folder: &Arc<Path>, answer: Answer) {
        self.by_folder.insert(folder.clone(), answer);
        self.updates.insert(path_key(FOLDER, folder), to_json(answer));
    }

    /// Returns the answer that applies to `input`, or `None` if it has none or is not in a
    /// subfolder.
    fn about(&self, input: &InputFile) -> Option<Answer> {
        self.by_folder.get(input.folder.as_ref().filter(|_| input.is_nested)?).copied()
    }

    pub(crate) fn skips(&self, input: &InputFile) -> bool {
        self.about(input) == Some(Answer::Skip)
    }

    /// Gives a folder that has been moved the answer that it had under its old name.
    pub(crate) async fn follow_moves(
        &mut self,
        inputs: &[InputFile],
        identities: &[Identity],
        loaded: &LoadedFiles,
    ) -> Result<()> {
        let mut moves = BTreeSet::new();
        for (input, identity) in inputs.iter().zip(identities).filter(|it| !it.0.is_nested) {
            if let Identity::Loaded { moved_from: Some(key), .. } = identity
                && let Some(to) = input.folder.as_ref()
                && !self.by_folder.contains_key(to)
            {
                moves.extend(path_of(key).parent().map(|from| (from, to)));
            }
        }
        let stored = self.stored(moves.iter().map(|(from, _)| *from), loaded).await?;
        for (from, to) in moves {
            if let Some(&answer) = stored.get(&path_key(FOLDER, from)) {
                self.set(to, answer);
            }
        }
        Ok(())
    }

    /// Fails if a subfolder could not be listed, unless subfolders are skipped.
    pub(crate) fn check_listed(&self, folders: &[InputFolder]) -> Result<()> {
        for InputFolder { canonical, nested_fault } in folders {
            if let Some(fault) = nested_fault
                && self.by_folder.get(canonical) != Some(&Answer::Skip)
            {
                let fault = fault.to_string();
                bail_input!(
                    format!("{}. ", fault.trim_end_matches('.')),
                    setting::SUBFOLDERS,
                    " skip leaves subfolders out."
                );
            }
        }
        Ok(())
    }

    /// Fails if a folder without an answer has files in subfolders that earlier runs skipped.
    pub(crate) fn ask(&mut self, inputs: &[InputFile], identities: &[Identity]) -> Result<()> {
        for (input, identity) in inputs.iter().zip(identities) {
            if self.about(input) == Some(Answer::Ask)
                && !matches!(identity, Identity::Loaded { moved_from: None, .. })
            {
                bail_input!(
                    format!(
                        "{} is in a subfolder. The earlier weir that loaded this table left \
                 subfolders out, and this one reads them. Run the command once with ",
                        input.name
                    ),
                    setting::SUBFOLDERS,
                    " read to load them from now on, or with ",
                    setting::SUBFOLDERS,
                    " skip to go on leaving them out. The table keeps the answer."
                );
            }
        }
        // The remaining folders have no skipped files, so there is nothing to ask.
        let unasked = self.by_folder.iter().filter(|(_, answer)| **answer == Answer::Ask);
        for folder in unasked.map(|(folder, _)| folder.clone()).collect::<Vec<_>>() {
            self.set(&folder, Answer::Read);
        }
        Ok(())
    }
}
