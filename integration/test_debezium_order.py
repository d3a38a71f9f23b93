"""A mirror's events apply in their partition's or file's order, and across those by emit time."""

import json
import random
import shutil
from pathlib import Path

import pytest

from harness import stored
from harness.debezium import FLAGS, event
from harness.kafka import Topic

each_kind = pytest.mark.parametrize("kind", ["cow", "mor"])


def change(key, value, millis, **envelope):
    """An update with no source position, or without a `value` a delete."""
    row = {"id": key, "v": value}
    images = {"op": "u", "after": row} if value else {"op": "d", "before": row}
    return {**images, **({} if millis is None else {"ts_ms": millis}), **envelope}


@pytest.fixture
def values(weir, table):
    return lambda: {row["id"]: row["v"] for row in weir.read(table)}


@pytest.fixture
def load(weir, table):
    return lambda *arguments: weir.run("write", table, *arguments, *FLAGS)


@pytest.fixture
def catch_up(load):
    return lambda topic, *flags: load(topic.url, "--until-caught-up", *flags)


SOURCES = {
    "failover": [
        {"server_id": 1, "file": "binlog.000412", "pos": 900},
        {"server_id": 2, "file": "binlog.000003", "pos": 4},
    ],
    "rewind": [{"lsn": 900}, {"lsn": 5}],
    "incremental snapshot": [{"lsn": 900}, {"lsn": None, "snapshot": "incremental"}],
    "no file": [{"file": "binlog.000002", "pos": 9}, {"file": "", "pos": 0}],
    "other connector": [{"scn": "9"}, {"scn": "10"}],
    "none": [None, None],
}


@each_kind
@pytest.mark.parametrize("millis", [(1, 2), (1, 1), (None, None), (1, None)])
def test_no_position_drops_an_event(weir, load, values, kind, millis):
    for step, value in enumerate(["old", "new"]):
        events = [
            change(name, value, millis[step], source=sources[step], op="ur"[step])
            for name, sources in SOURCES.items()
        ]
        load(weir.lines(events), "--type", kind)
    assert values() == dict.fromkeys(SOURCES, "new")


@each_kind
def test_a_clock_that_steps_back_reorders_no_file(weir, load, values, tmp_path, kind):
    growing = tmp_path / "growing.jsonl"
    for value, millis in [("a", 900), ("b", 500), (None, 400), ("c", 300), ("d", None)]:
        with growing.open("a") as file:
            print(json.dumps(change(1, value, millis)), file=file)
        load(growing, "--type", kind)
        assert values() == ({1: value} if value else {})
        load(weir.lines([change(1, "of another file, and older", 100)]))


def test_files_are_ordered_by_emit_time(weir, load, values):
    older = [change(1, "old", 10), change(2, "old", 11), change(3, "old", 12)]
    load(weir.lines([change(1, "new", 20), change(2, None, 21)]), weir.lines(older))
    assert values() == {1: "new", 3: "old"}


def test_the_rest_of_an_older_file_stays_older(weir, load, values):
    load(weir.lines([change(1, "new", 20)]))
    older = weir.lines([change(2, "old", 10)])
    load(older)
    with older.open("a") as file:
        print(json.dumps(change(1, "old", 11)), file=file)
    load(older)
    assert values() == {1: "new", 2: "old"}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([change(1, "a", 900), change(1, "b", 100)], change(1, "c", 101)),
        ([change(1, "b", 900, source={"lsn": 7})], change(1, "c", 100, source={"lsn": 8})),
    ],
)
def test_a_file_that_goes_on_from_the_last_wins_after_a_step_back(
    weir, load, values, first, second
):
    load(weir.lines(first))
    load(weir.lines([second]))
    assert values() == {1: "c"}


def test_a_step_back_between_files_lets_no_older_file_win(weir, load, values):
    first = weir.lines([change(1, "old", 100, source={"lsn": 1})])
    load(first, weir.lines([change(1, "new", 2000, source={"lsn": 2})]))
    load(weir.lines([change(2, "older file", 50, source={"lsn": 0})]))
    growing = weir.lines([change(3, "old", 1000, source={"lsn": 3})])
    load(growing)
    with growing.open("a") as file:
        print(json.dumps(change(3, "new", 1001)), file=file)
    load(growing)
    load(first, "--replay")
    assert values() == {1: "new", 2: "older file", 3: "new"}


