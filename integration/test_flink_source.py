"""Flink reads tables, on a real cluster."""

import json
import re
import shutil
import time
from datetime import date, datetime, timezone

import pyarrow as pa
import pytest

from harness.flink import TASK_MANAGERS, RefusedError, with_clause
from harness.flink_mirror import Mirrors
from harness.flink_sql import (
    BATCH,
    FOLLOWING,
    FROM_START,
    KEYED_ORDERS,
    ORDERS,
    RESTARTS,
    in_one_job,
    latest,
    orders,
    s3a,
    sink,
)
from harness.matrix import usually
from harness.minio import PASSWORD
from harness.rows import DELETE_FLAG, canonical
from harness.upkeep import NO_SERVICES
from harness.waiting import wait_until
from harness.weir import options

KEYED = ("--type", "mor", "--key", "id", "--order-by", "version")
COPY = "INSERT INTO sink SELECT * FROM t"
UNMANAGED = {"write.buffer.memory.type": "ON_HEAP"}


def rows(numbers, keys=10**9):
    return pa.Table.from_pylist(orders(numbers, keys))


def source(table, more=None, columns=KEYED_ORDERS):
    return sink(table, columns, more, by=None, name="t")


def hinted(settings):
    return f"t /*+ OPTIONS{with_clause(settings).removeprefix('WITH ')} */"


def select(flink, folder, ddl, columns, *queries, settings=None):
    """Runs the queries in one batch job, and returns the rows of each as Flink writes them."""
    folders = [folder / f"result{number}" for number in range(len(queries))]
    sinks = [
        f"CREATE TABLE {it.name} ({columns}) "
        + with_clause({"connector": "filesystem", "path": it, "format": "json"})
        for it in folders
    ]
    inserts = (f"INSERT INTO {it.name} {query}" for it, query in zip(folders, queries, strict=True))
    job = flink.submit(ddl, *sinks, in_one_job(*inserts), settings=BATCH | (settings or {}))
    job.ends_as("FINISHED")
    lines = ("".join(file.read_text() for file in it.glob("part-*")) for it in folders)
    return [canonical(map(json.loads, it.splitlines())) for it in lines]


@pytest.mark.parametrize("index", usually(["state", "buckets"], "state"))
def test_a_copy_stays_equal_through_a_killed_task_manager(flink, spark, weir, tmp_path, index):
    flags = ("--partition-by", "region") if index == "state" else ("--buckets", "4")
    mirrors = Mirrors(flink, weir, tmp_path, *flags)
    with mirrors.writing():
        job = mirrors.start(RESTARTS)
        mirrors.wait_for_changes(job)
        flink.kill(TASK_MANAGERS[1])
        flink.start()
        job.wait_for(lambda: job.count("restored"), "a restore")
        mirrors.wait_for_changes(job)
    mirrors.finish(job, spark)
    assert "weir-read reserves" in flink.log(*TASK_MANAGERS)
    assert "ChangelogNormalize" not in "".join(job.parallelism)


def test_batch_queries_on_minio(flink, minio, weir, s3_table, tmp_path):
    writes = [range(100), range(100, 130), range(150, 170), range(180, 190)]
    for numbers in writes:
        weir.write(s3_table, rows(numbers, 100), *KEYED, "--buckets", "4", *NO_SERVICES)
    commits = [it.instant for it in weir.timeline(s3_table)]
    start, end = {"read.start-commit": commits[1]}, {"read.end-commit": commits[2]}
    tables = ["t", hinted({"hoodie.datasource.query.type": "read_optimized"})]
    tables += [hinted(end), hinted(start), hinted(start | end)]
    ddl = source(s3_table.replace("s3:", "s3a:"), s3a(minio) | UNMANAGED)

    found = select(flink, tmp_path, ddl, ORDERS, *(f"SELECT * FROM {it}" for it in tables))

    parts = [writes, writes[:1], writes[:3], writes[1:], writes[1:3]]
    assert found == [latest(orders([n for it in part for n in it], 100)) for part in parts]
    assert PASSWORD not in flink.log()


