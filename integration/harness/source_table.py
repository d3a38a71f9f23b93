"""A stand-in for a PostgreSQL table under Debezium, which keeps its rows and makes their events."""

import base64
import copy
import json
import shlex
import zlib
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from harness.debezium import PLACEHOLDER
from harness.kafka import Topic
from harness.rows import Row, canonical
from harness.weir import Argument, Run, Weir

# A text of this length or more is left out of an update that does not change it.
LARGE = 40
MILLISECOND = 1_000_000


def decimal(precision: int, scale: int) -> Row:
    parameters = {"scale": str(scale), "connect.decimal.precision": str(precision)}
    name = "org.apache.kafka.connect.data.Decimal"
    return {"type": "bytes", "name": name, "parameters": parameters}


@dataclass
class Message:
    key: Row | None
    value: Row | None
    headers: dict[str, Row] = field(default_factory=dict)

    def partition(self, count: int) -> int:
        of = self.key["payload"] if self.key else self.value
        return zlib.crc32(_json(of)) % count


class SourceTable:
    """Each column is given as Kafka Connect's name for its type, or as its whole schema."""

    def __init__(self, key: tuple[str, ...] = ("id",), **columns: str | Row) -> None:
        self.key = key
        self.columns = {name: _schema(of) for name, of in columns.items()}
        self.rows: list[Row] = []
        self.messages: list[Message] = []
        self.is_connected = True
        self._taken = self._skew = 0
        self._lsn = self._commit = 100
        self._now = 1_900_000_000_000 * MILLISECOND + 1

    def insert(self, **values: Any) -> None:
        row = {name: values.get(name, of.get("default")) for name, of in self.columns.items()}
        self.rows.append(row)
        self._emit("c", self._change(), row, after=row)

    def update(self, id: Any, /, **values: Any) -> None:
        row = self._row(id)
        old, source = dict(row), self._change()
        row.update(values)
        sent = {
            name: PLACEHOLDER if name not in values and len(str(it)) >= LARGE else it
            for name, it in row.items()
        }
        if self._key(old) == self._key(row):
            self._emit("u", source, row, after=sent)
            return
        self._emit_delete(old, source, {"__debezium.newkey": self._key(row)})
        self._emit("c", source, row, after=sent, headers={"__debezium.oldkey": self._key(old)})

    def delete(self, id: Any) -> None:
        row = self._row(id)
        self.rows.remove(row)
        self._emit_delete(row, self._change(), {})

    def truncate(self) -> None:
        self.rows.clear()
        self._emit("t", self._change(), None)

    def snapshot(self, ids: list[Any] | None = None, *, stop_after: int | None = None) -> None:
        rows = self.rows if ids is None else [self._row(id) for id in ids]
        source = self._change()
        for index, row in enumerate(rows[:stop_after]):
            mark = "last" if index == len(rows) - 1 else "true" if index else "first"
            self._emit("r", {**source, "snapshot": mark}, row, after=row)

    def incremental_snapshot(self) -> None:
        for row in self.rows:
            source = {**self._change(), "lsn": None, "snapshot": "incremental"}
            self._emit("r", source, row, after=row)

    def add(self, name: str, of: str | Row, old_rows: Any = None, **schema: Any) -> None:
        self.columns[name] = {**_schema(of), **schema}
        for row in self.rows:
            row[name] = old_rows

    def drop(self, name: str) -> None:
        del self.columns[name]
        for row in self.rows:
            del row[name]

    def rename(self, old: str, new: str) -> None:
        self.columns = {new if name == old else name: of for name, of in self.columns.items()}
        for row in self.rows:
            row[new] = row.pop(old)

    def retype(self, name: str, of: str | Row, convert: Any = lambda value: value) -> None:
        self.columns[name] = _schema(of)
        for row in self.rows:
            row[name] = None if row[name] is None else convert(row[name])

    def rewind(self, count: int) -> None:
        """The connector restarts, and sends its last `count` messages again."""
        self._now += 5000 * MILLISECOND
        for message in self.messages[-count:]:
            value = copy.deepcopy(message.value)
            if value:
                value["payload"]["ts_ns"] = self._tick()
            self.messages.append(replace(message, value=value))

    def step_clock_back(self, seconds: int) -> None:
        """The connector's clock steps back, and the database's does not."""
        self._skew += seconds * 1000 * MILLISECOND

    def take(self) -> list[Message]:
        """The messages since the last call."""
        start, self._taken = self._taken, len(self.messages)
        return self.messages[start:]

    def differences(self, rows: list[Row]) -> tuple[list[Row], list[Row]] | None:
        """A table's rows in the source's columns, and the source's own, unless they are equal."""
        theirs = canonical(
            {name: row.get(name, "missing") for name in self.columns} for row in rows
        )
        own = canonical(self.rows)
        is_equal = len(theirs) == len(own) and all(
            theirs.count(row) == own.count(row) for row in own
        )
        return None if is_equal else (theirs, own)

    def _row(self, id: Any) -> Row:
        return next(row for row in self.rows if row["id"] == id)

    def _tick(self) -> int:
        self._now += MILLISECOND
        return self._now

    def _change(self) -> Row:
        """The `source` of a transaction of one change."""
        previous, self._lsn = self._commit, self._lsn + 10
        self._commit = self._lsn + 5
        return {
            "connector": "postgresql",
            "ts_us": self._tick() // 1000,
            "snapshot": "false",
            "sequence": json.dumps([str(previous), str(self._lsn)]),
            "lsn": self._lsn,
        }

    def _fields(self, names: Any) -> list[Row]:
        return [{**self.columns[name], "field": name} for name in names]

    def _key(self, row: Row | None) -> Row | None:
        if not (row and self.key):
            return None
        schema = {"type": "struct", "fields": self._fields(self.key)}
        return {"schema": schema, "payload": {name: row[name] for name in self.key}}

    def _emit_delete(self, row: Row, source: Row, headers: Row) -> None:
        def stand_in(name: str) -> Any:
            is_required = not self.columns[name]["optional"]
            return "" if is_required and self.columns[name]["type"] == "string" else None

        before = {name: it if name in self.key else stand_in(name) for name, it in row.items()}
        self._emit("d", source, row, before=before, headers=headers)
        if self.is_connected:
            self.messages.append(Message(self._key(row), None, headers))

    def _emit(
        self, op: str, source: Row, row: Row | None, headers: Row | None = None, **images: Row
    ) -> None:
        sides = ("before", "after")
        fields = self._fields(self.columns)
        schema = {"fields": [{"type": "struct", "fields": fields, "field": it} for it in sides]}
        payload: Row = {it: self._encoded(images[it]) if it in images else None for it in sides}
        payload |= {"source": source, "op": op, "ts_ns": self._tick() - self._skew}
        if self.is_connected:
            value = {"schema": schema, "payload": payload}
            self.messages.append(Message(self._key(row), value, headers or {}))

    def _encoded(self, row: Row) -> Row:
        def encoded(name: str, value: Any) -> Any:
            if not isinstance(value, Decimal):
                return value
            unscaled = int(value.scaleb(int(self.columns[name]["parameters"]["scale"])))
            return base64.b64encode(unscaled.to_bytes(16, "big", signed=True)).decode()

        return {name: encoded(name, value) for name, value in row.items()}


