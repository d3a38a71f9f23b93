"""Tombstones, and the deletes that Debezium's ExtractNewRecordState has flattened."""

import json
import time

import pyarrow as pa
import pytest

from harness.kafka import Topic

each_kind = pytest.mark.parametrize("kind", ["cow", "mor"])


@pytest.fixture
def catch_up(weir, table, topic):
    def write(*flags, status=0):
        run = weir.start("write", table, topic.url, "--until-caught-up", *flags)
        return run.ends_with(status).stderr

    return write


def row(key, **others):
    return {"id": key, "ts": 5, "p": "eu", **others}


@each_kind
@pytest.mark.parametrize(
    "spelling",
    ['{"id":%d}', '{"schema":{},"payload":{"ID":%d}}', "%d", '"%d"', '{"schema":{},"payload":%d}'],
)
def test_a_tombstone_deletes(weir, table, topic, catch_up, kind, spelling):
    topic.send([(spelling % 9, None), *((spelling % key, row(key)) for key in (1, 2, 3))])
    catch_up("--key", "id", "--order-by", "ts", "--partition-by", "p", "--type", kind)
    topic.send([(spelling % 1, None), (spelling % 2, None), (spelling % 3, b"")])
    catch_up()
    assert weir.values(table, "id") == [3]
    topic.send([(spelling % 2, row(2, ts=1))])
    catch_up()
    assert weir.values(table, "id") == [2, 3]


@pytest.mark.parametrize(
    ("key", "flags"),
    [
        (None, ()),
        ('{"user":1}', ()),
        ('{"id":1,"line":1}', ()),
        ("user-1", ()),
        (b"\x00\x00\x00\x01", ()),
        ('{"id":1}', ("--buckets", "2", "--partition-by", "p")),
    ],
)
def test_a_tombstone_that_names_no_row_stops_the_run(weir, table, topic, catch_up, key, flags):
    topic.send([(key, row(1))])
    catch_up("--key", "id", *flags)
    topic.send([(key, None), (key, row(2))])
    message = catch_up(status=1)
    assert "offset 1" in message
    assert "--tombstones skip" in message
    catch_up("--tombstones", "skip")
    assert weir.values(table, "id") == [1, 2]


def test_a_plain_key_that_no_row_has_shown_needs_the_users_word(weir, table, topic, catch_up):
    weir.run("write", table, weir.lines([row(1), row(2)]), "--key", "id")
    topic.send([("1", None)])
    assert "--tombstones delete" in catch_up("--take-over", status=1)
    catch_up("--take-over", "--tombstones", "delete")
    assert weir.values(table, "id") == [2]


def test_a_table_without_a_key_deletes_nothing(weir, table, topic, catch_up):
    topic.send([row(1, __deleted="false"), ('{"id":1}', None), row(1, __deleted="true")])
    catch_up()
    assert weir.values(table, "__deleted") == ["false", "true"]


@each_kind
@pytest.mark.parametrize("marks", [("false", "true"), (False, True)])
def test_a_flattened_delete_deletes(weir, readers, table, topic, catch_up, kind, marks):
    kept, deleted = marks
    topic.send(row(key, __deleted=kept) for key in (1, 2, 3, 4))
    catch_up("--key", "id", "--order-by", "ts", "--type", kind)
    stand_ins = [row(1), row(2, ts=0, p=""), row(3, ts=1, p=None)]
    topic.send({**it, "__deleted": deleted} for it in stand_ins)
    catch_up()
    readers.expect(table, [row(4)])


def test_a_flattened_delete_is_ordered_by_a_field_that_was_added(weir, table):
    rows = [row(key, __lsn=7, __deleted="false") for key in (1, 2)]
    rows += [row(1, __lsn=6, __deleted="true"), row(2, __lsn=8, __deleted="true")]
    weir.run("write", table, weir.lines(rows), "--key", "id", "--order-by", "__lsn")
    assert weir.values(table, "id") == [1]


def test_flattened_deletes_in_csv_and_parquet(weir, table, tmp_path):
    weir.run("write", table, weir.lines(row(key) for key in (1, 2, 3)), "--key", "id")
    (tmp_path / "changes.csv").write_text("id,ts,p,__deleted\n1,5,eu,true\n3,5,eu,\n")
    weir.run("write", table, tmp_path / "changes.csv", "-o", "write.schema.evolution.enabled=false")
    weir.write(table, pa.Table.from_pylist([row(2, __deleted=True), row(4, __deleted=False)]))
    assert sorted(weir.read(table), key=json.dumps) == [row(3), row(4)]
    unclear = weir.start("write", table, weir.lines([row(3, __deleted="2031-03-04")]))
    assert "--soft-deletes" in unclear.ends_with(1).stderr


