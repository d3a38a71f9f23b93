//! The files and pipes of one run, and their rows.

use std::sync::Arc;

use anyhow::Result;
use anyhow::anyhow;
use arrow::datatypes::{Field, FieldRef, SchemaRef};

use crate::config::files::{FileConfig, Subfolders};
use crate::format::columnar::schema::SchemaUnion;
use crate::format::hive;
use crate::format::hive::FolderColumns;
use crate::format::infer::inference::Inference;
use crate::read_options::ReadOptions;
use crate::source::files::copies::HeldCopy;
use crate::source::files::folder::OwnFolders;
use crate::source::files::input::{InputFile, Opened};
use crate::source::files::listing;
use crate::source::files::listing::{InputFolder, Listed};
use crate::source::record_source::{InferredSchema, start_reading};
use crate::stream::objects::Listing;
use crate::target::Rules;
use crate::workers::{Chunks, Transform};

/// The inputs of one run, in the order in which they are read.
pub(crate) struct InputFiles {
    pub(crate) inputs: Vec<InputFile>,
    pub(crate) folders: Vec<InputFolder>,
    /// The files that were held back on resuming, because they repeat another.
    pub(crate) held: Vec<HeldCopy>,
    pub(crate) config: FileConfig,
    pub(crate) options: ReadOptions,
    /// The listings that answer all questions about the inputs in stores.
    objects: Vec<Arc<Listing>>,
}

impl InputFiles {
    /// Lists the inputs, without reading any.
    pub(crate) fn list(
        config: &FileConfig,
        options: &ReadOptions,
        own: &OwnFolders,
    ) -> Result<Self> {
        let Listed { inputs, folders, objects } =
            listing::list(config, options.format.format, own)?;
        Ok(Self {
            inputs,
            folders,
            held: Vec::new(),
            config: config.clone(),
            options: options.clone(),
            objects,
        })
    }

    /// Returns the bytes on disk that are still to read, unless one of the inputs is a stream.
    pub(crate) fn total_bytes(&self) -> Option<u64> {
        self.inputs.iter().map(InputFile::bytes_left).sum()
    }

    /// Returns whether any input is standard input or a pipe.
    pub(crate) fn is_stream(&self) -> bool {
        self.inputs.iter().any(InputFile::is_stream)
    }

    pub(crate) fn has_letters(&self) -> bool {
        self.inputs.iter().any(InputFile::holds_letters)
    }

    /// Returns a second reader of the dead letters that are left to load, or `None` if any are a
    /// stream.
    pub(crate) fn letters_again(&self) -> Option<Self> {
        let letters = self.inputs.iter().filter(|it| it.holds_letters()).map(InputFile::again);
        let (config, options) = (self.config.clone(), self.options.lenient());
        Some(Self {
            inputs: letters.collect::<Option<_>>()?,
            folders: Vec::new(),
            held: Vec::new(),
            config,
            options,
            objects: self.objects.clone(),
        })
    }

    /// Returns the keys of the files' positions.
    pub(crate) fn position_keys(&self) -> Vec<String> {
        self.inputs.iter().filter_map(InputFile::position_key).collect()
    }

    /// Lets any Hive-style folder in a file's path supply the value of one of these `columns`.
    pub(crate) fn fill_from_folders(&mut self, columns: &[String]) {
        self.inputs.iter_mut().for_each(|input| input.folders = input.folders.filling(columns));
    }

    /// Infers the schema. It blocks while it reads all text files, and until a stream's first
    /// record arrives.
    pub(crate) fn infer_schema(&mut self) -> Result<InferredSchema> {
        let (mut union, mut inference) = (SchemaUnion::default(), Inference::new(&self.options));
        inference.events.lacks_key = self.options.lacks_key;
        if self.config.subfolders == Some(Subfolders::Skip) {
            self.inputs.retain(|input| !input.is_nested);
        }
        self.fill_from_folders(&self.options.defining_columns.clone());
        for input in &mut self.inputs {
            let mut opened = input.open(&self.options)?;
            match &mut opened {
                Opened::Text(text) => text.infer(&mut inference)?,
                Opened::Columnar(file) => {
                    union.add(&input.name, &*file.edited_schema(&self.options.unpacker)?)?
                }
            }
            input.keep_if_stream(opened);
        }
        let declared = union.names();
        union.add_missing(inference.finish()?);
        union.add_missing(self.folder_fields(&[])?);
        Ok(InferredSchema { declared, ..InferredSchema::of(union, &self.options)? })
    }

    pub(crate) fn read(self, schema: SchemaRef, rules: Rules) -> Result<Chunks> {
        start_reading(&schema.clone(), rules, self.options.memory, move |target, jobs| {
            let (new_fields, options) = (self.folder_fields(&target.fields())?, &self.options);
            let _objects = self.objects;
            for mut input in self.inputs {
                let folders =
                    FolderColumns::transform(&input.folders, target, &new_fields, options);
                match input.open(options)? {
                    Opened::Text(text) => {
                        jobs.set_transforms(folders);
                        text.read(target, jobs)?
                    }
                    Opened::Columnar(file) => {
                        let unpacker = options.unpacker.clone();
                        target.evolve_schema(file.edited_schema(&unpacker)?.fields(), |_| false);
                        let edit: Transform = Arc::new(move |chunk| {
                            chunk.batch = unpacker.rows(&chunk.batch).map_err(|(row, fault)| {
                                anyhow!("{}: {}", chunk.origin(row), fault.reason())
                            })?;
                            Ok(())
                        });
                        jobs.set_transforms([edit].into_iter().chain(folders));
                        file.read(&schema, options.memory, jobs)?
                    }
                }
            }
            Ok(())
        })
    }

    /// Returns the columns that the files' folders give, other than the `known` ones.
    fn folder_fields(&self, known: &[FieldRef]) -> Result<Vec<Field>> {
        let files = self.inputs.iter().map(|input| (&input.name, &*input.folders));
        hive::infer(files, known, &self.options)
    }
}
