"""A Flink job whose tables show any row that a recovery has lost or repeated."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import Producer

from harness.flink import Cluster, Job
from harness.flink_sql import (
    KEYED_ORDERS,
    MOR,
    ORDERED,
    ORDERS,
    Options,
    latest,
    orders,
    sink,
    source,
)
from harness.kafka import Topic
from harness.readers import Readers
from harness.rows import Row, canonical
from harness.weir import Weir

KEYS = 2000


class Pipeline:
    """Copies a topic into an append-only table, which shows any row twice, and into a keyed one."""

    def __init__(self, flink: Cluster, weir: Weir, topic: Topic, folder: Path) -> None:
        self._flink, self._weir, self._topic = flink, weir, topic
        self.appended, self.keyed = folder / "appended", folder / "keyed"
        self.sent: list[Row] = []

    def start(
        self,
        settings: Options | None = None,
        options: Options | None = None,
        *,
        restore: str | None = None,
    ) -> Job:
        restored = {"execution.state-recovery.path": restore} if restore else {}
        return self._flink.submit(
            source(self._topic),
            sink(self.appended, ORDERS, options, name="appended"),
            sink(self.keyed, KEYED_ORDERS, {**MOR, **ORDERED, **(options or {})}, name="keyed"),
            "EXECUTE STATEMENT SET BEGIN INSERT INTO appended SELECT * FROM source; "
            "INSERT INTO keyed SELECT * FROM source; END",
            settings={**(settings or {}), **restored},
        )

    def send(self, count: int = 500, producer: Producer | None = None) -> None:
        more = orders(range(len(self.sent), len(self.sent) + count), KEYS)
        self._topic.send(((str(row["version"]).encode(), row) for row in more), producer)
        self.sent += more

    @contextmanager
    def flowing(self) -> Iterator[None]:
        stop, producer = threading.Event(), self._topic.producer()

        def feed() -> None:
            while not stop.wait(0.05):
                self.send(20, producer)

        feeder = threading.Thread(target=feed)
        feeder.start()
        try:
            yield
        finally:
            stop.set()
            feeder.join()

    def wait_for_commit(self, job: Job) -> None:
        """Until all that is sent by now is in both tables."""
        count, read = len(self.sent), self._weir.values
        job.wait_for(lambda: set(range(count)) <= set(read(self.appended, "version")), "a commit")
        wanted = min(count, KEYS)
        job.wait_for(
            lambda: sum(it >= count - KEYS for it in read(self.keyed, "version")) >= wanted,
            "a keyed commit",
        )

    def finish(self, job: Job, readers: Readers) -> None:
        self.wait_for_commit(job)
        job.stop_with_savepoint(drain=True)
        readers.expect(self.appended, canonical(self.sent))
        readers.expect(self.keyed, latest(self.sent), with_hudi_rs=False)
        for table in (self.appended, self.keyed):
            self._weir.run("verify", table)
