"""What weir registers in a Hive metastore and in Glue, and how it keeps that current."""

import json

import pyarrow as pa
import pytest

from harness.events import events
from harness.loopback import free_port
from harness.rows import META_COLUMNS
from harness.upkeep import MOR_FLAGS, NO_SERVICES, status, version
from harness.weir import options

BASE_FILES = "org.apache.hudi.hadoop.HoodieParquetInputFormat"
MERGING = "org.apache.hudi.hadoop.realtime.HoodieParquetRealtimeInputFormat"
STREAM = ("-", "--format", "jsonl", "--commit-every", "100ms", "--partition-by", "p")


def into(catalog, name):
    return ("--catalog", catalog.address, "--catalog-table", name)


def in_partitions(numbers, value=0):
    return pa.table({"p": numbers, "v": pa.array([value] * len(numbers), pa.int32())})


def test_a_mor_table_gets_the_entries_that_hudi_gives_it(weir, catalog, s3_table, name):
    weir.write(s3_table, version(1), *MOR_FLAGS, *into(catalog, name.upper()))

    assert catalog.tables(name.split(".")[0]) == ["events", "events_ro", "events_rt"]
    columns = [(column, "string") for column in (*META_COLUMNS, "id")]
    columns += [("ts", "bigint"), ("v", "string")]
    for suffix, input_format in {"": MERGING, "_ro": BASE_FILES, "_rt": MERGING}.items():
        entry = catalog.entry(name + suffix)
        assert entry.location == s3_table
        assert entry.input_format == input_format
        assert (entry.columns, entry.partition_keys) == (columns, [("p", "string")])
        assert entry.serde_parameters["hoodie.query.as.ro.table"] == str(suffix == "_ro").lower()
        assert entry.parameters["EXTERNAL"] == "TRUE"
        assert entry.parameters["spark.sql.sources.provider"] == "hudi"
        spark_fields = json.loads(entry.parameters["spark.sql.sources.schema.part.0"])["fields"]
        assert [field["name"] for field in spark_fields] == [*dict(columns), "p"]
        folders = {(value,): f"{entry.location}/{value}" for value in "xy"}
        assert catalog.partitions(name + suffix) == folders
    assert "up to date" in weir.run("sync", s3_table).stderr
    assert status(weir, s3_table)["catalog"]["delay_seconds"] is None


def test_sync_mends_an_entry_and_keeps_what_others_added(weir, catalog, s3_table, name):
    weir.write(s3_table, version(1), "--partition-by", "p")
    planned = weir.run("sync", s3_table, *into(catalog, name), "--dry-run").stdout
    assert "2 new partition(s)" in planned
    assert (catalog.partitions(name), status(weir, s3_table)["catalog"]) == ({}, None)

    weir.run("sync", s3_table, *into(catalog, name))
    catalog.set_parameter(name, "team", "billing")
    catalog.drop_partition(name, "x")
    weir.write(s3_table, version(2, range(1, 2)).append_column("more", [[1.5]]))

    entry = catalog.entry(name)
    assert (entry.columns[-1], entry.parameters["team"]) == (("more", "double"), "billing")
    assert set(catalog.partitions(name)) == {("x",), ("y",)}


def test_an_entry_of_another_table_is_refused_by_name(weir, catalog, s3_table, name):
    weir.write(f"{s3_table}_other", version(1), *into(catalog, name))
    before = catalog.entry(name)

    run = weir.start("write", s3_table, weir.input(version(2)), *MOR_FLAGS, *into(catalog, name))

    message = run.ends_with(1).stderr
    assert f"{name} in " in message
    assert f"points at {before.location}" in message
    assert "all rows are committed" in message
    assert catalog.entry(name) == before
    assert catalog.tables(name.split(".")[0]) == ["events"]
    weir.run("sync", s3_table, "--catalog-table", f"{name}2")
    assert len(catalog.partitions(f"{name}2_rt")) == 2
    weir.start("sync", s3_table, "--catalog-table", name).ends_with(1)
    assert "up to date" in weir.run("sync", s3_table).stderr


def test_entries_that_would_go_stale_are_dropped(weir, catalog, s3_table, name):
    weir.write(s3_table, version(1), "--partition-by", "p", *into(catalog, name), "--iceberg")
    database = name.split(".")[0]

    weir.run("sync", s3_table, "--catalog-table", f"{name}2")
    assert catalog.tables(database) == ["events2", "events2_iceberg"]
    weir.run("sync", s3_table, *options({"iceberg.enabled": "false"}))
    assert catalog.tables(database) == ["events2"]
    weir.run("verify", s3_table)


def test_an_iceberg_entry_that_cannot_be_moved_stays_readable(weir, glue, s3_table, name):
    weir.write(s3_table, version(1), *into(glue, name), "--iceberg", *NO_SERVICES)
    glue.refusal = "AccessDeniedException"

    rows = weir.input(version(2, range(40)))
    weir.start("write", s3_table, rows, "--commit-rows", "1", *NO_SERVICES).ends_with(1)

    published = glue.for_pyiceberg().load_table(f"{name}_iceberg")
    assert len(published.scan().to_arrow()) == len(version(1))


