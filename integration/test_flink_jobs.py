"""Jobs as users write them, on a real cluster. Spark judges their tables."""

import random
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from harness import table_files
from harness.events import flag_deleted
from harness.flink import TASK_MANAGERS, RefusedError, with_clause
from harness.flink_sql import (
    BATCH,
    BUCKETS,
    KEYED_ORDERS,
    MOR,
    ORDERED,
    ORDERS,
    SMALL,
    in_one_job,
    latest,
    numbers,
    orders,
    s3a,
    sink,
    source,
)
from harness.minio import PASSWORD
from harness.rows import canonical, from_arrow
from harness.upkeep import plan_only
from harness.waiting import wait_until

NO_MATERIALIZER = {"table.exec.sink.upsert-materialize": "NONE"}
FROM_NUMBERS = "INSERT INTO sink SELECT n % {}, n, 'r' || CAST(n % 7 % 3 AS STRING) FROM numbers"
COPY = "INSERT INTO sink SELECT * FROM source"
KINDS = {"cow": {}, "mor": MOR, "cow_buckets": BUCKETS, "mor_buckets": MOR | BUCKETS}


def test_an_append_job_on_minio_with_hadoops_options(flink, minio, s3_table, readers, tmp_path):
    options = s3a(minio) | {"hadoop.fs.s3a.connection.maximum": 50, "hive_sync.username": "hive"}
    options |= {"read.streaming.enabled": "true", "changelog.enabled": "false"}
    ddl = sink(s3_table.replace("s3:", "s3a:"), ORDERS, options)

    flink.submit(numbers(6000, 1500), ddl, FROM_NUMBERS.format(10**9)).ends_as("FINISHED")

    copy = minio.download(s3_table, tmp_path / "copy")
    readers.expect(copy, canonical(orders(range(6000))))
    assert len(table_files.commits(copy)) > 1
    assert not table_files.pending(copy)
    for ignored in ("hive_sync.username", "fs.s3a.connection.maximum"):
        assert f"{ignored} has no effect" in flink.log("client")
    assert PASSWORD not in flink.log()
    assert not [f for f in copy.rglob("*") if f.is_file() and PASSWORD.encode() in f.read_bytes()]


@pytest.mark.parametrize("has_services", ["true", "false"])
def test_a_job_syncs_its_catalog_and_iceberg(flink, minio, metastore, s3_table, name, has_services):
    database, table = name.split(".")
    options = {"hive_sync.enable": "true", "hive_sync.metastore.uris": metastore.address}
    options |= {"hive_sync.mode": "hms", "hive_sync.db": database, "hive_sync.table": table}
    options |= {"iceberg.enabled": "true", "hoodie.table.services.enabled": has_services}
    ddl = sink(s3_table, ORDERS, options | s3a(minio))

    flink.submit(numbers(3000, 1500), ddl, FROM_NUMBERS.format(10**9)).ends_as("FINISHED")

    def published():
        catalog = metastore.for_pyiceberg()
        if not catalog.table_exists(f"{name}_iceberg"):
            return None
        scan = catalog.load_table(f"{name}_iceberg").scan()
        return from_arrow(scan.select("id", "version", "region").to_arrow())

    # The job manager's last sync may come just after it has shown the job as finished.
    wait_until(lambda: published() == canonical(orders(range(3000))), "all rows")
    wait_until(lambda: set(metastore.partitions(name)) == {("r0",), ("r1",), ("r2",)}, "partitions")


@pytest.mark.parametrize("version", [9, 6])
def test_a_catalogs_table_has_no_moved_key_in_two_base_files(
    flink, readers, weir, minio, metastore, s3_table, name, tmp_path, version
):
    database, table = name.split(".")
    options = {"hive_sync.enable": "true", "hive_sync.metastore.uris": metastore.address}
    options |= {"hive_sync.db": database, "hive_sync.table": table}
    options |= {"write.table.version": version, "compaction.delta_commits": 2}
    ddl = sink(s3_table, KEYED_ORDERS, MOR | ORDERED | options | s3a(minio))

    flink.submit(numbers(6000, 1000), ddl, FROM_NUMBERS.format(100)).ends_as("FINISHED")

    copy = minio.download(s3_table, tmp_path / "copy")
    readers.expect(copy, latest(orders(range(6000), 100)))
    commits = table_files.commits(copy)
    assert [it for it in commits if it.action == "commit"]
    for commit in commits:
        keys = [it["id"] for it in weir.read(copy, "--read-optimized", "--as-of", commit.instant)]
        assert len(keys) == len(set(keys))


