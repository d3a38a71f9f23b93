"""Files and folders: each row is loaded once, whatever happens to the file that holds it."""

import datetime
import gzip
import json
import os
import shutil

import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from harness import table_files

REGIONS = ["eu", "a/b=c d%20+é", None]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def csv(*numbers):
    return "n\n" + "".join(f"{n}\n" for n in numbers)


def test_a_distant_folder_fills_a_column_of_the_table_and_adds_none(weir, table, folder):
    for n, region in enumerate(["eu", "us"]):
        file = folder / "run=5" / f"region={region}" / "batch" / "a.csv"
        file.parent.mkdir(parents=True)
        file.write_text(csv(n))
        weir.run("write", table, file, *([] if n else ["--partition-by", "region"]))
    rows = sorted(weir.read(table), key=json.dumps)
    assert rows == [{"n": 0, "region": "eu"}, {"n": 1, "region": "us"}]


def test_a_file_that_is_renamed_compressed_and_moved_loads_once(weir, table, folder):
    (folder / "a.csv").write_text(csv(1, 2))
    weir.run("write", table, folder)

    (folder / "a.csv").rename(folder / "b.csv")
    assert "Nothing to do" in weir.run("write", table, folder).stderr
    (folder / "b.csv.gz").write_bytes(gzip.compress(csv(1, 2, 3).encode()))
    (folder / "b.csv").unlink()
    weir.run("write", table, folder.rename(folder.with_name("moved")))

    assert weir.values(table, "n") == [1, 2, 3]
    positions = json.loads(weir.run("status", table, "--json").stdout)["positions"]
    assert list(positions) == ["column-types", f"file:{folder.with_name('moved')}/b.csv.gz"]


def test_a_copy_waits_for_a_move_and_stops_the_run_if_both_stay(weir, table, folder):
    (folder / "a.csv").write_text(csv(1))
    weir.run("write", table, folder)
    (folder / "b.csv").write_text(csv(1))
    run = weir.start("write", table, folder)
    run.wait_for(lambda: "held back" in run.stderr, "the copy to be held back")
    (folder / "a.csv").unlink()
    run.ends_with(0)

    (folder / "c.csv").write_text(csv(1))
    (folder / "d.csv").write_text(csv(2))
    message = weir.start("write", table, folder).ends_with(1).stderr
    assert f"c.csv repeats the rows of {folder}/b.csv" in message
    assert weir.values(table, "n") == [1, 2]

    weir.run("write", table, folder / "c.csv", "--replay")
    weir.run("write", table, folder)
    assert weir.values(table, "n") == [1, 1, 2]


def test_a_log_that_is_copied_and_then_cut_back_gives_each_row_once(weir, table, folder):
    (folder / "app.csv").write_text(csv(1, 2))
    weir.run("write", table, folder)
    (folder / "app.csv.1").write_text(csv(1, 2, 3))
    (folder / "app.csv").write_text(csv(*range(1, 9)))
    run = weir.start("write", table, folder)
    run.wait_for(lambda: "held back" in run.stderr, "the copy to be held back")
    (folder / "app.csv").write_text(csv(9))

    run.ends_with(0)

    assert weir.values(table, "n") == [1, 2, 3, 9]


def test_a_line_that_is_being_written_lands_whole(weir, table, folder, tmp_path):
    command = ("write", table, folder, "--dead-letters", tmp_path / "dead")
    (folder / "b.jsonl").write_text('{"n":1}\n{"n":12')
    with (folder / "a.csv").open("w") as growing:
        print("n\n2\n25", end="", file=growing, flush=True)
        assert "a.csv, line 3" in weir.run(*command).stderr
        assert weir.values(table, "n") == [1, 2]
        growing.write("00\n")
    (folder / "b.jsonl").write_text('{"n":1}\n{"n":1234}\n{"n":3}')

    weir.run(*command)

    assert weir.values(table, "n") == [1, 2, 3, 1234, 2500]
    assert not list((tmp_path / "dead").glob("*.jsonl"))


def test_the_file_with_the_higher_number_wins(weir, table, folder):
    for number in (9, 10):
        (folder / f"part-{number}.csv").write_text(f"id,n\na,{number}\n")
    weir.run("write", table, folder, "--key", "id")

    assert weir.values(table, "n") == [10]


def exported():
    days = [datetime.date(2031, 3, day) for day in (4, 5, 6)]
    return pa.table({"n": [1, 2, 3], "region": REGIONS, "day": days, "hour": [7, None, 23]})


