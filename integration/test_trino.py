"""Trino and pyiceberg read the tables that weir registers, through every change of their lives.

Trino's Hudi connector reads only base files, but looks up the commit of each log that it lists. It
fails if that takes it to the history, since it gives Hudi's library no reader for Parquet.
"""

import time
from datetime import date, datetime, timezone
from decimal import Decimal
from random import Random

import pyarrow as pa
import pytest

from harness import hudi_rs
from harness.events import FLAGS, events, events_model, flag_deleted
from harness.model import Model
from harness.object_store import path_of
from harness.rows import META_COLUMNS, canonical, from_arrow
from harness.trino import QueryError
from harness.upkeep import MOR_FLAGS, NO_SERVICES, plan_only, version
from harness.weir import options

# By default files stay for 15 minutes, and their commits with them.
SHORT_RETENTION = options(
    {"clean.retain_commits": 3, "archive.min_commits": 4, "archive.max_commits": 5}
)
KINDS = {"append-only": ("--partition-by", "p"), "cow": ("--type", "cow", *FLAGS), "mor": MOR_FLAGS}
on_the_metastore = pytest.mark.parametrize("catalog", ["metastore"], indirect=True)


class Engines:
    """The readers of one registered table."""

    def __init__(self, trino, catalog, name):
        self._trino, self._catalog, self._name = trino, catalog, name
        self.flags = ("--catalog", catalog.address, "--catalog-table", name)

    def _select(self, connector, suffix, columns, condition):
        source = f"{self._trino.catalog(self._catalog, connector)}.{self._name}{suffix}"
        return without_meta(self._trino.sql(f"SELECT {columns} FROM {source} WHERE {condition}"))

    def by_hudi(self, columns="*", condition="true", suffix=""):
        return self._select("hudi", suffix, columns, condition)

    def by_iceberg(self, columns="*", condition="true"):
        return self._select("iceberg", "_iceberg", columns, condition)

    def by_pyiceberg(self):
        table = self._catalog.for_pyiceberg().load_table(f"{self._name}_iceberg")
        return without_meta(from_arrow(table.scan().to_arrow()))

    def drop_iceberg_entry(self):
        in_trino = self._trino.catalog(self._catalog, "iceberg")
        self._trino.sql(f"DROP TABLE {in_trino}.{self._name}_iceberg")

    def expect(self, rows, when):
        assert self.by_hudi() == rows, when
        assert self.by_iceberg() == rows, when
        assert self.by_pyiceberg() == rows, when


def without_meta(rows):
    return canonical({key: row[key] for key in row if key not in META_COLUMNS} for row in rows)


@pytest.fixture
def engines(trino, catalog, name):
    return Engines(trino, catalog, name)


def changes(number):
    """The first commit fills every bucket. Each later one updates, inserts and deletes."""
    if number == 1:
        return version(number, range(48))
    return flag_deleted(version(number, range(number, number + 48, 3)), 0)


class Life:
    """Follows a table's timeline, of which archival leaves only the end."""

    def __init__(self, weir, table):
        self._weir, self._table = weir, table
        self._all, self._active = set(), set()

    def observe(self):
        self._active = set(self._weir.timeline(self._table))
        self._all |= self._active

    def count(self, action):
        return sum(instant.action == action for instant in self._all)

    def archived(self, action):
        return sum(instant.action == action for instant in self._all - self._active)


