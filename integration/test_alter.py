"""Spark and hudi-rs read a table that `weir alter` has changed, and writers go on with it."""

import json
import shutil
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import table_files
from harness.events import events
from harness.rows import DELETE_FLAG, canonical, from_arrow
from harness.spark import QUERY_TYPE
from harness.spark_tables import MOR, bucket_index
from harness.weir import options

STORED = Path(__file__).parent / "stored"
KEYED = ("--key", "id", "--order-by", "version", "--partition-by", "region")
HIVE_STYLE = options({"hoodie.datasource.write.hive_style_partitioning": "true"})
BEFORE = pa.schema(
    {
        "id": pa.int32(),
        "version": pa.int32(),
        "region": pa.string(),
        "zip": pa.int32(),
        "price": pa.decimal128(4, 2),
        "box": pa.struct({"sizes": pa.list_(pa.int32())}),
        "day": pa.date32(),
        "fax": pa.string(),
    }
)
AFTER = pa.schema(
    {
        "id": pa.int32(),
        "seen": pa.int64(),
        "region": pa.string(),
        "postcode": pa.string(),
        "price": pa.decimal128(9, 4),
        "box": pa.struct({"sizes": pa.list_(pa.int64())}),
        "day": pa.timestamp("us", "UTC"),
        "status": pa.string(),
    }
)
COLUMN_CHANGES = [
    *("--rename", "zip=postcode", "--type", "postcode=string", "--fill", "postcode=none"),
    *("--rename", "version=seen", "--type", "seen=long"),
    *("--type", "price=decimal(9,4)", "--type", "day=timestamp"),
    *("--type", "box=record<sizes: array<long>>", "--drop", "fax"),
    *("--type", "status=string", "--fill", "status=new"),
]


def before(key, version, zip_code=10115):
    values = (key, version, "eu" if key % 2 else "us", zip_code, Decimal("1.5"), {"sizes": [key]})
    return dict(zip(BEFORE.names, (*values, date(2031, 3, 4), "0"), strict=True))


def after(key, version, postcode="10115"):
    values = (key, version, "eu" if key % 2 else "us", postcode, Decimal("1.5"), {"sizes": [key]})
    return dict(zip(AFTER.names, (*values, datetime(2031, 3, 4), "new"), strict=True))


def rows(schema, *records):
    return pa.Table.from_pylist(list(records), schema)


def deletes(records):
    return records.append_column(DELETE_FLAG, pa.array([True] * len(records)))


def small(key, version, region="eu"):
    return {"id": key, "version": version, "region": region}


@pytest.mark.parametrize("kind", ["--type cow", "--type mor --buckets 2"])
def test_columns_change_in_one_commit(weir, spark, readers, table, kind):
    stored = rows(BEFORE, before(1, 1), before(2, 1, None), before(3, 1), before(4, 1))
    weir.write(table, stored, *KEYED, *kind.split())
    weir.write(table, rows(BEFORE, before(1, 5, 7)))
    weir.write(table, deletes(rows(BEFORE, before(4, 9))))
    commits, old_rows = table_files.commits(table), weir.read(table)

    weir.run("alter", table, *COLUMN_CHANGES)

    assert [it.action for it in table_files.commits(table)[len(commits) :]] == ["replacecommit"]
    expected = from_arrow(rows(AFTER, after(1, 5, "7"), after(2, 1, "none"), after(3, 1)))
    readers.expect(table, expected)
    assert spark.read_vectorized(table) == expected
    assert weir.read(table, "--as-of", commits[-1].instant) == old_rows

    weir.write(table, rows(AFTER, after(1, 4, "late"), after(2, 2**40), after(4, 8, "late")))
    spark.upsert(table, rows(AFTER, after(3, 2, "spark")))
    expected = from_arrow(rows(AFTER, after(1, 5, "7"), after(2, 2**40), after(3, 2, "spark")))
    readers.expect(table, expected)