def test_soft_deletes_keep_their_rows(weir, table):
    rows = [row(1, __deleted="true"), row(2, __deleted="false")]
    weir.run("write", table, weir.lines(rows), "--key", "id", "--soft-deletes")
    assert weir.values(table, "__deleted") == ["false", "true"]
    weir.run("write", table, weir.lines([row(1, __deleted="true"), row(3, __deleted="false")]))
    assert weir.values(table, "id") == [2, 3]


def test_a_flattened_delete_must_name_its_partition_under_buckets(weir, table):
    flags = ("--key", "id", "--buckets", "2", "--partition-by", "p")
    weir.run("write", table, weir.lines([row(1), row(2)]), *flags)
    for stand_in in [row(1, ts=0, p=""), row(1, ts=0, p="a default"), {"id": 1}]:
        run = weir.start("write", table, weir.lines([{**stand_in, "__deleted": "true"}]))
        assert "REPLICA IDENTITY FULL" in run.ends_with(1).stderr
    weir.run("write", table, weir.lines([row(1, __deleted="true")]))
    assert weir.values(table, "id") == [2]


@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize("partitions", [3, 4])
def test_keys_keep_their_order_in_a_topic_that_has_gained_partitions(
    weir, table, broker, is_running, partitions
):
    """The older messages are a long backlog. With four partitions, one of them stays empty."""
    topic, keys, padding = Topic(broker, 2), range(30), "x" * 2000
    command = ("write", table, topic.url, "--key", "id", "-o", "write.task.max.size=64")
    for partition in (0, 1):
        own = [key for key in keys if key % 2 == partition]
        backlog = [(f'{{"id":{key}}}', row(key, v=padding)) for key in own] * 200
        deletes = [(f'{{"id":{key}}}', None) for key in own[::2]]
        topic.send(backlog + deletes, partition=partition, timestamp=1000)
    topic.grow_to(partitions)
    for partition in range(3):
        moved = [row(key, v="new") for key in keys if key % 3 == partition]
        topic.send(moved, partition=partition, timestamp=2000 + partition)

    if is_running:
        run = weir.start(*command, "--commit-every", "1s")
        run.wait_for(lambda: topic.group_offset(f"weir-{table.name}", 1) == 3018, "the backlog")
        run.wait_for(lambda: weir.values(table, "v") == ["new"] * 30, "the new rows")
    else:
        weir.run(*command, "--until-caught-up", "--commit-rows", "2500")
        assert weir.values(table, "v") == ["new"] * 30


@pytest.mark.parametrize("message_key", [None, '{"shop":7}'])
def test_messages_that_are_not_partitioned_by_key_apply_by_timestamp(
    weir, table, broker, message_key
):
    """Both partitions have given a message, and the older ones are behind a long backlog."""
    topic, keys = Topic(broker, 2), range(30)
    command = ("write", table, topic.url, "--key", "id", "--until-caught-up")
    for partition in (0, 1):
        topic.send([(message_key, row(0, v="first"))], partition=partition, timestamp=1)
    weir.run(*command)
    backlog = [(message_key, row(key, v="x" * 2000)) for key in keys] * 200
    topic.send(backlog, partition=0, timestamp=1000)
    topic.send([(message_key, row(key, v="new")) for key in keys], partition=1, timestamp=2000)
    weir.run(*command)
    assert weir.values(table, "v") == ["new"] * 30


def test_a_run_that_has_caught_up_keeps_the_order_of_keys_that_move(weir, table, broker):
    """The key moves between two old partitions, and its later message arrives first."""
    topic, key = Topic(broker, 2), '{"id":1}'
    for partition in (0, 1):
        topic.send([(key, row(1, v="first"))], partition=partition, timestamp=1)
    run = weir.start("write", table, topic.url, "--key", "id", "--commit-every", "1s")
    run.wait_for(lambda: topic.group_offset(f"weir-{table.name}", 1) == 1, "the first rows")
    producer = topic.producer()
    producer.list_topics(topic.name)
    topic.grow_to(3)
    for partition, value, millis in [(1, "new", 3000), (0, "old", 2000)]:
        message = json.dumps(row(1, v=value))
        producer.produce(topic.name, message, key, partition, timestamp=millis)
        assert producer.flush(60) == 0
    for partition in (0, 1):
        run.wait_for(lambda at=partition: topic.group_offset(f"weir-{table.name}", at) == 2, "both")
    assert weir.values(table, "v") == ["new"]


