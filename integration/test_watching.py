"""`--metrics`, the alert rules, and `weir read --follow`."""

import json
import os
import re
import signal
import subprocess

import pyarrow as pa
import pytest

from harness import tools
from harness.kafka import Topic
from harness.loopback import Monitor
from harness.upkeep import write_logs
from harness.weir import options

KEYED = ("--key", "id", "--buckets", "2")
RULES = tools.ROOT / "examples" / "alerts.yml"


def names_in(text):
    return set(re.findall(r"\b(?:weir|process)_[a-z_]+", text))


def changes(run):
    whole = run.stdout[: run.stdout.rfind("\n") + 1]
    return [tuple(json.loads(line).values()) for line in whole.splitlines()]


def test_promtool_accepts_the_metrics_and_the_rules_and_the_docs_list_them(
    weir, topic, s3_table, tmp_path
):
    writing, following, compacting, running = (Monitor() for _ in range(4))
    topic.send([*({"id": n % 5} for n in range(20)), b"broken"])
    flags = (
        "--type",
        "mor",
        "--iceberg",
        "--commit-rows",
        "5",
        "--commit-every",
        "1s",
        "--dead-letters",
        tmp_path / "dead",
    )
    run = weir.start(
        "write",
        s3_table,
        topic.url,
        "--key",
        "id",
        *flags,
        *writing.flags,
        "-o",
        "compaction.delta_commits=2",
    )
    run.wait_for(lambda: writing.value("weir_source_lag_offsets") == 0, "no lag")
    run.wait_for(lambda: writing.value("weir_plan_seconds_count"), "a compaction")
    weir.start("read", s3_table, "--follow", *following.flags).wait_for(
        lambda: following.value("weir_read_pending_commits") == 0, "the reader"
    )
    weir.start("compact", s3_table, "--service", *compacting.flags).wait_for(
        lambda: compacting.value("weir_log_bytes") is not None, "the compactor"
    )
    jobs = tmp_path / "jobs.toml"
    jobs.write_text(f'[[job]]\ntable = "{tmp_path}/t"\ninputs = ["{Topic(topic.broker).url}"]')
    weir.start("run", jobs, *running.flags).wait_for(
        lambda: running.value("weir_job_failed") == 0, "the runner"
    )

    counts = ["source_records", "task_rows", "committed_rows", "rejected_records"]
    assert [writing.value(f"weir_{name}_total") for name in counts] == [21, 20, 20, 1]
    assert (
        0
        < writing.value("process_resident_memory_bytes")
        < writing.value("weir_memory_ceiling_bytes")
    )
    served = set()
    for monitor in (writing, following, compacting, running):
        page = monitor.page("/metrics")[1]
        check = subprocess.run(
            [tools.promtool(), "check", "metrics"], input=page, text=True, capture_output=True
        )
        assert (check.returncode, monitor.health()) == (0, 200), check.stderr + check.stdout
        served |= set(re.findall(r"# TYPE (\S+)", page))
    subprocess.run([tools.promtool(), "check", "rules", "--lint-fatal", RULES], check=True)
    assert names_in(RULES.read_text()) <= served
    assert names_in((tools.ROOT / "docs" / "monitoring.md").read_text()) == served


def test_the_runbook_has_every_alert():
    runbook = (tools.ROOT / "docs" / "runbook.md").read_text()
    listed = re.findall(r"^\| `(Weir\w+)`", runbook, re.MULTILINE)
    assert sorted(listed) == sorted(re.findall(r"alert: (\w+)", RULES.read_text()))


def test_a_compactor_whose_rounds_fail_is_unhealthy(weir, table, monitor):
    write_logs(weir, table)
    next(table.rglob(".*.log.*")).write_bytes(b"damaged")
    run = weir.start("compact", table, "--service", "--schedule", *monitor.flags)
    run.wait_for(lambda: monitor.health() == 503, "health to fail")
    assert monitor.value("weir_plan_failures_total") > 0


