"""`weir compact`, `cluster`, `clean`, `status`, `verify` and `repair`, as an operator runs them."""

import json
import random
import shutil
import signal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import hudi_rs, table_files
from harness.events import FLAGS, events_model
from harness.upkeep import (
    MOR_FLAGS,
    NO_SERVICES,
    plan_only,
    status,
    version,
    write_logs,
    write_small_files,
)
from harness.weir import options

SLOWLY = options({"compaction.rate.limit": 0.008})


def pending(weir, table):
    return [entry["instant"] for entry in status(weir, table)["pending"]]


def logs(weir, table):
    return status(weir, table)["log_files"]["files"]


def test_compact_plans_only_when_told_to(weir, table):
    model = write_logs(weir, table)
    before = table_files.visible_state(table)

    assert "--schedule" in weir.run("compact", table).stderr
    assert "Would plan" in weir.run("compact", table, "--schedule", "--dry-run").stdout
    not_due = weir.run("compact", table, "--schedule", "--compaction-delta-commits", "5")
    assert "no plan is due" in not_due.stderr
    not_due = weir.run("compact", table, "--schedule", "--compaction-delta-seconds", "3600")
    assert "no plan is due" in not_due.stderr
    assert table_files.visible_state(table) == before

    weir.run("compact", "--path", table, "--schedule", "--compaction-delta-commits", "4")
    assert weir.read(table, "--read-optimized") == model.rows()
    assert "has no logs" in weir.run("compact", table, "--schedule").stderr


def test_plans_are_chosen(weir, table):
    model = write_logs(weir, table)
    for _ in range(5):
        plan_only(weir, table, "--compaction-target-io", "0.001")
    a, b, c, d, e = pending(weir, table)

    assert weir.run("compact", table, "--dry-run").stdout.count("Would run") == 5
    for flags, left in [
        (("--plan-select-strategy", "num_instants"), [b, c, d, e]),
        (("--seq", "LIFO", "--max-num-plans", "1"), [b, c, d]),
        (("--target-instants", f"{c},{d}"), [b]),
        ((), []),
    ]:
        weir.run("compact", table, *flags)
        assert (pending(weir, table), weir.read(table)) == (left, model.rows())
    assert a in {entry.instant for entry in table_files.commits(table)}
    unknown = weir.start("compact", table, "--target-instants", "20200101000000000")
    assert "no plan 20200101000000000" in unknown.ends_with(2).stderr


def test_a_stopped_compactor_says_so_and_the_next_goes_on_at_once(weir, table):
    model = write_logs(weir, table)
    files = len(table_files.base_files(table))
    run = weir.start("compact", table, "--schedule", *SLOWLY)
    run.wait_for(lambda: len(table_files.base_files(table)) > files, "a compacted file")
    assert "Another process is running" in weir.run("compact", table).stderr

    run.process.send_signal(signal.SIGTERM)

    assert "goes on from here" in run.ends_with(1).stderr
    assert "abandoned" in weir.run("status", table).stdout
    weir.run("compact", table)
    assert weir.read(table, "--read-optimized") == model.rows()
    weir.run("verify", table)


def test_two_services_and_kills_beside_a_writer_on_s3(weir, s3_table):
    model, chance = events_model(), random.Random(1)
    short = {"clean.retain_commits": 5, "archive.min_commits": 6, "archive.max_commits": 8}
    flags = options(short | {"compaction.delta_commits": 3})
    writer = weir.start(
        "write", s3_table, "--format", "jsonl", "--commit-rows", "8", *MOR_FLAGS, *flags
    )

    def feed(ts):
        rows = version(ts, range(ts % 20, ts % 20 + 8))
        writer.feed("".join(f"{json.dumps(row)}\n" for row in rows.to_pylist()))
        model.write(rows)

    def has(ts):
        return (
            f'"version {ts}"'
            in weir.start("read", s3_table, "--format", "jsonl").ends_with(0, 1).stdout
        )

    def compactor():
        pause = ("--min-compaction-interval-seconds", "1")
        return weir.start(
            "compact", s3_table, "--schedule", "--service", *pause, "--clean-async-enabled"
        )

    feed(0)
    writer.wait_for(lambda: has(0), "the first commit")
    compactors = [compactor(), compactor()]
    for ts in range(1, 40):
        feed(ts)
        writer.wait_for(lambda ts=ts: has(ts), "a commit")
        if ts % 8 == 0:
            assert compactors.pop(chance.randrange(2)).kill() == -signal.SIGKILL
            compactors.append(compactor())
    writer.wait_for(lambda: not logs(weir, s3_table), "the last compaction")
    for run in (*compactors, writer):
        run.process.send_signal(signal.SIGTERM)
        run.ends_with(0)

    assert hudi_rs.read(s3_table) == weir.read(s3_table, "--read-optimized") == model.rows()
    # A killed compactor delays its plan, and the logs that pile up meanwhile hold their commits on
    # the timeline until the retention has passed the compaction that merged them.
    for ts in range(40, 46):
        weir.write(s3_table, version(ts), *MOR_FLAGS, *NO_SERVICES)
        model.write(version(ts))
    weir.run("clean", s3_table)
    assert (pending(weir, s3_table), weir.read(s3_table)) == ([], model.rows())
    assert status(weir, s3_table)["active_instants"] <= 12
    weir.run("verify", s3_table)


