"""200 tables in one process: their memory, their commit delay, their idle cost, and a busy one."""

import json
import os
import signal
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from harness.kafka import Broker, Topic, running_broker
from harness.loopback import Monitor
from harness.minio import BUCKET, running_minio
from harness.weir import Run, Weir, options
from weir_bench.measure import ROUNDS, emptied, spread
from weir_bench.report import Table, verdict

_TABLES = 200
# These get a message twice a second, and one of the others gets one in every 2 s.
_LIVELY = 10
_CEILING_MIB = 512
_INTERVAL_SECONDS = 10
# This covers one renewal of every table's reservation.
_IDLE_SECONDS = 120
_TRICKLE_SECONDS = 90
_BACKLOG = 8_000_000
_COMPACTION_SECONDS_MAX = 20
_BUSY_TARGET = 0.8
_FLAGS = {"type": "mor", "key": "id", "order-by": "sent", "commit-every": f"{_INTERVAL_SECONDS}s"}
# This gives a job about the ceiling of the whole process.
_ALONE = {"write.tasks": 2, "write.task.max.size": 174, "compaction.tasks": 1}
_LAKE = f"s3://{BUCKET}/lake"


class _Load(NamedTuple):
    # From the beginning of the first commit to the end of the last.
    rows_a_second: float
    seconds_before: float


