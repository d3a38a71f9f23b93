//! Whole inputs, from their bytes to their rows.

mod columnar;
mod csv;
mod events;
mod folders;
mod fuzz;
mod identity;
mod json;
mod pipeline;
mod positions;
mod streams;
mod tails;
mod types;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use futures::executor::block_on;
use tempfile::TempDir;
use weir_writer::{ErrorKind, Term};

use crate::error::{into_public, message_of};
use crate::limits::ReadMemory;
use crate::read_options::ReadOptions;
use crate::record::chunk::Chunk;
use crate::source::files::folder::OwnFolders;
use crate::source::files::inputs::InputFiles;
use crate::target::Rules;
use crate::workers::Chunks;
use crate::{DateOrder, FileConfig, FormatKind, SameContent, Subfolders};

const MEMORY_BYTES: usize = 12 << 20;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file that looks as if it was finished long ago.
    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
        let file = std::fs::File::open(self.path(name)).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        std::fs::create_dir_all(self.path(to).parent().unwrap()).unwrap();
        std::fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn remove(&self, name: &str) {
        std::fs::remove_file(self.path(name)).unwrap();
    }

    /// Opens the entry `name`; the empty name is the folder itself.
    fn open(&self, name: &str, flags: &str) -> Result<InputFiles> {
        list([self.path(name)], flags)
    }
}

/// Lists the `paths`, with the settings that `flags` has in the form of a command line.
fn list(paths: impl IntoIterator<Item = PathBuf>, flags: &str) -> Result<InputFiles> {
    let (mut config, mut options) = (FileConfig::new(paths), ReadOptions::default());
    options.memory = ReadMemory::new(MEMORY_BYTES);
    let (format, mut words) = (&mut options.format, flags.split_whitespace());
    while let Some(flag) = words.next() {
        let is_switch = matches!(flag, "--decimal-comma" | "--has-header");
        match (flag, if is_switch { "" } else { words.next().unwrap() }) {
            ("--decimal-comma", _) => format.decimal_comma = true,
            ("--has-header", _) => format.has_header = true,
            ("--format", "csv") => format.format = Some(FormatKind::Csv),
            ("--format", "jsonl") => format.format = Some(FormatKind::Jsonl),
            ("--format", "parquet") => format.format = Some(FormatKind::Parquet),
            ("--format", "debezium-json") => format.format = Some(FormatKind::DebeziumJson),
            ("--date-order", "dmy") => format.date_order = Some(DateOrder::Dmy),
            ("--date-order", "mdy") => format.date_order = Some(DateOrder::Mdy),
            ("--delimiter", "tab") => format.delimiter = Some(b'\t'),
            ("--delimiter", text) => format.delimiter = Some(text.as_bytes()[0]),
            ("--skip-lines", lines) => format.skip_lines = lines.parse().unwrap(),
            ("--column-type", text) => format.column_types.push(text.parse().unwrap()),
            ("--same-content", "moved") => config.same_content = Some(SameContent::Moved),
            ("--same-content", "new") => config.same_content = Some(SameContent::New),
            ("--subfolders", "read") => config.subfolders = Some(Subfolders::Read),
            ("--subfolders", "skip") => config.subfolders = Some(Subfolders::Skip),
            unknown => panic!("{unknown:?}"),
        }
    }
    InputFiles::list(&config, &options, &OwnFolders::default())
}

/// Returns an error's text, with its settings in the form that [`list`] takes.
fn text(error: anyhow::Error) -> String {
    message_of(&error).spelled(|term| match term {
        Term::Setting(path) => Some(format!(
            "--{}",
            path.rsplit("::").next()?.replace("column_types", "column_type").replace('_', "-")
        )),
        Term::Schema => Some("--schema".to_owned()),
        _ => None,
    })
}

fn is_usage_error(error: anyhow::Error) -> bool {
    into_public(error).kind() == ErrorKind::InvalidOptions
}

/// Everything that a run delivered.
struct Loaded {
    schema: SchemaRef,
    chunks: Vec<Chunk>,
    error: Option<String>,
}

impl Loaded {
    /// Reads into `schema`, or else into the inferred one.
    fn new(inputs: InputFiles, schema: Option<SchemaRef>, cut_every_rows: Option<u64>) -> Self {
        Self::with_rules(inputs, Rules::default(), schema, cut_every_rows)
    }

    fn with_rules(
        mut inputs: InputFiles,
        rules: Rules,
        schema: Option<SchemaRef>,
        cut_every_rows: Option<u64>,
    ) -> Self {
        let schema = match schema.map_or_else(|| infer(&mut inputs), Ok) {
            Ok(schema) => schema,
            Err(error) => {
                return Self { schema: table(&[]), chunks: Vec::new(), error: Some(text(error)) };
            }
        };
        let mut loaded = Self::drain(inputs.read(Arc::clone(&schema), rules).unwrap(), schema);
        if let Some(every) = cut_every_rows {
            loaded.cut(every as usize);
        }
        loaded
    }

    /// Splits the chunks wherever a commit of `every` rows would end.
    fn cut(&mut self, every: usize) {
        let mut rows = 0;
        for mut chunk in std::mem::take(&mut self.chunks) {
            while chunk.batch.num_rows() > every - rows % every {
                let rest = chunk.split_off(every - rows % every);
                rows += chunk.batch.num_rows();
                self.chunks.push(std::mem::replace(&mut chunk, rest));
            }
            rows += chunk.batch.num_rows();
            self.chunks.push(chunk);
        }
    }