def test_a_key_returns_with_an_older_row_while_a_plan_is_pending(
    flink, readers, weir, minio, metastore, s3_table, name, tmp_path
):
    database, table = name.split(".")
    catalog = {"hive_sync.enable": "true", "hive_sync.metastore.uris": metastore.address}
    catalog |= {"hive_sync.db": database, "hive_sync.table": table}
    ddl = sink(s3_table, KEYED_ORDERS, MOR | ORDERED | catalog | s3a(minio))
    first = "INSERT INTO sink SELECT n, n + 10, 'r0' FROM numbers"
    flink.submit(numbers(3), ddl, first).ends_as("FINISHED")
    moved = {"id": 1, "version": 20, "region": "r1"}
    changes = pa.Table.from_pylist([{"id": 0, "version": None, "region": "r0"}, moved])
    weir.write(s3_table, flag_deleted(changes, 0))
    plan_only(weir, s3_table)

    flink.submit(numbers(1), ddl, FROM_NUMBERS.format(1)).ends_as("FINISHED")

    copy = minio.download(s3_table, tmp_path / "copy")
    readers.expect(copy, latest([*orders([0]), moved, {"id": 2, "version": 12, "region": "r0"}]))
    keys = [it["id"] for it in weir.read(copy, "--read-optimized")]
    assert (keys.count(1), keys.count(2)) == (1, 1)


@pytest.mark.parametrize(("kind", "version"), [("cow", 9), ("mor_buckets", 9), ("mor", 6)])
def test_a_keyed_aggregation(flink, readers, weir, table, kind, version):
    columns = "word STRING, total BIGINT, PRIMARY KEY (word) NOT ENFORCED"
    query = "SELECT 'w' || CAST(n % 100 AS STRING), COUNT(*) FROM numbers GROUP BY n % 100"

    options = {"write.table.version": version, "compaction.delta_commits": 2}
    ddl = sink(table, columns, KINDS[kind] | options, by=None)
    flink.submit(numbers(5000, 2000), ddl, f"INSERT INTO sink {query}").ends_as("FINISHED")

    readers.expect(table, canonical({"word": f"w{n}", "total": 50} for n in range(100)))
    assert table_files.stored_version(table) == version
    weir.run("verify", table)


def test_the_datastream_examples(flink, readers, weir, table):
    flink.run_class("OrdersJob", table)

    last = [{"id": n % 1000, "version": 9, "region": f"r{n % 3}"} for n in range(9000, 10_000)]
    readers.expect(table, canonical(last))

    copy = table.with_name("copy")
    flink.run_class("CopyJob", table, copy)
    readers.expect(copy, weir.read(table))


def test_a_union_keeps_the_order_of_an_input_with_fewer_tasks(flink, weir, table):
    flink.run_class("UnionJob", table)

    assert weir.values(table, "version") == [-1, *range(9000, 10_000)]


def test_a_union_in_sql_keeps_that_order_too(flink, weir, topic, table):
    topic.send(orders(range(10_000), 1000))
    narrow = source(topic, ORDERS, {"scan.bounded.mode": "latest-offset"})
    first = "SELECT -1 - n, n, 'r0' FROM numbers"
    # A limit runs in one task.
    insert = f"INSERT INTO sink {first} UNION ALL (SELECT * FROM source LIMIT 20000)"

    job = flink.submit(numbers(1), narrow, sink(table, KEYED_ORDERS, by=None), insert)

    job.ends_as("FINISHED")
    assert weir.values(table, "version") == [0, *range(9000, 10_000)]