class _Lake:
    def __init__(self, folder: Path, broker: Broker) -> None:
        self.weir, self.monitor, self._folder = Weir(folder), Monitor(), folder
        self.topics = [Topic(broker, name=f"lake.t{number}") for number in range(_TABLES)]
        self._producer, self._sent = self.topics[0].producer(), 0
        self._jobs = [(f"{_LAKE}/{{1}}", f"kafka://{broker.address}/lake.*")]
        self.counts = [0] * _TABLES

    def start(self) -> Run:
        return self.weir.start("run", self._describe(), *self.monitor.flags)

    def add(self, run: Run, table: str, topic: Topic) -> None:
        self._jobs.append((table, topic.url))
        self._describe()
        run.process.send_signal(signal.SIGHUP)

    def _describe(self) -> Path:
        lines = [f'memory = "{_CEILING_MIB}MiB"', "[defaults]"]
        lines += [f'{key} = "{value}"' for key, value in _FLAGS.items()]
        lines += [f'options."state.local-dir" = "{self._folder}"']
        lines += [f'[[job]]\ntable = "{table}"\ninputs = ["{url}"]' for table, url in self._jobs]
        (file := self._folder / "jobs.toml").write_text("\n".join(lines))
        return file

    def send(self, table: int) -> None:
        self._sent += 1
        self.counts[table] += 1
        self.topics[table].send([{"id": self._sent, "sent": time.time()}], self._producer)

    def wait_for_rows(self, run: Run, others: int = 0) -> None:
        while (self.monitor.value("weir_committed_rows_total") or 0) < self._sent + others:
            if not run.is_running or self.monitor.health() == 503:
                raise SystemExit(f"a table has failed: {run}")
            time.sleep(2)

    @contextmanager
    def trickling(self) -> Iterator[None]:
        def trickle() -> None:
            for step in range(1 << 30):
                if done.wait(0.5):
                    return
                for table in range(_LIVELY):
                    self.send(table)
                if step % 4 == 0:
                    self.send(_LIVELY + step // 4 % (_TABLES - _LIVELY))

        done, thread = threading.Event(), threading.Thread(target=trickle)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def delays(self) -> list[tuple[float, float]]:
        """When each message was sent, and the seconds until its commit was complete."""
        found = []
        for number, count in enumerate(self.counts):
            table = f"{_LAKE}/t{number}"
            completed = {it.instant: it.completed or "" for it in self.weir.timeline(table)}
            rows = self.weir.read(table, "--meta")
            if len(rows) != count:
                raise SystemExit(f"{table} has {len(rows)} rows, and not {count}")
            found += [
                (row["sent"], _seconds(completed[row["_hoodie_commit_time"]]) - row["sent"])
                for row in rows
                if row["_hoodie_commit_time"] in completed
            ]
        return found

    def wait_for_compaction(self, table: str) -> None:
        def is_compacted() -> bool:
            listed = [it for it in self.weir.timeline(table) if it.action != "clean"]
            return listed[-1].action == "commit" and all(it.completed for it in listed)

        deadline = time.time() + _COMPACTION_SECONDS_MAX
        while not is_compacted() and time.time() < deadline:
            time.sleep(2)

    def load(self, table: str, rows: int, start: float) -> _Load:
        """Waits until the table has committed the rows."""
        while True:
            time.sleep(2)
            listed = self.weir.start("timeline", table, "--json").ends_with(0, 1).stdout
            writes = [it for it in json.loads(listed or "[]") if it["action"] == "deltacommit"]
            if sum(it["rows"] for it in writes if it["completed"]) == rows:
                first, last = _seconds(writes[0]["instant"]), _seconds(writes[-1]["completed"])
                return _Load(rows / (last - first), first - start)


def run(work: Path, scale: float) -> None:
    folder, backlog = emptied(work / "lake"), int(_BACKLOG * scale)
    with running_minio(folder), running_broker(folder) as broker:
        lake, busy = _Lake(folder, broker), Topic(broker, 4)
        page = "/products/7919?from=search" * 4
        rows = (f'{{"id":{n},"sent":{n}.5,"page":"{page}{n}"}}'.encode() for n in range(backlog))
        busy.send(rows, busy.producer(linger_ms=50))
        for table in range(_TABLES):
            lake.send(table)
        try:
            alone = [_alone(lake, busy, backlog, number, folder) for number in range(ROUNDS)]
            _measure(lake, busy, backlog, alone)
        finally:
            lake.weir.kill_all()


def _alone(lake: _Lake, busy: Topic, backlog: int, number: int, folder: Path) -> _Load:
    table, start = f"s3://{BUCKET}/alone-{number}", time.time()
    flags = [f"--{key}={value}" for key, value in _FLAGS.items()]
    flags += options(_ALONE | {"state.local-dir": folder})
    lake.weir.run("write", table, busy.url, "--until-caught-up", *flags)
    return lake.load(table, backlog, start)


def _measure(lake: _Lake, busy: Topic, backlog: int, alone: list[_Load]) -> None:
    start, process = time.time(), lake.start()
    lake.wait_for_rows(process)
    print(f"\n{_TABLES} new tables have their first commit after {time.time() - start:.0f} s.")
    time.sleep(_INTERVAL_SECONDS)

    requests, cpu = lake.monitor.value("weir_store_requests_total") or 0, _cpu_seconds(process)
    time.sleep(_IDLE_SECONDS)
    cpu = _cpu_seconds(process) - cpu
    requests = (lake.monitor.value("weir_store_requests_total") or 0) - requests
    print(f"Idle, they take {100 * cpu / _IDLE_SECONDS:.1f} % of a core, and each makes ", end="")
    print(f"{60 * requests / _IDLE_SECONDS / _TABLES:.1f} requests a minute.")

    with lake.trickling():
        quiet_from = time.time()
        time.sleep(_TRICKLE_SECONDS)
        busy_from, among = time.time(), []
        for number in range(ROUNDS):
            table, start = f"s3://{BUCKET}/among-{number}", time.time()
            lake.add(process, table, busy)
            among.append(lake.load(table, backlog, start))
            # Its compaction would take memory and CPU from the next round, as it does not alone.
            lake.wait_for_compaction(table)
        busy_until = time.time()
    lake.wait_for_rows(process, ROUNDS * backlog)
    peak = _peak_mib(process)
    process.process.terminate()
    process.ends_with(0)

    title = f"From a message to its commit, with a commit every {_INTERVAL_SECONDS} s."
    report, delays = Table(title, "Beside".ljust(12), "Median, s", "99th, s"), lake.delays()
    for name, since, until in [
        ("No backlog", quiet_from, busy_from),
        ("A busy table", busy_from, busy_until),
    ]:
        seconds = [delay for sent, delay in delays if since <= sent < until]
        report.row(name, statistics.median(seconds), statistics.quantiles(seconds, n=100)[98])
    print(f"\nA peak of {peak:.0f} MiB. At most {_CEILING_MIB}: {verdict(peak <= _CEILING_MIB)}")
    report = Table("A backlog.", "Table".ljust(12), "Rows/s", "Start, s")
    for name, loads in [("Alone", alone), ("Among others", among)]:
        for load in loads:
            report.row(name, *load)
    ratios = [it.rows_a_second / own.rows_a_second for it, own in zip(among, alone, strict=True)]
    print(f"\nA busy table has {spread(ratios)} of its rate alone. ", end="")
    print(f"At least {_BUSY_TARGET}: {verdict(statistics.median(ratios) >= _BUSY_TARGET)}")


def _seconds(instant: str) -> float:
    return datetime.strptime(instant, "%Y%m%d%H%M%S%f").replace(tzinfo=UTC).timestamp()


def _cpu_seconds(run: Run) -> float:
    fields = Path(f"/proc/{run.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _peak_mib(run: Run) -> float:
    status = Path(f"/proc/{run.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
