"""A table that weir would leave stale or misread gets an error, and stays as it was."""

import pytest

from harness import table_files
from harness.events import FLAGS, events
from harness.spark_tables import COW, METADATA_TABLE, bucket_index

LOAD = events(("a", 1, "x", "load"))
UPDATE = events(("a", 2, "x", "update"))

# Spark's options, and a word that the refusal must hold.
FEATURES = {
    "metadata-table": ({METADATA_TABLE: "true"}, "metadata"),
    "change-data-capture": ({"hoodie.table.cdc.enabled": "true"}, "cdc"),
    "custom-merger": (
        {
            "hoodie.write.record.merge.mode": "CUSTOM",
            "hoodie.datasource.write.payload.class": (
                "org.apache.hudi.common.model.HoodieAvroPayload"
            ),
        },
        "merge",
    ),
    "no-bucket-index": ({"hoodie.index.type": "SIMPLE"}, "bucket"),
}


@pytest.mark.parametrize(("options", "word"), FEATURES.values(), ids=FEATURES)
def test_a_feature_that_weir_does_not_maintain_is_refused(weir, spark, table, options, word):
    spark.write(table, LOAD, COW | bucket_index() | options)
    before = table_files.visible_state(table)

    assert word in weir.refusal(table, UPDATE, "--buckets", "4")
    assert table_files.visible_state(table) == before


def test_a_table_that_another_writer_upgraded_is_refused(weir, table):
    weir.write(table, LOAD, *FLAGS)
    table_files.add_properties(table, {"hoodie.table.version": "10"})
    before = table_files.visible_state(table)

    assert "version" in weir.refusal(table, UPDATE)
    assert table_files.visible_state(table) == before


def test_another_bucket_count_is_refused(weir, table):
    weir.write(table, LOAD, *FLAGS)
    before = table_files.visible_state(table)

    run = weir.start("write", table, weir.input(UPDATE), "--buckets", "8").ends_with(1, 2)

    assert "bucket" in run.stderr.replace(str(table.parent), "")
    assert table_files.visible_state(table) == before


DAMAGE = {
    "missing": lambda file: file.unlink(),
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:-20]),
    "emptied": lambda file: file.write_bytes(b""),
}
every_damage = pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)


@every_damage
@pytest.mark.parametrize("files", [table_files.base_files, table_files.log_files])
def test_reading_names_a_damaged_file(weir, table, files, damage):
    weir.write(table, LOAD, "--type", "mor", *FLAGS)
    weir.write(table, UPDATE)
    [file] = files(table)
    damage(file)

    assert file.name in weir.start("read", table).ends_with(1).stderr


@every_damage
def test_a_rewrite_names_a_damaged_file_rather_than_lose_its_rows(weir, table, damage):
    weir.write(table, LOAD, "--type", "cow", *FLAGS)
    [file] = table_files.base_files(table)
    damage(file)

    assert file.name in weir.refusal(table, UPDATE)
    assert len(table_files.commits(table)) == 1
