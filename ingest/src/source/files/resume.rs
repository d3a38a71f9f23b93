//! Removes what the table has already loaded from a run's inputs.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use weir_writer::Positions;

use crate::error::{bail_input, unreadable};
use crate::setting;
use crate::source::files::copies::HeldCopy;
use crate::source::files::identify::{Identified, Identity, identify};
use crate::source::files::input::InputFile;
use crate::source::files::inputs::InputFiles;
use crate::source::files::loaded::{LoadedFiles, REMOVED};
use crate::source::files::moves::Matching;
use crate::source::files::position::{Position, Progress, former_key};
use crate::source::files::subfolders::Answers;
use crate::source::files::{copies, rotations};
use crate::stream::byte_stream::Unfinished;

/// What a run does with the files that the table has loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Skips them.
    #[default]
    Resume,
    /// Loads them again, and also loads copies.
    Replay,
    /// Continues an interrupted replay. A file that has changed since is reloaded without further
    /// checks only if this run also asks for a replay.
    FinishReplay { is_asked: bool },
}

/// The properties of the table and the run that decide what is read.
#[derive(Clone, Default)]
pub(crate) struct ResumeOptions {
    pub(crate) mode: Mode,
    /// Whether the table has a key, which makes reading a row twice harmless.
    pub(crate) is_keyed: bool,
    /// The key, partition and ordering columns.
    pub(crate) deciding_columns: Vec<String>,
    pub(crate) deletes: bool,
    /// Whether the run overwrites. It then reads everything, since it would delete any rows it
    /// skipped.
    pub(crate) overwrites: bool,
}

/// What resuming decided for the files that the table knew, listed by their input names.
#[derive(Debug, Default)]
pub(crate) struct Resume {
    pub(crate) skipped: Vec<Arc<str>>,
    pub(crate) continued: Vec<Arc<str>>,
    pub(crate) reloaded: Vec<Arc<str>>,
    /// The files that the table knew by another name.
    pub(crate) moved: Vec<Arc<str>>,
    /// The positions to store with the run's first commit.
    pub(crate) updates: Positions,
    /// Whether the `updates` need a commit even if there is nothing to load.
    pub(crate) must_commit: bool,
}

impl InputFiles {
    /// Skips what the table has `loaded`, and holds back copies. It blocks while it compares files.
    pub(crate) async fn resume(
        &mut self,
        loaded: &LoadedFiles,
        how: &ResumeOptions,
    ) -> Result<Resume> {
        let mut answers = Answers::new(&self.folders, self.config.subfolders, loaded).await?;
        let matching = Matching {
            is_keyed: how.is_keyed,
            deletes: how.deletes,
            by_path_only: matches!(how.mode, Mode::FinishReplay { .. }),
            same_content: self.config.same_content,
        };
        let Identified { mut identities, updates } = loop {
            self.inputs.retain(|input| !answers.skips(input));
            if how.overwrites || how.mode == Mode::Replay {
                break self.all_as_new(loaded).await?;
            }
            let identified = identify(&self.inputs, loaded, matching).await?;
            answers.follow_moves(&self.inputs, &identified.identities, loaded).await?;
            if !self.inputs.iter().any(|input| answers.skips(input)) {
                break identified;
            }
        };
        answers.check_listed(&self.folders)?;
        answers.ask(&self.inputs, &identities)?;
        if how.mode == Mode::Resume {
            self.hold_new_copies(&mut identities, how.is_keyed);
        }
        if how.mode == Mode::Resume && !how.overwrites {
            rotations::check(&self.inputs, &mut identities, loaded).await?;
        }
        let mut resume = Resume {
            updates: answers.updates,
            must_commit: answers.is_answered,
            ..Resume::default()
        };
        resume.updates.extend(updates);
        self.apply(identities, how, &mut resume)?;
        self.inputs.iter().try_for_each(InputFile::check_format)?;
        resume.must_commit |= !resume.moved.is_empty();
        Ok(resume)
    }

    /// Treats every file as new and removes its position, so that an interrupted replay can be
    /// resumed.
    async fn all_as_new(&self, loaded: &LoadedFiles) -> Result<Identified> {
        let keys = self.position_keys();
        let mut updates = Positions::new();
        for (key, json) in loaded.get(keys.iter().map(String::as_str)).await? {
            // The old content may come back under another name.
            if let Ok(position) = Position::parse(&key, &json) {
                updates.insert(former_key(&key, &position), json);
            }
            updates.insert(key, REMOVED.to_owned());
        }
        Ok(Identified { identities: self.inputs.iter().map(|_| Identity::New).collect(), updates })
    }