def test_a_batch_union_of_inputs_that_start_at_different_times(flink, weir, table):
    sums = "SELECT 100 + n % 2, SUM(n), 'r1' FROM numbers GROUP BY n % 2"
    insert = f"INSERT INTO sink SELECT n, n, 'r0' FROM numbers UNION ALL {sums}"

    flink.submit(numbers(5), sink(table), insert, settings=BATCH).ends_as("FINISHED")

    found = {row["id"]: row["version"] for row in weir.read(table)}
    assert found == {0: 0, 1: 1, 2: 2, 3: 3, 4: 4, 100: 6, 101: 4}


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (KEYED_ORDERS, BUCKETS),
        (KEYED_ORDERS, {"index.global.enabled": "false"}),
        (ORDERS, {"hoodie.datasource.write.recordkey.field": "id"}),
    ],
    ids=["buckets", "local-keys", "undeclared-key"],
)
def test_shuffled_changes_that_need_their_retractions_are_refused(
    flink, topic, table, columns, options
):
    changes = source(topic, ORDERS, {"format": "debezium-json"})

    join = (
        "SELECT id, version, name FROM source JOIN (VALUES ('a', 'b'), ('c', 'd')) t (code, name)"
    )
    insert = f"INSERT INTO sink {join} ON region = code"

    with pytest.raises(RefusedError, match="upsert-materialize=none and give the table ordering"):
        flink.submit(changes, sink(table, columns, options), insert)


def test_a_tombstone_that_flink_fills_in_blocks_older_rows(flink, weir, topic, table):
    row = {"id": 1, "version": 5, "region": "r0"}
    key, last = b'{"id":1}', {"id": 2, "version": 1, "region": "r0"}
    topic.send([(key, row), (key, None), (key, row | {"version": 3}), (b'{"id":2}', last)])
    settings = {"connector": "upsert-kafka", "topic": topic.name}
    settings |= {"properties.bootstrap.servers": topic.broker.address}
    settings |= {"key.format": "json", "value.format": "json", "scan.bounded.mode": "latest-offset"}
    changes = f"CREATE TABLE source ({KEYED_ORDERS}) {with_clause(settings)}"

    ddl = sink(table, KEYED_ORDERS, MOR | ORDERED)
    filled = {"table.exec.source.cdc-events-duplicate": "true"}

    flink.submit(changes, ddl, COPY, settings=filled).ends_as("FINISHED")

    assert weir.read(table) == [last]


def test_a_retraction_of_version_0_spares_a_later_version(flink, spark, topic, table):
    old, new = ({"id": 1, "version": n, "region": "r0"} for n in (0, 1))
    topic.send([change(None, old), change(None, new), change(old, None)])
    columns = "id BIGINT, version INT, region STRING"
    changes = source(
        topic, columns, {"format": "debezium-json", "scan.bounded.mode": "latest-offset"}
    )
    ddl = sink(table, f"{columns}, PRIMARY KEY (id) NOT ENFORCED", MOR | ORDERED)

    flink.submit(changes, ddl, COPY, settings=NO_MATERIALIZER).ends_as("FINISHED")

    assert spark.read(table) == [new]


def test_a_job_adds_its_new_column_and_keeps_the_one_that_it_lacks(flink, spark, weir, table):
    stored = [{"id": n, "version": 0, "note": f"note {n}"} for n in range(4)]
    keyed = ("--type", "mor", "--key", "id", "--order-by", "version")
    weir.run("write", table, weir.lines(stored), *keyed)
    columns = "id BIGINT, version BIGINT, price BIGINT, PRIMARY KEY (id) NOT ENFORCED"
    upserts = "INSERT INTO sink SELECT n + 2, 1, 10 * n FROM numbers"

    flink.submit(numbers(3), sink(table, columns, MOR | ORDERED, by=None), upserts).ends_as(
        "FINISHED"
    )

    assert spark.read(table) == canonical(
        [
            {"id": 0, "version": 0, "note": "note 0", "price": None},
            {"id": 1, "version": 0, "note": "note 1", "price": None},
            {"id": 2, "version": 1, "note": "note 2", "price": 0},
            {"id": 3, "version": 1, "note": "note 3", "price": 10},
            {"id": 4, "version": 1, "note": None, "price": 20},
        ]
    )