def test_only_the_partitions_columns_and_rows_that_a_query_needs_are_read(
    flink, weir, table, tmp_path
):
    days = [date(2031, 1, day) for day in (1, 2, 3)]
    stored = [{"day": it, "r": r, "n": it.day, "big": 2**40} for it in days for r in ("a", "b")]
    weir.write(table, pa.Table.from_pylist(stored), "--partition-by", "day,r")
    for folder in ("2031-01-03", "2031-01-02/b"):
        shutil.rmtree(table / folder)
    ddl = source(table, {"read.tasks": 1} | UNMANAGED, "`day` DATE, r STRING, n BIGINT, big INT")

    found = select(
        flink,
        tmp_path,
        ddl,
        "n BIGINT",
        "SELECT n FROM t WHERE `day` < DATE '2031-01-03' AND r IN ('a', 'c')",
        "SELECT SUM(n) FROM t WHERE DATE '2031-01-01' >= `day`",
        "SELECT n FROM t LIMIT 1",
    )

    assert found == [[{"n": 1}, {"n": 2}], [{"n": 2}], [{"n": 1}]]
    for query, cause in [("n FROM t", "is gone"), ("big FROM t LIMIT 1", "wider type")]:
        with pytest.raises(AssertionError, match=cause):
            select(flink, tmp_path / "failing", ddl, "n BIGINT", f"SELECT {query}")


def test_a_local_time_an_instant_and_no_column_at_all(flink, weir, table, tmp_path):
    at = datetime(2031, 1, 1, 12, 0, 0, 123456, timezone.utc)
    zone = options({"hoodie.keygen.timebased.timezone": "Asia/Tokyo"})
    weir.write(table, pa.table({"At Time": [at], "b": [at]}), *zone)
    ddl = source(table, UNMANAGED, "`At Time` TIMESTAMP(3), b TIMESTAMP_LTZ(6)")
    values = ["`At Time`", "b", "COUNT(*)"]
    queries = (f"SELECT CAST({it} AS STRING) FROM t" for it in values)

    utc = {"table.local-time-zone": "UTC"}
    found = select(flink, tmp_path, ddl, "v STRING", *queries, settings=utc)

    texts = ["2031-01-01 21:00:00.123", "2031-01-01 12:00:00.123456", "1"]
    assert found == [[{"v": text}] for text in texts]


def test_a_stream_begins_with_the_next_commit_and_fails_once_it_is_overtaken(
    flink, spark, weir, table, tmp_path
):
    flags = ("--key", "id", "--order-by", "version", *options({"clean.retain_commits": 2}))
    weir.write(table, rows(range(100, 110), 10), *flags)
    counts = tmp_path / "counts"
    statements = (
        source(table, FOLLOWING),
        sink(counts, "k INT, n BIGINT, PRIMARY KEY (k) NOT ENFORCED", by=None),
        "INSERT INTO sink SELECT 0, COUNT(*) FROM t",
    )
    job = flink.submit(*statements)

    # The change of key 0 loses to the stored row.
    weir.write(table, rows([0, 111, 112], 10))
    job.wait_for(lambda: weir.values(counts, "n") == [2], "the two changed keys")
    savepoint = job.stop_with_savepoint()
    assert spark.read(counts) == [{"k": 0, "n": 2}]

    for number in range(120, 126):
        weir.write(table, rows([number], 10))
    job = flink.submit(
        *statements, settings=RESTARTS | {"execution.state-recovery.path": savepoint}
    )
    assert "the cleaner has overtaken this reader" in job.ends_as("FAILED").failures
    wait_until(lambda: not flink.native_threads("jobmanager", *TASK_MANAGERS), "the threads to end")


def test_a_stream_from_a_commit_deletes_rows_that_it_has_not_given(flink, spark, weir, tmp_path):
    table, copy = tmp_path / "t", tmp_path / "copy"
    for path in (table, copy):
        weir.write(path, rows(range(3)), "--key", "id")
    job = flink.submit(source(table, FOLLOWING), sink(copy, KEYED_ORDERS, by=None), COPY)

    weir.write(table, rows([0, 7]).append_column(DELETE_FLAG, [[True, False]]))

    job.wait_for(lambda: 7 in weir.values(copy, "id"), "the new row")
    job.stop_with_savepoint()
    assert spark.read(copy) == canonical(orders([1, 2, 7]))


