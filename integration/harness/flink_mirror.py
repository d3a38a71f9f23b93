"""A Flink job that follows tables while they are written, and shows any change lost or repeated."""

import random
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from harness.flink import Cluster, Job
from harness.flink_sql import (
    FROM_START,
    KEYED_ORDERS,
    MOR,
    ORDERS,
    SMALL,
    Options,
    in_one_job,
    sink,
)
from harness.rows import DELETE_FLAG, canonical
from harness.spark import Spark
from harness.weir import Weir, options

_KEYS = 3000
_COUNTS = "region STRING, n BIGINT, PRIMARY KEY (region) NOT ENFORCED"


class Mirrors:
    """Copies a keyed table and an append-only one, and counts the keyed one's rows by region."""

    def __init__(self, flink: Cluster, weir: Weir, folder: Path, *flags: str) -> None:
        self._flink, self._weir, self._folder = flink, weir, folder
        self._random, self._clock = random.Random(0), 0
        self._flags = ("--type", "mor", "--key", "id", "--order-by", "version", *flags)
        self._flags += (*options({"compaction.delta_commits": 3, "clean.retain_commits": 1000}),)
        self.write(_KEYS)

    def write(self, count: int) -> None:
        """Many changes come late or move their row, and some deletes have no version."""
        self._clock += 1
        draw, rows = self._random.randrange, []
        for _ in range(count):
            kind = draw(10)
            row = {"id": draw(_KEYS), "version": self._clock + draw(-3, 3) if kind else None}
            rows.append(row | {"region": f"r{draw(3)}", DELETE_FLAG: kind < 2})
        changes = pa.Table.from_pylist(rows)
        self._weir.write(self._folder / "keyed", changes, *self._flags)
        self._weir.write(self._folder / "appended", changes.drop_columns(DELETE_FLAG))

    @contextmanager
    def writing(self) -> Iterator[None]:
        stop = threading.Event()

        def write() -> None:
            while not stop.wait(0.3):
                self.write(300)

        with ThreadPoolExecutor(1) as thread:
            writer = thread.submit(write)
            try:
                yield
            finally:
                stop.set()
            writer.result()

    def start(self, settings: Options) -> Job:
        def table(name: str, columns: str, more: Options) -> str:
            return sink(self._folder / name, columns, {**SMALL, **more}, by=None, name=name)

        return self._flink.submit(
            table("keyed", KEYED_ORDERS, FROM_START | {"write.buffer.memory.type": "MANAGED"}),
            table("appended", ORDERS, FROM_START),
            table("keyed_copy", KEYED_ORDERS, MOR),
            table("appended_copy", ORDERS, {}),
            table("counts", _COUNTS, {"index.type": "BUCKET", "write.tasks": 1}),
            in_one_job(
                "INSERT INTO keyed_copy SELECT * FROM keyed",
                "INSERT INTO appended_copy SELECT * FROM appended",
                "INSERT INTO counts SELECT region, COUNT(*) FROM keyed GROUP BY region",
            ),
            settings=settings,
        )

    def wait_for_changes(self, job: Job) -> None:
        """Until the copy has a row from a commit that is yet to be written."""
        later, copy = self._clock + 3, self._folder / "keyed_copy"
        job.wait_for(
            lambda: any(version >= later for version in self._weir.values(copy, "version")),
            "a new change in the copy",
        )

    def finish(self, job: Job, spark: Spark) -> None:
        keyed, appended = (spark.read(self._folder / name) for name in ("keyed", "appended"))
        copies = {self._folder / "keyed_copy": keyed, self._folder / "appended_copy": appended}
        job.wait_for(lambda: all(self._weir.read(it) == copies[it] for it in copies), "the copies")
        job.stop_with_savepoint(drain=True)
        for copy, rows in copies.items():
            assert spark.read(copy) == rows
        counts = Counter(row["region"] for row in keyed)
        expected = canonical({"region": region, "n": n} for region, n in counts.items())
        assert spark.read(self._folder / "counts") == expected