def test_batch_jobs_upsert_and_overwrite(flink, readers, table):
    ddl = sink(f"file:{table}", KEYED_ORDERS, MOR | ORDERED | {"compaction.delta_commits": 2})
    rows = latest(orders(range(3000), 500))
    for count in (1000, 3000):
        load = flink.submit(numbers(count), ddl, FROM_NUMBERS.format(500), settings=BATCH)
        load.ends_as("FINISHED")
    readers.expect(table, rows)
    # The second job ended with a pass of the services.
    assert [it.action for it in table_files.commits(table)] == [*["deltacommit"] * 2, "commit"]

    one = "INSERT OVERWRITE sink PARTITION (region = 'r0') VALUES (900, 1)"
    flink.submit(ddl, one, settings=BATCH).ends_as("FINISHED")
    kept = [row for row in rows if row["region"] != "r0"]
    readers.expect(table, canonical([*kept, {"id": 900, "version": 1, "region": "r0"}]))

    whole = "INSERT OVERWRITE sink VALUES (1, 1, 'r1')"
    flink.submit(ddl, whole, settings=BATCH).ends_as("FINISHED")
    readers.expect(table, [{"id": 1, "region": "r1", "version": 1}])


NOON = datetime(2024, 2, 29, 12, 0, 1, 123456)
TYPES = [
    ("BOOLEAN", "TRUE", True),
    ("TINYINT", "-128", -128),
    ("SMALLINT", "32767", 32767),
    ("INT", "-7", -7),
    ("FLOAT", "1.5", 1.5),
    ("DOUBLE", "0.1", 0.1),
    ("DECIMAL(10, 2)", "-12.34", Decimal("-12.34")),
    ("DECIMAL(38, 9)", "'-12345678901234567890.5'", Decimal("-12345678901234567890.5")),
    ("CHAR(2)", "'ab'", "ab"),
    ("STRING", f"'{'São 😀' * 100}'", "São 😀" * 100),
    ("BYTES", "x'00ff'", b"\0\xff"),
    ("BINARY(1)", "x'01'", b"\1"),
    ("DATE", "DATE '1969-12-31'", date(1969, 12, 31)),
    ("TIMESTAMP(3)", "'1969-12-31 23:59:59.5'", datetime(1969, 12, 31, 23, 59, 59, 500000)),
    ("TIMESTAMP(6)", f"TIMESTAMP '{NOON}'", NOON),
    ("TIMESTAMP_LTZ(6)", f"TIMESTAMP '{NOON}'", NOON),
    ("ARRAY<ARRAY<INT>>", "ARRAY[ARRAY[1, CAST(NULL AS INT)], ARRAY[2]]", [[1, None], [2]]),
    ("MAP<STRING, ROW<x DOUBLE>>", "MAP['a', ROW(1.5)]", {"a": {"x": 1.5}}),
    ("ROW<s STRING, l ARRAY<INT>>", "ROW('x', ARRAY[1, 2])", {"s": "x", "l": [1, 2]}),
]  # fmt: skip


def test_every_type_and_its_null(flink, readers, table):
    columns = ", ".join(f"c{at} {type_}" for at, (type_, _, _) in enumerate(TYPES))
    columns = f"n BIGINT, {columns}, bag MULTISET<STRING>, PRIMARY KEY (n) NOT ENFORCED"
    values = ", ".join(f"CAST({text} AS {type_})" for type_, text, _ in TYPES)
    nulls = ", ".join(f"CAST(NULL AS {type_})" for type_, _, _ in TYPES)
    both = f"(SELECT TRUE, {values} UNION ALL SELECT FALSE, {nulls})"
    names = ", ".join(f"c{at}" for at in range(len(TYPES)))
    bags = "(SELECT n, COLLECT(CAST(n AS STRING)) AS bag FROM numbers GROUP BY n)"
    query = (
        f"SELECT n, {names}, bag FROM {bags} JOIN {both} AS t (has, {names}) ON has = (n % 3 > 0)"
    )
    settings = BATCH | {"table.local-time-zone": "UTC"}

    ddl = sink(table, columns, BUCKETS, by=None)
    flink.submit(numbers(9000), ddl, f"INSERT INTO sink {query}", settings=settings).ends_as(
        "FINISHED"
    )

    def row(n):
        values = {f"c{at}": value if n % 3 else None for at, (_, _, value) in enumerate(TYPES)}
        return {"n": n, "bag": {str(n): 1}, **values}

    readers.expect(table, canonical(map(row, range(9000))))

    copy = table.with_name("copy")
    tables = sink(table, columns, by=None, name="source"), sink(copy, columns, by=None)
    flink.submit(*tables, COPY, settings=settings).ends_as("FINISHED")
    readers.expect(copy, canonical(map(row, range(9000))))