@pytest.mark.parametrize("kind", KINDS)
def test_engines_follow_a_table_that_no_one_tends(weir, engines, s3_table, kind):
    model = Model() if kind == "append-only" else events_model()
    upkeep = options({"compaction.delta_commits": 2, "clustering.delta_commits": 2})

    def write(*commits, flags=()):
        inputs, size = map(weir.input, commits), ("--commit-rows", "12")
        weir.run("write", s3_table, *inputs, *KINDS[kind], *size, *upkeep, *flags)
        for rows in commits:
            model.write(rows)
        if kind == "mor":
            weir.run("compact", s3_table, "--schedule")

    # Nothing rewrites these rows, so their base files outlive their commit.
    resting = version(0, range(8)).set_column(2, "p", [["z"] * 8])
    write(resting, version(1), flags=(*engines.flags, "--iceberg", *SHORT_RETENTION))
    engines.expect(model.rows(), "at first")

    early = weir.timeline(s3_table)[0]
    for number in range(2, 6):
        write(version(number) if kind == "append-only" else changes(number))
    timeline = weir.timeline(s3_table)
    assert early not in timeline
    service = {"append-only": "replacecommit", "cow": "clean", "mor": "commit"}[kind]
    assert service in {instant.action for instant in timeline}
    engines.expect(model.rows(), "after the services")

    new_rows = events(("k1", 7, "x", "changed"), ("k99", 7, "new one", "added"))
    write(new_rows.append_column("n", pa.array([1, None], pa.int32())))
    engines.expect(model.rows(), "with a new column and a new partition")
    in_new_partition = [row for row in model.rows() if row["p"] == "new one"]
    assert engines.by_hudi(condition="p = 'new one'") == in_new_partition
    assert engines.by_iceberg(condition="p = 'new one' AND ts > 6") == in_new_partition

    weir.run("alter", s3_table, "--rename", "v=text", "--type", "n=long")
    renamed = canonical({"text": row.pop("v")} | row for row in model.rows())
    engines.expect(renamed, "after a rename")
    weir.run("alter", s3_table, "--drop", "text")
    remaining = canonical({key: row[key] for key in row if key != "text"} for row in renamed)
    engines.expect(remaining, "after a drop")
    if kind == "mor":
        assert engines.by_hudi(suffix="_ro") == engines.by_hudi(suffix="_rt") == remaining


@on_the_metastore
@pytest.mark.parametrize("table_version", ["9", "6"])
def test_a_key_that_changes_its_file_group_shows_once(
    weir, engines, s3_table, minio, spark, tmp_path, table_version
):
    """With the default index, a key gets another group when it moves, or returns after a delete."""
    model = Model(key=["id"], order_by=["ts"])
    flags = ("--type", "mor", "--key", "id", "--order-by", "ts", "--partition-by", "p")
    flags += ("--table-version", table_version, *engines.flags)

    def write(rows, *more):
        weir.write(s3_table, rows, *flags, *more)
        model.write(rows)

    write(version(1, range(4)))
    compacted = model.rows()
    assert engines.by_hudi() == compacted, "at first"

    write(events(("k0", 2, "new", "moved")))
    assert engines.by_hudi() == compacted, "after a move"
    write(flag_deleted(events(("k1", None, "y", None)), 0))
    write(events(("k1", 3, "newer", "returned")))
    assert engines.by_hudi() == compacted, "after a return"

    copy = minio.download(s3_table, tmp_path / "copy")
    assert spark.read(copy) == hudi_rs.read(copy) == weir.read(s3_table) == model.rows()
    weir.run("verify", s3_table)

    plan_only(weir, s3_table)
    planned = model.rows()
    only_plans = options({"compaction.delta_commits": 1, "compaction.async.enabled": "false"})
    write(events(("k2", 4, "newest", "moved out of a planned group")), *only_plans)
    plan_only(weir, s3_table)
    weir.run("compact", s3_table)
    assert engines.by_hudi() == planned, "after a move beside a plan"
    weir.run("compact", s3_table, "--schedule", "--compaction-target-io", "0.001")
    assert engines.by_hudi() == model.rows(), "after a plan with little room"

    # The return of k2 with an older row gives its group a new base file. By then k3 has joined
    # that group, and k0 has left it.
    write(events(("k0", 5, "newest", "moved")))
    weir.run("compact", s3_table, "--schedule")
    compacted = {row["id"]: row for row in model.rows()}
    untended = options({"hoodie.table.services.enabled": "false"})
    write(events(("k3", 5, "newest", "moved"), ("k0", 6, "new", "moved away")), *untended)
    write(flag_deleted(events(("k2", None, "newest", None)), 0), *untended)
    write(events(("k2", 1, "newest", "older")), *untended)
    compacted |= {row["id"]: row for row in model.rows() if row["id"] == "k2"}
    assert engines.by_hudi() == canonical(compacted.values()), "after an older row"
    copy = minio.download(s3_table, tmp_path / "later")
    assert spark.read(copy) == hudi_rs.read(copy) == weir.read(s3_table) == model.rows()
    weir.run("verify", s3_table)
    weir.run("compact", s3_table, "--schedule")
    assert engines.by_hudi() == model.rows(), "at the end"


