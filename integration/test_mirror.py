"""A mirror equals its source, or stops and names the command that makes it so."""

import json
import random
import time
from decimal import Decimal

import pytest

from harness.kafka import Topic
from harness.source_table import Mirror, SourceTable, commands, decimal

BIG = "a large value " * 5
SETUPS = {
    "cow-files": (0, ("--type", "cow", "--key", "id")),
    "mor-topic": (3, ("--type", "mor")),
    "by-field": (3, ("--type", "mor", "--buckets", "2", "--order-by", "id")),
}


def mirror_of(request, partitions, *flags):
    weir, table = request.getfixturevalue("weir"), request.getfixturevalue("table")
    topic = Topic(request.getfixturevalue("broker"), partitions) if partitions else None
    return Mirror(weir, table, topic, partitions, *flags)


@pytest.fixture(params=["cow-files", "mor-topic"])
def mirror(request):
    partitions, flags = SETUPS[request.param]
    return mirror_of(request, partitions, *flags)


@pytest.fixture(params=SETUPS)
def any_mirror(request):
    partitions, flags = SETUPS[request.param]
    return mirror_of(request, partitions, *flags)


@pytest.fixture
def on_topic(request):
    return mirror_of(request, 3, "--type", "mor")


def source_of(rows=6, key=("id",), **columns):
    """A table that has had its first snapshot. Its other columns are text, unless given."""
    source = SourceTable(key, **{"id": "int64", "name": "string", **columns})
    source.is_connected = False
    for id in range(rows):
        texts = {it: f"{it} {id}" for it, of in source.columns.items() if of["type"] == "string"}
        source.insert(id=id, **texts)
    source.is_connected = True
    source.snapshot()
    return source


def of_partition(messages, partition, is_wanted=True):
    return [it for it in messages if (it.partition(3) == partition) == is_wanted]


def test_a_truncation_removes_the_rows_from_before_it(any_mirror):
    source = source_of()
    source.update(1, name="changed")
    source.truncate()
    for id in (1, 7, 8):
        source.insert(id=id, name="after")
    any_mirror.expect(source, "--commit-rows", "2")

    source.truncate()
    any_mirror.expect(source)
    source.insert(id=2, name="again")
    source.rewind(4)
    any_mirror.expect(source)


@pytest.mark.parametrize("late", range(3))
def test_a_partition_that_comes_after_a_truncation_is_cut_at_it(on_topic, late):
    source = source_of(9)
    source.truncate()
    for id in range(5, 14):
        source.insert(id=id, name="after")
    messages = source.take()
    on_topic.send(of_partition(messages, late, False))
    on_topic.start().ends_with(0)
    on_topic.send(of_partition(messages, late))
    on_topic.expect(source)
    on_topic.expect(source, "--move-to", "earliest")


def test_a_later_snapshot_that_lacks_rows_stops_until_it_is_known_why(any_mirror):
    source = source_of()
    source.snapshot()
    any_mirror.expect(source)

    source.is_connected = False
    source.delete(1)
    source.delete(2)
    source.update(3, name="changed unseen")
    source.is_connected = True
    source.snapshot()
    for _ in range(2):
        assert "lacks 2 of the table's rows" in (stderr := any_mirror.stop(source).stderr)
        assert all(f"--on-snapshot {it}" in stderr for it in ("replace", "merge"))
    any_mirror.expect(source, "--on-snapshot", "replace")

    source.snapshot([0, 3])
    source.insert(id=9, name="afterwards")
    assert "lacks 2 of" in any_mirror.stop(source).stderr
    any_mirror.expect(source, "--on-snapshot", "merge")
    any_mirror.expect(source)


def test_changes_that_a_snapshot_already_shows_may_follow_it(mirror):
    source = source_of(body="string")
    source.update(0, body=BIG)
    source.update(1, body=f"{BIG} too")
    mirror.expect(source)
    source.update(0, name="changed")
    source.delete(0)
    source.update(1, id=11)
    source.insert(id=1, body=f"{BIG} of another row")
    source.snapshot()
    messages = source.take()
    signal = messages[0].value["payload"]["source"]["lsn"] - 1
    for message in (it.value["payload"] for it in messages if it.value):
        if message["op"] == "r":
            message["source"]["lsn"] = signal
        else:
            message["ts_ns"] += 10**9
    snapshot = [it for it in messages if it.value and it.value["payload"]["op"] == "r"]
    mirror.send([*snapshot, *(it for it in messages if it not in snapshot)])
    mirror.expect(source, "--on-snapshot", "replace")


