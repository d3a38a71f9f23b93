"""Savepoints and restores, which weir and Spark honour in each other's tables."""

import json
import os
import re

import pyarrow as pa
import pytest

from harness import table_files
from harness.events import FLAGS, events, events_model, flag_deleted
from harness.upkeep import MOR_FLAGS, status, version, write_logs
from harness.weir import options
from test_iceberg_metadata import rows_of

SHORT = options({"clean.retain_commits": 1, "archive.min_commits": 2, "archive.max_commits": 3})
STATE_INDEX = ("--key", "id", "--order-by", "ts", "--partition-by", "p")


def savepoint(weir, table):
    return weir.run("savepoint", table).stdout.strip()


@pytest.mark.parametrize(
    "flags",
    [FLAGS, ("--type", "mor", *STATE_INDEX), (*MOR_FLAGS, "--table-version", "6")],
    ids=["cow", "mor-state-index", "mor-version-6"],
)
def test_a_restore_undoes_rows_columns_and_deletes(weir, readers, table, flags):
    model = events_model()

    def write(rows, *more):
        weir.write(table, rows, *more)
        model.write(rows)

    write(version(5), *flags)
    write(flag_deleted(version(7, range(4)), 0, 1))
    saved = savepoint(weir, table)
    bad = pa.concat_tables([version(9, range(30)), events(("k99", 9, "new", "bad"))])
    weir.write(table, bad.append_column("more", [[1] * 31]), *SHORT)
    weir.write(table, flag_deleted(version(10, range(4, 8)), 0, 1, 2, 3))
    weir.run("compact", table, "--schedule")
    weir.write(table, version(11, range(10, 12)))
    assert "undoes 3 writes" in weir.run("restore", table, "--to", saved, "--dry-run").stdout

    weir.run("restore", table, "--to", saved)

    readers.expect(table, model.rows(), with_hudi_rs="6" not in flags)
    assert table_files.partitions(table) == {"x", "y"}
    # These rows lose against the earlier deletes, and would against the undone rows and deletes.
    write(version(6, range(30)))
    readers.expect(table, model.rows(), with_hudi_rs="6" not in flags)
    weir.run("verify", table)
    assert weir.run("savepoint", table, "--list").stdout.split() == [saved]


def test_a_dry_run_neither_makes_nor_deletes_a_savepoint(weir, table):
    weir.write(table, version(1), *FLAGS)
    [commit] = [it.instant for it in table_files.commits(table)]

    dry_run = weir.run("savepoint", table, "--dry-run", "-o", "iceberg.enabled=true")
    assert dry_run.stdout == f"Would keep {commit}.\n"
    assert "nothing to sync" in weir.start("sync", table).ends_with(2).stderr
    for unknown in (["20010101000000000"], ["--delete", commit]):
        weir.start("savepoint", table, *unknown, "--dry-run").ends_with(1, 2)
    assert weir.run("savepoint", table, "--list").stdout == ""

    savepoint(weir, table)
    assert "Would delete" in weir.run("savepoint", table, "--delete", commit, "--dry-run").stdout
    assert weir.run("savepoint", table, "--list").stdout.split() == [commit]


def test_spark_keeps_and_restores_a_savepoint_of_weirs(weir, spark, readers, table):
    weir.write(table, version(1), *FLAGS)
    saved, rows = savepoint(weir, table), weir.read(table)
    for ts in (2, 3, 4):
        spark.write(table, version(ts), {"hoodie.clean.commits.retained": "1"})
    assert "clean" in {instant.action for instant in table_files.timeline(table)}

    spark.sql(f"call rollback_to_savepoint(path => '{table}', instant_time => '{saved}')")

    readers.expect(table, rows)


def test_spark_goes_on_after_a_restore_to_its_savepoint(weir, spark, readers, table):
    model = write_logs(weir, table)
    saved = table_files.commits(table)[-1].instant
    spark.sql(f"call create_savepoint(path => '{table}', commit_time => '{saved}')")
    spark.upsert(table, version(20))
    spark.compact(table)

    weir.run("restore", table, "--to", saved)

    assert table_files.timeline(table)[-1][2:] == ("restore", "completed")
    spark.upsert(table, version(8, range(20, 26)))
    model.write(version(8, range(20, 26)))
    readers.expect(table, model.rows())
    weir.run("savepoint", table, "--delete", saved)
    assert spark.sql(f"call show_savepoints(path => '{table}')") == []


def test_a_restore_undoes_an_alteration(weir, readers, table):
    model = write_logs(weir, table)
    saved = savepoint(weir, table)
    weir.run("alter", table, "--rename", "p=area", "--rename", "ts=at", "--drop", "v")

    weir.run("restore", table, "--to", saved)

    weir.write(table, version(9, range(2)))
    model.write(version(9, range(2)))
    readers.expect(table, model.rows())