def test_a_datastream_follows_updates_moves_and_deletes(flink, spark, weir, table, tmp_path):
    weir.write(table, rows(range(30)), *KEYED, "--partition-by", "region")
    copy = tmp_path / "copy"
    flink.run_class("FollowJob", table, copy)
    wait_until(lambda: len(weir.values(copy, "id")) == 30, "the snapshot")

    deletes = [[number % 4 == 0 for number in range(20)]]
    weir.write(table, rows(range(100, 120), 100).append_column(DELETE_FLAG, deletes))

    wait_until(lambda: weir.read(copy) == weir.read(table), "the changes")
    flink.cancel_all()
    assert spark.read(copy) == spark.read(table)


def test_a_stream_without_checkpoints_starts_again_after_a_failure(flink, weir, table):
    weir.write(table, rows([1]), *KEYED)
    printed = f"CREATE TABLE sink ({ORDERS}) "
    printed += with_clause({"connector": "print", "print-identifier": "unchecked"})
    settings = RESTARTS | {"execution.checkpointing.interval": ""}
    job = flink.submit(source(table, FROM_START), printed, COPY, settings=settings)

    def inserts():
        return re.findall(r"unchecked.*> \+I\[(\d+),", flink.log(*TASK_MANAGERS))

    job.wait_for(lambda: inserts() == ["1"], "the snapshot")
    for name in TASK_MANAGERS:
        flink.kill(name)
    flink.start()
    job.wait_for(lambda: inserts() == ["1", "1"], "the snapshot once more")
    weir.write(table, rows([2]))
    job.wait_for(lambda: sorted(inserts()) == ["1", "1", "2"], "the change")


def test_the_lag_rises_while_a_reader_is_stuck(flink, weir, table, tmp_path):
    began = int(time.time())
    weir.write(table, rows(range(500_000)), *KEYED, "--buckets", "8")
    slow = sink(tmp_path / "slow", KEYED_ORDERS, {"write.rate.limit": 1, "write.tasks": 1}, by=None)
    job = flink.submit(source(table, FROM_START | {"read.tasks": 1}), slow, COPY)

    for name in ("issuedInstant", "splitLatestCommit"):
        job.wait_for(lambda name=name: began <= job.pushed(name) <= time.time(), name)
        later = job.pushed(f"{name}Delay") + 2
        job.wait_for(lambda name=name, later=later: job.pushed(f"{name}Delay") >= later, "a rise")
    assert job.pushed("unassignedSplits") > 0


@pytest.mark.parametrize(
    ("columns", "more", "settings", "named"),
    [
        ("id BIGINT, verison BIGINT", {}, {}, ["`verison`", "version"]),
        ("id STRING", {}, {}, ["`id` has type long"]),
        (f"{ORDERS}, PRIMARY KEY (region) NOT ENFORCED", {}, {}, ["the table's key is (id)"]),
        (ORDERS, {"path": "/no/table"}, {}, ["no table at /no/table"]),
        (ORDERS, {"read.start-commit": "monday"}, {}, ["`monday` is not an instant"]),
        (ORDERS, FOLLOWING | {"read.end-commit": "20310101"}, {}, ["a stream has no end"]),
        (ORDERS, FROM_START, BATCH, ["read.streaming.enabled=false"]),
        (ORDERS, FROM_START, {"execution.checkpointing.unaligned.enabled": "true"}, ["aligned"]),
    ],
)
def test_what_cannot_be_read_fails_when_planned(flink, weir, table, columns, more, settings, named):
    weir.write(table, rows(range(3)), *KEYED)
    nowhere = f"CREATE TABLE sink ({columns}) WITH ('connector' = 'blackhole')"

    with pytest.raises(RefusedError) as refusal:
        flink.submit(source(table, more, columns), nowhere, COPY, settings=settings)

    assert [part for part in named if part not in str(refusal.value)] == []