def test_an_interrupted_or_incremental_snapshot_removes_no_row(mirror):
    source = source_of()
    source.snapshot(stop_after=3)
    source.update(5, name="streaming again")
    source.incremental_snapshot()
    mirror.expect(source, "--on-snapshot", "replace")


def test_the_key_comes_from_the_messages_and_a_new_one_stops_the_run(on_topic):
    source = source_of(tenant="string")
    source.update(1, name="changed")
    source.key = ("tenant", "id")
    source.insert(id=1, tenant="other", name="a namesake")
    (command,) = commands(on_topic.stop(source))
    assert command[2:] == ["--key", "tenant,id"]
    on_topic.weir.run(*command)
    on_topic.expect(source)

    source.key = ()
    source.insert(id=1, tenant="other", name="a twin")
    assert "no longer have a key" in on_topic.stop(source).stderr


def test_a_row_that_changes_its_key_keeps_its_large_values(mirror):
    source = source_of(body="string")
    for id in range(6):
        source.update(id, body=f"{BIG} {id}")
    source.update(0, id=10)
    source.update(10, id=20, name="twice")
    for old, new in [(1, 30), (2, 1), (30, 2)]:
        source.update(old, id=new)
    mirror.expect(source)

    source.update(3, id=13)
    source.insert(id=3, body=f"{BIG} of another row")
    source.update(4, name="then deleted")
    source.delete(4)
    mirror.expect(source, "--commit-rows", "1")
    source.rewind(7)
    mirror.expect(source)


def test_a_rewind_over_a_key_change_keeps_the_row(mirror):
    source = source_of(body="string")
    source.update(0, body=BIG)
    source.delete(1)
    source.update(0, id=1)
    mirror.expect(source)
    source.rewind(5)
    mirror.expect(source)


def test_a_topic_that_is_dumped_by_partition_loses_no_event(request):
    mirror, source = mirror_of(request, 0, "--key", "id"), source_of(0)
    for id in range(20):
        source.insert(id=id)
    mirror.send(sorted(source.take(), key=lambda it: it.partition(4)))
    mirror.expect(source)


def test_a_rewind_brings_the_events_of_a_lost_file(request):
    mirror, source = mirror_of(request, 0, "--key", "id"), source_of(0)
    for id in range(3):
        source.insert(id=id)
        mirror.send(source.take() * (id != 1))
    source.rewind(2)
    mirror.expect(source)


def test_a_former_name_does_not_capture_a_later_column(mirror):
    source = source_of(a="string")
    source.rename("a", "a_old")
    source.add("a", "string")
    source.update(0, a="new")
    mirror.weir.run(*commands(mirror.stop(source))[0])
    source.drop("a_old")
    source.update(1, a="newer")
    mirror.expect(source)
    mirror.weir.run("alter", mirror.table, "--drop", "a_old")
    source.update(2, a="newest")
    mirror.expect(source)


def test_a_column_that_the_connector_begins_to_send_can_be_added(mirror):
    source = source_of()
    source.add("flag", "boolean", True)
    source.columns = {name: source.columns[name] for name in ("id", "flag", "name")}
    source.incremental_snapshot()
    mirror.weir.run(*commands(mirror.stop(source))[-1])
    mirror.expect(source)


def test_a_rewind_over_a_filled_column_keeps_the_rows(mirror):
    source = source_of()
    source.update(2, name="first")
    source.delete(1)
    source.insert(id=1)
    source.add("stock", "int32", 0, optional=False, default=0)
    source.update(0, stock=3)
    mirror.weir.run(*commands(mirror.stop(source))[0])
    mirror.expect(source)
    source.rewind(4)
    mirror.expect(source)