@pytest.mark.parametrize("kind", ["--type cow --buckets 2", "--type mor --buckets 2", "--type mor"])
def test_the_key_and_the_buckets_change(weir, spark, readers, table, kind):
    def row(key, version):
        return small(key, version) | {"tenant": f"t{key % 2}"}

    weir.run("write", table, weir.lines(row(key, 1) for key in range(8)), *KEYED, *kind.split())
    weir.run("write", table, weir.lines([row(0, 2)]))
    buckets = ("--buckets", "3") if "--buckets" in kind else ()

    weir.run("alter", table, "--key", "tenant,id", *buckets)

    spark.upsert(table, pa.Table.from_pylist([row(key, 3) for key in (1, 2, 3)]))
    stale = weir.start("write", table, weir.lines([row(4, 4)]), *KEYED).ends_with(2)
    assert "--key is id, but the table has tenant,id. Leave it out" in stale.stderr
    other_tenant = row(7, 4) | {"tenant": "t0"}
    weir.run("write", table, weir.lines([row(3, 4), row(4, 4), other_tenant]))
    versions = enumerate([2, 3, 3, 4, 4, 1, 1, 1])
    readers.expect(table, canonical([*(row(*it) for it in versions), other_tenant]))
    weir.run("verify", table)


@pytest.mark.parametrize(
    ("style", "change", "value"),
    [
        (HIVE_STYLE, "--rename region=area", 7),
        (HIVE_STYLE, "--rename region=area --type area=decimal(21,1)", Decimal("7.0")),
        ([], "--rename region=area --type area=string", "7"),
    ],
)
def test_the_partition_column_changes(weir, spark, readers, table, style, change, value):
    weir.run("write", table, weir.lines([small(1, 1, 7), small(2, 1, 8)]), *KEYED, *style)

    weir.run("alter", table, *change.split())

    first = {"id": 1, "version": 2, "area": value}
    weir.write(table, rows(weir.schema(table), first))
    readers.expect(table, canonical([first, {"id": 2, "version": 1, "area": type(value)(8)}]))
    assert spark.read_where(table, "area = 7") == canonical([first])


def test_spark_reads_the_past_and_the_changes_across_an_alteration(weir, spark, readers, table):
    stored = [small(1, 1) | {"note": "a"}, small(2, 1, "us") | {"note": None}]
    weir.run("write", table, weir.lines(stored), *KEYED, "--type", "mor", "--buckets", "1")
    weir.run("write", table, weir.lines(stored[:1]))
    weir.run("compact", table, "--schedule", "--max-num-plans", "0")
    last = table_files.commits(table)[-1]

    # This rewrites one of the two groups.
    weir.run("alter", table, "--fill", "note=b")
    filled = [stored[0], stored[1] | {"note": "b"}]
    readers.expect(table, canonical(filled))
    weir.run("alter", table, "--rename", "note=text")

    renamed = [small(1, 1) | {"text": "a"}, small(2, 1, "us") | {"text": "b"}]
    readers.expect(table, canonical(renamed))
    assert not table_files.pending(table)
    assert spark.read_as_of(table, last.instant) == canonical(stored)
    since = {QUERY_TYPE: "incremental", "hoodie.datasource.read.begin.instanttime": last.completed}
    assert spark.read(table, since) == canonical(renamed[1:])
    assert weir.read(table, "--since", last.instant) == canonical(renamed[1:])


def test_a_change_without_new_files_shows_to_all_readers(weir, readers, table):
    narrow = pa.schema({"id": pa.int32(), "n": pa.float32()})
    weir.write(table, rows(narrow, {"id": 1, "n": 0.5}))
    files = table_files.data_files(table)

    run = weir.run("alter", table, "--type", "id=long")

    assert "No file needed to change" in run.stderr
    assert table_files.data_files(table) == files
    assert weir.schema(table).field("id").type == pa.int64()
    readers.expect(table, [{"id": 1, "n": 0.5}])


def test_a_table_that_spark_wrote_is_altered(weir, spark, readers, table):
    spark.write(table, events(("a", 1, "x", "1"), ("b", 1, "x", "2")), MOR | bucket_index(2))
    spark.write(table, events(("a", 2, "x", "3")), MOR | bucket_index(2))
    weir.run("adopt", table, "--buckets", "2")

    weir.run("alter", table, "--rename", "id=no", "--type", "v=int", "--buckets", "3")

    def row(key, ts, value):
        return {"no": key, "ts": ts, "p": "x", "v": value}

    spark.upsert(table, rows(weir.schema(table), row("b", 2, 4)))
    readers.expect(table, [row("a", 2, 3), row("b", 2, 4)])


