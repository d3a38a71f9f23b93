"""Avro messages from Confluent's serializer, and Avro container files."""

import io
import json
import uuid
import zlib
from datetime import UTC, date, datetime, time
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest

from harness.connect_avro import as_avro, complete_schema
from harness.letters import letters
from harness.registry import framed, record
from harness.rows import canonical
from harness.source_table import SourceTable


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def long(number):
    encoded = io.BytesIO()
    fastavro.schemaless_writer(encoded, "long", number)
    return encoded.getvalue()


def container(schema, rows, **settings):
    content = io.BytesIO()
    fastavro.writer(content, schema, rows, **settings)
    return content.getvalue()


def load(weir, table, topic, registry, *flags, status=0):
    run = weir.start("write", table, topic.url, "--until-caught-up", *registry.flags, *flags)
    return run.ends_with(status).stderr


MOMENT = datetime(2031, 3, 4, 5, 6, 7, 89_000)
INSTANT = MOMENT.replace(tzinfo=UTC)
TOKEN = uuid.UUID(int=7)
# Each form: its type, the value that is sent, and the one that Spark must return if that differs.
FORMS = {
    "flag": ("boolean", True),
    "small": ("int", -(2**31)),
    "large": ("long", 2**63 - 1),
    "single": ("float", 1.5),
    "ratio": ("double", 0.1),
    "text": ("string", "São \0 Paulo"),
    "blob": ("bytes", b"\xff\0"),
    "optional": (["null", "string"], None),
    "null_last": (["long", "null"], 5),
    "either": (["null", "long", "string"], "five", {"long": None, "string": "five"}),
    "single_member": (["long"], 5),
    "neither": (["null", "long", "string"], None),
    "colour": ({"type": "enum", "name": "Colour", "symbols": ["RED", "BLUE"]}, "BLUE"),
    "colours": ({"type": "array", "items": "Colour"}, ["RED", "BLUE"]),
    "digest": ({"type": "fixed", "name": "Digest", "size": 2}, b"ab"),
    "price": (logical("bytes", "decimal", precision=12, scale=2), Decimal("-12.50")),
    "rate": (
        {**logical("fixed", "decimal", precision=38, scale=9, size=16), "name": "Rate"},
        Decimal("1.000000001"),
    ),
    "day": (logical("int", "date"), date(2031, 3, 4)),
    "millis": (logical("long", "timestamp-millis"), INSTANT),
    "micros": (logical("long", "timestamp-micros"), INSTANT),
    "nanos": (
        logical("long", "timestamp-nanos"),
        1_000_000_000_000,
        datetime(1970, 1, 1, 0, 16, 40),
    ),
    "local": (logical("long", "local-timestamp-micros"), MOMENT),
    "opens": (logical("int", "time-millis"), time(9, 30), "09:30:00"),
    "token": (logical("string", "uuid"), TOKEN, str(TOKEN)),
    "counts": ({"type": "map", "values": "long"}, {"a": 1, "b": 2}),
    "box": (
        record("Box", kg="double", tags={"type": "array", "items": "string"}),
        {"kg": 2.0, "tags": []},
    ),
    "named": (["Box", "Colour"], "RED", {"Box": None, "Colour": "RED"}),
    "boxes": (
        {"type": "map", "values": ["null", "Box"]},
        {"x": {"kg": 1.0, "tags": ["t"]}, "y": None},
    ),
}
EVERY_FORM = record("Every", id="long", **{name: form[0] for name, form in FORMS.items()})
SENT = {"id": 1, **{name: form[1] for name, form in FORMS.items()}}
STORED = canonical([{"id": 1, **{name: form[-1] for name, form in FORMS.items()}}])
PAIR = record("Pair", id="long", text="string")


def test_every_form_from_a_topic_and_from_a_file(weir, spark, tmp_path, topic, registry):
    topic.send(registry.avro(EVERY_FORM, [SENT]))
    load(weir, tmp_path / "a", topic, registry, "--type", "mor", "--key", "id")
    (tmp_path / "rows.AVRO").write_bytes(container(EVERY_FORM, [SENT]))
    weir.run("write", tmp_path / "b", tmp_path / "rows.AVRO")
    for table in (tmp_path / "a", tmp_path / "b"):
        assert spark.read(table) == weir.read(table) == STORED