@pytest.mark.parametrize("migration", ["swap", "rename-and-add", "drop-and-add"])
def test_a_name_that_goes_to_another_column_stops_the_run(mirror, migration):
    source = source_of(a="string", z="int32", b="string")
    if migration == "rename-and-add":
        source.rename("a", "a_old")
    else:
        source.drop("a")
    if migration == "swap":
        source.rename("b", "a")
    else:
        source.add("a", "string")
    source.update(0, z=1)
    mirror.weir.run(*commands(mirror.stop(source))[0])
    mirror.expect(source)
    if mirror.topic:
        mirror.expect(source, "--move-to", "earliest")


@pytest.mark.parametrize("migration", ["rename", "fill", "drop-and-fill"])
def test_a_pipe_may_send_the_events_again_after_a_remedy(weir, table, migration):
    source = source_of(colour="string")
    source.update(1, name="before")
    if migration == "rename":
        source.rename("colour", "shade")
    else:
        source.add("stock", "string", "", optional=False, default="")
    if migration == "drop-and-fill":
        source.drop("colour")
    source.update(0, name="after")

    def pipe():
        run = weir.start("write", table, "--format", "debezium-json", "--key", "id")
        run.feed("".join(json.dumps(it.value) + "\n" for it in source.messages))
        run.process.stdin.close()
        return run

    if migration == "drop-and-fill":
        weir.run(*commands(pipe().ends_with(1))[1])
    weir.run(*commands(pipe().ends_with(1))[0])
    pipe().ends_with(0)
    assert source.differences(weir.read(table)) is None


def test_a_snapshot_wins_over_a_greater_ordering_value(request):
    mirror = mirror_of(request, 0, "--key", "id", "--order-by", "name", "--type", "mor")
    source = source_of()
    mirror.expect(source)
    source.rows[0]["name"] = "as restored"
    source.snapshot()
    mirror.expect(source)


def test_a_snapshots_first_row_may_come_late(request):
    mirror, source = mirror_of(request, 0, "--key", "id"), source_of()
    mirror.expect(source)
    source.snapshot()
    first, second, *rest = source.take()
    for part in ([second], [first], rest):
        mirror.send(part)
    mirror.expect(source, "--on-snapshot", "replace")


def test_a_compressed_transaction_without_a_key_keeps_its_inserts(weir, table):
    def insert(id, row):
        source = {"file": "binlog.000001", "pos": 1435, "row": row, "ts_ms": 5}
        return {"op": "c", "after": {"id": id}, "source": source, "ts_ms": 10 + id}

    events = weir.lines(insert(id, row) for id, row in enumerate([0, 1, 2, 0]))
    weir.run("write", table, events, "--format", "debezium-json", "--accept-untyped")
    assert weir.values(table, "id") == [0, 1, 2, 3]


def test_a_dry_run_stops_where_the_run_would(mirror):
    source = source_of(code="string")
    source.drop("code")
    source.update(0, name="without")
    mirror.expect(source)
    source.add("code", "boolean")
    source.update(0, code=True)
    mirror.send(source.take())
    mirror.start("--dry-run").ends_with(0)
    source.add("stock", "int32", 0, optional=False, default=0)
    source.update(0, stock=1)
    assert "--fill stock=0" in mirror.stop(source, "--dry-run").stderr


@pytest.mark.parametrize("first", ["delete", "insert"])
def test_either_half_of_a_key_change_may_come_first(on_topic, first):
    source = source_of(body="string")
    source.update(0, body=BIG)
    on_topic.expect(source)
    for new in range(10, 20):
        source.update(source.rows[0]["id"], id=new, name=f"as {new}")
        *delete, insert = messages = source.take()
        if insert.partition(3) != delete[0].partition(3):
            break
        on_topic.send(messages)
    early, late = (delete, [insert]) if first == "delete" else ([insert], delete)
    on_topic.send(early)
    on_topic.start().ends_with(0)
    on_topic.weir.run("compact", on_topic.table, "--schedule")
    on_topic.send(late)
    on_topic.expect(source)


def test_a_large_value_that_no_row_has_stops_the_run(mirror):
    source = source_of(body="string")
    mirror.expect(source)
    source.is_connected = False
    source.insert(id=77, body=BIG)
    source.is_connected = True
    source.update(77, name="changed")
    stderr = mirror.stop(source).stderr
    assert all(it in stderr for it in ("77", "`body`", "--on-unfilled null"))

    source.rows[-1]["body"] = None
    mirror.expect(source, "--on-unfilled", "null")


