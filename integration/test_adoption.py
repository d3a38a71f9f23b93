"""`weir adopt`, on tables that Spark wrote with its defaults."""

import json
import shutil
import zlib
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import table_files
from harness.events import events
from harness.rows import from_arrow
from harness.spark_tables import COW, KEY, METADATA_TABLE, PARTITION, TYPE, bucket_index

DEFAULTS = {key: value for key, value in COW.items() if key != METADATA_TABLE}
CUSTOM_MERGER = {
    "hoodie.write.record.merge.mode": "CUSTOM",
    "hoodie.datasource.write.payload.class": "org.apache.hudi.common.model.HoodieAvroPayload",
}
LOAD = events(("a", 1, "x", "load"), ("b", 1, "y", "load"))
UPDATE = events(("a", 2, "x", "weir"))


@pytest.mark.parametrize("kind", ["COPY_ON_WRITE", "MERGE_ON_READ"])
def test_a_table_with_spark_s_defaults(weir, spark, readers, table, tmp_path, kind):
    spark.write(table, LOAD, DEFAULTS | {TYPE: kind})
    spark.write(table, events(("b", 2, "y", "spark")), DEFAULTS | {TYPE: kind})
    metadata, before = table / ".hoodie" / "metadata", table_files.visible_state(table)
    assert "weir adopt" in weir.refusal(table, UPDATE)
    plan = weir.run("adopt", table, "--dry-run").stdout
    assert "remove the metadata table" in plan
    assert "hoodie.index.type=GLOBAL_SIMPLE" in plan
    assert table_files.visible_state(table) == before

    shutil.copytree(metadata, tmp_path / "left-by-a-crash")
    weir.run("adopt", table)
    assert not metadata.exists()
    shutil.copytree(tmp_path / "left-by-a-crash", metadata)
    weir.run("adopt", table)
    assert "Nothing to do" in weir.run("adopt", table).stderr

    weir.write(table, events(("a", 2, "y", "moved")))
    if kind == "MERGE_ON_READ":
        weir.run("compact", table, "--schedule")
    spark.upsert(table, events(("a", 3, "y", "spark"), ("c", 3, "x", "spark")))
    weir.write(table, events(("c", 4, "x", "weir")))
    readers.expect(
        table,
        from_arrow(events(("a", 3, "y", "spark"), ("b", 2, "y", "spark"), ("c", 4, "x", "weir"))),
    )
    assert not metadata.exists()


def test_keys_that_are_in_several_partitions_stay_so(weir, spark, table):
    spark.write(table, events(("a", 1, "x", "1"), ("a", 1, "y", "2")), DEFAULTS)
    assert (
        "duplicate"
        in weir.start("adopt", table, "-o", "index.global.enabled=true").ends_with(1).stderr
    )
    assert "within each partition" in weir.run("adopt", table).stdout
    weir.write(table, UPDATE)
    assert spark.read(table) == from_arrow(events(("a", 2, "x", "weir"), ("a", 1, "y", "2")))


def test_the_bucket_count_is_asked_for_and_proved(weir, spark, table):
    keys = [f"k{n}" for n in range(40)]
    spark.write(table, events(*[(key, 1, "x", "load") for key in keys]), DEFAULTS | bucket_index(4))
    assert "--buckets N" in weir.start("adopt", table).ends_with(2).stderr
    for wrong in ("3", "8"):
        assert "--buckets" in weir.start("adopt", table, "--buckets", wrong).ends_with(1).stderr
    weir.run("adopt", table, "--buckets", "4")
    weir.write(table, events(*[(key, 2, "x", "weir") for key in keys]))
    spark.upsert(table, events(*[(key, 3, "x", "spark") for key in keys]))
    assert [row["v"] for row in spark.read(table)] == ["spark"] * 40


def test_the_key_s_spelling_is_recorded(weir, spark, table):
    def rows(ts):
        moment = pa.array([datetime(2031, 3, 4, 5, 6, 7, 89_000)], pa.timestamp("ms", "UTC"))
        return pa.table({"id": [7], "ts": [ts], "at": moment})

    generator = {
        "hoodie.datasource.write.keygenerator.class": "org.apache.hudi.keygen.ComplexKeyGenerator"
    }
    spark.write(table, rows(1), DEFAULTS | generator | {KEY: "id", PARTITION: ""})
    types = spark.load(table).dtypes
    assert "weir.key.named=true" in weir.run("adopt", table).stdout
    weir.write(table, rows(2))
    assert (spark.read(table), spark.load(table).dtypes) == (from_arrow(rows(2)), types)


def test_a_living_writer_is_left_alone(weir, spark, table):
    spark.write(table, LOAD, DEFAULTS)
    now = datetime.now().strftime("%Y%m%d%H%M%S000")
    heartbeat = table / ".hoodie" / ".heartbeat" / now
    heartbeat.parent.mkdir(exist_ok=True)
    heartbeat.touch()
    assert "heartbeat" in weir.start("adopt", table, "--take-over").ends_with(1).stderr
    heartbeat.unlink()
    (table / ".hoodie" / "timeline" / f"{now}.commit.requested").touch()
    assert "--take-over" in weir.start("adopt", table).ends_with(1).stderr
    weir.run("adopt", table, "--take-over")
    weir.write(table, UPDATE)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"hoodie.table.cdc.enabled": "true"}, "CDC"),
        (CUSTOM_MERGER, "a custom merger (hoodie.record.merge.mode=CUSTOM)"),
    ],
)
def test_what_weir_cannot_honour_is_refused_by_name(weir, spark, table, options, named):
    spark.write(table, LOAD, DEFAULTS | options)
    before = table_files.visible_state(table)
    assert named in weir.start("adopt", table).ends_with(1).stderr
    assert table_files.visible_state(table) == before


@pytest.mark.parametrize("kind", ["COPY_ON_WRITE", "MERGE_ON_READ"])
def test_millisecond_timestamps_stay_so(weir, spark, table, kind):
    """Spark makes no such table, so its properties are written here, for a TIMESTAMP(3)."""
    millis = {"type": "long", "logicalType": "timestamp-millis"}
    fields = [{"name": "id", "type": "long"}, {"name": "at", "type": ["null", millis]}]
    properties = {
        "name": "events",
        "type": kind,
        "version": 9,
        "checksum": zlib.crc32(b".events"),
        "recordkey.fields": "id",
        "ordering.fields": "at",
        "keygenerator.type": "NON_PARTITION",
        "create.schema": json.dumps({"type": "record", "name": "events_record", "fields": fields}),
    }
    (table / ".hoodie" / "timeline").mkdir(parents=True)
    lines = [f"hoodie.table.{key}={value}" for key, value in properties.items()]
    lines += ["hoodie.timeline.layout.version=2", "hoodie.record.merge.mode=EVENT_TIME_ORDERING"]
    (table / ".hoodie" / "hoodie.properties").write_text("\n".join(lines))
    weir.run("adopt", table)

    early, late = datetime(1965, 1, 2, 3, 4, 5, 6000), datetime(2031, 3, 4, 5, 6, 7, 89_000)
    for moments in ([early, late], [late, early]):
        weir.write(
            table, pa.table({"id": [1, 2], "at": pa.array(moments, pa.timestamp("us", "UTC"))})
        )
    assert spark.read(table) == weir.read(table) == [{"at": late, "id": key} for key in (1, 2)]
    for file in table_files.base_files(table):
        assert pq.read_schema(file).field("at").type.unit == "ms"