@pytest.mark.parametrize("kind", ["cow", "mor"])
def test_a_follower_prints_each_change_once(weir, spark, table, kind):
    weir.write(table, pa.table({"id": [1, 2], "v": ["a", "a"]}), *KEYED, "--type", kind)
    run = weir.start(
        "read", table, "--follow", "--format", "jsonl", "-o", "read.start-commit=earliest"
    )
    run.wait_for(lambda: len(changes(run)) == 2, "the snapshot")
    weir.write(table, pa.table({"id": [1], "v": ["b"]}))
    if kind == "mor":
        weir.run("compact", table, "--schedule")
    weir.write(table, pa.table({"id": [2]}), "-o", "write.operation=delete")
    spark.upsert(table, pa.table({"id": [3], "v": ["spark"]}))
    weir.write(table, pa.table({"id": [1], "v": ["c"], "new": [7]}))
    run.wait_for(lambda: len(changes(run)) >= 6, "the changes")
    run.process.send_signal(signal.SIGTERM)

    assert sorted(changes(run.ends_with(0))[:2]) == [(1, "a", False), (2, "a", False)]
    assert [(it[0], it[-1]) for it in changes(run)[2:]] == [
        (1, False),
        (2, True),
        (3, False),
        (1, False),
    ]
    assert changes(run)[-1] == (1, "c", 7, False)
    since = re.search(r"--since (\d+)", run.stderr).group(1)
    weir.write(table, pa.table({"id": [4], "v": ["d"], "new": [8]}))
    resumed = weir.run("read", table, "--follow", "--since", since, "--limit", "1")
    assert resumed.stdout == "id,v,new,_hoodie_is_deleted\n4,d,8,false\n"


def test_a_stuck_follower_shows_it_and_fails_once_the_cleaner_overtakes_it(
    weir, table, tmp_path, monitor
):
    def write(count):
        rows = pa.table({"id": range(count), "v": ["x" * 100] * count})
        weir.write(table, rows, *KEYED, *options({"clean.retain_commits": 1}))

    write(1)
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    run = weir.start("read", table, "--follow", "--output", pipe, *monitor.flags)
    with pipe.open() as reader:
        write(50_000)
        run.wait_for(lambda: monitor.value("weir_read_pending_commits") == 1, "a pending commit")
        reader.readline()
        for _ in range(4):
            write(10)
        run.wait_for(lambda: monitor.value("weir_read_pending_commits") >= 4, "pending commits")
        for name in ("issued_instant", "latest_commit"):
            series = f"weir_read_{name}_delay_seconds"
            later = monitor.value(series) + 1
            run.wait_for(lambda series=series, later=later: monitor.value(series) > later, "a rise")
        reader.read()
    assert re.search(r"overtaken.* \d{17}", run.ends_with(1).stderr)


def test_a_follower_sees_a_late_partial_update_of_sparks(weir, spark, table):
    settings = "type = 'mor', primaryKey = 'id', preCombineField = 'ts'"
    spark.sql(
        "CREATE TABLE partly_updated (id BIGINT, ts BIGINT, a STRING, b STRING) USING hudi "
        f"LOCATION '{table}' TBLPROPERTIES ({settings}, 'hoodie.metadata.enable' = 'false')"
    )
    spark.sql("INSERT INTO partly_updated VALUES (1, 5, 'a', 'b'), (2, 5, 'a', 'b')")
    for column, ts in [("a", 9), ("b", 7)]:
        spark.sql(
            f"MERGE INTO partly_updated t USING (SELECT 1L id, {ts}L ts) s ON t.id = s.id "
            f"WHEN MATCHED THEN UPDATE SET t.{column} = 'new', t.ts = s.ts"
        )

    since = weir.timeline(table)[0].instant
    run = weir.run("read", table, "--follow", "--since", since, "--format", "jsonl", "--limit", "2")

    assert changes(run) == [(1, 9, "new", "b", False), (1, 9, "new", "new", False)]
    assert spark.read_where(table, "id = 1") == [{"id": 1, "ts": 9, "a": "new", "b": "new"}]
