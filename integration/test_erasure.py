"""Rows are deleted by value or by their partition's age, and a purge leaves them in no file."""

import gzip
import io
from datetime import UTC, date, datetime, timedelta

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import table_files
from harness.events import FLAGS, events, events_model, flag_deleted
from harness.model import Model
from harness.upkeep import MOR_FLAGS, NO_SERVICES, status, version
from harness.weir import options
from test_iceberg_metadata import rows_of

SECRET = "0-ann@example"
# Without compression, a search of the bytes finds a value in any log too.
PLAIN = options({"hoodie.parquet.compression.codec": "uncompressed"})
KINDS = {
    "cow": FLAGS,
    "mor": MOR_FLAGS,
    "mor-version-6": (*MOR_FLAGS, "--table-version", "6"),
    "append-only": ("--partition-by", "p"),
}


def decoded(file):
    content = file.read_bytes()
    if content.startswith(b"PAR1"):
        return content + str(pq.read_table(io.BytesIO(content)).to_pylist()).encode()
    if content.startswith(b"Obj\x01"):
        return str(list(fastavro.reader(io.BytesIO(content)))).encode()
    return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content


def files_with(table, text):
    return [it.name for it in table.rglob("*") if it.is_file() and text.encode() in decoded(it)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_purge_leaves_a_value_in_no_file(weir, readers, table, kind):
    model = Model() if kind == "append-only" else events_model()
    # k0 has the value only in an earlier version, unless every row is kept.
    for rows in (
        version(1),
        events(("k0", 2, "x", SECRET), ("k2", 2, "x", SECRET)),
        events(("k0", 3, "x", "other"), ("k4", 3, "x", SECRET)),
    ):
        weir.write(table, rows, *KINDS[kind], "--iceberg", *PLAIN, *NO_SERVICES)
        model.write(rows)
    retention, untouched = status(weir, table)["retention"], set((table / "y").iterdir())
    condition = ("--where", f"v={SECRET}", "--where", "p=x")
    assert "Would delete" in weir.run("delete", table, *condition, "--dry-run").stdout
    assert files_with(table, SECRET)

    run = weir.run("delete", table, *condition, "--purge")

    assert files_with(table, SECRET) == []
    assert SECRET not in run.stdout + run.stderr
    assert "dead letters" in run.stdout
    model.drop(lambda row: row["v"] == SECRET)
    readers.expect(table, model.rows())
    assert rows_of(table) == model.rows()
    assert set((table / "y").iterdir()) == untouched
    assert status(weir, table)["retention"] == retention
    weir.run("verify", table)


@pytest.mark.parametrize("kind", ["cow", "mor"])
def test_a_purge_of_a_key_takes_its_kept_delete_too(weir, table, kind):
    flags = ("--type", kind, "--key", "id", "--order-by", "ts", *PLAIN)
    weir.write(table, events((SECRET, 1, "x", "a"), ("k1", 1, "x", "b")), *flags)
    weir.write(table, flag_deleted(events((SECRET, 2, "x", None)), 0), *flags)

    weir.run("delete", table, "--where", f"id={SECRET}", "--purge")

    assert files_with(table, SECRET) == []
    weir.write(table, events((SECRET, 3, "x", "back"), ("k1", 2, "x", "c")))
    assert weir.values(table, "v") == ["back", "c"]


def test_without_a_purge_the_earlier_state_stays(weir, spark, table):
    weir.write(table, version(1), *MOR_FLAGS)
    before, rows = table_files.commits(table)[-1].instant, weir.read(table)

    assert "Deleted 1 row" in weir.run("delete", table, "--where", "id=k3").stderr

    assert spark.read(table) == [row for row in rows if row["id"] != "k3"]
    assert spark.read_as_of(table, before) == rows
    assert "Nothing to delete" in weir.run("delete", table, "--where", "id=k3").stderr
    for condition, named in [("ts=soon", "`ts`"), ("idd=k1", "`idd`")]:
        assert named in weir.start("delete", table, "--where", condition).ends_with(2).stderr


def test_a_purge_names_the_savepoint_that_still_has_the_value(weir, table):
    weir.write(table, events(("k0", 1, "x", SECRET), ("k1", 1, "x", "b")), *FLAGS)
    saved = weir.run("savepoint", table).stdout.strip()
    purge = ("delete", table, "--where", f"v={SECRET}", "--purge")

    assert f"savepoint {saved}" in weir.run(*purge).stdout
    assert files_with(table, SECRET)

    weir.run("savepoint", table, "--delete", saved)
    assert "savepoint" not in weir.run(*purge).stdout
    assert files_with(table, SECRET) == []


def test_a_hashed_column_and_a_nested_field_are_found_by_their_values(weir, table, monkeypatch):
    monkeypatch.setenv("WEIR_HASH_KEY", "only for this test")
    rows = [{"n": n, "mail": f"{n}@example", "user": {"id": n}} for n in range(3)]
    weir.run("write", table, weir.lines(rows), "--hash-columns", "mail")

    weir.run("delete", table, "--where", "mail=0@example")
    weir.run("delete", table, "--where", "user.id=1")

    assert weir.values(table, "n") == [2]
    monkeypatch.delenv("WEIR_HASH_KEY")
    refused = weir.start("delete", table, "--where", "mail=2@example").ends_with(2)
    assert "WEIR_HASH_KEY" in refused.stderr


def aged(*days):
    times = [None if it is None else datetime.now(UTC) - timedelta(days=it) for it in days]
    return pa.table({"n": range(len(days)), "at": pa.array(times, pa.timestamp("us", "UTC"))})


@pytest.mark.parametrize("partition", ["day(at)", "month(at)", "day(at),hour(at)"])
def test_old_partitions_are_dropped_once(weir, spark, table, partition):
    weir.write(table, aged(400, 130, 89, 0, None), "--partition-by", partition)

    run = weir.run("delete", table, "--partitions-older-than", "90d")

    assert "2 partitions" in run.stderr
    assert spark.read_columns(table, "n") == [{"n": n} for n in (2, 3, 4)]


@pytest.mark.parametrize("born", [date(1980, 1, 1), "1980-01-01"], ids=["date", "text"])
def test_a_partition_with_two_dates_goes_when_both_are_old(weir, table, born):
    rows = aged(400, 0).append_column("born", pa.array([born] * 2))
    weir.write(table, rows, "--partition-by", "born,day(at)")

    weir.run("delete", table, "--partitions-older-than", "90d")

    assert weir.values(table, "n") == [1]


def test_two_values_for_one_column_are_refused(weir, table):
    weir.write(table, aged(1, 0))

    run = weir.start("delete", table, "--where", "n=0", "--where", "N=1").ends_with(2)

    assert "no row has two values for `n`" in run.stderr


def test_a_running_job_drops_old_partitions(weir, table):
    flags = ("--partition-by", "day(at)", "--key", "n", "-o", "partition.ttl=30d")
    weir.write(table, aged(60, 1), *flags)
    assert weir.values(table, "n") == [1]
    job = weir.start("write", table, "--format", "jsonl", "--commit-every", "20ms", *flags)

    job.feed('{"n": 7, "at": "2001-01-01T00:00:00Z"}\n')
    job.wait_for(lambda: "expired" in job.stderr, "the expiry")
    job.feed(f'{{"n": 8, "at": "{datetime.now(UTC).isoformat()}"}}\n')

    job.wait_for(lambda: weir.values(table, "n") == [1, 8], "the next row")


def test_a_table_without_dates_has_no_age(weir, table):
    weir.write(table, version(1), *FLAGS)

    once = weir.start("delete", table, "--partitions-older-than", "90d").ends_with(2).stderr
    service = weir.refusal(table, version(2), "-o", "partition.ttl=90d", status=2)

    assert "not partitioned by date" in once
    assert "not partitioned by date" in service
    assert weir.values(table, "ts") == [1] * 24


def test_a_condition_on_a_field_spares_the_rows_whose_record_is_null(weir, table):
    user = pa.struct([pa.field("id", pa.int64(), nullable=False)])
    users = pa.array([None, {"id": 7}, None, {"id": 0}], user)
    weir.write(table, pa.table({"n": [0, 1, 2, 3], "user": users}))

    weir.run("delete", table, "--where", "user.id=7")
    weir.run("delete", table, "--where", "user.id=0")

    assert weir.values(table, "n") == [0, 2]
