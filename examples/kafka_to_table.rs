//! Mirrors a database table from Debezium's topic, up to the topic's present end.
//!
//!     cargo run --example kafka_to_table kafka://localhost:9092/shop.public.orders ./lake/orders

use weir_ingest::{FormatKind, KafkaConfig, Pipeline};
use weir_writer::Sink;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let (url, location) = args.next().zip(args.next()).ok_or("give a topic's URL and a table")?;
    let mut topic = KafkaConfig::new(url);
    topic.until_caught_up = true;
    let table = Sink::builder(location)
        .option("table.type", "MERGE_ON_READ")
        .option("hoodie.datasource.write.recordkey.field", "id");
    let summary = Pipeline::new(table, topic).format(FormatKind::DebeziumJson).run().await?;
    println!("{} rows in {} commits", summary.stats.rows_in, summary.stats.commits);
    Ok(())
}