def test_two_compactors_publish_one_large_file_on_s3(weir, s3_table):
    chance = random.Random(2)
    rows = pa.table({"id": range(3000), "noise": [chance.randbytes(4096) for _ in range(3000)]})
    flags = ("--type", "mor", "--key", "id", "--buckets", "1", *NO_SERVICES)
    for part in (rows.slice(0, 2000), rows.slice(1000)):
        weir.write(s3_table, part, *flags)
    plan_only(weir, s3_table)

    for run in [weir.start("compact", s3_table) for _ in range(2)]:
        run.ends_with(0)

    assert status(weir, s3_table)["base_files"]["bytes"] > 10 << 20
    assert hudi_rs.read(s3_table) == weir.read(s3_table, "--read-optimized")
    assert "3,000 rows" in weir.run("verify", s3_table).stderr
    assert logs(weir, s3_table) == 0


def test_a_quiet_stream_is_compacted_in_time(weir, table):
    soon = options({"compaction.trigger.strategy": "time_elapsed", "compaction.delta_seconds": 2})
    run = weir.start("write", table, "--format", "jsonl", "--commit-rows", "3", *MOR_FLAGS, *soon)
    for ts in (1, 2):
        run.feed("".join(f"{json.dumps(row)}\n" for row in version(ts, range(3)).to_pylist()))

    run.wait_for(lambda: len(table_files.commits(table)) == 3, "a compaction")

    assert weir.read(table, "--read-optimized") == version(2, range(3)).to_pylist()


def test_cluster_merges_all_small_files_and_sorts_them(weir, table):
    model = write_small_files(weir, table, commits=3)
    before = table_files.visible_state(table)
    assert "into 2 files" in weir.run("cluster", table, "--dry-run").stdout
    assert "`nope`" in weir.start("cluster", table, "--sort-by", "nope").ends_with(2).stderr
    assert table_files.visible_state(table) == before

    weir.run("cluster", table, "--sort-by", "ID,ts")

    assert weir.read(table) == model.rows()
    for file in set(table_files.base_files(table)) - set(before[1]):
        rows = pq.read_table(file, columns=["id", "ts"])
        assert (rows.num_rows, rows) == (
            6,
            rows.sort_by([("id", "ascending"), ("ts", "ascending")]),
        )


def test_a_keyed_table_is_not_clustered(weir, table):
    write_logs(weir, table)
    assert "weir compact" in weir.start("cluster", table).ends_with(2).stderr


def test_every_command_obeys_the_stored_retention(weir, table):
    for ts in range(6):
        weir.write(table, version(ts), *FLAGS, *NO_SERVICES, "-o", "clean.retain_commits=2")
    files, instants = set(table_files.data_files(table)), table_files.commits(table)

    listed = weir.run("clean", table, "--dry-run").stdout.split()
    assert set(table_files.data_files(table)) == files
    assert "the last 2 commit" in weir.run("clean", table).stderr

    assert sorted(map(str, files - set(table_files.data_files(table)))) == sorted(listed)
    earliest = status(weir, table)["readable_from"]
    assert earliest == instants[3].instant
    assert {row["ts"] for row in weir.read(table, "--as-of", earliest)} == {3}
    too_early = weir.start("read", table, "--as-of", instants[2].instant).ends_with(1)
    assert (too_early.stdout, "clean" in too_early.stderr) == ("", True)