def test_a_restore_says_how_to_read_the_input_again_or_skip_it(weir, table, topic):
    def catch_up(*flags):
        weir.run("write", table, topic.url, "--until-caught-up", *flags)
        return weir.values(table, "n")

    topic.send({"n": n} for n in range(3))
    catch_up()
    topic.send({"n": n} for n in range(3, 5))
    catch_up()
    first, second = weir.run("timeline", table).stdout.splitlines()[1:3]
    assert first.split()[4:] == ["3", "0", topic.name, "0:3"]
    assert second.split()[4:] == ["2", "0", topic.name, "0:5"]

    weir.run("restore", table, "--to", first.split()[0])
    assert catch_up() == [0, 1, 2, 3, 4]

    advice = weir.run("restore", table, "--to", first.split()[0]).stdout
    topic.send([{"n": 5}])
    assert catch_up(*re.findall(r"--move-to \S+", advice)[0].split()) == [0, 1, 2, 5]
    assert weir.run("savepoint", table, "--list").stdout == ""


def test_an_undone_file_is_named_and_loads_again(weir, table):
    good, bad = weir.lines([{"n": 1}]), weir.lines([{"n": 2}])
    weir.run("write", table, good)
    saved = savepoint(weir, table)
    # The next commit then stores the good file's new time.
    os.utime(good, (1e9, 1e9))
    weir.run("write", table, good, bad)

    advice = weir.run("restore", table, "--to", saved).stdout

    assert str(bad) in advice
    assert str(good) not in advice
    weir.run("write", table, good, bad)
    assert weir.values(table, "n") == [1, 2]


def test_a_restore_that_is_not_possible_changes_nothing(weir, table):
    for ts in range(4):
        weir.write(table, version(ts), *FLAGS, *options({"clean.retain_commits": 1}))
    weir.run("clean", table)
    cleaned, _, kept, _ = (commit.instant for commit in table_files.commits(table))
    later, before = savepoint(weir, table), table_files.visible_state(table)

    for commit, named in [
        (cleaned, "was cleaned"),
        (kept, f"{later}, which has a savepoint"),
        ("20200101000000000", "weir timeline"),
        ("yesterday", "weir timeline"),
        (table_files.commits(table)[-1].completed, table_files.commits(table)[-1].instant),
    ]:
        assert named in weir.start("restore", table, "--to", commit).ends_with(2).stderr
    assert "was cleaned" in weir.start("savepoint", table, cleaned).ends_with(2).stderr
    assert table_files.visible_state(table) == before


def test_commands_that_rewrite_name_the_job_that_owns_the_table(weir, table):
    job = weir.start(
        "write", table, "--format", "jsonl", "--commit-every", "50ms", "-o", "write.client.id=night"
    )
    job.feed('{"n": 1, "m": 1}\n')
    job.wait_for(lambda: table_files.commits(table), "a commit")
    saved = savepoint(weir, table)

    runs = [
        weir.start("restore", table, "--to", saved),
        weir.start("delete", table, "--where", "n=1"),
        weir.start("alter", table, "--drop", "m"),
    ]

    for run in runs:
        assert "night" in run.ends_with(1).stderr
    assert job.is_running


def test_a_follower_fails_by_name_once_it_has_read_an_undone_commit(weir, table):
    weir.write(table, version(1, range(2)), *MOR_FLAGS)
    saved = savepoint(weir, table)
    weir.write(table, version(2, range(2)))
    follower = weir.start(
        "read", table, "--follow", "--format", "jsonl", "-o", "read.start-commit=earliest"
    )
    follower.wait_for(lambda: "version 2" in follower.stdout, "the rows")

    weir.run("restore", table, "--to", saved)

    assert "restore" in follower.ends_with(1).stderr
    assert json.loads(follower.stdout.splitlines()[-1])["ts"] == 2


def test_the_catalog_and_iceberg_follow_a_restore(weir, glue, s3_table, name):
    catalog = ("--catalog", glue.address, "--catalog-table", name, "--iceberg")
    weir.write(s3_table, version(1), *FLAGS, *catalog)
    saved, entry = savepoint(weir, s3_table), glue.entry(name)
    weir.write(s3_table, events(("k1", 2, "z", "bad")).append_column("more", [[1]]))
    assert ("z",) in glue.partitions(name)

    weir.run("restore", s3_table, "--to", saved)

    assert glue.entry(name).columns == entry.columns
    assert set(glue.partitions(name)) == {("x",), ("y",)}
    published = glue.for_pyiceberg().load_table(f"{name}_iceberg").scan().to_arrow()
    assert published["ts"].to_pylist() == [1] * 24
    assert status(weir, s3_table)["catalog"]["delay_seconds"] is None


def test_iceberg_has_the_restored_rows_of_a_mor_table_at_once(weir, table):
    weir.write(table, version(1), *MOR_FLAGS, "--iceberg")
    weir.write(table, version(2, range(6)))
    saved, rows = savepoint(weir, table), weir.read(table)
    weir.write(table, version(3))
    weir.run("compact", table, "--schedule")

    weir.run("restore", table, "--to", saved)

    assert rows_of(table) == rows
