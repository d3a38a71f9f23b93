//! Turns files, streams and topics into Arrow batches, and knows how far each was loaded.
//!
//! [`Inputs`] is opened, optionally asked for a schema and told the table's positions, and then
//! read. `docs/input.md` states the rules that users can rely on.

mod bytes;
mod chunk;
mod column_types;
mod columnar;
mod fingerprint;
mod flags;
mod flattened;
mod folder;
mod hive;
mod kafka;
mod letter;
mod limits;
mod loaded;
mod names;
mod pipeline;
mod position;
mod source;
mod target;
#[cfg(test)]
mod tests;
mod text;
mod valve;

use std::sync::Arc;

use anyhow::Result;
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};

pub(crate) use self::chunk::Chunk;
pub(crate) use self::flags::{Format, InputFlags, LETTERS_SUFFIX, WrongCall};
pub(crate) use self::flattened::DELETED;
use self::flattened::Flattened;
use self::hive::FolderColumns;
pub(crate) use self::kafka::{
    Gap, KafkaFlags, PAST_A_MESSAGE, SCHEME as KAFKA_SCHEME, Topic, Watch,
};
use self::limits::Memory;
pub(crate) use self::loaded::{HeldCopy, LoadedFiles, Mode, Resume, Resumption, is_bookkeeping};
pub(crate) use self::pipeline::Chunks;
use self::source::{InputFolder, Opened, Source};
pub(crate) use self::target::Rules;
use self::target::Target;
pub(crate) use self::text::{DecimalMode, Mirror, Order, POSITION, Unit, is_mistakable};
pub(crate) use self::valve::Valve;

/// The inputs of one run, in the order in which they are read.
pub(crate) struct Inputs {
    sources: Vec<Source>,
    folders: Vec<InputFolder>,
    /// The files that [`Self::resume`] has left out because they repeat another.
    pub(crate) held: Vec<HeldCopy>,
    /// The only input, if there is one.
    pub(crate) topic: Option<Topic>,
    pub(crate) rules: Rules,
    flags: InputFlags,
    memory: Memory,
    renamed: Vec<(String, String)>,
    valve: Valve,
}

impl Inputs {
    /// Lists the inputs, without reading any. All later buffers stay within `memory_bytes`.
    pub(crate) fn open(args: &[String], flags: &InputFlags, memory_bytes: usize) -> Result<Self> {
        let (sources, folders) = source::list(args, flags)?;
        Ok(Self { folders, ..Self::of(sources, flags, memory_bytes) })
    }

    /// As [`Self::open`], for a topic. It has yet to be resumed.
    pub(crate) fn of_topic(topic: Topic, flags: &InputFlags, memory_bytes: usize) -> Self {
        Self { topic: Some(topic), ..Self::of(Vec::new(), flags, memory_bytes) }
    }

    fn of(sources: Vec<Source>, flags: &InputFlags, memory_bytes: usize) -> Self {
        Self {
            sources,
            folders: Vec::new(),
            held: Vec::new(),
            topic: None,
            rules: Rules::default(),
            flags: flags.clone(),
            memory: Memory::new(memory_bytes),
            renamed: Vec::new(),
            valve: Valve::default(),
        }
    }

    /// Lets `valve` end the streams. The chunks then end after the whole records that were taken.
    pub(crate) fn with_valve(mut self, valve: &Valve) -> Self {
        self.sources.iter_mut().for_each(|source| source.valve = valve.clone());
        Self { valve: valve.clone(), ..self }
    }

    /// The bytes on disk that are still to read, unless one of the inputs is a stream.
    pub(crate) fn total_bytes(&self) -> Option<u64> {
        self.sources
            .iter()
            .map(Source::bytes_left)
            .sum::<Option<_>>()
            .filter(|_| self.topic.is_none())
    }

    /// Whether any input is standard input, a pipe or a topic.
    pub(crate) fn is_stream(&self) -> bool {
        self.topic.is_some() || self.sources.iter().any(Source::is_stream)
    }

    /// Whether any record may be one of Debezium's.
    pub(crate) fn may_hold_events(&self) -> bool {
        self.flags.format == Some(Format::DebeziumJson) || self.has_letters()
    }

    /// Whether any input holds dead letters.
    pub(crate) fn has_letters(&self) -> bool {
        self.sources.iter().any(Source::holds_letters)
    }