def test_an_alteration_that_leaves_no_file_gives_an_empty_table(weir, readers, table):
    weir.run("write", table, weir.lines([{"id": 1, "n": 1}]), "--key", "id", "--type", "mor")
    weir.run("write", table, weir.lines([{"id": 1, DELETE_FLAG: True}]))

    weir.run("alter", table, "--rename", "n=m")

    readers.expect(table, [])
    weir.run("write", table, weir.lines([{"id": 1, "m": 2}]))
    readers.expect(table, [{"id": 1, "m": 2}])


def test_a_rewrite_upgrades_the_files_of_format_1(weir, readers, tmp_path):
    shutil.unpack_archive(STORED / "row-groups-of-format-1.tar.xz", tmp_path / "released")
    [table] = [it.parent for it in (tmp_path / "released").rglob(".hoodie")]
    old_files, expected = set(table_files.base_files(table)), weir.read(table)
    positions = json.loads(weir.run("status", table, "--json").stdout)["positions"]
    assert "no checksums" in weir.run("verify", table).stderr

    weir.run("alter", table, "--rewrite")

    assert "no checksums" not in weir.run("verify", table).stderr
    assert json.loads(weir.run("status", table, "--json").stdout)["positions"] == positions
    [file] = set(table_files.base_files(table)) - old_files
    assert pq.read_schema(file).field("v").metadata[b"PARQUET:field_id"] == b"7"
    group = pq.read_metadata(file).row_group(0)
    encodings = {name for at in range(group.num_columns) for name in group.column(at).encodings}
    assert not any(name.startswith("DELTA") for name in encodings)
    weir.run("write", table, weir.lines([{"id": 1000, "v": 0}]))
    readers.expect(table, canonical(it | {"v": 0} if it["id"] == 1000 else it for it in expected))


def test_a_rewrite_keeps_the_logged_deletes_of_format_1(weir, readers, tmp_path):
    shutil.unpack_archive(STORED / "deletes-format-1.tar.xz", tmp_path / "released")
    table = tmp_path / "released" / "logs"

    weir.run("alter", table, "--rewrite")

    weir.run("write", table, weir.lines([{"id": key, "ts": 15, "region": "eu"} for key in (1, 2)]))
    expected = [{"id": key, "ts": ts, "region": "eu"} for key, ts in [(2, 15), (3, 10), (4, 5)]]
    readers.expect(table, expected)


def test_dry_runs_and_refusals_change_nothing(weir, table):
    weir.run("write", table, weir.lines([small(1, 1), small(2, 2**40)]), *KEYED)
    state = table_files.visible_state(table)

    dry_run = weir.run("alter", table, "--rename", "version=seen", "--dry-run").stdout
    assert "`version` is renamed to `seen`" in dry_run
    assert "with 2 rows" in dry_run
    assert "Nothing to alter" in weir.run("alter", table, "--key", "id").stderr
    for flags, status, named in [
        ("--type version=int", 1, "key `2`, column `version` holds `1099511627776`"),
        ("--key region --dry-run", 1, "would both have the key `eu`"),
        ("--drop id", 2, "is a key field"),
        ("--type id=text", 2, "`text` is not a type"),
        ("--rename id", 2, "then `=`"),
        ("--dry-run", 2, "required"),
    ]:
        assert named in weir.start("alter", table, *flags.split()).ends_with(status).stderr
    assert table_files.visible_state(table) == state


def test_a_running_job_is_named_and_goes_on(weir, table):
    flags = ("--format", "jsonl", "--commit-every", "100ms", "-o", "write.client.id=orders")
    job = weir.start("write", table, "-", *flags)
    job.feed('{"n": 1}\n')
    job.wait_for(lambda: table_files.commits(table), "a commit")

    refused = weir.start("alter", table, "--rename", "n=m").ends_with(1)

    assert "the job `orders` is writing" in refused.stderr
    job.feed('{"n": 2}\n')
    job.wait_for(lambda: weir.values(table, "n") == [1, 2], "the second row")