def test_a_file_from_before_an_update_without_its_large_value_stops_the_run(request):
    mirror, source = mirror_of(request, 0, "--key", "id"), source_of(body="string")
    source.update(0, body=f"old {BIG}")
    mirror.expect(source)
    source.update(0, body=f"new {BIG}")
    older = source.take()
    source.update(0, name="changed")
    mirror.send(source.take())
    mirror.send(older)
    assert "left out large values" in mirror.start().ends_with(1).stderr


def test_a_rejected_event_leaves_no_stale_large_value(mirror, tmp_path):
    source, letters = source_of(body="string", count="int32"), tmp_path / "letters"
    source.update(0, body=f"old {BIG}")
    source.update(1, body=f"old {BIG}")
    mirror.expect(source)
    stored = mirror.weir.read(mirror.table)

    source.update(0, body=f"new {BIG}", count="many")
    mirror.send(source.take())
    mirror.start("--dead-letters", letters).ends_with(0)
    source.update(0, count=2)
    source.update(0, id=9)
    assert "dead letters" in mirror.stop(source).stderr
    mirror.start("--dead-letters", letters).ends_with(0)
    assert mirror.weir.read(mirror.table) == stored

    for file in letters.glob("*.jsonl"):
        file.write_text(file.read_text().replace('\\"many\\"', "1"))
    mirror.weir.run("write", mirror.table, letters)
    source.update(9, count=3)
    source.update(1, count=3)
    mirror.expect(source)


def test_lossless_changes_of_type_land_unaided(mirror, spark):
    ints = {"type": "array", "items": {"type": "int32"}}
    source = source_of(id="int32", price=decimal(10, 2), zip="int32", sizes=ints)
    source.update(1, price=Decimal("12345678.25"), zip=10115, sizes=[1, 2])
    source.retype("price", decimal(10, 4))
    source.update(2, price=Decimal("3.1415"))
    mirror.expect(source, "--commit-rows", "4")

    source.retype("zip", "string", str)
    source.retype("sizes", {**ints, "items": {"type": "int64"}})
    source.retype("id", "int64")
    source.insert(id=2**40, zip="SW1A", sizes=[2**40])
    source.update(1, name="changed")
    assert "rewritten" in mirror.expect(source).stderr
    assert source.differences(spark.read(mirror.table)) is None


@pytest.mark.parametrize(
    ("column", "of", "convert"),
    [("id", "string", str), ("price", decimal(12, 1), lambda it: it)],
    ids=["key-to-text", "fewer-places"],
)
def test_other_changes_of_type_stop_with_their_command(mirror, column, of, convert):
    source = source_of(price=decimal(10, 2))
    source.update(1, price=Decimal("1.50"))
    mirror.expect(source)
    source.retype(column, of, convert)
    source.update(source.rows[2]["id"], name="changed")
    mirror.weir.run(*commands(mirror.stop(source))[0])
    mirror.expect(source)


def test_values_that_the_source_has_rounded_are_filled_again(mirror):
    source = source_of(price=decimal(10, 2))
    source.update(1, price=Decimal("1.26"))
    source.retype("price", decimal(10, 1), lambda it: round(it, 1))
    source.update(2, name="changed")
    retype, drop = commands(mirror.stop(source))
    assert "1.26" in mirror.weir.start(*retype).ends_with(1).stderr
    mirror.weir.run(*drop)
    source.incremental_snapshot()
    mirror.expect(source)


def test_old_rows_get_the_default_of_a_required_column(any_mirror):
    source = source_of()
    source.update(0, name="before")
    source.add("note", "string")
    source.add("active", "boolean", True, optional=False, default=True)
    source.add("tier", "string", "it's basic", optional=False, default="it's basic")
    source.update(1, active=False)
    any_mirror.expect(source)
    source.rewind(2)
    any_mirror.expect(source)
    if any_mirror.topic:
        any_mirror.expect(source, "--move-to", "earliest")