def test_a_record_that_hudi_would_take_for_a_union_is_refused(weir, readers, table):
    """Spark writes an Avro union to Parquet in that form."""
    rows = pa.Table.from_pylist([{"either": {"member0": 1, "member1": "a"}}])
    assert "member0" in weir.refusal(table, rows)
    weir.write(table, rows, "--rename-columns", "either.member0=number")
    readers.expect(table, [{"either": {"member1": "a", "number": 1}}])


def test_versions_mix_in_a_batch_and_the_table_grows(weir, readers, table, topic, registry):
    place = {**record("Place", city="string"), "namespace": "geo"}
    first = record("User", id="int", name="string")
    second = record("User", id="long", name="string", home=["null", "geo.Place"])
    old = registry.avro(first, [{"id": n, "name": "old"} for n in range(0, 100, 2)])
    moved = [{"id": n, "name": "new", "home": {"city": "Ulm"}} for n in range(1, 100, 2)]
    new = registry.avro(
        second, [*moved, {"id": 2**40, "name": "big", "home": None}], {"geo.Place": place}
    )
    topic.send([message for pair in zip(old, new, strict=False) for message in pair] + new[-1:])
    topic.send(registry.avro(first, [{"id": 1, "name": "renamed"}]))

    load(weir, table, topic, registry, "--key", "id", "--type", "mor")

    rows = {n: {"id": n, "name": "old", "home": None} for n in range(0, 100, 2)}
    rows |= {row["id"]: row for row in moved}
    rows[2**40], rows[1]["name"] = {"id": 2**40, "name": "big", "home": None}, "renamed"
    readers.expect(table, canonical(rows.values()), with_hudi_rs=False)
    assert list(registry.fetches.values()) == [1, 1, 1]


DEEP = "long"
for _ in range(40):
    DEEP = {"type": "array", "items": DEEP}
# Each record has the one before it twice, so the last has a billion columns.
DOUBLING = record("R0", a="long")
for level in range(1, 30):
    DOUBLING = record(f"R{level}", a=DOUBLING, b=f"R{level - 1}")


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        (record("Node", next=["null", "Node"]), "contains itself"),
        (record("R", span={**logical("fixed", "duration", size=12), "name": "D"}), "span"),
        (record("R", vast=logical("bytes", "decimal", precision=60, scale=2)), "vast"),
        (record("R", lost="Elsewhere"), "Elsewhere"),
        (record("R", deep=DEEP), "deep"),
        (DOUBLING, "columns"),
        ('"string"', "not a record"),
        ("{", "not JSON"),
    ],
    ids=range(8),
)
def test_a_schema_that_no_table_can_hold_is_refused_by_name(
    weir, table, tmp_path, topic, registry, schema, named
):
    topic.send([framed(registry.id_of(schema), b"\0" * 12)])
    refusal = load(weir, table, topic, registry, "--dead-letters", tmp_path / "dead", status=1)
    assert named in refusal
    assert not letters(tmp_path / "dead")


