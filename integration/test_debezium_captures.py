"""Real captures of PostgreSQL and MySQL, against the rows that the databases ended with.

DEBEZIUM_CAPTURES names the folder that holds them, as docs/contributing.md describes it.
"""

import datetime
import gzip
import json
import os
from decimal import Decimal
from pathlib import Path

import pytest

from harness.connect_avro import as_avro
from harness.kafka import Topic
from harness.matrix import usually
from harness.source_table import commands

FOLDER = Path(os.environ.get("DEBEZIUM_CAPTURES", ""))
pytestmark = pytest.mark.skipif(Path() == FOLDER, reason="DEBEZIUM_CAPTURES is not set")

FLAGS = ("--format", "debezium-json", "--key", "id")
MICROS = {"type": "long", "logicalType": "timestamp-micros"}
# As the table was created: `channel` and the wider `quantity` come later.
POSTGRES_TYPES = {
    "id": "long",
    "region": "string",
    "title": "string",
    "amount": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2},
    "ratio": {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 18},
    "quantity": "int",
    "paid": "boolean",
    "due_date": {"type": "int", "logicalType": "date"},
    "placed_at": MICROS,
    "updated_at": MICROS,
    "cutoff": {"type": "long", "logicalType": "time-micros"},
    "token": "string",
    "attrs": "string",
    "receipt": "bytes",
    "item_ids": {"type": "array", "items": ["null", "int"]},
    "weight": "double",
    "notes": "string",
}


def moment(text):
    return datetime.datetime.fromisoformat(text.removesuffix("Z"))


PARSERS = {
    "amount": Decimal,
    "ratio": Decimal,
    "due_date": datetime.date.fromisoformat,
    "placed_at": moment,
    "updated_at": moment,
    "shipped_at": moment,
    "receipt": bytes.fromhex,
}


def lines(capture, name):
    return gzip.decompress((FOLDER / capture / f"{name}.jsonl.gz").read_bytes()).splitlines()


def messages_of(capture):
    values = [None if line == b"null" else line for line in lines(capture, "events")]
    has_keys = (FOLDER / capture / "keys.jsonl.gz").exists()
    return list(zip(lines(capture, "keys"), values, strict=True)) if has_keys else values


def comparable(rows):
    rows = [{**row, "attrs": row["attrs"] and json.loads(row["attrs"])} for row in rows]
    return {
        row["id"]: {name: it for name, it in row.items() if name != "_source_position"}
        for row in rows
    }, len(rows)


def expected(capture):
    return comparable(
        {
            name: PARSERS[name](it) if name in PARSERS and it is not None else it
            for name, it in json.loads(line).items()
        }
        for line in lines(capture, "expected")
    )


def flags_for(capture, kind, folder):
    table_type, _, index = kind.partition("-")
    flags = [*FLAGS, "--type", table_type, *(("--buckets", "2") if index == "buckets" else ())]
    if (capture, index) != ("postgres-default", "buckets"):
        flags += ["--partition-by", "region"]
    if capture == "postgres-full":
        fields = [{"name": name, "type": it} for name, it in POSTGRES_TYPES.items()]
        (folder / "orders.avsc").write_text(
            json.dumps({"type": "record", "name": "orders", "fields": fields})
        )
        flags += ["--schema", folder / "orders.avsc"]
    return flags


each_capture = pytest.mark.parametrize("capture", ["postgres-default", "postgres-full", "mysql"])
KINDS = ["cow-buckets", "mor-buckets", "cow-state", "mor-state"]


@each_capture
@pytest.mark.parametrize("kind", usually(KINDS, "cow-buckets"))
def test_from_a_file(weir, spark, table, tmp_path, capture, kind):
    events = FOLDER / capture / "events.jsonl.gz"
    weir.run("write", table, events, *flags_for(capture, kind, tmp_path))
    assert comparable(spark.read(table)) == expected(capture)

    weir.run("write", table, events, "--format", "debezium-json", "--replay", "--commit-rows", "90")
    assert comparable(spark.read(table)) == comparable(weir.read(table)) == expected(capture)


@each_capture
@pytest.mark.parametrize("kind", usually(KINDS, "mor-state"))
def test_through_a_broker_with_a_rewind(weir, spark, broker, table, tmp_path, capture, kind):
    topic, messages = Topic(broker, 3), messages_of(capture)
    command = (
        "write",
        table,
        topic.url,
        *flags_for(capture, kind, tmp_path),
        "--until-caught-up",
        "--commit-rows",
        "37",
    )

    for part in (messages[:80], messages[80:]):
        topic.send(part)
        weir.run(*command)
    assert comparable(spark.read(table)) == expected(capture)

    topic.send(messages[150:])
    weir.run(*command)
    assert comparable(spark.read(table)) == comparable(weir.read(table)) == expected(capture)


@each_capture
@pytest.mark.parametrize("kind", usually(["cow-state", "mor-state"], "mor-state"))
def test_through_kafka_into_s3(weir, spark, topic, minio, s3_table, table, tmp_path, capture, kind):
    """The topic gains partitions under a run, the run is killed, and the connector rewinds."""
    messages = messages_of(capture)
    command = ("write", s3_table, topic.url, *flags_for(capture, kind, tmp_path))
    command += ("--commit-rows", "60")

    topic.send(messages[:130])
    run = weir.start(*command, "--commit-every", "200ms")
    run.wait_for(lambda: topic.group_offset("weir-events") == 130, "the first events")
    topic.grow_to(3)
    topic.send(messages[130:300])
    run.wait_for(lambda: (topic.group_offset("weir-events", 2) or 0) > 0, "the new partition")
    run.kill()

    topic.send(emitted_later(message) for message in messages[200:])
    weir.run(*command, "--until-caught-up")

    assert comparable(spark.read(minio.download(s3_table, table))) == expected(capture)


