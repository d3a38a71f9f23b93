"""Bad records: they stop a run, or are kept once and loaded again."""

import base64
import random
import time

import pyarrow as pa
import pytest

from harness import table_files
from harness.letters import letters

FLAGS = ("--key", "id", "--order-by", "ts", "--buckets", "2", "--type", "mor")
MIXED = [
    b'{"id":1,"ts":1}',
    b'{"id":2,',
    b'{"id":null,"ts":1}',
    b'{"id":4,"ts":null}',
    b'{"id":5,"ts":1}',
]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "dead"


@pytest.mark.parametrize(("bad", "named"), [(1, ""), (2, "`id`"), (3, "`ts`")])
def test_a_bad_message_stops_the_run(weir, table, topic, bad, named):
    topic.send([MIXED[0], MIXED[bad]])
    message = weir.start("write", table, topic.url, *FLAGS, "--until-caught-up").ends_with(1).stderr
    error = message.splitlines()[-1]
    assert f"topic {topic.name}, partition 0, offset 1" in error
    assert named in error


@pytest.mark.parametrize("source", ["topic", "file", "stdin"])
def test_bad_records_are_kept_and_the_good_ones_land(weir, table, topic, folder, source):
    records = [*MIXED, b'{"id":6,"ts":"\xff"}']
    topic.send(records)
    inputs = {
        "topic": (topic.url, "--until-caught-up"),
        "file": (weir.lines(records),),
        "stdin": (),
    }[source]
    for _ in range(1 if source == "stdin" else 2):
        run = weir.start("write", table, *inputs, *FLAGS, "--dead-letters", folder)
        run.process.communicate(b"\n".join(records))
        run.ends_with(0)

    kept = letters(folder)
    assert weir.values(table, "id") == [1, 5]
    assert [it["raw"].encode() for it in kept[:3]] == MIXED[1:4]
    assert [base64.b64decode(it["raw_base64"]) for it in kept[3:]] == records[5:]
    assert kept[1]["origin"].endswith("offset 2" if source == "topic" else "line 3")
    assert "`ts`" in kept[2]["reason"]


def test_letters_of_each_format_are_loaded_again(weir, table, tmp_path, folder):
    weir.run("write", table, weir.lines([{"id": 1, "ts": 1}]), *FLAGS)
    csv = tmp_path / "more.csv"
    csv.write_text('ts;id\n1;2\n"?";3\n1;4;extra\n')
    parquet = weir.input(pa.table({"id": [5, 6], "ts": [None, 1]}))
    inputs = (csv, parquet, weir.lines([{"id": 7, "ts": 1, "new": "x"}]))
    flags = ("--dead-letters", folder, "-o", "write.schema.evolution.enabled=false")
    assert (
        "4 records would be rejected"
        in weir.run("write", table, *inputs, *flags, "--dry-run").stdout
    )
    assert not folder.exists()
    assert "4 records rejected" in weir.run("write", table, *inputs, *flags).stderr
    assert weir.values(table, "id") == [1, 2, 6]

    (file,) = folder.glob("*.jsonl")
    file.write_text(file.read_text().replace("?", "1").replace(":null", ":1"))
    weir.run("write", table, folder, "--dead-letters", tmp_path / "still")
    assert weir.values(table, "id") == [1, 2, 3, 5, 6, 7]
    assert [it["raw"] for it in letters(tmp_path / "still")] == ["1;4;extra"]


def test_too_many_rejects_stop_the_run(weir, table, folder):
    file = weir.lines({"id": n, "ts": None if n % 10 == 0 else 1} for n in range(3000))
    command = ("write", table, file, *FLAGS, "--dead-letters", folder)
    assert "--max-rejects 9%" in weir.start(*command, "--max-rejects", "9").ends_with(1).stderr
    assert letters(folder) == []
    weir.run(*command, "--max-rejects", "10%")
    assert (len(weir.values(table, "id")), len(letters(folder))) == (2700, 300)