def test_damaged_messages_are_named_by_offset_and_field(weir, table, tmp_path, topic, registry):
    schema = record("R", id="long", text="string", items={"type": "array", "items": "long"})
    schema_id = registry.id_of(schema)
    damaged = {
        long(1) + long(2**40): "`text`",
        long(1) + long(-1): "`text`",
        long(1) + long(1) + b"\xff" + long(0): "`text`",
        long(1) + long(0) + long(2**40): "`items`",
        long(1) + long(0) + long(0) + b"more": "left over",
        b"\xff" * 20: "`id`",
        b"": "`id`",
    }
    for payload in damaged:
        topic.send(framed(schema_id, it) for it in (long(7) + long(0) + long(0), payload))

    stop = load(weir, table, topic, registry, status=1)
    assert f"topic {topic.name}, partition 0, offset 1, field `text`" in stop
    load(weir, table, topic, registry, "--dead-letters", tmp_path / "dead")

    assert weir.values(table, "id") == [7] * len(damaged)
    found = letters(tmp_path / "dead")
    assert [it["origin"].split()[-1] for it in found] == [str(n) for n in range(1, 14, 2)]
    assert [named in it["reason"] for it, named in zip(found, damaged.values(), strict=True)] == [
        True
    ] * 7


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard"])
def test_a_container_loads_once_with_any_codec(weir, table, tmp_path, codec):
    rows = [{"id": n, "text": f"row {n}"} for n in range(20_000)]
    file = tmp_path / "rows.avro"
    file.write_bytes(container(PAIR, rows, codec=codec))
    for _ in range(2):
        weir.run("write", table, file, "--commit-rows", "7000")
    assert weir.read(table) == canonical(rows)


def test_a_container_comes_through_standard_input(weir, table):
    run = weir.start("write", table)
    run.process.communicate(container(PAIR, [{"id": 1, "text": "a"}]))
    run.ends_with(0)
    assert weir.read(table) == [{"id": 1, "text": "a"}]


def with_block(codec, count, content):
    header = container(PAIR, [], codec=codec)
    return header + long(count) + long(len(content)) + content + header[-16:]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (container(PAIR, [{"id": 1, "text": "a"}])[:-3], "ends early"),
        (container(PAIR, [{"id": 1, "text": "a"}], codec="bzip2"), "bzip2"),
        (container(PAIR, []) + long(1) + long(2**40), "limit of 64 MiB"),
        (with_block("deflate", 1, zlib.compress(bytes(100 << 20), 1)[2:-4]), "limit of 64 MiB"),
        (with_block("null", 2**40, b"\0\0"), "more records than bytes"),
        (with_block("null", 1, long(1) + long(99)), "`text`"),
        (json.dumps(PAIR).encode(), "Avro"),
    ],
    ids=range(7),
)
def test_a_damaged_container_is_refused(weir, table, tmp_path, content, named):
    (tmp_path / "rows.avro").write_bytes(content)
    refusal = weir.start("write", table, tmp_path / "rows.avro").ends_with(1).stderr
    assert "rows.avro" in refusal
    assert named in refusal


def test_a_tombstone_finds_a_key_that_is_a_time_of_day(weir, table, topic, registry):
    kind = {"type": "int", "logicalType": "time-millis"}
    rows = [{"at": 34_200_100}, {"at": 34_260_000}, {"at": 0}]
    keys = registry.avro(record("Key", at=kind), rows)
    topic.send([*zip(keys, registry.avro(record("Slot", at=kind), rows), strict=True)])
    topic.send([(key, None) for key in keys[:2]])
    weir.run("write", table, topic.url, "--until-caught-up", "--key", "at", *registry.flags)
    assert weir.read(table) == [{"at": "00:00:00"}]


def test_a_binary_key_is_not_taken_for_one_with_a_schema(weir, table, topic, registry):
    key = framed(registry.id_of({"type": "object"}, "JSON"), b"\xff\0\1")
    topic.send([(key, *registry.avro(record("Row", n="long"), [{"n": 1}]))])
    weir.run(
        "write", table, topic.url, "--until-caught-up", "--kafka-columns", "key", *registry.flags
    )
    assert weir.read(table) == [{"n": 1, "_kafka_key": key.hex()}]


def test_events_are_known_by_their_schema_in_a_table_that_files_began(weir, table, topic, registry):
    weir.write(table, pa.table({"id": [1, 2], "note": ["file", "file"]}), "--key", "id")
    source = SourceTable(id="int64", note="string")
    source.insert(id=2, note="event")
    [event] = source.take()
    complete_schema(event.value)
    topic.send(
        [tuple(as_avro(registry, json.dumps(it).encode()) for it in (event.key, event.value))]
    )
    weir.run("write", table, topic.url, *registry.flags, "--until-caught-up")
    assert weir.values(table, "note") == ["event", "file"]