@pytest.mark.parametrize(
    ("column", "options", "settings", "named"),
    [
        ("t TIME", {}, {}, ["`t` has type TIME(0)"]),
        ("r ROW<t TIMESTAMP(9)>", {}, {}, ["`r.t` has type TIMESTAMP(9)"]),
        ("m MAP<INT, INT>", {}, {}, ["`m` has type MAP<INT, INT>"]),
        ("v INT", {"ordering.fields": "ts"}, {}, ["ordering.fields", "`ts`"]),
        ("v INT", {"path": "hdfs://127.0.0.1/t"}, {}, ["`hdfs://`"]),
        ("v INT", {"path": "lake/t"}, {}, ["absolute path"]),
        ("v INT", {}, {"execution.checkpointing.unaligned.enabled": "true"}, ["aligned barriers"]),
        ("v INT", {"write.operation": "insert_overwrite"}, {}, ["runtime-mode=BATCH"]),
        (
            "v INT",
            {
                "write.task": 2,
                "changelog.enabled": "true",
                "hoodie.write.lock.provider": "ZookeeperBasedLockProvider",
                "hadoop.fs.s3a.encryption.algorithm": "SSE-KMS",
            },
            {},
            ["mean write.tasks", "changelog.enabled is", "lock.provider is", "algorithm is not"],
        ),
    ],
)
def test_what_cannot_work_fails_when_planned(flink, table, column, options, settings, named):
    ddl = sink(table, f"id INT, {column}, PRIMARY KEY (id) NOT ENFORCED", options, by=None)

    with pytest.raises(RefusedError) as refusal:
        flink.submit(ddl, "INSERT INTO sink (id) VALUES (1)", settings=settings)

    assert [part for part in named if part not in str(refusal.value)] == []
    assert not table.exists()


def test_a_panic_becomes_an_exception(flink):
    with pytest.raises(RefusedError, match=r"(?s)WeirException.*Java uses only open parts"):
        flink.submit("PANIC")


def test_too_little_managed_memory_names_the_setting(flink, tmp_path):
    sinks = [sink(tmp_path / name, name=name) for name in "abcd"]
    inserts = [f"INSERT INTO {name} SELECT n, n, 'r' FROM numbers" for name in "abcd"]

    job = flink.submit(numbers(10), *sinks, in_one_job(*inserts)).ends_as("FAILED")

    assert "Raise taskmanager.memory.managed.size" in job.failures


def test_a_table_that_hashes_a_column_takes_no_plain_values(flink, weir, table, monkeypatch):
    monkeypatch.setenv("WEIR_HASH_KEY", "only-for-tests")
    weir.write(table, pa.Table.from_pylist(orders(range(3))), "--hash-columns", "region")
    insert = "INSERT INTO sink SELECT n, n, SHA256('r') FROM numbers"

    def start(options):
        ddl = sink(table, ORDERS, options, by=None)
        return flink.submit(numbers(5), ddl, insert, settings=BATCH)

    assert "drops or hashes `region`" in start({}).ends_as("FAILED").failures
    assert len(weir.read(table)) == 3
    start({"write.transforms.applied": "true"}).ends_as("FINISHED")
    assert len(weir.read(table)) == 8


