"""Debezium's real PostgreSQL connector, which sends a database's changes to the broker."""

import itertools
import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import tools
from harness.kafka import Broker, Topic
from harness.postgres import USER, Database
from harness.waiting import wait_until

# What docs/debezium-connector.md tells users to set. A test compares the two.
SETTINGS = {
    "plugin.name": "pgoutput",
    "skipped.operations": "none",
    "key.converter.replace.null.with.default": "false",
    "value.converter.replace.null.with.default": "false",
    "event.converting.failure.handling.mode": "fail",
    "signal.data.collection": "public.debezium_signal",
    "heartbeat.interval.ms": "10000",
}
_HALTED = 9
_JVM_FLAGS = ("-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Duser.timezone=UTC")


def compile_worker(folder: Path) -> Path:
    source = Path(__file__).with_name("RunConnector.java")
    javac = (tools.jdk_program("javac"), "-J-XX:TieredStopAtLevel=1", "-proc:none")
    subprocess.run([*javac, "-cp", f"{tools.debezium_jars()}/*", "-d", folder, source], check=True)
    return folder


class Connector:
    """Captures all tables of a database, each of which needs its `topic` before the start."""

    def __init__(self, worker: Path, database: Database, broker: Broker, folder: Path) -> None:
        self._worker, self._database, self._broker = worker, database, broker
        self._folder = folder
        folder.mkdir()
        self._offsets, self._hold = folder / "offsets", folder / "hold"
        self._numbers = itertools.count()
        self._process: subprocess.Popen[bytes] | None = None
        self.settings = {
            **SETTINGS,
            "name": database.name,
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.hostname": "127.0.0.1",
            "database.port": str(database.port),
            "database.user": USER,
            "database.password": "unused",
            "database.dbname": database.name,
            "topic.prefix": database.name,
            "slot.name": database.name,
            "producer.bootstrap.servers": broker.address,
            "offset.storage.file.filename": str(self._offsets),
            "test.hold.offsets": str(self._hold),
            # These only let the tests see progress, and see it sooner.
            "notification.enabled.channels": "log",
            "poll.interval.ms": "20",
        }
        database.run(
            "CREATE TABLE debezium_signal (id text PRIMARY KEY, type text NOT NULL, data text);"
            "CREATE TABLE marks (mark int PRIMARY KEY)"
        )
        Topic(broker, name=f"__debezium-heartbeat.{database.name}")
        self.topic("debezium_signal")
        self.topic("marks")

    def topic(self, table: str, partitions: int = 1) -> Topic:
        return Topic(self._broker, partitions, name=f"{self._database.name}.public.{table}")

    def start(self) -> None:
        """Returns once any snapshot is over, and all changes so far are in Kafka."""
        self._launch(self.settings)
        self._wait_for(lambda: "Processing messages" in self._log.read_text(), "streaming")
        self.catch_up()

    def start_and_die(self, records: int) -> None:
        """Sends that many records, and stores no offset for them."""
        self._hold.touch()
        process = self._launch({**self.settings, "test.halt.after": str(records)})
        wait_until(lambda: process.poll() is not None, "the connector to die")
        assert process.returncode == _HALTED, self._log.read_text()[-5000:]
        self.kill()

    def _launch(self, settings: dict[str, str]) -> "subprocess.Popen[bytes]":
        assert self._process is None
        run = self._folder / f"run-{next(self._numbers)}"
        file, self._sent, self._log = map(run.with_suffix, (".properties", ".sent", ".log"))
        file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        java = (tools.jdk_program("java"), *_JVM_FLAGS)
        with self._sent.open("w") as sent, self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*java, "-cp", f"{tools.debezium_jars()}/*:{self._worker}", "RunConnector", file],
                stdin=subprocess.PIPE,
                stdout=sent,
                stderr=log,
            )
        return self._process

    def _wait_for(self, condition: Callable[[], bool], what: str) -> None:
        process = self._process
        assert process
        wait_until(lambda: condition() or process.poll() is not None, f"{what}: see {self._log}")
        assert condition(), f"the connector ended before {what}:\n{self._log.read_text()[-5000:]}"

    def catch_up(self) -> None:
        """Waits until everything that is committed is in Kafka."""
        mark = next(self._numbers)
        self._database.run(f"INSERT INTO marks VALUES ({mark})")
        self._wait_for(lambda: f"{{mark={mark}}}" in self._sent.read_text(), "the last change")

    def stop(self) -> None:
        """Ends it in good order, with its offsets stored."""
        self.catch_up()
        process = self._process
        assert process
        assert process.stdin
        process.stdin.close()
        wait_until(lambda: process.poll() is not None, "the connector to stop")
        assert process.returncode == 0, self._log.read_text()[-5000:]
        self.kill()

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        self._process = None
        self._hold.unlink(missing_ok=True)
        in_use = f"SELECT 1 FROM pg_replication_slots WHERE active AND {self._is_own_slot()}"
        wait_until(lambda: not self._database.run(in_use), "the slot to be free")

    def _is_own_slot(self) -> str:
        return f"slot_name = '{self._database.name}'"

    def hold_offsets(self) -> None:
        """Whatever it sends from now on, it will send again after a kill."""
        self.catch_up()
        self._hold.touch()

    @property
    def holds_offsets(self) -> bool:
        return self._hold.exists()

    def lose_slot(self) -> None:
        """The next start takes a new initial snapshot, and never sees the changes until then."""
        slots = f"pg_replication_slots WHERE {self._is_own_slot()}"
        self._database.run(f"SELECT pg_drop_replication_slot(slot_name) FROM {slots}")
        self._offsets.unlink(missing_ok=True)

    @contextmanager
    def snapshot(self, kind: str, *tables: str) -> Iterator[None]:
        """Signals an `incremental` or `blocking` snapshot, which runs beside the block."""

        def ends() -> int:
            return self._log.read_text().count("type='COMPLETED'")

        before = ends()
        data = json.dumps({"type": kind, "data-collections": [f"public.{it}" for it in tables]})
        self._database.run(
            "INSERT INTO debezium_signal VALUES "
            f"('{next(self._numbers)}', 'execute-snapshot', '{data}')"
        )
        yield
        self._wait_for(lambda: ends() > before, f"the end of the {kind} snapshot")
        self.catch_up()
