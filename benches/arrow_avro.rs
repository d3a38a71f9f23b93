//! The peer of weir's Avro topics: `arrow-avro` decoding alone, on every core.
//!
//! It takes the schema whose id is 1, and files of messages in Confluent's wire format. It prints the
//! row count.

use std::{env, fs};

use anyhow::{Context, Result};
use arrow_avro::reader::ReaderBuilder;
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use rayon::prelude::*;

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let (schema, paths) =
        arguments.split_first().context("give a schema, and files of messages")?;
    let mut schemas = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
    schemas.set(Fingerprint::Id(1), AvroSchema::new(fs::read_to_string(schema)?))?;
    let decode = |path: &String| -> Result<usize> {
        let builder = ReaderBuilder::new().with_writer_schema_store(schemas.clone());
        let mut decoder = builder.with_batch_size(8192).build_decoder()?;
        let (messages, mut start, mut rows) = (fs::read(path)?, 0, 0);
        while start < messages.len() {
            start += decoder.decode(&messages[start..])?;
            rows += decoder.flush()?.context("a message is cut short")?.num_rows();
        }
        Ok(rows)
    };
    println!("{}", paths.par_iter().map(decode).sum::<Result<usize>>()?);
    Ok(())
}
