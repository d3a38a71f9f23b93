//! Files, folders and pipes as a source.

use std::path::PathBuf;

use anyhow::Result;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::FutureExt;
use weir_storage::Storage;
use weir_writer::{DryRun, Positions, SinkBuilder};
use xxhash_rust::xxh3::xxh3_64;

use crate::cdc::order;
use crate::config::files::FileConfig;
use crate::config::format::FormatKind;
use crate::error::bail_usage;
use crate::read_options::ReadOptions;
use crate::source::files::copies::HeldCopy;
use crate::source::files::folder::OwnFolders;
use crate::source::files::input::InputFile;
use crate::source::files::inputs::InputFiles;
use crate::source::files::listing::split_pattern;
use crate::source::files::loaded::LoadedFiles;
use crate::source::files::resume::{Mode, Resume, ResumeOptions};
use crate::source::files::watch::Watch;
use crate::source::files::{emit_times, letter_order};
use crate::source::record_source::{
    Deferred, InferredSchema, RecordSource, Resumed, SourceInfo, SourceKind,
};
use crate::stream::objects::is_url;
use crate::target::Rules;
use crate::workers::Chunks;
use crate::{setting, stored};

/// The key of the position that identifies a replay's files, from its first commit until its last.
const REPLAY: &str = "replay";

pub(crate) struct FileSource {
    files: InputFiles,
    /// The table, which keeps the archive of the files' positions.
    storage: Storage,
    builder: SinkBuilder,
}

impl FileSource {
    /// Lists the inputs.
    pub(crate) fn open(
        config: &FileConfig,
        options: &ReadOptions,
        builder: &SinkBuilder,
        (table, own): (&Storage, &OwnFolders),
        watch: Option<&Watch>,
    ) -> Result<Self> {
        if matches!(options.format.format, Some(FormatKind::Protobuf | FormatKind::DebeziumAvro)) {
            bail_usage!("this ", setting::FORMAT, " is for a topic");
        }
        let mut files = InputFiles::list(config, options, own)?;
        if config.watch && (config.replay || files.is_stream()) {
            bail_usage!(
                setting::WATCH,
                " takes files and folders, and does not go with ",
                setting::REPLAY
            );
        }
        watch.iter().for_each(|watch| watch.keep_ready(&mut files.inputs));
        Ok(Self { files, storage: table.clone(), builder: builder.clone() })
    }