    fn hold_new_copies(&self, identities: &mut [Identity], is_keyed: bool) {
        let is_new = |index: &usize| {
            matches!(identities[*index], Identity::New) && !self.inputs[*index].is_stream()
        };
        let new: Vec<_> = (0..identities.len()).filter(is_new).collect();
        let loaded = identities.iter().enumerate().filter_map(|(index, identity)| match identity {
            Identity::Loaded { part, .. } => Some((index, &**part)),
            _ => None,
        });
        let loaded: Vec<_> = loaded.collect();
        for (copy, original) in copies::among(&self.inputs, (&new, &loaded), is_keyed) {
            // Files without rows, such as a header alone, are often equal and repeat nothing.
            if self.inputs[copy].has_rows(&self.options) {
                let held = HeldCopy::new(&self.inputs[copy], self.inputs[original].path());
                identities[copy] = Identity::Copy(held);
            }
        }
    }

    /// Keeps the inputs that have something left to read, and sets where each starts.
    fn apply(
        &mut self,
        identities: Vec<Identity>,
        how: &ResumeOptions,
        resume: &mut Resume,
    ) -> Result<()> {
        let mut left = Vec::new();
        // This maps the old key of each renamed file that is continued to its index in `left`.
        let mut rotated = HashMap::new();
        for (mut input, identity) in std::mem::take(&mut self.inputs).into_iter().zip(identities) {
            input.deletes = how.deletes;
            input.unfinished = if how.overwrites { Unfinished::Stop } else { Unfinished::Report };
            let (name, mut old_key) = (input.name.clone(), None);
            let progress = match identity {
                Identity::New => None,
                Identity::Copy(copy) => {
                    self.held.push(copy);
                    continue;
                }
                Identity::Changed => Some(Progress::Changed),
                Identity::Loaded { part, moved_from } => {
                    if let Some(key) = &moved_from {
                        input.take_format_of(key);
                        resume.moved.push(name.clone());
                    }
                    old_key = moved_from;
                    Some(
                        part.progress(input.path(), input.format)
                            .map_err(|error| unreadable(&name, error))?,
                    )
                }
            };
            match progress {
                None => {}
                Some(Progress::Whole) => {
                    resume.skipped.push(name);
                    continue;
                }
                Some(Progress::Part(start)) => {
                    input.start = start;
                    resume.continued.push(name);
                }
                Some(Progress::LastLineGrown(start)) if !how.is_keyed => {
                    input.start = start;
                    resume.continued.push(name);
                }
                Some(change) => {
                    self.check_reload(&input, &change, how)?;
                    resume.reloaded.push(name);
                }
            }
            input.start.is_replayed = how.mode != Mode::Resume;
            rotated.extend(old_key.map(|key| (key, left.len())));
            left.push(input);
        }
        // The rest of a rotated file is older than the file that has taken its name.
        let mut order: Vec<_> = (0..left.len()).map(|index| (index, 1)).collect();
        for (index, input) in left.iter().enumerate() {
            if let Some(&older) = input.position_key().and_then(|key| rotated.get(&key)) {
                order[older] = order[older].min((index, 0));
            }
        }
        let mut ordered: Vec<_> = order.into_iter().zip(left).collect();
        ordered.sort_by_key(|(order, _)| *order);
        self.inputs = ordered.into_iter().map(|(_, input)| input).collect();
        Ok(())
    }

    /// Fails unless reading a changed file from its start gives the right rows.
    fn check_reload(
        &self,
        input: &InputFile,
        change: &Progress,
        how: &ResumeOptions,
    ) -> Result<()> {
        let name = &input.name;
        if matches!(how.mode, Mode::FinishReplay { is_asked: true }) {
            return Ok(());
        } else if !how.is_keyed {
            bail_input!(
                "{name}: the file has changed since the table loaded it. The table is \
                 append-only, so loading the file again would repeat rows. Move it out of \
                 the inputs and put its new rows in a file of their own; or load all of it \
                 anyway: run this command with it as the only input, and with ",
                setting::REPLAY,
                "."
            );
        } else if matches!(change, Progress::LastLineGrown(_))
            && input.ends_in_one_of(&how.deciding_columns, &self.options)
        {
            bail_input!(
                "{name}: its last line had no line end and seemed finished when the table \
                 loaded it, but has grown since. That line ends in a key, partition or \
                 ordering field, so the whole line may not replace the row that was made of \
                 its start. Delete that row, and then run this command with the file as the \
                 only input, and with ",
                setting::REPLAY,
                "."
            );
        }
        Ok(())
    }
}
