"""A write that was killed among its data files never shows, and either engine rolls it back."""

import os
import time

import pytest

from harness import table_files
from harness.events import events, events_model
from harness.waiting import PATIENCE_SECONDS
from harness.weir import options

PARTITIONS = 24
FLAGS = ["--key", "id", "--order-by", "ts", "--partition-by", "p", "--buckets", "1"]
LOAD = events(*[("a", 1, f"p{p:02}", "load") for p in range(0, PARTITIONS, 2)])
DOOMED = events(*[(f"k{n}", 2, f"p{n % PARTITIONS:02}", "doomed") for n in range(20_000)])
LATER = events(("a", 3, "p00", "later"))

pytestmark = [
    pytest.mark.parametrize("markers", ["DIRECT", "TIMELINE_SERVER_BASED"]),
    pytest.mark.parametrize("table_type", ["cow", "mor"]),
]


def kill_among_data_files(run, table, committed):
    """Runs in short steps, so as to stop while the commit cannot yet have been decided."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while run.is_running and time.monotonic() < deadline:
        run.pause()
        if len(set(table_files.data_files(table)) - committed) >= 3:
            break
        run.resume()
        time.sleep(0.001)
    run.kill()
    left = set(table_files.data_files(table)) - committed
    assert 0 < len(left) < PARTITIONS, f"the kill missed the write: {run}"
    return left


def marked(table, instant):
    """The names and contents of a write's markers, as one text."""
    markers = [it for it in (table / ".hoodie" / ".temp" / instant).rglob("*") if it.is_file()]
    return " ".join(it.name + it.read_text() for it in markers)


@pytest.fixture
def failed_write(weir, table, table_type, markers):
    return fail_a_write(weir, table, markers, "--type", table_type)


def fail_a_write(weir, table, markers, *flags):
    """Loads the table and kills a second write. Gives that write's instant."""
    settings = options({"hoodie.write.markers.type": markers, "write.tasks": 1})
    weir.write(table, LOAD, *flags, *FLAGS, *settings)
    committed = set(table_files.data_files(table))

    run = weir.start("write", table, weir.input(DOOMED), *settings)
    left = kill_among_data_files(run, table, committed)

    [instant] = {
        entry.instant
        for entry in table_files.pending(table)
        if any(file.name in marked(table, entry.instant) for file in left)
    }
    batched = (table / ".hoodie" / ".temp" / instant / "MARKERS.type").exists()
    # Java Hudi fails on an unfinished file among the markers or the logs.
    assert not list(table.rglob("*#*"))
    assert batched == (markers == "TIMELINE_SERVER_BASED")
    return instant


def age_heartbeats(table):
    """Spark leaves a write alone until its heartbeat is two minutes old."""
    long_ago = time.time() - 3600
    for heartbeat in (table / ".hoodie" / ".heartbeat").glob("*"):
        os.utime(heartbeat, (long_ago, long_ago))


def rows_after(*writes):
    model = events_model()
    for rows in writes:
        model.write(rows)
    return model.rows()


def assert_rolled_back(table, instant):
    timeline = table_files.timeline(table)
    assert instant not in [entry.instant for entry in timeline]
    assert ("rollback", "completed") in [(entry.action, entry.state) for entry in timeline]
    assert not [file for file in table_files.data_files(table) if instant in file.name]


def test_weir_rolls_it_back(weir, readers, table, failed_write):
    assert weir.read(table) == rows_after(LOAD)
    assert weir.timeline(table) == table_files.timeline(table)

    weir.write(table, LATER)

    assert_rolled_back(table, failed_write)
    assert not table_files.pending(table)
    assert not list((table / ".hoodie" / ".temp" / failed_write).rglob("*.*"))
    readers.expect(table, rows_after(LOAD, LATER))


def test_spark_rolls_it_back_and_weir_goes_on(weir, spark, readers, table, failed_write):
    age_heartbeats(table)

    spark.upsert(table, LATER)

    assert_rolled_back(table, failed_write)
    again = events(("a", 4, "p01", "again"), ("a", 4, "p02", "again"))
    weir.write(table, again)
    readers.expect(table, rows_after(LOAD, LATER, again))