@pytest.mark.parametrize("capture", ["postgres-default", "mysql"])
def test_through_avro(weir, spark, broker, registry, table, capture):
    """The schemas tell the format, and the message keys the table's key."""
    topic = Topic(broker, 3)
    messages = [tuple(as_avro(registry, it) for it in pair) for pair in messages_of(capture)]
    command = ("write", table, topic.url, *registry.flags, "--type", "mor", "--until-caught-up")
    for part in (messages[:80], messages[80:], messages[150:]):
        topic.send(part)
        weir.run(*command, "--commit-rows", "37")
    assert comparable(spark.read(table)) == expected(capture)


def emitted_later(message):
    """As a connector that has restarted sends it."""
    key, value = message
    if value is None:
        return message
    event = json.loads(value)
    envelope = event.get("payload", event)
    for unit, hour in [("ts_ms", 3600 * 10**3), ("ts_us", 3600 * 10**6), ("ts_ns", 3600 * 10**9)]:
        envelope[unit] += hour
    return key, json.dumps(event, separators=(",", ":")).encode()


def by_value(name, value, stored):
    """A value as the captures spell what the database returned, in the type of a `stored` one."""
    match stored:
        case _ if value is None:
            return None
        case str() if name == "meta":
            return json.loads(value)
        case datetime.datetime():
            return moment(value)
        case datetime.date():
            return datetime.date.fromisoformat(value)
        case Decimal():
            return Decimal(value)
        case bytes():
            return bytes.fromhex(value)
    return value


def assert_equals_database(rows, capture):
    """Compares the database's columns. The table also keeps those that the database has dropped."""
    database = [json.loads(line) for line in lines(capture, "expected")]
    # Hudi has no empty key.
    database = [row for row in database if row.get("url") != ""]
    sample = {name: it for row in rows for name, it in row.items() if it is not None}
    found = [{name: row[name] for name in database[0]} for row in rows]
    found = [{**row, "meta": json.loads(row["meta"])} if "meta" in row else row for row in found]
    wanted = [
        {name: by_value(name, it, sample.get(name)) for name, it in row.items()} for row in database
    ]
    assert len(found) == len(wanted)
    assert [row for row in wanted if row not in found] == [], found


# Each awkward case, with what the run must stop and name, if anything.
CASES = {
    **dict.fromkeys(
        [
            "orders",
            "docs_toast",
            "alter_time",
            "incremental",
            "incremental_backfill",
            "blocking",
            "mysql_compressed",
            "truncate_event",
            "docs_key_change",
            "add_column",
            "drop_column",
            "alter_scale",
            "alter_to_text",
            "no_pk",
            "url_key",
        ]
    ),
    "resnapshot": "--on-snapshot replace",
    "rename_column": "--rename colour=shade",
    "rename_toast": "--rename body=content",
    "alter_pk": "--key tenant,id",
    "numeric_division": "--type 'share=decimal(38,20)'",
}


def send_with_headers(topic, capture):
    messages, producer = messages_of(capture), topic.producer()
    has_headers = (FOLDER / capture / "headers.jsonl.gz").exists()
    headers = map(json.loads, lines(capture, "headers")) if has_headers else [{}] * len(messages)
    for number, (message, own) in enumerate(zip(messages, headers, strict=True)):
        key, value = message if isinstance(message, tuple) else (None, message)
        key = None if key == b"null" else key
        own = [(name, json.dumps(it)) for name, it in own.items()]
        spread = {} if key else {"partition": number % 3}
        producer.produce(topic.name, value, key, headers=own, **spread)
    assert producer.flush(60) == 0
    return messages


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("kind", ["cow", "mor"])
def test_an_awkward_case(weir, spark, broker, table, tmp_path, case, kind):
    """COW takes a file in one commit, and MOR a topic in many. Only a topic shows a new key."""
    capture, remedy = f"cases/{case}", CASES[case]
    key = {"no_pk": (), "url_key": ("--key", "url")}.get(case, ("--key", "id"))
    if kind == "cow" and case != "alter_pk":
        inputs = (FOLDER / capture / "events.jsonl.gz", *key)
    else:
        topic = Topic(broker, 3)
        messages = send_with_headers(topic, capture)
        inputs = (topic.url, "--commit-rows", str(1 + len(messages) // 8), "--until-caught-up")
        inputs += () if (FOLDER / capture / "keys.jsonl.gz").exists() else key
    command = ("write", table, *inputs, "--format", "debezium-json", "--type", kind)

    if case == "url_key":
        command += ("--dead-letters", tmp_path / "letters")
    if remedy:
        stop = weir.start(*command).ends_with(1)
        assert remedy in stop.stderr
        if alters := commands(stop):
            weir.run(*alters[0])
        else:
            command += (*remedy.split(),)
    weir.run(*command)
    assert_equals_database(spark.read(table), capture)


@pytest.mark.parametrize(
    ("capture", "flags", "remedy"),
    [
        (
            "postgres-default",
            ("--partition-by", "region", "--buckets", "2"),
            "REPLICA IDENTITY FULL",
        ),
        ("postgres-full", (), "--schema"),
    ],
)
def test_events_that_tell_too_little_stop_the_run(weir, table, capture, flags, remedy):
    run = weir.start("write", table, FOLDER / capture / "events.jsonl.gz", *FLAGS, *flags)
    assert remedy in run.ends_with(1).stderr
    assert weir.values(table, "id") == []
