"""Tables as Hudi's Flink writer makes them, built with Hudi 0.x's own classes and without Flink.

The properties are those that its `StreamerUtil` sets. The caller spells keys and folders.
"""

import json
from pathlib import Path
from typing import Any

from harness.rows import Row
from harness.spark import Spark


def make(
    spark: Spark,
    table: Path,
    schema: dict[str, Any],
    settings: dict[str, str | None],
    rows: list[tuple[str, str, Row]],
) -> None:
    """`settings` are the table builder's, and each row has its record key and its folder."""
    java: Any = spark.context._jvm
    hudi, avro = java.org.apache.hudi, java.org.apache.avro
    context: Any = spark.context._jsc
    payload = "org.apache.hudi.common.model.EventTimeAvroPayload"

    builder = hudi.common.table.HoodieTableMetaClient.withPropertyBuilder()
    fixed = {"TableName": "events", "TableCreateSchema": json.dumps(schema)}
    fixed |= {"PayloadClassName": payload, "ArchiveLogFolder": "archived"}
    for name, value in (fixed | settings).items():
        if value:
            getattr(builder, f"set{name}")(value)
    builder.setHiveStylePartitioningEnable(False).setUrlEncodePartitioning(False)
    engine = hudi.client.common.HoodieSparkEngineContext(context)
    storage = (
        engine.getStorageConf()
        if "getStorageConf" in dir(engine)
        else context.hadoopConfiguration()
    )
    builder.setTimelineLayoutVersion(1).initTable(storage, str(table))

    # Like Flink's, this index lets new rows go to logs.
    options = {"hoodie.index.type": "INMEMORY", "hoodie.metadata.enable": "false"}
    options |= {"hoodie.embed.timeline.server": "false", "hoodie.compaction.payload.class": payload}
    config = hudi.config.HoodieWriteConfig.newBuilder().withPath(str(table)).forTable("events")
    config.withSchema(json.dumps(schema)).withProps(options)

    parsed, records = getattr(avro, "Schema$Parser")().parse(json.dumps(schema)), []
    for key, folder, row in rows:
        decoder = avro.io.DecoderFactory.get().jsonDecoder(parsed, json.dumps(row))
        value = avro.generic.GenericDatumReader(parsed).read(None, decoder)
        model = hudi.common.model
        records.append(
            model.HoodieAvroRecord(
                model.HoodieKey(key, folder), model.EventTimeAvroPayload(value, 0)
            )
        )
    client = hudi.client.SparkRDDWriteClient(engine, config.build())
    client.insert(context.parallelize(records, 1), client.startCommit()).collect()
    client.close()