    /// What is left to read of the dead letters, once more, unless they come as a stream.
    pub(crate) fn letters_again(&self) -> Option<Self> {
        let letters = self.sources.iter().filter(|it| it.holds_letters()).map(Source::again);
        let flags = InputFlags { keeps_rejects: true, ..self.flags.clone() };
        let again = Self::of(letters.collect::<Option<_>>()?, &flags, 0);
        Some(Self { rules: self.rules.clone(), memory: self.memory, ..again })
    }

    /// Whether a file that is left to read must wait for a copy of it that is held back.
    pub(crate) fn is_blocked_by_copy(&self) -> bool {
        self.held.iter().any(|copy| self.sources.iter().any(|source| copy.blocks(source)))
    }

    /// Whether any input is a file or a folder.
    pub(crate) fn has_files(&self) -> bool {
        !self.folders.is_empty() || !self.sources.iter().all(Source::is_stream)
    }

    /// The keys of the files' positions.
    pub(crate) fn position_keys(&self) -> Vec<String> {
        self.sources.iter().filter_map(Source::position_key).collect()
    }

    /// Whether nothing is left to read.
    pub(crate) fn is_empty(&self) -> bool {
        self.sources.is_empty() && self.topic.is_none()
    }

    /// The schema that holds every input, or `None` if the inputs name no column.
    ///
    /// Blocks while it reads text files through, and until a stream's first record has come.
    pub(crate) fn infer_schema(&mut self) -> Result<Option<SchemaRef>> {
        let mut typed = columnar::SchemaUnion::default();
        let mut inference = text::Inference::new(&self.flags);
        if let Some(topic) = &mut self.topic {
            topic.infer(&mut inference, self.memory)?;
        }
        if self.flags.subfolders == Some(flags::Subfolders::Skip) {
            self.sources.retain(|source| !source.is_nested);
        }
        self.fill_from_folders(&self.flags.defining_columns.clone());
        for source in &mut self.sources {
            let mut opened = source.open(&self.flags, self.memory)?;
            match &mut opened {
                Opened::Text(text) => text.infer(&mut inference)?,
                Opened::Columnar(file) => typed.add(&source.name, &file.schema())?,
            }
            source.keep_if_stream(opened);
        }
        self.renamed.clear();
        typed.add_missing(inference.finish()?);
        typed.add_missing(folder_fields(&self.sources, &[], &self.flags)?);
        let fields = column_types::settle(&typed.finish(&mut self.renamed)?, &self.flags)?;
        Ok((!fields.is_empty()).then(|| Arc::new(Schema::new(fields))))
    }

    /// Lets any Hive-style folder in a file's path give its value to one of these `columns`.
    pub(crate) fn fill_from_folders(&mut self, columns: &[String]) {
        self.sources.iter_mut().for_each(|source| source.folders = source.folders.filling(columns));
    }

    /// The names that [`Self::infer_schema`] had to change, as given and as stored.
    pub(crate) fn renamed(&self) -> Vec<(String, String)> {
        self.renamed.clone()
    }

    /// Starts decoding. Text is parsed into the types of `schema`; Parquet and Arrow keep theirs.
    pub(crate) fn read(self, schema: SchemaRef) -> Chunks {
        let flattened = Flattened::new(&self.rules, &schema);
        let target = Arc::new(Target::new(&schema, self.rules));
        pipeline::start(self.memory, self.valve.clone(), move |jobs| {
            if let Some(topic) = self.topic {
                topic.read(&target, &self.flags, self.memory, jobs)?;
            }
            let new_fields = folder_fields(&self.sources, &target.fields(), &self.flags)?;
            for mut source in self.sources {
                jobs.set_folders(FolderColumns::new(
                    &source.folders,
                    &target,
                    &new_fields,
                    &self.flags,
                ));
                match source.open(&self.flags, self.memory)? {
                    Opened::Text(text) => text.read(&target, &self.flags, source.again(), jobs)?,
                    Opened::Columnar(file) => {
                        target.take_up(file.schema().fields());
                        file.read(&source, &schema, self.memory, jobs)?
                    }
                }
            }
            Ok(())
        })
        .with_flattened(flattened)
    }
}

/// The columns that the sources' folders give, other than the `known` ones.
fn folder_fields(sources: &[Source], known: &[FieldRef], flags: &InputFlags) -> Result<Vec<Field>> {
    hive::infer(sources.iter().map(|source| (&source.name, &*source.folders)), known, flags)
}