def _schema(of: str | Row) -> Row:
    return {"optional": True, **({"type": of} if isinstance(of, str) else of)}


def _json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def send(topic: Topic, partitions: int, messages: list[Message], timestamp: int = 0) -> None:
    """Sends one partition after the other, so that timestamps say nothing about the order.

    A `timestamp` of 0 is the present time.
    """
    producer = topic.producer()
    for message in sorted(messages, key=lambda it: -it.partition(partitions)):
        producer.produce(
            topic.name,
            _json(message.value) if message.value else None,
            _json(message.key) if message.key else None,
            message.partition(partitions),
            timestamp=timestamp,
            headers=[(name, _json(key)) for name, key in message.headers.items()],
        )
    assert producer.flush(60) == 0


def commands(run: Run) -> list[list[str]]:
    """The arguments of each `weir alter` that a run has named, as a shell would split them."""
    lines = [line.strip() for line in run.stderr.splitlines()]
    return [shlex.split(line)[1:] for line in lines if line.startswith("weir alter ")]


class Mirror:
    """Loads a source's new messages into a table, from a topic or else from files."""

    def __init__(
        self, weir: Weir, table: Path, topic: Topic | None, partitions: int, *flags: str
    ) -> None:
        self.weir, self.table, self.topic, self.partitions = weir, table, topic, partitions
        self._first_flags = flags
        self._files: list[Path] = []

    def send(self, messages: list[Message]) -> None:
        if self.topic:
            send(self.topic, self.partitions, messages)
        elif messages:
            self._files.append(self.weir.lines(message.value for message in messages))

    def start(self, *flags: Argument) -> Run:
        inputs = (self.topic.url, "--until-caught-up") if self.topic else self._files
        flags, self._first_flags = (*self._first_flags, *flags), ()
        return self.weir.start("write", self.table, *inputs, "--format", "debezium-json", *flags)

    def expect(self, source: SourceTable, *flags: Argument) -> Run:
        """Loads the new messages, after which the table must equal the source."""
        self.send(source.take())
        run = self.start(*flags).ends_with(0)
        assert source.differences(self.weir.read(self.table)) is None, str(run)
        return run

    def stop(self, source: SourceTable, *flags: Argument) -> Run:
        self.send(source.take())
        return self.start(*flags).ends_with(1)