def test_dropping_the_iceberg_entry_in_trino_loses_nothing(weir, engines, s3_table):
    weir.write(s3_table, version(1), *engines.flags, "--iceberg")

    engines.drop_iceberg_entry()

    weir.run("verify", s3_table)
    weir.write(s3_table, version(2))
    engines.expect(from_arrow(pa.concat_tables([version(1), version(2)])), "after the drop")


@on_the_metastore
def test_types_and_a_new_nested_field_reach_trino(weir, engines, s3_table):
    at = datetime(2031, 3, 4, 5, 6, 7, 89_000)
    row = {"Flag": True, "price": Decimal("-1.50"), "day": date(1965, 3, 4), "raw": b"\x00"}
    row |= {"local": at, "instant": at.replace(tzinfo=timezone.utc), "tags": ["a", None]}
    for point in ({"x": 1}, {"x": 2, "label": "two"}):
        rows = pa.Table.from_pylist([row | {"Point": point, "last": 0.5}])
        weir.write(s3_table, rows, *engines.flags, "--iceberg")

    shown = {"flag": True, "price": "-1.50", "day": "1965-03-04", "raw": "AA==", "last": 0.5}
    shown |= {"tags": ["a", None], "t": "2031-03-04 05:06:07.089", "u": "2031-03-04 05:06:07.089"}
    expected = canonical(shown | {"x": x, "label": it} for x, it in [(1, None), (2, "two")])
    columns = "flag, price, day, raw, last, tags, point.x, point.label"
    columns += ", CAST(local AS timestamp(3)) t, CAST(instant AS timestamp(3)) u"
    assert engines.by_hudi(columns) == engines.by_iceberg(columns) == expected


@on_the_metastore
def test_pages_that_are_compressed_without_matches_reach_trino(weir, engines, s3_table):
    """zstd only counts the bytes of such scattered numbers, and Trino has a decoder of its own."""
    numbers = Random(1).sample(range(1 << 40), 50_000)
    weir.write(s3_table, pa.table({"n": numbers}), *engines.flags, "--iceberg")
    total = "sum(n) AS total"
    assert engines.by_hudi(total) == engines.by_iceberg(total) == [{"total": sum(numbers)}]


@pytest.mark.parametrize(
    ("partitioning", "values", "shown"),
    [
        ("p", ["a/b=c%2F: é", "plain"], ["a/b=c%2F: é", "plain"]),
        ("p,n", [date(1965, 3, 4), date(2031, 3, 4)], ["1965-03-04", "2031-03-04"]),
        ("day(p)", [datetime(2031, 3, 4, 5), datetime(2031, 3, 5)], None),
    ],
    ids=["text", "date-and-number", "day-of-a-time"],
)
def test_partition_values_reach_trino(weir, engines, s3_table, partitioning, values, shown):
    rows = pa.table({"n": [-1, 2], "p": values, "v": ["one", "two"]})
    escaped = options({"hoodie.datasource.write.partitionpath.urlencode": str(bool(shown)).lower()})
    flags = ("--partition-by", partitioning, *escaped, *engines.flags, "--iceberg")
    weir.write(s3_table, rows, *flags)

    texts = shown or [f"{value}.000" for value in values]
    column = "p" if shown else "CAST(p AS timestamp(3))"
    for number, text in zip([-1, 2], texts, strict=True):
        query = (f"n, {column} p", f"CAST({column} AS varchar) = '{text}' AND n = {number}")
        assert engines.by_hudi(*query) == engines.by_iceberg(*query) == [{"n": number, "p": text}]