def test_an_event_that_was_stamped_late_loses_to_a_later_one_in_any_later_file(weir, load, values):
    load(weir.lines([change(1, "old", 300), change(2, "old", 150)]))
    load(weir.lines([change(1, "new", 400)]))
    load(weir.lines([change(2, "new", 200), change(1, "older", 350)]))
    assert values() == {1: "new", 2: "new"}


def test_a_file_from_before_a_step_back_stays_older(weir, load, values):
    steps = [(1, 100, 20), (2, 200, 21), (3, 90, 22)]
    load(weir.lines(change(key, "new", at, source={"lsn": lsn}) for key, at, lsn in steps))
    load(weir.lines([change(1, "old", 95, source={"lsn": 10})]))
    assert values() == dict.fromkeys([1, 2, 3], "new")


def test_new_events_win_in_a_copy_of_a_mirror(weir, table, load, values):
    copied = {"id": 1, "v": "old", "_source_position": f"s{3:08}-{10**18:019}-{1:015}"}
    flags = ("--format=jsonl", "--key=id", "--order-by=_source_position", "--buckets=2")
    weir.run("write", table, weir.lines([copied]), *flags, "--column-type=_source_position=string")
    load(weir.lines([change(1, "new", 20)]))
    assert values() == {1: "new"}


@each_kind
def test_a_clock_that_steps_back_reorders_no_partition(catch_up, values, topic, kind):
    for value, millis in [("a", 900), ("b", 500), (None, 400), ("c", 300)]:
        topic.send([change(1, value, millis), None])
        catch_up(topic, "--type", kind)
        assert values() == ({1: value} if value else {})


@pytest.mark.parametrize("unit", ["ts_ms", "ts_us", "ts_ns", "message"])
def test_partitions_are_ordered_by_emit_time(catch_up, values, broker, unit):
    def send(partition, key, value, time):
        if unit == "message":
            topic.send([change(key, value, None)], partition=partition, timestamp=time)
        else:
            sent = change(key, value, 1, source={"ts_ms": 99 - time}) | {unit: time}
            topic.send([sent, None], partition=partition, timestamp=99 - time)

    topic = Topic(broker, 2)
    send(1, 1, "new", 20)
    send(1, 2, None, 21)
    send(1, 3, "old", 22)
    catch_up(topic)
    send(0, 1, "old", 10)
    send(0, 2, "old", 11)
    send(0, 3, "new", 30)
    catch_up(topic)
    assert values() == {1: "new", 3: "new"}


def test_a_new_partition_wins_although_the_clock_was_once_far_ahead(catch_up, values, topic):
    topic.send([change(1, "a", 4_000_000_000_000), change(1, "b", 100)])
    catch_up(topic)
    topic.grow_to(2)
    topic.send([change(1, "c", 101)], partition=1)
    catch_up(topic)
    assert values() == {1: "c"}


@pytest.mark.parametrize("start", ["earliest", "0:0"])
def test_events_that_are_read_again_do_not_beat_later_ones(catch_up, values, broker, start):
    topic = Topic(broker, 2)
    topic.send([change(1, "old", 10), change(2, "a", 30), change(2, "b", 5)], partition=0)
    topic.send([change(1, "new", 20)], partition=1)
    catch_up(topic)
    catch_up(topic, "--move-to", start, "--commit-rows", "1")
    assert values() == {1: "new", 2: "b"}


@pytest.mark.parametrize("remedy", [("--accept-loss", "0:1"), ("--move-to", "earliest")])
def test_a_topic_that_was_created_anew_wins(weir, table, catch_up, values, topic, remedy):
    topic.send([change(1, "old", 900)])
    catch_up(topic)
    topic.recreate()
    weir.start("write", table, topic.url, "--until-caught-up", *FLAGS).ends_with(1)
    catch_up(topic, *remedy)
    topic.send([change(1, "new", 100)])
    catch_up(topic)
    assert values() == {1: "new"}


