"""A mirror's keys, snapshots, truncations and repeated events."""

import shutil

import pytest

from harness.mirrors import BIG, mirror_of, of_partition, source_of
from harness.source_table import SourceTable, commands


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


@pytest.mark.parametrize("steps_back", ["before", "after"])
def test_a_truncation_that_the_clock_misplaces_stops_the_run(on_topic, steps_back):
    source = source_of(9)
    source.step_clock_back(60 * (steps_back == "before"))
    source.truncate()
    source.step_clock_back(60 * (steps_back == "after"))
    for id in range(5, 14):
        source.insert(id=id, name="after")
    messages = source.take()
    late = next(it for it in messages if it.key is None).partition(3)
    on_topic.send(of_partition(messages, late, False))
    on_topic.start().ends_with(0)
    on_topic.send(of_partition(messages, late))
    assert "--events-win" in on_topic.stop(source).stderr
    on_topic.start("--events-win").ends_with(0)
    source.step_clock_back(-120)
    source.incremental_snapshot()
    on_topic.expect(source)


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


@pytest.mark.parametrize(("rows", "answer"), [(6, "merge"), (1, "force")])
def test_a_snapshot_of_one_unmarked_row_replaces_nothing_unasked(mirror, rows, answer):
    source = source_of()
    mirror.expect(source)
    del source.rows[rows:]
    source.snapshot(stop_after=1)
    source.messages[-1].value["payload"]["source"]["snapshot"] = "first"
    source.update(0, name="streaming again")
    for _ in range(2):
        assert "interrupted" in mirror.stop(source, "--on-snapshot", "replace").stderr
    mirror.expect(source, "--on-snapshot", answer)


@pytest.mark.parametrize("is_in_one_file", [True, False])
def test_a_file_that_rewinds_across_a_new_key_brings_no_row_back(request, is_in_one_file):
    mirror = mirror_of(request, 0, "--key", "id")
    source = SourceTable(id="int64", tenant={"type": "string", "optional": False})
    for id in range(3):
        source.insert(id=id, tenant="first")
    if not is_in_one_file:
        mirror.expect(source)
    source.delete(2)
    mirror.expect(source)
    mirror.weir.run("alter", mirror.table, "--key", "tenant,id")
    source.rewind(3)
    if is_in_one_file:
        mirror.expect(source)
    else:
        assert "--on-repeat skip" in mirror.stop(source).stderr
        mirror.expect(source, "--on-repeat", "skip")


@pytest.mark.parametrize("partitions", [0, 1])
def test_a_delete_with_a_made_up_part_of_the_key_stops_the_run(request, partitions):
    mirror = mirror_of(request, partitions, "--key", "tenant,id")
    source = SourceTable(id="int64", tenant={"type": "string", "optional": False}, name="string")
    for id in (1, 2):
        source.insert(id=id, tenant="first", name="some")
    mirror.expect(source)
    source.delete(2)
    assert "--key id" in mirror.stop(source).stderr


def test_a_zero_in_the_sources_own_key_is_trusted(request):
    columns = {"id": "int64", "line": {"type": "int32", "optional": False}, "name": "string"}
    for partitions, flags in [(1, ()), (0, ("--trust-key",))]:
        mirror = mirror_of(request, partitions, "--key", "id,line")
        source = SourceTable(key=("id", "line"), **columns)
        source.insert(id=1, line=0, name="some")
        source.insert(id=2, line=1, name="other")
        source.delete(1)
        mirror.expect(source, *flags)
        shutil.rmtree(mirror.table)


def test_a_cut_snapshot_is_not_merged_into_a_table_without_a_key(request):
    mirror, source = mirror_of(request, 0), SourceTable(key=(), id="int64")
    for id in range(3):
        source.insert(id=id)
    mirror.expect(source)
    source.snapshot(stop_after=1)
    source.insert(id=9)
    for answer in ("replace", "merge"):
        assert "take a new snapshot" in mirror.stop(source, "--on-snapshot", answer).stderr
    source.snapshot()
    mirror.expect(source, "--on-repeat", "skip", "--on-snapshot", "replace")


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
