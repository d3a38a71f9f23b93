"""An hour of changes from Kafka into 20 tables on MinIO, with kills, a compactor and a follower."""

import json
import random
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from harness import hudi_rs
from harness.kafka import Topic, running_broker
from harness.loopback import Monitor
from harness.minio import BUCKET, Minio, running_minio
from harness.rows import DELETE_FLAG, Row, canonical
from harness.weir import Run, Weir
from weir_bench.measure import MIB, emptied
from weir_bench.report import Table, verdict

_LAKE = f"s3://{BUCKET}/soak"
# The busy table, which also has the compactor and the follower.
_TABLE = f"{_LAKE}/t0"
_TABLES = 20
_SECONDS = 3600
_RATE = 1000
_KEYS = 50_000
_SECONDS_A_KILL = 60
_PERIODS = 6
_GROWTH_MAX = 1.5
# By default, files would pile up for the first 15 minutes, and look like a leak.
_JOBS = """memory = "512MiB"
[[job]]
table = "{lake}/{{1}}"
inputs = ["kafka://{broker}/soak.*"]
type = "mor"
key = "id"
order-by = "version"
partition-by = "region"
commit-every = "2s"
options = {{ "state.local-dir" = "{folder}", "clean.retain_commits" = 30 }}
"""


class _Source:
    """Sends changes, and knows what the table must then hold."""

    def __init__(self, topic: Topic) -> None:
        self._topic, self._producer, self._dice = topic, topic.producer(), random.Random(topic.name)
        self._version = 0
        self.rows: dict[int, Row] = {}

    def send(self, count: int) -> None:
        self._topic.send(self._changes(count), self._producer)

    def _changes(self, count: int) -> Iterator[Row]:
        for _ in range(count):
            self._version += 1
            key, region = self._dice.randrange(_KEYS), f"r{self._dice.randrange(3)}"
            row = self.rows[key] = {"id": key, "region": region, "version": self._version}
            is_delete = self._dice.random() < 0.05
            if is_delete:
                del self.rows[key]
            yield row | {DELETE_FLAG: is_delete}


def run(work: Path, scale: float) -> None:
    folder, monitor = emptied(work / "soak"), Monitor()
    weir, dice = Weir(folder), random.Random(2)
    with running_minio(folder) as minio, running_broker(folder) as broker:
        sources = [_Source(Topic(broker, name=f"soak.t{number}")) for number in range(_TABLES)]
        jobs = folder / "jobs.toml"
        jobs.write_text(_JOBS.format(lake=_LAKE, broker=broker.address, folder=folder))
        commands = {
            "writer": ("run", str(jobs), *monitor.flags),
            "compactor": (
                *("compact", _TABLE, "--service", "--schedule"),
                *("--min-compaction-interval-seconds", "20"),
            ),
        }
        follow = ("read", _TABLE, "--follow", "--format", "jsonl")
        try:
            for source in sources:
                source.send(_RATE)
            runs = {"writer": weir.start(*commands["writer"])}
            runs["writer"].wait_for(lambda: weir.values(_TABLE, "id"), "the table")
            runs["compactor"] = weir.start(*commands["compactor"])
            follower = weir.start(*follow, "-o", "read.start-commit=earliest")
            samples, kills, end = [], 0, time.monotonic() + _SECONDS * scale
            while (now := time.monotonic()) < end:
                sources[0].send(_RATE)
                dice.choice(sources[1:]).send(_RATE // 100)
                for process in (*runs.values(), follower):
                    if not process.is_running:
                        raise SystemExit(f"a process has ended by itself: {process}")
                samples.append(_sample(monitor, minio))
                time.sleep(max(0, now + 1 - time.monotonic()) * dice.uniform(0.5, 1.5))
                if dice.random() < 1 / _SECONDS_A_KILL:
                    runs[name := dice.choice(list(runs))].kill()
                    runs[name], kills = weir.start(*commands[name]), kills + 1
            _check(weir, minio, sources, runs, follower, folder)
        finally:
            weir.kill_all()
    print(f"After {kills} kills, the {_TABLES} tables and the follower have the right rows.")
    _report([sample for sample in samples if sample])


def _sample(monitor: Monitor, minio: Minio) -> tuple[float, float, float] | None:
    """Resident MiB, files, and the mean milliseconds of this run's commits. Nothing at a start."""
    names = (
        "process_resident_memory_bytes",
        "weir_commit_seconds_sum",
        "weir_commit_seconds_count",
    )
    memory, seconds, commits = map(monitor.value, names)
    if not (memory and seconds and commits) or commits < 5:
        return None
    return memory / MIB, len(minio.names(_TABLE)), 1000 * seconds / commits


def _followed(follower: Run) -> list[Row]:
    rows: dict[tuple[int, str], Row] = {}
    for change in map(json.loads, follower.stdout.rpartition("\n")[0].splitlines()):
        place = change["id"], change["region"]
        if change.pop(DELETE_FLAG):
            rows.pop(place, None)
        else:
            rows[place] = change
    return canonical(rows.values())


def _check(
    weir: Weir,
    minio: Minio,
    sources: list[_Source],
    runs: dict[str, Run],
    follower: Run,
    folder: Path,
) -> None:
    tables = {f"{_LAKE}/t{n}": canonical(it.rows.values()) for n, it in enumerate(sources)}
    runs["writer"].wait_for(
        lambda: all(weir.read(table) == rows for table, rows in tables.items()), "the model's rows"
    )
    follower.wait_for(lambda: _followed(follower) == tables[_TABLE], "the rows in the follower")
    for process in runs.values():
        process.process.terminate()
        process.ends_with(0)
    for table, rows in tables.items():
        weir.run("verify", table)
        copy = minio.download(table, folder / "copies" / table.rpartition("/")[2])
        if hudi_rs.read(copy) != rows:
            raise SystemExit(f"hudi-rs reads other rows from {copy}")


def _report(samples: list[tuple[float, float, float]]) -> None:
    size = len(samples) // _PERIODS
    periods = [
        [statistics.median(figure) for figure in zip(*samples[at * size :][:size], strict=True)]
        for at in range(_PERIODS)
    ]
    table = Table("Medians, through the run.", "Period", "Resident, MiB", "Files", "Commit, ms")
    for number, figures in enumerate(periods, 1):
        table.row(number, *figures)
    # In the first period, retention is still filling.
    growth = max(last / second for second, last in zip(periods[1], periods[-1], strict=True))
    print(f"\nThe most that one has grown: {growth:.2f} times. {verdict(growth <= _GROWTH_MAX)}")
