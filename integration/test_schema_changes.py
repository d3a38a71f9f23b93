"""Columns that appear or grow, in files of every age, for every reader."""

from decimal import Decimal

import pyarrow as pa
import pytest

from harness.rows import from_arrow

KINDS = {
    "append": (),
    "cow": ("--key", "id", "--buckets", "2"),
    "mor": ("--key", "id", "--buckets", "2", "--type", "mor"),
}
NARROW = pa.schema(
    {
        "id": pa.int64(),
        "n": pa.int32(),
        "x": pa.float32(),
        "d": pa.decimal128(5, 2),
        "s": pa.struct({"a": pa.int32()}),
        "l": pa.list_(pa.int32()),
    }
)
WIDE = pa.schema(
    {
        "id": pa.int64(),
        "n": pa.int64(),
        "x": pa.float64(),
        "d": pa.decimal128(20, 2),
        "s": pa.struct({"a": pa.int32(), "b": pa.string()}),
        "l": pa.list_(pa.int32()),
        "new": pa.string(),
    }
)


# How a number can lie inside a column: the column's type, and its value.
NESTINGS = {
    "record": (lambda number: pa.struct({"a": number}), lambda n: {"a": n}),
    "list": (pa.list_, lambda n: [n]),
    "map": (lambda number: pa.map_(pa.string(), number), lambda n: {"a": n}),
}
# A narrow type and a wide one, a value that fits both, and one that fits only the wide one.
NUMBERS = {
    "whole": (pa.int32(), pa.int64(), 7, 2**40),
    "fraction": (pa.float32(), pa.float64(), 0.5, 1e300),
    "decimal": (pa.decimal128(3, 1), pa.decimal128(20, 1), Decimal("1.5"), Decimal("12345.5")),
}


def narrow(key):
    return {"id": key, "n": key, "x": 0.5, "d": Decimal("-1.25"), "s": {"a": 1}, "l": [1, 2]}


def widened(key):
    return {**narrow(key), "s": {"a": 1, "b": None}, "new": None}


def wide(key):
    return {
        "id": key,
        "n": 2**40,
        "x": 0.1,
        "d": Decimal("123456789012345678.90"),
        "s": {"a": 2, "b": "b"},
        "l": [3],
        "new": "x",
    }


@pytest.mark.parametrize(
    ("kind", "block"), [*((kind, "parquet") for kind in KINDS), ("mor", "avro")]
)
def test_old_files_read_under_the_wider_schema(weir, spark, table, kind, block):
    def expect(rows):
        for found in (spark.read(table), spark.read_vectorized(table), weir.read(table)):
            assert sorted(found, key=lambda row: row["id"]) == rows

    flags = (
        *KINDS[kind],
        "-o",
        f"hoodie.logfile.data.block.format={block}",
        "-o",
        "hoodie.table.services.enabled=false",
    )
    weir.write(table, pa.Table.from_pylist([narrow(key) for key in range(4)], NARROW), *flags)
    inputs = [
        weir.input(pa.Table.from_pylist([row], schema))
        for row, schema in [
            (narrow(4), NARROW),
            (narrow(5), NARROW),
            (wide(6), WIDE),
            (narrow(7), NARROW),
        ]
    ]
    weir.run("write", table, inputs[0], *flags)
    assert "the schema changes" in weir.run("write", table, *inputs[1:], *flags).stderr
    rows = [wide(key) if key == 6 else widened(key) for key in range(8)]
    expect(rows)

    spark.upsert(table, pa.Table.from_pylist([wide(8)], WIDE))
    weir.write(table, pa.Table.from_pylist([narrow(9)], NARROW), *flags)
    rows += [wide(8), widened(9)]
    expect(rows)
    if kind != "cow":
        weir.run(*(("compact", table, "--schedule") if kind == "mor" else ("cluster", table)))
        expect(rows)


def test_a_number_inside_a_record_list_or_map_widens_only_by_a_declared_type(weir, spark, table):
    def column(nesting, number, value):
        nested_type, nested_value = NESTINGS[nesting]
        return pa.array([nested_value(value)], nested_type(number))

    cases = [(nesting, kind, *types) for nesting in NESTINGS for kind, types in NUMBERS.items()]
    narrower = {f"{at}_{kind}": column(at, type_, small) for at, kind, type_, _, small, _ in cases}
    wider = {f"{at}_{kind}": column(at, type_, small) for at, kind, _, type_, small, _ in cases}
    weir.write(table, pa.table(narrower))
    line = weir.lines([{"record_whole": {"a": 2**40}}])
    assert "`record_whole.a`" in weir.start("write", table, line).ends_with(1).stderr

    largest = {f"{at}_{kind}": column(at, type_, large) for at, kind, _, type_, _, large in cases}
    weir.write(table, pa.table(largest))

    expected = from_arrow(pa.concat_tables([pa.table(wider), pa.table(largest)]))
    assert spark.read_vectorized(table) == expected
    assert weir.read(table) == expected


def test_a_stream_grows_without_a_restart(weir, readers, table):
    run = weir.start("write", table, *KINDS["mor"], "--commit-every", "100ms")
    run.feed('{"id":1}\n')
    run.wait_for(lambda: weir.values(table, "id") == [1], "the first row")
    run.feed('{"id":2,"tag":null}\n{"id":3,"tag":{"a":1}}\n{"id":4,"tag":{"b":"x"}}\n')
    run.process.stdin.close()
    assert "`tag`" in run.ends_with(0).stderr
    tags = [None, None, {"a": 1, "b": None}, {"a": None, "b": "x"}]
    readers.expect(
        table, [{"id": key, "tag": tag} for key, tag in enumerate(tags, 1)], with_hudi_rs=False
    )


def test_a_new_column_of_a_file_takes_its_type_from_all_of_it(weir, table, tmp_path):
    weir.run("write", table, weir.lines([{"id": 0}]))
    csv = tmp_path / "more.csv"
    csv.write_text("id,price\n" + "1,5\n" * 400_000 + "2,5.5\n")
    frozen = weir.start("write", table, csv, "-o", "write.schema.evolution.enabled=false")
    assert "`price`" in frozen.ends_with(1).stderr
    assert "`price` is added as double" in weir.run("write", table, csv).stderr


def test_an_incompatible_change_is_refused_by_name(weir, table):
    weir.write(table, pa.table({"id": [1], "qty": [1]}))
    for values in ([{"a": 1}], [1.5], ["many"]):
        # Text is a declared type that holds every number.
        if values != ["many"]:
            assert "`qty`" in weir.refusal(table, pa.table({"id": [2], "qty": values, "more": [1]}))
        record = weir.lines([{"id": 2, "more": 1, "qty": values[0]}])
        assert "`qty`" in weir.start("write", table, record).ends_with(1).stderr
    assert weir.read(table) == [{"id": 1, "qty": 1}]