@pytest.mark.parametrize("breaks", [False, True])
def test_a_dead_letter_keeps_its_place(weir, table, catch_up, values, topic, tmp_path, breaks):
    def bad(key):
        sent = change(key, "mended", 1, after={"id": key, "v": "mended", "n": "BAD"})
        return json.dumps(sent).replace('"BAD"', "BAD" if breaks else '"BAD"').encode()

    topic.send(change(key, "old", 1, after={"id": key, "v": "old", "n": 1}) for key in (1, 2, 3))
    catch_up(topic)
    topic.send([bad(1), bad(2), bad(3), change(2, "new", 1), change(3, None, 1)])
    catch_up(topic, "--dead-letters", tmp_path / "dead")

    (letters,) = (tmp_path / "dead").glob("*.jsonl")
    letters.write_text(letters.read_text().replace('\\"BAD\\"', "2").replace("BAD", "2"))
    weir.run("write", table, letters, "--take-over")
    assert values() == {1: "mended", 2: "new"}


@pytest.mark.parametrize("kind", ["cow", "mor"])
@pytest.mark.parametrize("index", [("--buckets", "2"), ("--partition-by", "v")])
def test_a_source_that_rewinds_on_a_growing_topic(weir, spark, table, topic, kind, index):
    """The connector sends some changes again, at a later time, as it does after a crash."""
    dice, database, log, clock, partitions = random.Random(f"{kind}{index}"), {}, [], 0, 1
    flags = ("--format", "debezium-json", "--accept-untyped", "--key", "id", "--type", kind, *index)
    for step in range(6):
        resent = dice.randrange(len(log) + 1)
        for _ in range(40):
            key, value = dice.randrange(25), dice.choice(["x", "y", "z", None])
            log.append((key, value))
            database[key] = value
        if step in (1, 2, 4):
            topic.grow_to(partitions := partitions + 1)
        producer = topic.producer()
        for key, value in log[resent:]:
            sent = json.dumps(change(key, value, clock := clock + 1))
            producer.produce(topic.name, sent, json.dumps({"id": key}), key % partitions)
        assert producer.flush(60) == 0
        if step % 2:
            weir.run("write", table, topic.url, *flags, "--until-caught-up", "--commit-rows", "50")
    expected = sorted((key, value) for key, value in database.items() if value)
    assert sorted((row["id"], row["v"]) for row in spark.read(table)) == expected


def test_a_mirror_of_format_1_is_right_for_new_events(weir, spark):
    """Its rows have source positions in epoch 2. A dead letter of that time has no stamp."""

    def letter(lsn, key):
        raw = json.dumps(event("u", lsn, {**rows[key], "region": "letter"}))
        return {"v": 1, "origin": "", "reason": "", "format": "debezium-json", "raw": raw}

    with stored.empty_home():
        shutil.unpack_archive(Path(__file__).parent / "stored" / "format-1.tar.xz", stored.HOME)
        table = stored.HOME / "mirrored"
        rows = {row["id"]: row for row in weir.read(table)}
        for row in rows.values():
            assert row.pop("_source_position").startswith("00002-1-")
        snapshot, gone, late, early = list(rows)[:4]
        events = [
            event("r", 0, {**rows[snapshot], "region": "snapshot"}),
            event("d", 0, before=rows[gone]),
        ]
        weir.run("write", table, weir.lines(events), "--format", "debezium-json")
        letters = [letter(9999, snapshot), letter(9999, gone), letter(9999, late), letter(0, early)]
        weir.run("write", table, weir.lines(letters), "--format", "dead-letters")

        expected = {key: row["region"] for key, row in rows.items() if key != gone}
        expected |= {snapshot: "snapshot", late: "letter"}
        assert {row["id"]: row["region"] for row in spark.read(table)} == expected


def test_a_table_without_an_ordering_field_stops_at_an_older_file(weir, table, values):
    weir.run("write", table, weir.lines([{"id": 1, "v": "backfill"}]), "--key", "id")
    command = ("write", table, "--format", "debezium-json")
    growing = weir.lines([change(1, "a", 900), change(1, "b", 20)])
    weir.run(*command, growing)
    with growing.open("a") as file:
        print(json.dumps(change(1, "after a step back", 21)), file=file)
    weir.run(*command, growing)
    weir.run(*command, weir.lines([change(1, "new", 1000)]))

    older = weir.lines([change(1, "old", 10)])
    refusal = weir.start(*command, older).ends_with(1).stderr
    assert f"{older.name}, line 1" in refusal
    assert "--events-win" in refusal
    assert values() == {1: "new"}
    weir.run(*command, older, "--events-win")
    assert values() == {1: "old"}