@on_the_metastore
def test_null_and_empty_partition_values_reach_icebergs_readers(weir, engines, s3_table):
    model = Model()
    for values in ([None, "x"], [None, ""], [""]):
        rows = pa.table({"n": range(len(values)), "p": pa.array(values, pa.string())})
        weir.write(s3_table, rows, "--partition-by", "p", *engines.flags, "--iceberg")
        model.write(rows)

    assert engines.by_iceberg() == engines.by_pyiceberg() == model.rows()
    assert engines.by_iceberg(condition="p IS NULL") == [{"n": 0, "p": None}] * 2


@pytest.mark.wide
@on_the_metastore
def test_trino_reads_a_mor_table_that_is_seldom_compacted(weir, engines, s3_table):
    seldom = options({"compaction.delta_commits": 25})
    flags = (*MOR_FLAGS, *SHORT_RETENTION, *seldom)
    # These are the commits after which Trino reads, and how many must be archived by then. Right
    # after a compaction the logs that it replaced are still in storage, and Trino lists them too.
    points = {1: 0, 12: 1, 24: 1, 25: 1, 26: 1, 32: 25, 49: 25, 50: 25, 51: 25, 57: 50}
    model, life = events_model(), Life(weir, s3_table)
    for number in range(1, max(points) + 1):
        weir.write(s3_table, changes(number), *flags)
        if number == 1:
            weir.run("sync", s3_table, *engines.flags)
        model.write(changes(number))
        life.observe()
        assert life.count("commit") == number // 25
        if number == 1 or number % 25 == 0:
            compacted = model.rows()
        if number in points:
            assert engines.by_hudi() == compacted, f"after commit {number}"
            assert life.archived("deltacommit") >= points[number], f"after commit {number}"
    assert weir.read(s3_table) == model.rows() != compacted


@on_the_metastore
def test_trino_fails_on_a_log_whose_commit_is_archived(weir, engines, s3_table):
    """Once a release of Trino reads this table, logs need no longer hold archival back."""
    never_compacted = options({"compaction.schedule.enabled": "false"})
    for number in range(1, 9):
        weir.write(s3_table, changes(number), *MOR_FLAGS, *SHORT_RETENTION, *never_compacted)
    weir.run("sync", s3_table, *engines.flags)

    def read_until_it_fails():
        # Trino sometimes loses its own error, and then answers with no rows.
        for _ in range(50):
            assert engines.by_hudi() == []

    with pytest.raises(QueryError, match="does not support Parquet file reader"):
        read_until_it_fails()


@on_the_metastore
def test_version_6_after_hundreds_of_commits(weir, engines, s3_table):
    model = events_model()
    rows = pa.concat_tables(version(ts, range(ts % 6, ts % 6 + 2)) for ts in range(200))
    flags = ("--table-version", "6", "--iceberg", *engines.flags, *SHORT_RETENTION)
    weir.write(s3_table, rows, *MOR_FLAGS, *flags, "--commit-rows", "2")
    model.write(rows)
    weir.run("compact", s3_table, "--schedule")
    weir.write(s3_table, version(200, range(3)), *NO_SERVICES)
    plan_only(weir, s3_table)
    weir.write(s3_table, version(201, range(3)), *NO_SERVICES)
    engines.expect(model.rows(), "of the base files")


@on_the_metastore
def test_a_table_that_is_deleted_and_made_again_shows_its_new_rows(weir, engines, s3_table, minio):
    for ts in (1, 2):
        weir.write(s3_table, version(ts), *FLAGS, *engines.flags, "--iceberg")
        assert {row["ts"] for row in engines.by_iceberg()} == {ts}
        minio.files.delete_dir(path_of(s3_table))
        # Version numbers tell tables apart whose first commits lie 2 s apart.
        time.sleep(2)