@pytest.mark.parametrize(
    ("schema", "old_rows", "choice"),
    [
        ({"optional": False, "default": 0}, 0, 0),
        ({"default": 5}, 5, 0),
        ({"default": 5}, None, 1),
    ],
    ids=["zero", "nullable", "default-set-later"],
)
def test_a_default_that_the_old_rows_may_lack_stops_the_run(mirror, schema, old_rows, choice):
    source = source_of()
    source.add("stock", "int32", old_rows, **schema)
    source.update(1, stock=7)
    mirror.stop(source)
    run = mirror.stop(source)
    assert "incremental snapshot" in run.stderr
    mirror.weir.run(*commands(run)[choice])
    mirror.expect(source)


@pytest.mark.parametrize("again_as", ["string", "boolean"])
def test_a_dropped_column_stays_and_its_values_do_not_return(any_mirror, again_as):
    source, status = source_of(code="string"), ("status", any_mirror.table, "--json")
    source.drop("code")
    source.update(1, name="changed")
    any_mirror.expect(source)
    codes = {row["id"]: row["code"] for row in any_mirror.weir.read(any_mirror.table)}
    assert (codes[0], codes[1]) == ("code 0", None)
    assert json.loads(any_mirror.weir.run(*status).stdout)["dropped_columns"] == ["code"]
    assert "`code`" in any_mirror.weir.run(*status[:2]).stdout

    source.add("code", again_as)
    source.update(2, code="new" if again_as == "string" else True)
    any_mirror.expect(source)
    assert json.loads(any_mirror.weir.run(*status).stdout)["dropped_columns"] == []
    if any_mirror.topic:
        any_mirror.expect(source, "--move-to", "earliest")


def test_a_drop_that_only_a_late_partition_shows_clears_the_column(on_topic):
    source = source_of(9, code="string")
    on_topic.expect(source)
    source.drop("code")
    source.update(0, name="without the column")
    (late,) = source.take()
    source.add("code", "string")
    for id in range(1, 6):
        source.update(id, code="new")
    messages = source.take()
    on_topic.send(of_partition(messages, late.partition(3), False))
    on_topic.start().ends_with(0)
    on_topic.send([late, *of_partition(messages, late.partition(3))])
    on_topic.expect(source)


@pytest.mark.parametrize("is_renamed", [True, False])
def test_a_column_that_goes_while_a_like_one_comes_stops_the_run(mirror, is_renamed):
    source = source_of(colour="string")
    source.update(0, colour=BIG)
    source.update(2, name="before")
    if is_renamed:
        source.rename("colour", "shade")
    else:
        source.drop("colour")
        source.add("shade", "string")
    source.update(0, name="after")
    rename, drop = commands(mirror.stop(source))
    assert (rename[2:], drop[2:]) == (["--rename", "colour=shade"], ["--drop", "colour"])
    mirror.weir.run(*(rename if is_renamed else drop))
    mirror.expect(source)

    source.rewind(2)
    mirror.expect(source)
    assert "colour" not in mirror.weir.schema(mirror.table).names


def test_a_column_that_only_the_table_has_lost_stops_the_run(mirror):
    source = source_of()
    mirror.expect(source)
    mirror.weir.run("alter", mirror.table, "--rename", "name=title")
    source.update(0, name="changed")
    assert "still has the column `name`" in mirror.stop(source).stderr
    mirror.weir.run("alter", mirror.table, "--rename", "title=name")
    mirror.expect(source)


@pytest.mark.parametrize("partitions", [0, 1])
def test_a_table_without_a_key_takes_each_insert_once(request, partitions):
    mirror, source = mirror_of(request, partitions), SourceTable((), id="int64", what="string")
    source.is_connected = False
    for id in (1, 1, 2, 3):
        source.insert(id=id, what="login")
    source.is_connected = True
    source.snapshot(stop_after=3)
    source.snapshot()
    for id in (1, 4, 5):
        source.insert(id=id, what="login")
    mirror.expect(source)
    assert "append-only" in mirror.weir.run("status", mirror.table).stdout

    source.rewind(2)
    source.insert(id=6)
    mirror.expect(source)
    source.rewind(1)
    assert "--on-repeat skip" in mirror.stop(source).stderr
    mirror.expect(source, "--on-repeat", "skip")

    source.snapshot()
    assert "--on-snapshot replace" in mirror.stop(source).stderr
    mirror.expect(source, "--on-snapshot", "replace")

    source.update(6, what="logout")
    assert "only inserts" in mirror.stop(source, "--dead-letters", mirror.table.parent / "x").stderr