    fn drain(mut source: Chunks, schema: SchemaRef) -> Self {
        let (mut chunks, mut error) = (Vec::new(), None);
        while let Some(chunk) = block_on(source.next()) {
            assert_eq!(error, None, "something came after an error");
            match chunk {
                Ok(chunk) => chunks.push(chunk),
                Err(found) => error = Some(text(found)),
            }
        }
        Self { schema, chunks, error }
    }

    fn delivered(&self) -> Vec<String> {
        self.chunks.iter().flat_map(|it| rows(&it.batch)).collect()
    }

    #[track_caller]
    fn rows(&self) -> Vec<String> {
        assert_eq!(self.error, None);
        self.delivered()
    }

    #[track_caller]
    fn types(&self) -> Vec<String> {
        assert_eq!(self.error, None);
        (self.schema.fields().iter())
            .map(|field| format!("{} {}", field.name(), field.data_type()))
            .collect()
    }

    #[track_caller]
    fn assert_refused(&self, parts: &[&str]) {
        let error = self.error.as_deref().unwrap_or("no error");
        for part in parts {
            assert!(error.contains(part), "{part:?} is not in: {error}");
        }
    }
}

fn infer(inputs: &mut InputFiles) -> Result<SchemaRef> {
    Ok(Arc::new(Schema::new(inputs.infer_schema()?.fields)))
}

fn load(name: &str, content: impl AsRef<[u8]>, flags: &str, schema: Option<SchemaRef>) -> Loaded {
    let folder = Folder::new();
    folder.write(name, content);
    Loaded::new(folder.open(name, flags).unwrap(), schema, None)
}

fn table(columns: &[(&str, DataType)]) -> SchemaRef {
    let fields = (columns.iter()).map(|(name, of)| Field::new(*name, of.clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// Returns each row as its values with `|` between them, and `~` for null.
fn rows(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("~");
    let columns: Vec<_> = (batch.columns().iter())
        .map(|column| ArrayFormatter::try_new(column, &options).unwrap())
        .collect();
    let row = |row| columns.iter().map(move |it| it.value(row).to_string());
    (0..batch.num_rows()).map(|index| row(index).collect::<Vec<_>>().join("|")).collect()
}

fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

fn gzip(content: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, content.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_folder_is_its_visible_files_in_name_order() {
    let folder = Folder::new();
    folder.write("b.JSONL.gz", gzip(r#"{"ID": 2.5, "note": "x"}"#));
    folder.write("a.csv", "id\n1\n");
    folder.write("c.tsv.zst", zstd::encode_all(&b"note\tid\ny\t3\n"[..], 1).unwrap());
    folder.write("_SUCCESS", "");
    folder.write(".a.csv.crc", "junk");
    let inputs = folder.open("", "").unwrap();
    let total_bytes = inputs.total_bytes();
    assert!(!inputs.is_stream());
    let loaded = Loaded::new(inputs, None, None);
    assert_eq!(loaded.types(), ["id Float64", "note Utf8"]);
    assert_eq!(loaded.rows(), ["1.0", "2.5|x", "3.0|y"]);
    let reported = loaded.chunks.iter().map(|chunk| chunk.input_bytes).sum();
    assert_eq!(total_bytes, Some(reported));
}

#[test]
fn an_unknown_format_is_a_usage_error_and_a_missing_file_is_not() {
    let folder = Folder::new();
    folder.write("book.xlsx", "PK");
    let unknown = || infer(&mut folder.open("book.xlsx", "").unwrap()).unwrap_err();
    assert!(is_usage_error(unknown()) && text(unknown()).contains("--format"));
    let missing = folder.open("gone.csv", "").err().unwrap();
    assert!(missing.to_string().contains("gone.csv") && !is_usage_error(missing));
}

#[test]
fn a_truncated_gzip_file_is_refused_and_gives_no_partial_record() {
    let text = format!("id\n{}\n", numbers(100_000..150_000).join("\n"));
    let compressed = gzip(&text);
    let schema = table(&[("id", DataType::Int64)]);
    let half = &compressed[..compressed.len() / 2];
    let loaded = load("a.csv.gz", half, "", Some(schema));
    loaded.assert_refused(&["a.csv.gz, line", "cut short"]);
    let delivered = loaded.delivered();
    assert!(delivered.len() > 10_000);
    assert_eq!(delivered, numbers(100_000..100_000 + delivered.len()));
}

#[test]
fn no_chunk_straddles_a_cut_even_across_files() {
    let folder = Folder::new();
    folder.write("a.csv", format!("id\n{}\n", numbers(0..9000).join("\n")));
    folder.write("b.csv", format!("id\n{}", numbers(9000..20_000).join("\n")));
    let loaded = Loaded::new(folder.open("", "").unwrap(), None, Some(700));
    assert_eq!(loaded.rows(), numbers(0..20_000));
    let mut row = 0;
    for chunk in &loaded.chunks {
        assert!(row % 700 + chunk.batch.num_rows() <= 700);
        let (file, line) = if row < 9000 { ("a", row + 2) } else { ("b", row - 8998) };
        assert!(chunk.origin(0).ends_with(&format!("{file}.csv, line {line}")));
        row += chunk.batch.num_rows();
    }
}