def test_folders_that_pyarrow_wrote_give_their_columns(weir, table, folder):
    columns = ["region", "day", "hour"]
    ds.write_dataset(
        exported(), folder, format="parquet", partitioning=columns, partitioning_flavor="hive"
    )

    weir.run("write", table, folder, "--partition-by", "day")

    assert sorted(weir.read(table), key=lambda row: row["n"]) == exported().to_pylist()


def test_folders_that_spark_wrote_give_their_columns(weir, spark, table, folder):
    rows = exported().set_column(1, "region", pa.array(["eu", "a/b=c d%20+:", None]))
    frame = spark.frame(rows)
    frame.write.partitionBy("region", "day", "hour").parquet(str(folder / "export"))

    weir.run("write", table, folder / "export")

    assert sorted(weir.read(table), key=lambda row: row["n"]) == rows.to_pylist()


def test_a_letter_keeps_the_columns_of_its_folders(weir, table, folder, tmp_path):
    (folder / "region=eu").mkdir()
    (folder / "region=eu" / "a.csv").write_text("n\n1\n2,extra\n")
    (folder / "region=eu" / "0.csv").write_text("n\n0\n")
    weir.run("write", table, folder, "--dead-letters", tmp_path / "dead")
    (file,) = (tmp_path / "dead").glob("*.jsonl")
    file.write_text(file.read_text().replace("2,extra", "2"))

    weir.run("write", table, tmp_path / "dead")

    assert (weir.values(table, "n"), weir.values(table, "region")) == ([0, 1, 2], ["eu"] * 3)


def test_the_table_and_the_letters_may_lie_within_the_input(weir, folder):
    (folder / "a.jsonl").write_text('{"n":1}\nbroken\n')
    command = ("write", folder / "table", folder, "--dead-letters", folder / "dead")
    weir.run(*command)

    assert "Nothing to do" in weir.run(*command).stderr
    assert weir.values(folder / "table", "n") == [1]
    run = weir.start("write", folder / "table", folder / "dead", "--dead-letters", folder / "dead")
    assert "another folder" in run.ends_with(2).stderr


def test_the_files_of_earlier_runs_add_nothing_to_a_commit(weir, minio, s3_table, folder):
    for first in (0, 300, 600):
        for n in range(first, first + 300):
            (folder / f"{n}.csv").write_text(csv(n))
        weir.run("write", s3_table, folder, "--commit-rows", "100")
        shutil.rmtree(folder)
        folder.mkdir()
    for n in (5, 899, 900):
        (folder / f"back-{n}.csv").write_text(csv(n))

    weir.run("write", s3_table, folder)

    assert weir.values(s3_table, "n") == list(range(901))
    assert len(json.loads(weir.run("status", s3_table, "--json").stdout)["positions"]) < 10


@pytest.mark.parametrize(
    "later", [[], [{"id": 2, "n": 3}], [{"id": 2, "_hoodie_is_deleted": True}]]
)
def test_a_letter_does_not_replace_what_came_after_it(weir, table, tmp_path, later):
    dead = tmp_path / "dead"
    weir.run("write", table, weir.lines([{"id": 1, "n": 1}]), "--key", "id")
    if later:
        weir.run("write", table, weir.lines([{"id": 2, "n": 0}]))
    weir.run("write", table, weir.lines([{"id": 2, "n": "2x"}, *later]), "--dead-letters", dead)
    (file,) = dead.glob("*.jsonl")
    file.write_text(file.read_text().replace("2x", "2"))

    if later:
        commits = table_files.commits(table)
        assert "--letters-win" in weir.start("write", table, dead).ends_with(1).stderr
        assert table_files.commits(table) == commits
    weir.run("write", table, dead, *(["--letters-win"] if later else []))

    assert weir.values(table, "n") == [1, 2]


@pytest.mark.parametrize("flags", [(), ("--type", "mor"), ("--partition-by", "day(at)")])
def test_a_last_line_that_grows_replaces_its_row(weir, spark, table, folder, flags):
    """An earlier line equals the start of the last, and must keep its own row."""
    log = folder / "a.csv"
    log.write_text("at,n\n2031-03-04,25\n2031-03-04,25")
    for more, expected in [("", [25, 25]), ("0", [25, 250]), ("0\n2031-03-05,7", [7, 25, 2500])]:
        with log.open("a") as file:
            file.write(more)
        os.utime(log, (0, 0))
        weir.run("write", table, folder, *flags)
        assert weir.values(table, "n") == expected
    weir.run("write", table, folder)
    weir.run("verify", table)
    assert sorted(row["n"] for row in spark.read(table)) == [7, 25, 2500]