def test_status_tells_backlog_plans_positions_and_skew(weir, table):
    chance = random.Random(3)
    noise = [chance.randbytes(1024) for _ in range(3000)]
    rows = pa.table({"tenant": [int(n < 5) for n in range(3000)], "id": range(3000), "v": noise})
    flags = ("--type", "mor", "--key", "tenant,id", "--buckets", "8", *NO_SERVICES)
    source = weir.input(rows)
    weir.run("write", table, source, *flags, "-o", "hoodie.bucket.index.hash.field=tenant")
    weir.write(table, rows.slice(0, 1), *NO_SERVICES)
    plan_only(weir, table)

    report, text = status(weir, table), weir.run("status", table).stdout

    sizes = [file.stat().st_size for file in table_files.base_files(table)]
    assert report["base_files"] == {"files": 2, "bytes": sum(sizes)}
    assert (report["file_groups"], report["base_rows"], report["log_files"]["files"]) == (
        2,
        3000,
        1,
    )
    assert report["pending"][0]["instant"] == table_files.pending(table)[0].instant
    assert report["bucket_skew"]["times_the_mean"] > 7.5
    assert report["write_amplification"] == 1
    assert f"file:{source}" in report["positions"]
    assert f"{source.name}: 3,000 rows\n" in text
    for words in ("hoodie.bucket.index.hash.field", "compaction.async.enabled=true"):
        assert words in text


@pytest.mark.parametrize("files_of", [table_files.base_files, table_files.log_files])
@pytest.mark.parametrize("damage", ["missing", "truncated", "damaged"])
def test_lost_rows_are_named_and_never_papered_over(weir, table, files_of, damage):
    model = write_logs(weir, table)
    file = files_of(table)[0]
    content = file.read_bytes()
    file.unlink()
    if damage != "missing":
        file.write_bytes(content[:-9] + b"\xff" * 9 * (damage == "damaged"))

    assert f"{file} is {damage}" in weir.start("verify", table).ends_with(1).stdout
    assert str(file) in weir.start("compact", table, "--schedule").ends_with(1).stderr
    weir.start("repair", table).ends_with(int(damage != "damaged"))

    file.write_bytes(content)
    weir.run("compact", table)
    assert weir.read(table, "--read-optimized") == model.rows()


def test_repair_mends_strays_plans_and_partitions(weir, readers, table):
    model = write_logs(weir, table)
    base, commit = table_files.base_files(table)[0], table_files.commits(table)[1].instant
    stray = base.with_name(f"00000009-0000-0000-0000-000000000000-0_0-0-0_{commit}.parquet")
    shutil.copy(base, stray)
    (table / "y" / ".hoodie_partition_metadata").unlink()
    plan_only(weir, table)
    [plan] = (table / ".hoodie" / "timeline").glob("*.compaction.requested")
    plan.write_bytes(plan.read_bytes()[:200])
    before = table_files.visible_state(table)

    found = weir.start("verify", table).ends_with(1)
    assert all(name in found.stdout for name in (stray.name, plan.name, "y/.hoodie_partition"))
    assert plan.name in weir.start("compact", table).ends_with(1).stderr
    assert weir.run("repair", table, "--dry-run").stderr.count("Would") == 3
    assert table_files.visible_state(table) == before

    weir.run("repair", table)

    weir.run("verify", table)
    readers.expect(table, model.rows())
    weir.run("compact", table, "--schedule")
    assert logs(weir, table) == 0


def test_verify_names_a_duplicate_key(weir, spark, table):
    weir.write(table, version(1), *FLAGS)
    inserts = {"hoodie.datasource.write.operation": "insert"}
    spark.write(table, version(2, range(1)), inserts)

    found = weir.start("verify", table).ends_with(1).stdout

    assert found == 'the key "k0" is a duplicate in partition x\n'


def test_repair_and_the_services_leave_an_open_write_alone(weir, table):
    model = write_logs(weir, table)
    small = options({"write.batch.size": 0.0001})
    run = weir.start(
        "write", table, "--format", "jsonl", "--commit-every", "1h", *small, *NO_SERVICES
    )
    run.feed("".join(f"{json.dumps(row)}\n" for row in version(9).to_pylist()))
    run.wait_for(lambda: table_files.pending(table), "an open write")

    for command in (["repair"], ["compact", "--schedule"], ["clean"], ["verify"]):
        weir.run(*command, table)
    run.process.send_signal(signal.SIGTERM)
    run.ends_with(0)

    model.write(version(9))
    assert weir.read(table) == hudi_rs.read(table) == model.rows()


@pytest.mark.parametrize("command", ["compact", "cluster", "clean", "status", "verify", "repair"])
def test_a_folder_without_a_table_is_refused(weir, table, command):
    assert str(table) in weir.start(command, table).ends_with(1).stderr
    assert not table.exists()
