"""Late rows and both kinds of delete give the same rows in every kind of table and reader."""

import json
import random
import shutil
from datetime import date, timedelta

import pyarrow as pa
import pytest

from harness.model import Model
from harness.rows import DELETE_FLAG, canonical

KEYED = ["--key", "id", "--order-by", "ts"]
SCHEMA = {"id": pa.int64(), "ts": pa.int64(), "region": pa.string(), "v": pa.string()}


def changes(*rows, ts_type=None):
    """Rows from (id, ts, region, v). One without a `v` is a delete."""
    schema = pa.schema(SCHEMA | {"ts": ts_type or pa.int64(), DELETE_FLAG: pa.bool_()})
    named = [dict(zip(SCHEMA, row, strict=True)) | {DELETE_FLAG: row[3] is None} for row in rows]
    return pa.Table.from_pylist(named, schema)


def as_date(number):
    return date(1970, 1, 1) + timedelta(days=number)


TABLES = {
    "cow-state-index": ("--type cow --partition-by region", pa.int64(), int),
    "mor-state-index": ("--type mor --partition-by region", pa.int32(), int),
    "mor-buckets": ("--type mor --buckets 2", pa.date32(), as_date),
}


@pytest.mark.parametrize(("flags", "ts_type", "to_ts"), TABLES.values(), ids=TABLES)
def test_random_changes_give_the_rows_of_the_model(weir, readers, tmp_path, flags, ts_type, to_ts):
    table, cache, dice = tmp_path / "t", tmp_path / "cache", random.Random(7)
    flags = [*KEYED, *flags.split(), "-o", f"state.local-dir={cache}"]
    flags += ["-o", "compaction.schedule.enabled=false"]
    model = Model(["id"], ["ts"])

    def change(clock):
        draw = dice.randrange(10)
        ts = to_ts(clock + dice.randrange(-3, 4)) if draw > 0 else None
        value = None if draw < 4 else str(dice.random())
        return dice.randrange(60), ts, dice.choice(["eu", "us"]), value

    for number in range(8):
        rows = changes(*(change(number // 3) for _ in range(80)), ts_type=ts_type)
        weir.write(table, rows, *flags)
        model.write(rows)
        if number % 3 == 1:
            shutil.rmtree(cache, ignore_errors=True)
        if number in (2, 4) and "mor" in flags:
            weir.run("compact", table, "--schedule")
        assert weir.read(table) == model.rows()
        if number in (3, 7):
            readers.expect(table, model.rows())
    weir.run("verify", table)


def test_no_reader_shows_a_deleted_row_again(weir, readers, tmp_path):
    table, flags = tmp_path / "t", [*KEYED, "--type", "mor", "--buckets", "1"]
    for commit in [
        [(key, 10, "eu", "deleted") for key in range(5)] + [(5, -1, "eu", "deleted")],
        [(0, None, "eu", None), (1, None, "eu", None), (2, 20, "eu", None)],
        # The int 0 is what Hudi's logs have for no ordering value.
        [(3, 0, "eu", None), (5, 0, "eu", None)],
        [(0, 5, "eu", "older"), (1, 5, "eu", None), (2, 15, "eu", "late"), (5, -1, "eu", "late")],
        [(4, None, "eu", None), (4, 5, "eu", "older")],
    ]:
        weir.write(table, changes(*commit, ts_type=pa.int32()), *flags)

    live = [(0, 5, "eu", "older"), (3, 10, "eu", "deleted"), (4, 5, "eu", "older")]
    readers.expect(table, canonical(dict(zip(SCHEMA, row, strict=True)) for row in live))


def test_spark_writes_on_a_table_that_keeps_deletes(weir, spark, readers, tmp_path):
    table = tmp_path / "t"
    first = changes((1, 1, "eu", "kept"), (2, 9, "eu", None), (3, 9, "us", None))
    weir.write(table, first, *KEYED, "--partition-by", "region", "--buckets", "1")
    status = json.loads(weir.run("status", table, "--json").stdout)
    assert status["kept_deletes"]["keys"] == 2
    assert "2 keys" in weir.run("status", table).stdout

    upserts = changes((4, 1, "eu", "spark"), (5, 1, "us", "spark")).drop_columns(DELETE_FLAG)
    spark.upsert(table, upserts)

    live = [(1, 1, "eu", "kept"), (4, 1, "eu", "spark"), (5, 1, "us", "spark")]
    readers.expect(table, canonical(dict(zip(SCHEMA, row, strict=True)) for row in live))


@pytest.mark.parametrize("kind", ["cow", "mor"])
def test_a_column_that_an_input_lacks_keeps_its_values(weir, tmp_path, kind):
    table, flags = tmp_path / "t", [*KEYED, "--type", kind, "--partition-by", "city"]

    def write(name, text, *more):
        (tmp_path / name).write_text(text)
        weir.run("write", table, tmp_path / name, *flags, *more)
        return {row["id"]: row["name"] for row in weir.read(table)}

    write("all.csv", "id,ts,name,city\n1,1,Ada,Oslo\n2,1,Bo,Oslo\n3,1,Cy,Oslo\n")
    names = write("some.csv", "id,ts,city\n1,2,Oslo\n2,2,Rome\n4,2,Rome\n")
    assert names == {1: "Ada", 2: "Bo", 3: "Cy", 4: None}
    weir.write(table, pa.table({"id": [2], "ts": [3], "city": ["Oslo"]}), *flags)
    names = write("record.jsonl", '{"id":1,"ts":3,"city":"Oslo"}\n')
    assert names == {1: None, 2: "Bo", 3: "Cy", 4: None}
    names = write("null.csv", "id,ts,city\n3,4,Oslo\n", "-o", "write.missing.columns=null")
    assert names == {1: None, 2: "Bo", 3: None, 4: None}


def test_no_column_name_changes_what_a_row_means(weir, tmp_path):
    table, names = tmp_path / "t", ["_weir_unchanged", "_weir_key", "_weir_kind", "_weir_group"]
    for number, values in enumerate([["old", "", "a", "b", "c"], ["new", "v", "d", "e", "f"]]):
        file = tmp_path / f"{number}.csv"
        file.write_text(f"id,v,{','.join(names)}\n1,{','.join(values)}\n")
        weir.run("write", table, file, "--key", "id")
    assert weir.read(table) == [{"id": 1} | dict(zip(["v", *names], values, strict=True))]


def test_a_delete_without_its_partition_stops_the_run(weir, tmp_path):
    table, flags = tmp_path / "t", [*KEYED, "--partition-by", "region", "--buckets", "2"]
    weir.write(table, changes((1, 1, "eu", "stays")), *flags)

    message = weir.refusal(table, changes((1, 2, None, None)), *flags)

    assert "row 1" in message
    assert "`region`" in message
    weir.write(table, changes((2, 1, None, "in no region")), *flags)
    assert "write.delete.null-partition" in weir.refusal(table, changes((2, 2, None, None)), *flags)
    weir.write(table, changes((2, 2, None, None)), *flags, "-o", "write.delete.null-partition=true")
    assert weir.values(table, "v") == ["stays"]


def test_a_flattened_update_does_not_overwrite_a_large_value(weir, table):
    weir.run("write", table, weir.lines([{"id": 1, "notes": "long"}]), "--key", "id")
    update = weir.lines([{"id": 1, "notes": "__debezium_unavailable_value"}])

    assert "REPLICA IDENTITY FULL" in weir.start("write", table, update).ends_with(1).stderr
    assert weir.values(table, "notes") == ["long"]


def test_a_flattened_delete_wins_however_its_file_spells_the_ordering_field(weir, table):
    rows = pa.table({"id": [1, 2], "version": [5, 5]})
    weir.write(table, rows, "--key", "id", "--order-by", "version")

    weir.write(table, pa.table({"id": [1], "Version": [0], "__deleted": ["true"]}))

    assert weir.values(table, "id") == [2]