def test_a_file_from_an_earlier_epoch_stops_the_run(weir, table, load, catch_up, values, topic):
    topic.send([change(1, "old", 900)])
    catch_up(topic)
    topic.recreate()
    topic.send([change(1, "new", 1000)])
    catch_up(topic, "--move-to", "earliest")
    run = weir.start("write", table, weir.lines([change(1, "older", 10)]), "--take-over", *FLAGS)
    assert "--events-win" in run.ends_with(1).stderr
    load(weir.lines([change(2, "later", 1001)]), "--take-over")
    assert values() == {1: "new", 2: "later"}


def test_a_mirror_of_format_1_takes_no_old_file_again(weir):
    with stored.empty_home():
        shutil.unpack_archive(Path(__file__).parent / "stored" / "format-1.tar.xz", stored.HOME)
        table = stored.HOME / "mirrored"
        rows = weir.read(table)
        old = {name: it for name, it in rows[0].items() if name != "_source_position"}
        events = weir.lines([event("u", 1, {**old, "region": "old"})])
        run = weir.start("write", table, events, "--format", "debezium-json", "--replay")
        assert "--events-win" in run.ends_with(1).stderr
        assert weir.read(table) == rows


def test_a_mirror_without_emit_times_takes_them_from_its_loaded_files(weir, table, load, values):
    """Like one of format 1, this table has a `_source_position` and no record of its events."""
    row = {"id": 1, "v": "new", "_source_position": "00000-1"}
    loaded = weir.lines([{**row, "op": "u", "ts_ms": 2000}])
    flags = ("--order-by", "_source_position", "--column-type", "_source_position=string")
    weir.run("write", table, loaded, "--key", "id", "--buckets", "2", "--format", "jsonl", *flags)
    load(loaded)
    loaded.unlink()
    older = weir.start("write", table, weir.lines([change(1, "old", 1000)]), *FLAGS)
    assert "--events-win" in older.ends_with(1).stderr
    assert values() == {1: "new"}
    load(weir.lines([change(1, "newer", 3000)]))
    assert values() == {1: "newer"}


def test_one_partition_is_not_read_again_where_its_events_would_win(weir, table, broker, values):
    weir.run("write", table, weir.lines([{"id": 1, "v": "backfill"}]), "--key", "id")
    topic = Topic(broker, 2)
    topic.send([change(1, "old", 10)], partition=0, timestamp=10)
    topic.send([change(1, "new", 20)], partition=1, timestamp=20)
    command = ("write", table, topic.url, "--format", "debezium-json", "--until-caught-up")
    weir.run(*command, "--take-over")
    assert "Give it a time" in weir.start(*command, "--move-to", "0:0").ends_with(2).stderr
    weir.run(*command, "--move-to", "earliest")
    assert values() == {1: "new"}


def test_an_old_file_does_not_undo_a_topics_events(weir, table, topic, values):
    weir.run("write", table, weir.lines([{"id": 1, "v": "backfill"}]), "--key", "id")
    command = ("write", table, "--format", "debezium-json", "--take-over")
    topic.send([change(1, "new", 2000)])
    weir.run(*command, topic.url, "--until-caught-up")
    refused = weir.start(*command, weir.lines([change(1, "old", 1000)]))
    assert "--events-win" in refused.ends_with(1).stderr
    assert values() == {1: "new"}


@pytest.mark.parametrize("millis", [(10, 20), (None, None)])
def test_a_file_that_is_rewritten_with_new_events_goes_on(weir, table, values, tmp_path, millis):
    weir.run("write", table, weir.lines([{"id": 1, "v": "backfill"}]), "--key", "id")
    for value, emitted in zip(["old", "new"], millis, strict=True):
        (tmp_path / "events.jsonl").write_text(json.dumps(change(1, value, emitted)))
        weir.run("write", table, tmp_path / "events.jsonl", "--format", "debezium-json")
    assert values() == {1: "new"}