def now_millis():
    return time.time_ns() // 1_000_000


def test_a_burst_in_one_partition_does_not_overtake_older_messages(weir, table, broker):
    """The burst overflows the buffer of waiting messages."""
    topic, keys = Topic(broker, 3), range(300)
    topic.send([row(-1, v="new")], partition=0)
    flags = ("--key", "id", "--commit-every", "1s", "-o", "write.task.max.size=64")
    run = weir.start("write", table, topic.url, *flags)
    producer = topic.producer(linger_ms=0, compression_type="lz4")
    run.wait_for(lambda: weir.values(table, "id"), "the first row")
    for key in keys:
        topic.send([row(key, v="old")], producer, partition=1 + key % 2, timestamp=now_millis())
        burst = [row(key, v="new"), *[row(-1, v="new", padding="x" * 12_000)] * 60]
        topic.send(burst, producer, partition=0, timestamp=now_millis() + 1)
    ends = [1 + 61 * len(keys), len(keys) // 2, len(keys) // 2]
    group = f"weir-{table.name}"
    run.wait_for(lambda: [topic.group_offset(group, it) for it in range(3)] == ends, "the end")
    assert set(weir.values(table, "v")) == {"new"}


def test_a_transactions_marker_holds_up_no_other_partition(weir, table, broker):
    topic = Topic(broker, 2)
    topic.send([row(0)], partition=0)
    run = weir.start("write", table, topic.url, "--key", "id", "--commit-every", "1s")
    run.wait_for(lambda: weir.values(table, "id"), "the first row")
    producer = topic.producer(transactional_id=topic.name)
    producer.init_transactions()
    producer.begin_transaction()
    topic.send([row(1)], producer, partition=1)
    producer.commit_transaction()
    topic.send([row(2)], partition=0)
    run.wait_for(lambda: weir.values(table, "id") == [0, 1, 2], "all rows")


def test_one_partition_of_plain_messages_is_not_read_again_unasked(weir, table, broker):
    topic = Topic(broker, 2)
    for partition, value in enumerate(["old", "new"]):
        topic.send([row(1, v=value)], partition=partition, timestamp=1 + partition)
    command = ("write", table, topic.url, "--key", "id", "--until-caught-up")
    weir.run(*command)
    assert "--events-win" in weir.start(*command, "--move-to", "0:0").ends_with(2).stderr
    assert weir.values(table, "v") == ["new"]
    weir.run(*command, "--move-to", "0:0", "--events-win")
    assert weir.values(table, "v") == ["old"]


@pytest.mark.parametrize(
    ("prices", "field"),
    [
        (["Aknw", "Bdw="], "price"),
        ([None, "Aknw"], "price"),
        (["Aknw", "AYag"], "price"),
        ([[], ["Bdw="]], "price"),
        ([None, {"scale": 2, "value": "Bdw="}], "price.value"),
    ],
)
def test_flattened_decimals_in_base64_are_not_stored_as_text(weir, table, prices, field):
    pairs = zip(["Ann", "PAID"], prices, strict=True)
    rows = weir.lines({"id": name, "price": price, "__deleted": "false"} for name, price in pairs)
    refusal = weir.start("write", table, rows, "--key", "id").ends_with(1).stderr
    assert f"line 2, field `{field}`" in refusal
    assert "decimal.handling.mode=string" in refusal
    weir.run("write", table, rows, "--key", "id", "--column-type", f"{field}=string")
    assert {it["id"]: it["price"] for it in weir.read(table)}["PAID"] == prices[1]


@pytest.mark.parametrize(
    ("words", "flags"),
    [
        (["paid", "open"], ()),
        ([f"{1000 + it}" for it in range(10)], ()),
        (["Anna"], ("--decimal-handling", "string")),
    ],
)
def test_flattened_words_that_are_valid_base64_are_text(weir, table, words, flags):
    rows = ({"id": id, "v": word, "__deleted": "false"} for id, word in enumerate(words))
    weir.run("write", table, weir.lines(rows), "--key", "id", *flags)
    assert weir.values(table, "v") == sorted(words)


def test_flattened_rows_need_no_second_word_on_decimals(weir, table):
    added = {"__deleted": "true", "__table": "customer"}
    weir.run("write", table, weir.lines([{"id": 1, **added}]), "--key", "id")
    kept = {"id": 2, "name": "Anna", "__deleted": "false"}
    weir.run("write", table, weir.lines([kept]), "--decimal-handling", "string")
    weir.run("write", table, weir.lines([{**kept, "city": "Oslo"}]))
    assert weir.values(table, "city") == ["Oslo"]