def change(before, after):
    return {"before": before, "after": after, "op": "u" if before and after else "dc"[not before]}


def histories(seed, keys=300):
    """Each key's versions, which end with None where it is deleted."""
    choose = random.Random(seed)
    for key in range(keys):
        regions = choose.choices("012", k=choose.randint(1, 6))
        versions = [{"id": key, "version": n, "region": f"r{it}"} for n, it in enumerate(regions)]
        yield [*versions, *[None] * (key % 3 == 0)]


def test_a_reshuffling_join_needs_no_materializer(flink, spark, topic, tmp_path):
    keys = list(histories(1))
    steps = [list(zip([None, *versions], versions, strict=False)) for versions in keys]
    topic.send(change(*key[n]) for n in range(7) for key in steps if n < len(key))
    changes = {"format": "debezium-json", "scan.bounded.mode": "latest-offset"}
    regions = "(VALUES ('r0', 'north'), ('r1', 'south'), ('r2', 'west')) AS known (code, name)"
    join = f"SELECT id, version, name FROM source JOIN {regions} ON region = code"

    def run(settings, **tables):
        sinks = [sink(tmp_path / it, KEYED_ORDERS, SMALL | tables[it], name=it) for it in tables]
        inserts = in_one_job(*(f"INSERT INTO {name} {join}" for name in tables))
        job = flink.submit(source(topic, ORDERS, changes), *sinks, inserts, settings=settings)
        return " ".join(job.ends_as("FINISHED").parallelism)

    assert "SinkMaterializer" in run({}, reference={}, ordered=MOR | ORDERED)
    assert "SinkMaterializer" not in run(
        NO_MATERIALIZER, state=MOR | ORDERED, bucketed=BUCKETS | ORDERED
    )

    names = {"r0": "north", "r1": "south", "r2": "west"}
    rows = canonical(it[-1] | {"region": names[it[-1]["region"]]} for it in keys if it[-1])
    for name in ("reference", "ordered", "state", "bucketed"):
        assert spark.read(tmp_path / name) == rows, name
    assert "Raise taskmanager.memory.task.off-heap.size" in flink.log(*TASK_MANAGERS)


def test_any_order_of_versions_gives_the_table_of_flinks_materializer(
    flink, spark, weir, topic, tmp_path
):
    """Each retraction follows its row, and nothing else is in order, across many commits."""
    keys, choose, timed = list(histories(2)), random.Random(3), []
    for versions in keys:
        for at, row in enumerate(filter(None, versions)):
            comes, goes = sorted((choose.random(), choose.random()))
            timed.append((comes, change(None, row)))
            timed += [(goes, change(row, None))] * (at + 1 < len(versions))
    events = [event for _, event in sorted(timed, key=lambda it: it[0])]
    often = SMALL | ORDERED | {"write.tasks": 1, "compaction.delta_commits": 3}

    def start(settings, tables):
        sinks = [sink(tmp_path / it, KEYED_ORDERS, tables[it], name=it) for it in tables]
        inserts = in_one_job(*(f"INSERT INTO {name} SELECT * FROM source" for name in tables))
        changes = source(topic, ORDERS, {"format": "debezium-json"})
        return flink.submit(
            changes, *sinks, inserts, settings=settings | {"parallelism.default": 1}
        )

    jobs = [
        start(NO_MATERIALIZER, {name: often | kind for name, kind in KINDS.items()}),
        start({"table.exec.sink.upsert-materialize": "FORCE"}, {"reference": {}, "own": often}),
    ]
    for first in range(0, len(events), 250):
        topic.send(events[first : first + 250])
        jobs[0].wait_for_checkpoints(2)
    topic.send([change(None, last := {"id": -1, "version": 1, "region": "r0"})])

    rows = canonical([last, *(versions[-1] for versions in keys if versions[-1])])
    for name in ("reference", "own", *KINDS):
        wait_until(
            lambda name=name: -1 in weir.values(tmp_path / name, "id"), f"all rows in {name}"
        )
    for job in jobs:
        job.stop_with_savepoint()
    for name in ("reference", "own", *KINDS):
        assert spark.read(tmp_path / name) == rows, name


