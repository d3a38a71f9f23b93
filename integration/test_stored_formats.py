"""What each released format has stored opens whole, and its jobs go on."""

import shutil
from pathlib import Path

import pytest
from pyiceberg.table import StaticTable

from harness import hudi_rs, stored, stored_features
from harness.rows import META_COLUMNS, from_arrow
from harness.stored import HOME

OF_JOBS = pytest.mark.parametrize("archive", ["format-1", "format-2"])
OF_FEATURES = pytest.mark.parametrize("archive", ["features-format-2"])


@pytest.fixture(autouse=True)
def _unpacked(archive):
    with stored.empty_home():
        shutil.unpack_archive(Path(__file__).parent / "stored" / f"{archive}.tar.xz", HOME)
        yield


def without_position(rows):
    return [{name: it for name, it in row.items() if name != "_source_position"} for row in rows]


@OF_JOBS
@pytest.mark.parametrize("command", stored.COMMANDS)
def test_a_command_goes_on(weir, spark, broker, command):
    table = HOME / command.__name__
    assert list((table / ".hoodie" / ".weir" / "snapshots").iterdir())
    weir.run("verify", table)

    rows = command(weir, broker, 2)

    found = weir.read(table)
    assert spark.read(table) == found
    assert sorted(without_position(found), key=str) == sorted(rows, key=str)
    assert len(list((HOME / "letters").glob("*.jsonl"))) == 1
    weir.run("verify", table)

    # The files of format 1 have no field ids, so Iceberg's readers need the name mapping.
    if command is stored.indexed:
        weir.run("compact", table, "--schedule")
    weir.run("sync", table, "--iceberg")
    published = StaticTable.from_metadata(str(table)).scan().to_arrow()
    assert from_arrow(published.drop_columns(META_COLUMNS)) == found


@OF_JOBS
def test_a_flink_job_goes_on_from_its_savepoint(weir, readers, broker, flink):
    rows = stored.on_flink(weir, broker, flink, 2)

    readers.expect(HOME / "on_flink", rows)


@OF_FEATURES
@pytest.mark.parametrize("command", stored_features.COMMANDS)
def test_a_command_with_later_features_goes_on(weir, spark, broker, command):
    table = HOME / command.__name__
    weir.run("verify", table)

    rows = command(weir, broker, 2)

    found = weir.read(table)
    if command is stored_features.adopted:
        # Spark gives a partition column of Hudi's time generator as text.
        assert spark.read(table) == [row | {"p": str(row["p"])} for row in found]
    else:
        assert spark.read(table) == found
    assert sorted(without_position(found), key=str) == sorted(rows, key=str)
    weir.run("verify", table)
    if command is stored_features.altered:
        weir.run("compact", table, "--schedule")
        published = StaticTable.from_metadata(str(table)).scan().to_arrow()
        assert from_arrow(published.drop_columns(META_COLUMNS)) == found


@OF_FEATURES
def test_a_flink_source_goes_on_in_the_middle_of_a_split(weir, broker, flink):
    rows = stored_features.followed_by_flink(weir, broker, flink, 2)

    assert hudi_rs.read(HOME / "copy") == rows
