"""Mirrors of a real PostgreSQL, through the real connector, must equal `SELECT *`.

WEIR_POSTGRES_SEEDS, such as 0..20, names other workloads than the one that CI runs.
"""

import json
import os
import re
import shlex
import time
from itertools import pairwise
from random import Random

import pytest

from harness import hudi_rs, tools
from harness.connector import SETTINGS
from harness.rows import canonical
from harness.shop import Shop
from harness.waiting import wait_until

SEEDS = range(*map(int, os.environ.get("WEIR_POSTGRES_SEEDS", "0..1").split("..")))


class Mirror:
    """One `weir write`, kept by an operator who does what its messages say."""

    def __init__(self, weir, shop, source, topic, table, flags):
        self.source, self.table = source, table
        self.needs_snapshot = False
        self._weir, self._shop = weir, shop
        self._command = ("write", table, topic.url, "--format", "debezium-json", *flags)
        self._run = None
        self._remedy_flags = ()
        self._resolved = set()

    def start(self, *flags):
        if self._run is None:
            self._run = self._weir.start(*self._command, *self._remedy_flags, *flags)

    def kill(self):
        """A run that has stopped by itself gets its remedy instead."""
        run, self._run = self._run, None
        if run is not None and run.kill() != -9:
            self._resolve(run)

    def catch_up(self, *flags):
        self.kill()
        while True:
            self.start("--until-caught-up", *flags)
            wait_until(lambda: not self._run.is_running, f"the end of {self._run}")
            run, self._run = self._run, None
            if run.process.returncode == 0:
                break
            self._resolve(run)
        # Nothing that has happened so far is a reason for a later stop.
        self._remedy_flags = ()
        self._resolved = set(range(len(self._shop.ambiguities)))

    def _resolve(self, run):
        assert run.process.returncode == 1, str(run)
        commands = [shlex.split(it) for it in re.findall(r"(?m)^\s+weir (alter .*)", run.stderr)]
        for number, cause in enumerate(self._shop.ambiguities):
            if number in self._resolved or cause.table != self.source:
                continue
            if cause.flag.startswith("--on-"):
                if cause.flag in self._remedy_flags or cause.flag not in run.stderr:
                    continue
                self._remedy_flags += (cause.flag, cause.value)
                self.needs_snapshot |= cause.needs_snapshot
            elif command := next(filter(None, (chosen(it, cause) for it in commands)), None):
                self._weir.run(*command)
                if cause.needs_snapshot:
                    assert "incremental snapshot" in run.stderr
                    self.needs_snapshot = True
            else:
                continue
            self._resolved.add(number)
            return
        pytest.fail(f"nothing in the workload is a reason for this stop: {run}")


def chosen(command, cause):
    """The command, if it is the one for `cause`. Only a value to fill in is the operator's own."""
    for index, (flag, value) in enumerate(pairwise(command)):
        if flag != cause.flag:
            continue
        if flag == "--fill" and value.split("=")[0] == cause.value.split("=")[0]:
            return [*command[: index + 1], cause.value, *command[index + 2 :]]
        if sorted(value.split(",")) == sorted(cause.value.split(",")):
            return command
    return None


def assert_equal(rows, database, mirror, reader):
    """In the database's columns, since a mirror keeps those that were dropped."""
    columns = database.columns(mirror.source)
    found = canonical({name: row.get(name, "no such column") for name in columns} for row in rows)
    expected = database.select_all(mirror.source)
    if found == expected:
        return

    def beyond(some, others):
        return [row for row in some if some.count(row) > others.count(row)]

    extra, missing = beyond(found, expected), beyond(expected, found)
    lines = [f"{reader} finds {len(found)} rows in {mirror.table}, for {len(expected)}"]
    for side, rows, others in [("mirror", extra, missing), ("database", missing, extra)]:
        for row in rows[:5]:
            twin = next((it for it in others if it.get("id") == row.get("id", -1)), {})
            shown = [name for name in row if name == "id" or twin.get(name, ()) != row[name]]
            lines.append(
                f"only the {side} has " + ", ".join(f"{it}={row[it]!r:.40}" for it in shown)
            )
    pytest.fail("\n".join(lines))


def save(topic, file):
    with file.open("w") as output:
        for it in topic.messages():
            key, value = (raw and raw.decode() for raw in (it.key(), it.value()))
            headers = {name: raw.decode() for name, raw in it.headers() or ()}
            place = {"partition": it.partition(), "timestamp": it.timestamp()[1]}
            print(
                json.dumps({**place, "key": key, "value": value, "headers": headers}), file=output
            )
    print(f"The messages of {topic.name} are in {file}")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mirror_equals_its_database(weir, spark, database, connector, tmp_path, seed):
    random, shop = Random(f"weir {seed}"), Shop(database, connector, seed)
    connector.settings["incremental.snapshot.chunk.size"] = "10"
    layouts = {"orders": ("--partition-by", "region"), "visits": ()}
    if seed % 3 == 2:
        database.run("ALTER TABLE orders REPLICA IDENTITY FULL")
        layouts["orders"] += ("--buckets", "2")
    partitions = {"orders": 3, "visits": 1 if seed % 2 else 3}
    topics = {source: connector.topic(source, partitions[source]) for source in layouts}
    mirrors = [
        Mirror(weir, shop, source, topics[source], tmp_path / f"{source}_{kind}", flags)
        for source, layout in layouts.items()
        for kind in ("cow", "mor")
        for flags in [("--type", kind, *layout)]
    ]

    def commits():
        return ("--commit-rows", str(random.choice((13, 60, 1000))))

    def compare():
        for mirror in mirrors:
            mirror.catch_up(*commits())
        if any(mirror.needs_snapshot for mirror in mirrors):
            if connector.holds_offsets:
                # After the kill, the connector would take the snapshot again beside migrations.
                return
            shop.take_incremental_snapshot()
            for mirror in mirrors:
                mirror.needs_snapshot = False
                mirror.catch_up(*commits())
        for mirror in mirrors:
            assert_equal(weir.read(mirror.table), database, mirror, "weir")
            assert_equal(hudi_rs.read(mirror.table), database, mirror, "hudi-rs")

    try:
        for number, step in enumerate(shop.steps()):
            print(f"Step {number}: {step}")
            # The first step ends without a connector, whose snapshot is not complete.
            if number > 0 and random.random() < 0.2:
                compare()
            # A mirror runs beside the next step, or is killed at its work, or falls behind.
            for mirror in mirrors:
                mirror.kill()
                if random.random() < 0.6:
                    mirror.start("--commit-every", "200ms", *commits())
            time.sleep(random.random())
            for mirror in mirrors:
                if random.random() < 0.4:
                    mirror.kill()
        compare()
        for mirror in mirrors:
            assert_equal(spark.read(mirror.table), database, mirror, "Spark")
    except BaseException:
        for source, topic in topics.items():
            save(topic, tmp_path / f"{source}.messages.jsonl")
        raise


def test_the_connector_has_the_documented_settings():
    page = (tools.ROOT / "docs" / "debezium-connector.md").read_text()
    assert dict(re.findall(r"(?m)^    ([a-z.]+)=(.*)", page)) == SETTINGS
