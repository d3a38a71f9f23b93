"""What a person or a script sees of the commands."""

import json
import re
import shlex
import subprocess
import time

import pyarrow as pa
import pytest

from harness import hudi_rs, table_files, tools
from harness.weir import options

KEYED = ("--key", "id", "--order-by", "v", "--buckets", "2")


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


def test_the_readme_command_loads_the_sample(weir, table, monkeypatch):
    readme = (tools.ROOT / "README.md").read_text().replace("\\\n", "")
    command = shlex.split(re.search(r"cargo run .*-- (write .*)", readme)[1])
    monkeypatch.chdir(tools.ROOT)

    summary = weir.run("write", table, *command[2:]).stderr

    assert "27 rows in: 9 written, 0 deleted, 18 merged" in summary
    assert [row["taken_at"].hour for row in hudi_rs.read(table)] == [18] * 9


def test_a_dry_run_counts_shared_keys_and_writes_nothing(weir, table, saved):
    rows = saved("rows.csv", "id,v,Order Date\n1,1,2031-03-04\n1,2,2031-03-05\n2,1,2031-03-06\n")

    report = weir.run("write", table, rows, *KEYED, "--dry-run").stdout

    assert re.search(r"Order_Date +date", report)
    assert "3 rows would be taken in, with 2 keys: 1 row would merge" in report
    assert not table.exists()


def test_flags_take_either_spelling_of_a_renamed_column(weir, table, saved):
    rows = saved("rows.csv", "Order Id,Order Date\n1,2031-03-04\n")
    weir.run("write", table, rows, "--key", "Order Id", "--buckets", "1")
    weir.run("write", table, rows, "--key", "Order_Id", "--replay")

    assert weir.run("read", table, "--columns", "Order Date").stdout == "Order_Date\n2031-03-04\n"


def test_a_bad_record_keeps_earlier_commits_and_none_of_the_open_one(weir, table, saved):
    good = "".join(f"{n},1\n" for n in range(5))
    rows = saved("rows.csv", f"id,v\n{good},1\n")

    message = weir.start("write", table, rows, *KEYED, "--commit-rows", "3").ends_with(1).stderr

    assert "rows.csv, line 7: key field `id` is null" in message
    assert [row["id"] for row in hudi_rs.read(table)] == [0, 1, 2]
    assert all(entry.completed for entry in weir.timeline(table))


def test_a_misfit_in_a_stream_names_the_schema_flag(weir, table):
    stream = weir.start("write", table, "--format", "jsonl", "--commit-every", "100ms")
    stream.feed('{"n": 1}\n')
    stream.wait_for(lambda: table_files.commits(table), "the commit of an idle stream")

    stream.feed('{"n": "many"}\n')

    assert re.search(r"line 2.*\bn\b.*--schema", stream.ends_with(1).stderr)
    assert hudi_rs.read(table) == [{"n": 1}]


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_output_loads_again_unchanged(weir, table, tmp_path, saved, form):
    fields = {"s": "string", "d": "double", "l": {"type": "array", "items": "long"}}
    fields = [{"name": name, "type": ["null", kind]} for name, kind in fields.items()]
    schema = saved("t.avsc", json.dumps({"type": "record", "name": "t", "fields": fields}))
    lines = '{"s":"","d":"NaN","l":[]}\n{"s":null,"d":1e300,"l":[1,2]}\n{"s":"a,\\"b\\n","d":0.1}\n'
    weir.run("write", table, saved("rows.jsonl", lines), "--schema", schema)
    first = weir.run("read", table, "--format", "jsonl").stdout

    weir.run("read", table, "--output", tmp_path / f"out.{form}")
    weir.run("write", tmp_path / "copy", tmp_path / f"out.{form}", "--schema", schema)

    assert first.startswith('{"s":"","d":"NaN","l":[]}\n{"s":null,"d":1e300')
    assert weir.run("read", tmp_path / "copy", "--format", "jsonl").stdout == first


def test_a_closed_pipe_ends_a_read_quietly(weir, table, saved):
    weir.run("write", table, saved("rows.csv", "n\n" + "1234567\n" * 50_000))
    command = [tools.weir_binary(), "read", table]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as reader:
        assert reader.stdout.readline() == b"n\n"
        reader.stdout.close()
        assert (reader.stderr.read(), reader.wait()) == (b"", 0)


def test_commits_go_on_while_one_chunk_is_throttled(weir, table, saved):
    rows = saved("rows.csv", "n\n" + "1\n" * 300)
    weir.run("write", table, rows, "--commit-every", "300ms", *options({"write.rate.limit": 100}))

    assert len(table_files.commits(table)) >= 3
    assert len(hudi_rs.read(table)) == 300


def test_a_flag_wins_over_the_config_file(weir, table, saved):
    config = saved("weir.properties", "# The job\nhoodie.table.type = COPY_ON_WRITE\n")
    weir.run("write", table, saved("rows.csv", "n\n1\n"), "--config", config, "--type", "mor")

    assert [entry.action for entry in weir.timeline(table)] == ["deltacommit"]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (("--buckets", "2"), "--key"),
        (("--key", "di", "--buckets", "1"), "The columns are id, v"),
        (("-o", "write.task=2"), "Did you mean write.tasks?"),
        (("--commit-every", "5"), "30s"),
    ],
)
def test_a_wrong_call_has_status_2_and_writes_nothing(weir, table, saved, flags, complaint):
    run = weir.start("write", table, saved("rows.csv", "id,v\n1,1\n"), *flags)

    assert complaint in run.ends_with(2).stderr
    assert not table.exists()