def test_a_late_update_deletes_nothing_and_a_moved_row_leaves(flink, spark, topic, table):
    def row(key, version, region="r0"):
        return {"id": key, "version": version, "region": region}

    firsts = [change(None, row(key, 5)) for key in range(3)]
    topic.send([*firsts, change(row(0, 5), row(0, 3)), change(row(1, 5), row(1, 6, "r1"))])
    topic.send([change(row(2, 5), row(9, 6))])
    changes = source(
        topic, ORDERS, {"format": "debezium-json", "scan.bounded.mode": "latest-offset"}
    )
    key = {"hoodie.datasource.write.recordkey.field": "id"}

    flink.submit(changes, sink(table, ORDERS, key | BUCKETS | ORDERED), COPY).ends_as("FINISHED")

    assert spark.read(table) == canonical([row(0, 5), row(1, 6, "r1"), row(9, 6)])


def test_services_run_on_task_managers_and_metrics_reach_flink(flink, readers, weir, topic, table):
    sizes = {"write.tasks": 4, "write.bucket_assign.tasks": 1, "compaction.tasks": 3}
    ddl = sink(table, KEYED_ORDERS, MOR | ORDERED | sizes | {"compaction.delta_commits": 2})
    job, sent = flink.submit(source(topic), ddl, COPY), []

    def has_shared_a_plan():
        sent.extend(more := orders(range(len(sent), len(sent) + 200), 300))
        topic.send(more)
        job.wait_for_checkpoints(1)
        assert flink.native_threads("jobmanager").count("weir-service") == 0
        return job.metric("weir-services", "weir_assisted_files_total") > 0

    job.wait_for(has_shared_a_plan, "a compaction on several workers")
    job.wait_for(lambda: weir.read(table) == latest(sent), "all rows")

    planned = {name.split()[0]: tasks for name, tasks in job.parallelism.items()}
    assert [planned[f"weir-{it}"] for it in ("write", "assign", "services")] == [4, 1, 3]
    job.wait_for(lambda: job.metric("weir-assign", "weir_index_keys") == 300, "the index's metrics")
    assert job.metric("weir-write", "weir_task_rows_total") >= 300
    assert job.coordinator_metrics()["weir_commits_total"] >= 2
    job.wait_for_checkpoints(2)
    commits = [it for it in table_files.commits(table) if it.action == "deltacommit"]
    job.stop_with_savepoint(drain=True)
    assert [it for it in table_files.commits(table) if it.action == "deltacommit"] == commits
    assert not table_files.pending(table)
    readers.expect(table, latest(sent))
    weir.run("verify", table)


def test_an_offline_compactor_runs_the_jobs_plans(flink, readers, weir, table):
    plans = {"compaction.async.enabled": "false", "compaction.delta_commits": 2}
    ddl = sink(table, KEYED_ORDERS, MOR | ORDERED | plans)
    job = flink.submit(numbers(6000, 1000), ddl, FROM_NUMBERS.format(500))

    def compactions(state):
        timeline = table_files.timeline(table) if (table / ".hoodie/timeline").exists() else []
        return [
            it for it in timeline if it.action in ("commit", "compaction") and it.state == state
        ]

    job.wait_for(lambda: compactions("requested"), "a plan")
    assert not compactions("completed")
    service = weir.start("compact", table, "--service", "--min-compaction-interval-seconds", "1")
    job.ends_as("FINISHED")
    service.wait_for(lambda: compactions("completed") and not table_files.pending(table), "its end")
    readers.expect(table, latest(orders(range(6000), 500)))


def test_the_rate_limit_is_the_jobs_total(flink, weir, table):
    ddl = sink(table, ORDERS, {"write.rate.limit": 200})
    job = flink.submit(numbers(1500), ddl, FROM_NUMBERS.format(10**9)).ends_as("FINISHED")

    # Three tasks with a limit each would need a third of this.
    assert job.seconds >= 1500 / 200 - 1
    assert weir.read(table) == canonical(orders(range(1500)))