    /// Skips what the table has loaded, including what an interrupted replay has already reloaded.
    async fn skip_loaded(&mut self, stored: &Positions, table: &DryRun) -> Result<Resumed> {
        stored::check_version(stored, REPLAY, 1)?;
        let name = |files: &[String]| {
            format!(r#"{{"v":1,"files":"{:016x}"}}"#, xxh3_64(files.join("\0").as_bytes()))
        };
        let mut keys = self.files.position_keys();
        let as_given = name(&keys);
        // Stored format 1 listed a folder in sorted order, and the replay may have begun under it.
        keys.sort_unstable();
        let is_cut_short =
            stored.get(REPLAY).is_some_and(|it| *it == as_given || *it == name(&keys));
        let how = ResumeOptions {
            mode: match (self.files.config.replay, is_cut_short) {
                (is_asked, true) if !table.overwrites() => Mode::FinishReplay { is_asked },
                (true, _) => Mode::Replay,
                (false, _) => Mode::Resume,
            },
            is_keyed: table.is_keyed(),
            deciding_columns: [table.key(), table.partition(), table.ordering()].concat(),
            deletes: table.deletes_all(),
            overwrites: table.overwrites(),
        };
        let loaded = LoadedFiles::new(&self.storage, self.builder.given_ids(), stored)?;
        let known = self.files.resume(&loaded, &how).await?;
        let is_exhausted = self.files.inputs.is_empty();
        let all_loaded =
            (is_exhausted && self.files.held.is_empty()).then_some(known.skipped.len());
        log_known(&known, all_loaded.is_some() || self.files.config.watch);
        let mut resumed = Resumed {
            is_exhausted,
            all_loaded,
            listener: Some(Box::new(loaded)),
            ..Resumed::default()
        };
        if is_exhausted && known.must_commit {
            resumed.last = known.updates;
        } else {
            resumed.first = known.updates;
        }
        if how.mode != Mode::Resume && !how.overwrites {
            resumed.first.insert(REPLAY.to_owned(), as_given);
            // An empty value removes a position.
            resumed.last.insert(REPLAY.to_owned(), String::new());
        }
        Ok(resumed)
    }

    /// Returns the wait for copies that are held back in case they are being moved, if there are
    /// any. An overwrite writes nothing until then, nor does a run that would read a partial copy's
    /// original.
    fn held_copies(&self, overwrites: bool) -> Option<Deferred> {
        let InputFiles { inputs, held, config, .. } = &self.files;
        let blocks_all =
            overwrites || held.iter().any(|copy| inputs.iter().any(|it| copy.blocks(it)));
        let (copies, paths, is_stream) =
            (held.clone(), config.paths.clone(), self.files.is_stream());
        let ready = async move {
            HeldCopy::wait_for_moves(copies).await?;
            // Another pass is impossible if an input is a stream, or a named file no longer exists.
            let exists = |path: &PathBuf| {
                is_url(path) || split_pattern(path).is_ok_and(|(folder, _)| folder.exists())
            };
            Ok(blocks_all || !is_stream && paths.iter().all(exists))
        };
        (!held.is_empty()).then(|| Deferred { blocks_all, ready: ready.boxed_local() })
    }
}

#[async_trait(?Send)]
impl RecordSource for FileSource {
    fn describe(&self) -> SourceInfo {
        let (files, is_stream) = (&self.files, self.files.is_stream());
        SourceInfo {
            job_name: if is_stream { "stdin" } else { "files" }.to_owned(),
            kind: if is_stream { SourceKind::Pipe } else { SourceKind::Files },
            total_bytes: files.total_bytes(),
            may_hold_events: files.options.format.format == Some(FormatKind::DebeziumJson)
                || files.has_letters(),
        }
    }

    async fn infer_schema(&mut self) -> Result<InferredSchema> {
        self.files.infer_schema()
    }

    async fn resume(
        &mut self,
        stored: &Positions,
        table: &DryRun,
        rules: &Rules,
    ) -> Result<Resumed> {
        self.files.options.unpacker = rules.unpacker.clone();
        let columns: Vec<_> = table.schema().fields().iter().map(|it| it.name().clone()).collect();
        self.files.fill_from_folders(&columns);
        let mut emit_time = None;
        if rules.mirror.stores_stamps
            && !stored.contains_key(order::STORED)
            && let Some(time) = emit_times::latest_loaded(stored)
        {
            let order = &mut rules.mirror.stream.lock().order;
            order.note_unstamped(time);
            emit_time = Some(order.position());
        }
        let has_only_pipes =
            self.files.folders.is_empty() && self.files.inputs.iter().all(InputFile::is_stream);
        let mut resumed = if has_only_pipes {
            Resumed::default()
        } else {
            self.skip_loaded(stored, table).await?
        };
        // The time is stored even if there is nothing to load, since its file may be gone next time.
        if resumed.is_exhausted { &mut resumed.last } else { &mut resumed.first }.extend(emit_time);
        resumed.deferred = self.held_copies(table.overwrites());
        if !self.files.config.letters_win {
            letter_order::check(&self.files, table, rules, &self.storage, self.builder.table())
                .await?;
        }
        Ok(resumed)
    }

    fn read(self: Box<Self>, schema: SchemaRef, rules: Rules) -> Result<Chunks> {
        self.files.read(schema, rules)
    }
}

fn log_known(known: &Resume, is_quiet: bool) {
    let files = |count: usize| format!("{count} file{}", if count == 1 { "" } else { "s" });
    if let Some(example) = known.moved.first() {
        tracing::info!(
            "the table knows {} by another name, such as {example}",
            files(known.moved.len())
        );
    }
    for name in known.continued.iter().filter(|_| !is_quiet) {
        tracing::info!("{name} is loaded in part, and goes on from there");
    }
    for name in &known.reloaded {
        tracing::info!("{name} has changed since it was loaded, and is read again");
    }
    if !is_quiet && !known.skipped.is_empty() {
        tracing::info!("skipping {} already loaded", files(known.skipped.len()));
    }
}