def test_a_table_without_a_key_on_several_partitions_stops_at_a_rewind(request):
    mirror, source = mirror_of(request, 3), source_of(key=())
    for id in range(10, 20):
        source.insert(id=id)
    mirror.expect(source)
    source.rewind(5)
    assert "--on-repeat" in mirror.stop(source).stderr
    mirror.expect(source, "--on-repeat", "skip")

    source.key = ("id",)
    source.update(10, name="has a key now")
    mirror.weir.run(*commands(mirror.stop(source))[0])
    mirror.expect(source)


def test_mongodbs_events_are_refused_by_name(weir, table):
    event = {"after": '{"_id": 1}', "source": {"connector": "mongodb"}, "op": "c"}
    run = weir.start("write", table, weir.lines([event]), "--format", "debezium-json")
    assert "MongoDB" in run.ends_with(1).stderr


def test_a_live_run_takes_the_steps_and_stays_up(on_topic):
    source, weir = source_of(zip="int32"), on_topic.weir
    flags = ("--format", "debezium-json", "--type", "mor", "--commit-every", "100ms")
    on_topic.send(source.take())
    run = weir.start("write", on_topic.table, on_topic.topic.url, *flags)
    run.wait_for(lambda: len(weir.values(on_topic.table, "id")) == 6, "the snapshot")

    source.update(0, zip=10115)
    source.retype("zip", "string", str)
    source.add("active", "boolean", True, optional=False, default=True)
    source.insert(id=7, zip="SW1A")
    on_topic.send(source.take())
    run.wait_for(lambda: not source.differences(weir.read(on_topic.table)), "the migration")
    source.truncate()
    source.insert(id=8)
    on_topic.send(source.take())
    run.wait_for(lambda: weir.values(on_topic.table, "id") == [8], "the truncation")


def change(source, rng, step):
    ids, large = [row["id"] for row in source.rows], f"{BIG} {step}"
    spare = [name for name in source.columns if name.startswith("c")]
    kind = rng.choices(
        ["insert", "update", "large", "key", "delete", "truncate", "snapshot", "migrate"],
        [8, 6, 4, 3, 2, 0.3, 0.5, 1.5],
    )[0]
    if kind == "insert" or len(ids) < 2:
        source.insert(id=step, body=large)
    elif kind == "update":
        source.update(rng.choice(ids), name=str(step), **dict.fromkeys(spare[:1], step))
    elif kind == "large":
        source.update(rng.choice(ids), body=large)
    elif kind == "key":
        source.update(
            rng.choice(ids), id=rng.choice([it for it in range(step + 1) if it not in ids])
        )
    elif kind == "delete":
        source.delete(rng.choice(ids))
    elif kind == "truncate":
        source.truncate()
    elif kind == "snapshot":
        source.snapshot()
    else:
        name = rng.choice(["c1", "c2"])
        if name in spare:
            source.drop(name)
        else:
            source.add(name, "int32", step, optional=False, default=step)
        # Debezium shows a migration only with the next change.
        source.update(ids[0], name="migrated")


@pytest.mark.parametrize("seed", [1, 2])
def test_a_seeded_workload_with_rewinds_and_kills(request, seed):
    rng, source = random.Random(seed), source_of(body="string")
    flags = ("--type", ["cow", "mor"][seed % 2], *(("--buckets", "2") if seed % 3 == 0 else ()))
    mirror = mirror_of(request, 3, *flags)
    mirror.expect(source)
    for start in range(10, 130, 30):
        for step in range(start, start + 30):
            change(source, rng, step)
        streamed = [it.value and it.value["payload"]["op"] != "r" for it in source.messages[-12:]]
        if False not in streamed:
            source.rewind(rng.randint(1, 12))
        mirror.send(source.take())
        killed = mirror.start("--commit-rows", "3")
        time.sleep(rng.uniform(0.3, 1.5))
        killed.kill()
        mirror.expect(source, "--commit-rows", str(rng.choice([2, 7, 1000])))
