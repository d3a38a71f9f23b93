"""The sources and the kinds of mirror that the tests of mirrors share."""

import pytest

from harness.kafka import Topic
from harness.rows import Row
from harness.source_table import Message, Mirror, SourceTable

BIG = "a large value " * 5
SETUPS = {
    "cow-files": (0, ("--type", "cow", "--key", "id")),
    "mor-topic": (3, ("--type", "mor")),
    "by-field": (3, ("--type", "mor", "--buckets", "2", "--order-by", "id")),
}


def mirror_of(request: pytest.FixtureRequest, partitions: int, *flags: str) -> Mirror:
    weir, table = request.getfixturevalue("weir"), request.getfixturevalue("table")
    topic = Topic(request.getfixturevalue("broker"), partitions) if partitions else None
    return Mirror(weir, table, topic, partitions, *flags)


def source_of(rows: int = 6, key: tuple[str, ...] = ("id",), **columns: str | Row) -> SourceTable:
    """A table that has had its first snapshot. Its other columns are text, unless given."""
    source = SourceTable(key, **{"id": "int64", "name": "string", **columns})
    source.is_connected = False
    for id in range(rows):
        texts = {it: f"{it} {id}" for it, of in source.columns.items() if of["type"] == "string"}
        source.insert(id=id, **texts)
    source.is_connected = True
    source.snapshot()
    return source


def of_partition(messages: list[Message], partition: int, is_wanted: bool = True) -> list[Message]:
    return [it for it in messages if (it.partition(3) == partition) == is_wanted]
