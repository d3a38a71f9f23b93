"""What each released format has stored opens whole, and its jobs go on."""

import shutil
from pathlib import Path

import pytest
from pyiceberg.table import StaticTable

from harness import stored
from harness.rows import META_COLUMNS, from_arrow
from harness.stored import HOME

ARCHIVES = [Path(__file__).parent / "stored" / f"format-{number}.tar.xz" for number in [1, 2]]


@pytest.fixture(params=ARCHIVES, ids=lambda it: it.name, autouse=True)
def _unpacked(request):
    with stored.empty_home():
        shutil.unpack_archive(request.param, HOME)
        yield


def without_position(rows):
    return [{name: it for name, it in row.items() if name != "_source_position"} for row in rows]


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


def test_a_flink_job_goes_on_from_its_savepoint(weir, readers, broker, flink):
    rows = stored.on_flink(weir, broker, flink, 2)

    readers.expect(HOME / "on_flink", rows)
