"""A mirror keeps the large values that events leave out."""

import pytest

from harness.mirrors import BIG, mirror_of, source_of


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