@pytest.mark.parametrize(("start", "rest"), [("2", ",2500\n"), (",", "2500\n"), ("2,-", "2500\n")])
def test_a_last_line_that_made_no_row_lands_once_it_is_whole(weir, table, folder, start, rest):
    (folder / "0.csv").write_text("id,n\n1,1\n")
    weir.run("write", table, folder)
    for text in (start, start + rest):
        (folder / "a.csv").write_text("id,n\n3,3\n" + text)
        os.utime(folder / "a.csv", (0, 0))
        weir.run("write", table, folder, "--dead-letters", folder.parent / "dead")
    assert sorted(map(abs, weir.values(table, "n"))) == [1, 3, 2500]


@pytest.mark.parametrize("commits", [1, 2])
def test_a_kill_while_a_grown_line_is_replaced_loses_and_repeats_nothing(
    weir, table, folder, commits
):
    """The first commit names the wrong row, and the second removes it."""
    log = folder / "a.csv"
    log.write_text("n\n25\n25")
    os.utime(log, (0, 0))
    weir.run("write", table, folder)
    log.write_text("n\n25\n2500\n" + "1\n" * 20)

    def completed():
        return len(list((table / ".hoodie" / "timeline").glob("*_*commit")))

    before = completed()
    run = weir.start("write", table, folder, "-o", "write.rate.limit=1")
    run.wait_for(lambda: completed() >= before + commits, "the commits")
    run.kill()
    weir.run("write", table, folder)
    assert weir.values(table, "n") == [1] * 20 + [25, 2500]


@pytest.mark.parametrize("before", [(), (1,), (1, 2)])
def test_a_file_that_is_renamed_after_its_last_line_grew_loads_once(weir, table, folder, before):
    log = folder / "a.csv"
    log.write_text(csv(*before) + "25")
    os.utime(log, (0, 0))
    weir.run("write", table, folder)
    with log.open("a") as file:
        file.write("00\n")
    log.rename(folder / "b.csv")
    weir.run("write", table, folder)
    assert weir.values(table, "n") == [*before, 2500]


def test_a_grown_line_waits_for_the_flags_that_loaded_it(weir, table, folder):
    log = folder / "a.csv"
    log.write_text("id;n\n1;1,5\n2;2,5")
    os.utime(log, (0, 0))
    weir.run("write", table, folder, "--decimal-comma")
    log.write_text("id;n\n1;1,5\n2;2,55\n")
    assert "--decimal-comma" in weir.start("write", table, folder).ends_with(1).stderr
    weir.run("write", table, folder, "--decimal-comma")
    assert weir.values(table, "n") == [1.5, 2.55]


def test_a_new_file_with_the_time_of_a_gone_one_is_not_taken_for_it(weir, table, folder):
    """An archive may give all of its files one time."""
    for name, numbers in [("a.csv", [1]), ("b.csv", [1, 2])]:
        (folder.parent / name).write_text(csv(*numbers))
        os.utime(folder.parent / name, (10**9, 10**9))
    (folder.parent / "a.csv").rename(folder / "a.csv")
    weir.run("write", table, folder)
    (folder.parent / "b.csv").rename(folder / "b.csv")
    (folder / "a.csv").unlink()
    assert "--same-content" in weir.start("write", table, folder).ends_with(1).stderr
    weir.run("write", table, folder, "--same-content", "new")
    assert weir.values(table, "n") == [1, 1, 2]


@pytest.mark.parametrize("rows", [1, 8191])
@pytest.mark.parametrize("is_piped", [False, True])
def test_a_last_row_of_totals_is_refused_wherever_a_block_ends(
    weir, table, tmp_path, rows, is_piped
):
    text = "name,n\n" + "Ann,2\n" * rows + "Total,2\n"
    (file := tmp_path / "rows.csv").write_text(text)

    run = weir.start("write", table, "-" if is_piped else file)
    if is_piped:
        run.feed(text)
    run.process.stdin.close()

    assert "row of totals" in run.ends_with(1).stderr


def test_a_row_that_only_looks_like_totals_may_end_a_block(weir, table, tmp_path):
    text = "name,n\n" + "Ann,2\n" * 8191 + "Total,2\nBo,1\nCy,1\n"
    (file := tmp_path / "rows.csv").write_text(text)

    weir.run("write", table, file)

    assert len(weir.values(table, "n")) == 8194


def test_a_possible_row_of_totals_holds_no_earlier_row_of_a_pipe_back(weir, table):
    run = weir.start("write", table, "-", "--commit-every", "200ms")
    run.feed("name,n\nAnn,1\nTotal,2\n")
    run.wait_for(lambda: table_files.commits(table), "a commit")
    assert weir.values(table, "n") == [1]

    run.feed("Bo,3\n")
    run.process.stdin.close()

    run.ends_with(0)
    assert weir.values(table, "n") == [1, 2, 3]
