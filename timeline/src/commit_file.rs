//! Writes and reads the Avro file of a completed commit, one write stat at a time.
//!
//! The container's one block is framed by hand. `apache_avro`'s writer and reader hold a whole
//! record as a tree of values, which would take 20 KiB of memory for each file that a commit lists.

use std::collections::BTreeMap;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{Reader, Schema, Writer};
use serde_json::Value;
use weir_storage::{Error, Result};

use crate::avro::{AvroError, from_avro, from_json, to_value};
use crate::{Action, CommitMetadata, WriteStat, record_schemas};

const STATS_FIELD: &str = "partitionToWriteStats";

/// A container's header and each of its blocks end with the same marker.
pub(crate) const MARKER_BYTES: usize = 16;

type Stats = BTreeMap<String, Vec<WriteStat>>;

impl CommitMetadata {
    /// The commit as an Avro container.
    pub(crate) fn to_avro(&self) -> Vec<u8> {
        self.to_avro_as(if self.is_replace() { Action::ReplaceCommit } else { Action::Commit })
    }

    /// The same, with the schema that Hudi has for this `action`.
    pub(crate) fn to_avro_as(&self, action: Action) -> Vec<u8> {
        let is_replace = action == Action::ReplaceCommit;
        let schema = if is_replace { &*record_schemas::REPLACE } else { &*record_schemas::COMMIT };
        try_encode(self, schema).expect("a commit fits its schema")
    }
}

fn try_encode(metadata: &CommitMetadata, schema: &Schema) -> Result<Vec<u8>, AvroError> {
    let Schema::Record(record) = schema else { return Err("it is not a record".into()) };
    let stat_schema = stat_schema(&record.fields[0].schema).ok_or("it has no write stats")?;
    let writer = |schema| GenericDatumWriter::builder(schema).build();
    let (longs, strings, stats) =
        (writer(&Schema::Long)?, writer(&Schema::String)?, writer(stat_schema)?);
    let long = |out: &mut Vec<u8>, number: usize| longs.write_value(out, number as i64);

    // Select the union's non-null branch. Its map is then written with one entry in each Avro
    // block.
    let mut datum = Vec::new();
    long(&mut datum, 1)?;
    for (partition, files) in &metadata.partition_to_write_stats {
        long(&mut datum, 1)?;
        strings.write_value(&mut datum, partition.as_str())?;
        for file in files {
            long(&mut datum, 1)?;
            stats.write_value(&mut datum, to_value(stat_schema, file)?)?;
        }
        long(&mut datum, 0)?;
    }
    long(&mut datum, 0)?;
    let mut rest = serde_json::to_value(metadata.without_files())?;
    for field in &record.fields[1..] {
        let value = rest.get_mut(&field.name).map(Value::take).or(field.default.clone());
        writer(&field.schema)?.write_value(&mut datum, to_value(&field.schema, &value)?)?;
    }

    let mut file = Writer::new(schema, Vec::new())?.into_inner()?;
    let marker = file[file.len() - MARKER_BYTES..].to_vec();
    long(&mut file, 1)?;
    long(&mut file, datum.len())?;
    file.extend(datum.into_iter().chain(marker));
    Ok(file)
}

pub(crate) fn decode(name: &str, content: &[u8]) -> Result<CommitMetadata> {
    if !content.starts_with(b"Obj") {
        return from_avro(name, content);
    }
    try_decode(content).map_err(|cause| Error::damaged(name, cause))
}

fn try_decode(mut input: &[u8]) -> Result<CommitMetadata, AvroError> {
    let Schema::Record(record) = Reader::new(&mut input)?.writer_schema().clone() else {
        return Err("it holds no record".into());
    };
    let (_records, bytes) = (long(&mut input)?, long(&mut input)?);
    if input.len() as u64 != bytes.unsigned_abs() + MARKER_BYTES as u64 {
        return Err("its length does not match its header".into());
    }
    let (mut stats, mut rest) = (Stats::new(), serde_json::Map::new());
    for field in &record.fields {
        match stat_schema(&field.schema).filter(|_| field.name == STATS_FIELD) {
            Some(stat) if long(&mut input)? == 1 => stats = read_stats(stat, &mut input)?,
            Some(_) => {}
            None => {
                drop(rest.insert(field.name.clone(), read(&field.schema, &mut input)?.try_into()?))
            }
        }
    }
    let mut metadata: CommitMetadata = from_json(rest.into())?;
    metadata.partition_to_write_stats.extend(stats);
    Ok(metadata)
}

fn read_stats(schema: &Schema, input: &mut &[u8]) -> Result<Stats, AvroError> {
    let (reader, mut stats) = (GenericDatumReader::builder(schema).build()?, Stats::new());
    each_item(input, |input| {
        let Avro::String(partition) = read(&Schema::String, input)? else {
            return Err("a key is not a string".into());
        };
        let files = stats.entry(partition).or_default();
        each_item(input, |input| {
            files.push(from_json(reader.read_value(input)?.try_into()?)?);
            Ok(())
        })
    })?;
    Ok(stats)
}

/// Calls `item` for each item in the blocks of an Avro array or map.
fn each_item(
    input: &mut &[u8],
    mut item: impl FnMut(&mut &[u8]) -> Result<(), AvroError>,
) -> Result<(), AvroError> {
    loop {
        let count = long(input)?;
        if count == 0 {
            return Ok(());
        } else if count < 0 {
            let _bytes = long(input)?;
        }
        (0..count.unsigned_abs()).try_for_each(|_| item(input))?;
    }
}

fn read(schema: &Schema, input: &mut &[u8]) -> Result<Avro, AvroError> {
    Ok(GenericDatumReader::builder(schema).build()?.read_value(input)?)
}

pub(crate) fn long(input: &mut &[u8]) -> Result<i64, AvroError> {
    match read(&Schema::Long, input)? {
        Avro::Long(number) => Ok(number),
        _ => Err("it is cut short".into()),
    }
}

/// The schema of the items in a nullable map of arrays.
fn stat_schema(field: &Schema) -> Option<&Schema> {
    let Schema::Union(union) = field else { return None };
    let [Schema::Null, Schema::Map(map)] = union.variants() else { return None };
    let Schema::Array(array) = &*map.types else { return None };
    Some(&array.items)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CommitNote;
    use crate::avro::to_avro;

    #[test]
    fn a_commit_is_what_the_avro_library_writes_and_reads() {
        let file = |partition: &str| WriteStat {
            path: format!("{partition}/f.parquet"),
            partition_path: partition.into(),
            file_size_in_bytes: 5 << 32,
            log_version: Some(2),
            log_files: Some(vec!["f".into()]),
            ..WriteStat::default()
        };
        let note = CommitNote {
            positions: [("a".into(), "7".into())].into(),
            buckets: Some(3),
            ..CommitNote::default()
        };
        let commit =
            CommitMetadata::new("UPSERT", "{}", &note, vec![file("p"), file("p"), file("q")]);
        let ours = commit.to_avro();

        assert_eq!(from_avro::<CommitMetadata>("f", &ours).unwrap(), commit);
        assert_eq!(decode("f", &to_avro(&record_schemas::COMMIT, &commit)).unwrap(), commit);
        assert_eq!(decode("f", &ours).unwrap().note("f").unwrap(), Some(note));
        assert!(decode("f", &ours[..ours.len() - 20]).is_err());
    }
}