def test_repair_removes_an_empty_plan_only_when_asked(weir, table, saved):
    weir.run("write", table, saved("a.csv", "n\n1\n"))
    plan = table / ".hoodie/timeline/20310101000000000.compaction.requested"
    plan.touch()
    later = saved("b.csv", "n\n2\n")
    assert "weir repair" in weir.start("write", table, later).ends_with(1).stderr

    assert plan.name in weir.run("repair", table, "--dry-run").stderr
    assert plan.exists()
    weir.run("repair", table)

    weir.run("write", table, later)
    assert hudi_rs.read(table) == [{"n": 1}, {"n": 2}]


def test_a_killed_replay_resumes(weir, table, saved):
    files = [saved(f"{name}.csv", "n\n" + f"{name}\n" * 100) for name in "abc"]
    weir.run("write", table, *files)
    replay = ["write", table, *files, "--replay", "--commit-rows", "70"]
    run = weir.start(*replay, *options({"write.rate.limit": 70}))
    run.wait_for(lambda: len(table_files.commits(table)) > 2, "two commits of the replay")
    run.kill()

    weir.run(*replay)
    assert len(hudi_rs.read(table)) == 600
    weir.run(*replay)
    assert len(hudi_rs.read(table)) == 900


def test_a_throttled_stream_that_is_stopped_commits_what_it_read(weir, table):
    stream = weir.start("write", table, "--commit-rows", "2", *options({"write.rate.limit": 2}))
    stream.feed("n,text\n" + "1,whole\n" * 21 + "2,half a rec")
    stream.wait_for(lambda: table_files.commits(table), "the first commit")

    stream.process.terminate()

    stream.ends_with(0)
    assert hudi_rs.read(table) == [{"n": 1, "text": "whole"}] * 21


def test_a_commit_of_many_files_needs_few_descriptors(table, saved):
    rows = saved("rows.csv", "k\n" + "".join(f"{n}\n" for n in range(600)))
    flags = ["--key", "k", "--buckets", "100000"]
    flags += options({"hoodie.write.markers.type": "TIMELINE_SERVER_BASED", "write.tasks": 2})
    limited = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", tools.weir_binary()]

    subprocess.run([*limited, "write", table, rows, *flags], check=True, timeout=120)

    assert len(table_files.base_files(table)) > 500


def test_a_delete_without_its_partition_is_not_lost_in_silence(weir, table, saved):
    rows = saved("rows.jsonl", '{"k":1,"p":"a"}\n{"k":1,"_hoodie_is_deleted":true}\n')
    run = weir.start("write", table, rows, "--key", "k", "--partition-by", "p", "--buckets", "1")

    assert "line 2" in run.ends_with(1).stderr
    assert "`p` is null or missing" in run.stderr


def test_a_column_that_readers_take_for_a_delete_mark_is_refused(weir, table, saved):
    run = weir.start("write", table, saved("rows.csv", "k,_hoodie_operation\n1,D\n"))

    assert "`_hoodie_operation`" in run.ends_with(1).stderr


def test_a_loaded_file_can_be_deleted_and_loaded_again(weir, table, saved):
    rows = saved("rows.csv", "id,v\n1,1\n")
    for flags, count in [(KEYED, 1), (("-o", "write.operation=delete"), 0), ((), 1)]:
        weir.run("write", table, rows, *flags)
        assert len(weir.read(table)) == count
        assert "Nothing to do" in weir.run("write", table, rows, *flags).stderr


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("id,p\n007,a\n", "line 2.*leading zero"), ("id\n7\n", "partition field `p` is missing")],
)
def test_a_later_file_that_would_be_misread_is_refused(weir, table, saved, text, complaint):
    flags = ("--key", "id", "--partition-by", "p", "--buckets", "1")
    weir.run("write", table, saved("first.csv", "id,p\n7,a\n"), *flags)

    run = weir.start("write", table, saved("later.csv", text))

    assert re.search(complaint, run.ends_with(1).stderr)


def test_a_table_is_not_taken_for_a_folder_of_files(weir, table, tmp_path, saved):
    weir.run("write", table, saved("rows.csv", "n\n1\n"))

    assert "is a Hudi table" in weir.start("write", tmp_path / "copy", table).ends_with(2).stderr


def test_the_deepest_record_loads(weir, table, saved):
    deepest = '{"a":' * 30 + "1" + "}" * 30 + "\n"
    weir.run("write", table, saved("rows.jsonl", deepest))

    assert weir.run("read", table, "--format", "jsonl").stdout == deepest


def test_a_failed_read_keeps_the_file_that_was_there(weir, table, saved):
    weir.write(table, pa.table({"d": pa.array([2**31 - 1], pa.date32())}))
    kept = saved("kept.jsonl", "earlier")

    assert "column `d`" in weir.start("read", table, "--output", kept).ends_with(1).stderr
    assert kept.read_text() == "earlier"


def test_a_stream_can_be_stopped_before_its_first_record(weir, table):
    stream = weir.start("write", table, "--format", "csv")
    time.sleep(2)
    stream.process.terminate()

    assert "no table was made" in stream.ends_with(0).stderr


def test_bash_completes_commands_and_flags(weir):
    script = weir.run("completions", "bash").stdout
    ask = 'COMP_WORDS=(weir write --ord); COMP_CWORD=2; _weir weir --ord write; echo "$COMPREPLY"'
    answer = subprocess.run(["bash"], input=f"{script}\n{ask}", capture_output=True, text=True)
    assert answer.stdout == "--order-by\n"
