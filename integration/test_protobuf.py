"""Protobuf and JSON Schema messages from Confluent's serializers."""

from datetime import date, datetime
from decimal import Decimal

import pytest
from google.protobuf.json_format import ParseDict

from harness.letters import letters
from harness.protos import message_types
from harness.registry import framed
from harness.rows import canonical

PLACE = 'syntax = "proto3"; package geo; message Place { string city = 1; }'
ORDER = """
syntax = "proto3";
import "place.proto";
import "google/protobuf/duration.proto";
import "google/protobuf/empty.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";

message Unused { bool flag = 1; }
message Order {
  enum State { NEW = 0; PAID = 1; }
  message Line { sint32 count = 1; float kg = 2; }
  int64 id = 1;
  uint64 serial = 2;
  fixed32 code = 3;
  double ratio = 4;
  bytes receipt = 5;
  State state = 6;
  optional string note = 7;
  oneof payment { string card = 8; int32 points = 9; }
  repeated Line lines = 10;
  map<int32, string> labels = 11;
  geo.Place place = 12;
  google.protobuf.Timestamp at = 13;
  google.protobuf.Duration took = 14;
  google.protobuf.Int32Value stars = 15;
  google.protobuf.Struct extra = 16;
  google.protobuf.Empty seen = 17;
  repeated bool flags = 18;
}
"""
FULL = {
    "id": 1,
    "serial": 2**64 - 1,
    "code": 2**32 - 1,
    "ratio": "-Infinity",
    "receipt": "/wA=",
    "state": "PAID",
    "note": "",
    "points": 0,
    "lines": [{"count": -3, "kg": 0.5}, {}],
    "labels": {"-7": "NA"},
    "place": {"city": "Ulm"},
    "at": "2031-03-04T05:06:07.089Z",
    "took": "-1.000000001s",
    "stars": 0,
    "extra": {"a": [1.5, None, {"b": "c"}]},
    "seen": {},
    "flags": [True, False],
}
FULL_ROW = FULL | {
    "serial": Decimal(2**64 - 1),
    "ratio": float("-inf"),
    "receipt": b"\xff\0",
    "card": None,
    "lines": [{"count": -3, "kg": 0.5}, {"count": 0, "kg": 0.0}],
    "at": datetime(2031, 3, 4, 5, 6, 7, 89_000),
    "took": Decimal("-1.000000001"),
    "extra": '{"a":[1.5,null,{"b":"c"}]}',
    "seen": True,
}
DEFAULT_ROW = dict.fromkeys(FULL_ROW) | {
    "id": 0,
    "serial": Decimal(0),
    "code": 0,
    "ratio": 0.0,
    "receipt": b"",
    "state": "NEW",
    "lines": [],
    "labels": {},
    "flags": [],
}


def load(weir, table, topic, registry, *flags, status=0):
    run = weir.start("write", table, topic.url, "--until-caught-up", *registry.flags, *flags)
    return run.ends_with(status).stderr


def test_every_form_of_protobuf(weir, spark, table, tmp_path, topic, registry):
    order = message_types(tmp_path, place=PLACE, order=ORDER)["Order"]
    topic.send(registry.protobuf([order(), ParseDict(FULL, order())]))
    load(weir, table, topic, registry, "--type", "mor", "--key", "id")
    assert spark.read(table) == weir.read(table) == canonical([DEFAULT_ROW, FULL_ROW])


def test_a_schema_as_text_and_a_later_version(weir, readers, table, tmp_path, topic, registry):
    """Confluent's registry hands out a schema's text, whichever way it was registered."""
    for number, more in enumerate(["", "string name = 2;"]):
        text = f'syntax = "proto3"; message User {{ int64 id = 1; {more} }}'
        user = message_types(tmp_path, user=text)["User"](
            id=number, **({"name": "b"} if more else {})
        )
        topic.send([framed(registry.id_of(text, "PROTOBUF"), b"\0" + user.SerializeToString())])
    load(weir, table, topic, registry)
    readers.expect(table, canonical([{"id": 0, "name": None}, {"id": 1, "name": "b"}]))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("message Node { Node next = 1; }", "contains itself"),
        ('import "lost.proto"; message A { int32 a = 1; }', "lost.proto"),
        ("message A {", "cannot be compiled"),
        ("message A {" * 50_000 + "}" * 50_000, "recursion limit"),
    ],
    ids=range(4),
)
def test_a_schema_that_no_table_can_hold_is_refused(weir, table, topic, registry, text, named):
    topic.send([framed(registry.id_of(f'syntax = "proto3"; {text}', "PROTOBUF"), b"\0")])
    assert named in load(weir, table, topic, registry, status=1)