def test_many_partitions_are_added_changed_and_dropped(weir, catalog, s3_table, name):
    flags = ("--partition-by", "p", *into(catalog, name))
    weir.write(s3_table, in_partitions(range(130)), *flags)
    assert set(catalog.partitions(name)) == {(str(number),) for number in range(130)}
    assert "up to date" in weir.run("sync", s3_table).stderr

    weir.write(s3_table, pa.table({"p": [0], "v": [2**40]}))
    assert catalog.entry(name).columns[-1] == ("v", "bigint")
    assert "up to date" in weir.run("sync", s3_table).stderr

    weir.write(
        s3_table, in_partitions([129, 130]), *options({"write.operation": "insert_overwrite_table"})
    )
    assert set(catalog.partitions(name)) == {("129",), ("130",)}
    assert len(weir.read(s3_table)) == 2


def test_only_a_new_partition_costs_a_call(weir, glue, s3_table, name):
    run = weir.start("write", s3_table, *STREAM, *into(glue, name))
    run.feed('{"p": "a", "n": 0}\n')
    run.wait_for(lambda: ("a",) in glue.partitions(name), "the first partition")
    glue.calls.clear()

    for number in (1, 2):
        run.feed(f'{{"p": "a", "n": {number}}}\n')
        run.wait_for(lambda: number in weir.values(s3_table, "n"), "a commit")  # noqa: B023
    run.feed('{"p": "b", "n": 3}\n')
    run.wait_for(lambda: ("b",) in glue.partitions(name), "the second partition")

    assert glue.calls == ["BatchCreatePartition"]


def test_rows_go_on_while_the_catalog_is_down(weir, glue, s3_table, name, monitor):
    glue.refusal = "AccessDeniedException"
    run = weir.start("write", s3_table, *STREAM, *into(glue, name), *monitor.flags)
    for number in (0, 1):
        run.feed(f'{{"p": "p{number}", "n": {number}}}\n')
        run.wait_for(lambda: number in weir.values(s3_table, "n"), "a commit")  # noqa: B023
    run.wait_for(lambda: (monitor.value("weir_sync_delay_seconds") or 0) >= 1, "a delay")
    assert monitor.value("weir_sync_failures_total") >= 1
    assert monitor.health() == 200
    run.wait_for(lambda: status(weir, s3_table)["catalog"]["error"], "the failure's record")
    report = weir.run("status", s3_table).stdout
    assert "behind for" in report
    assert "Allow this role glue:GetTable" in report

    glue.refusal = None
    run.wait_for(lambda: len(glue.partitions(name)) == 2, "the partitions, on a quiet stream")
    run.wait_for(lambda: monitor.value("weir_sync_delay_seconds") == 0, "the delay's end")
    assert status(weir, s3_table)["catalog"]["delay_seconds"] is None

    # The run dies between a commit and its sync, and the next one has nothing to commit.
    glue.refusal = "AccessDeniedException"
    run.feed('{"p": "p2", "n": 2}\n')
    run.wait_for(lambda: 2 in weir.values(s3_table, "n"), "a commit")
    run.kill()
    glue.refusal = None
    run = weir.start("write", s3_table, *STREAM, "--take-over")
    run.wait_for(lambda: len(glue.partitions(name)) == 3, "the partition, after a crash")


def test_a_finite_run_that_could_not_sync_fails_and_can_run_again(weir, metastore, table, name):
    closed = f"thrift://127.0.0.1:{free_port()}"
    command = ("write", table, weir.input(version(1)), "--partition-by", "p")

    run = weir.start(*command, "--catalog", closed, "--catalog-table", name).ends_with(1)
    assert "all rows are committed, but" in run.stderr
    assert "`weir sync` tries again" in run.stderr

    weir.run(*command, "--catalog", f"{closed},{metastore.address}")
    assert len(weir.read(table)) == len(version(1))
    assert len(metastore.partitions(name)) == 2

    weir.run("sync", table, *options({"hive_sync.enabled": "false"}))
    weir.write(table, events(("k", 2, "z", None)))
    assert len(metastore.partitions(name)) == 2


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--catalog", "hive:9083"], "thrift://HOST:PORT"),
        (["--catalog-table", "shop.orders"], "Name one with --catalog"),
        (["--catalog", "thrift://127.0.0.1:1", "--catalog-table", "orders"], "shop.orders"),
        (["--catalog", "thrift://127.0.0.1:1", "--catalog-table", "a.b c"], "letters, digits"),
        (options({"hive_sync.mode": "jdbc"}), "hms"),
    ],
)
def test_a_wrong_catalog_is_refused_before_any_row(weir, table, flags, named):
    assert named.lower() in weir.refusal(table, version(1), *flags, status=2)
    assert not list(table.rglob("*.parquet"))


def test_a_table_that_returns_to_its_catalog_is_compacted_first(weir, glue, s3_table, name):
    flags = ("--type", "mor", "--key", "id", "--partition-by", "p")
    catalog = ("--catalog", "glue", "--catalog-table", name)
    weir.write(s3_table, pa.table({"id": [1], "p": ["a"]}), *flags, *catalog)
    weir.write(s3_table, pa.table({"id": [1], "p": ["b"]}), "-o", "hive_sync.enabled=false")

    assert "until it is compacted" in weir.start("sync", s3_table, *catalog).ends_with(1).stderr

    weir.run("compact", s3_table, "--schedule")
    weir.run("sync", s3_table)
    assert weir.read(s3_table, "--read-optimized") == [{"id": 1, "p": "b"}]