def test_each_reject_is_kept_once_across_kills(weir, table, topic, folder):
    count, dice = 3000, random.Random(25)
    topic.send(b"broken %d" % n if n % 7 == 3 else {"n": n} for n in range(count))
    command = (
        "write",
        table,
        topic.url,
        "--dead-letters",
        folder,
        "--commit-rows",
        "25",
        "--until-caught-up",
    )
    for _ in range(8):
        before = set(folder.glob("*.jsonl"))
        run = weir.start(*command, "-o", "write.rate.limit=1000")
        run.wait_for(lambda before=before: len(set(folder.glob("*.jsonl")) - before) > 2, "letters")
        time.sleep(dice.uniform(0, 0.05))
        run.kill()
    weir.run(*command)

    assert weir.values(table, "n") == [n for n in range(count) if n % 7 != 3]
    assert [it["raw"] for it in letters(folder)] == [f"broken {n}" for n in range(3, count, 7)]
    assert not [it for it in (folder / ".pending").iterdir() if "#" not in it.name]


def test_letters_that_a_crash_left_staged_are_published_by_any_next_run(weir, table, folder):
    file = weir.lines(MIXED)
    weir.run("write", table, file, *FLAGS, "--dead-letters", folder)
    (published,) = folder.glob("*.jsonl")
    published.rename(folder / ".pending" / published.name.removesuffix(".dead.jsonl"))

    weir.run("write", table, file)
    assert (len(letters(folder)), len(table_files.commits(table))) == (3, 1)


def test_only_their_owner_can_read_letters_on_local_disk(weir, table, folder):
    weir.run("write", table, weir.lines(MIXED), *FLAGS, "--dead-letters", folder)
    (file,) = folder.glob("*.jsonl")
    modes = [path.stat().st_mode & 0o777 for path in (folder, folder / ".pending", file)]
    assert modes == [0o700, 0o700, 0o600]


def test_letters_go_to_an_object_store(weir, table, minio, s3_table):
    weir.run("write", table, weir.lines(MIXED), *FLAGS, "--dead-letters", s3_table)
    (name,) = minio.names(s3_table)
    assert name.endswith(".dead.jsonl")


def test_no_part_of_a_broken_line_passes_for_a_record(weir, table, folder):
    broken = [
        b"[2024-01-01 12:00] starting",
        b'{"id":2,"parent" {"id":1,"ts":9}}',
        b'{"id":2,"ts":1,"items":[{"id":98} {"id":99,"ts":1}]}',
        b'{"id":2,"ts":1},"parent":{"id":1,"ts":9}}',
        b'{"id":null,"ts":1,"junk":1}',
    ]
    weir.run("write", table, weir.lines([MIXED[0]]), *FLAGS)
    weir.run("write", table, weir.lines([*broken, MIXED[4] + b","]), "--dead-letters", folder)
    assert weir.read(table) == [{"id": 1, "ts": 1}, {"id": 5, "ts": 1}]
    assert [it["raw"].encode() for it in letters(folder)] == broken


@pytest.mark.parametrize("count", [3, 700])
def test_a_new_table_is_not_inferred_from_bad_records_alone(weir, table, topic, folder, count):
    topic.send([b"\0avro"] * count)
    ending = ("--until-caught-up",) if count == 3 else ()
    run = weir.start("write", table, topic.url, "--dead-letters", folder, *ending)
    assert "offset 0" in run.ends_with(1).stderr


def test_the_letter_of_a_delete_does_not_come_back_as_an_upsert(weir, table, folder):
    deleting = ("-o", "write.operation=delete")
    weir.run("write", table, weir.lines([MIXED[0]]), *FLAGS)
    weir.run("write", table, weir.lines([{"id": "1x"}]), *deleting, "--dead-letters", folder)
    (file,) = folder.glob("*.jsonl")
    file.write_text(file.read_text().replace("1x", "1"))
    assert deleting[1] in weir.start("write", table, folder).ends_with(1).stderr
    weir.run("write", table, folder, *deleting)
    assert weir.read(table) == []