def test_damaged_messages_are_named_by_offset_and_field(weir, table, tmp_path, topic, registry):
    text = """syntax = "proto3"; import "google/protobuf/struct.proto";
        message A { int64 id = 1; string text = 2; google.protobuf.Value any = 3; }"""
    types, schema_id = message_types(tmp_path, a=text), registry.id_of(text, "PROTOBUF")
    deep = types["A"]()
    inner = deep.any
    for _ in range(30):
        inner = inner.list_value.values.add()
    damaged = {
        b"\0\x12\x05ab": "`text`",
        b"\0\x12\x01\xff": "`text`",
        b"\0\x48\x01": "field number 9",
        b"\0" + deep.SerializeToString(): "`any",
        b"\x02\x08": "no message type",
    }
    for payload in damaged:
        topic.send(framed(schema_id, it) for it in (b"\0\x08\x07", payload))

    assert "offset 1, field `text`" in load(weir, table, topic, registry, status=1)
    load(weir, table, topic, registry, "--dead-letters", tmp_path / "dead")

    assert weir.values(table, "id") == [7] * len(damaged)
    for letter, named in zip(letters(tmp_path / "dead"), damaged.values(), strict=True):
        assert named in letter["reason"]


def test_json_schema_declares_types_and_leaves_the_rest_open(weir, readers, table, topic, registry):
    place = {"type": "object", "properties": {"zip": {"type": "string"}}}
    properties = {
        "id": {"type": "integer"},
        "price": {"type": "number"},
        "day": {"type": "string", "format": "date"},
        "version": {"type": "string"},
        "never": {"type": ["null", "boolean"]},
        "home": {"$ref": "place.json"},
    }
    schema = {"title": "User", "type": "object", "properties": properties}
    first = {
        "id": 1,
        "price": 2,
        "day": "2031-03-04",
        "version": "2031-03-04",
        "home": {"zip": "1"},
    }
    second = {"id": 2, "price": 2.5, "undeclared": "x"}
    topic.send(registry.json(schema, [first, second], {"place.json": place}))

    load(weir, table, topic, registry)

    empty = dict.fromkeys([*properties, "undeclared"])
    rows = [empty | first | {"price": 2.0, "day": date(2031, 3, 4)}, empty | second]
    readers.expect(table, canonical(rows))


def hand_framed(registry, text, payload):
    return framed(registry.id_of(f'syntax = "proto3"; {text}', "PROTOBUF"), b"\0" + payload)


@pytest.mark.parametrize("types", [("string", "bytes"), ("bytes", "string")])
def test_a_change_between_text_and_bytes_stops(weir, table, topic, registry, types):
    topic.send([hand_framed(registry, f"message M {{ {it} v = 1; }}", b"\n\4cafe") for it in types])
    command = ("write", table, topic.url, "--until-caught-up", *registry.flags)
    assert "field `v`" in weir.start(*command).ends_with(1).stderr


def test_imports_that_serializers_do_not_register(weir, table, topic, registry):
    google = (
        "calendar_period color date datetime dayofweek decimal expr fraction interval latlng "
        "localized_text money month phone_number postal_address quaternion timeofday"
    )
    files = ["confluent/meta", "confluent/type/decimal", "confluent/type/variant"]
    files += [f"google/type/{name}" for name in google.split()]
    text = "".join(f'import "{file}.proto";' for file in files)
    text += """message M {
      google.type.Date on = 1;
      confluent.type.Decimal price = 2 [(confluent.field_meta) = {tags: ["PII"]}];
      google.type.Month month = 3;
    }"""
    payload = b"\x0a\x06\x08\x07\x10\x03\x18\x04" + b"\x12\x05\x0a\x01\x83\x18\x02" + b"\x18\x0c"
    topic.send([hand_framed(registry, text, payload)])
    weir.run("write", table, topic.url, "--until-caught-up", *registry.flags)
    on = {"year": 7, "month": 3, "day": 4}
    assert weir.read(table) == [{"on": on, "price": "-1.25", "month": "DECEMBER"}]
