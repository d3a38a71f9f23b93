"""Files whose columns need wider types than the table has."""

import json
from decimal import Decimal

import pyarrow as pa
import pytest

from harness.rows import canonical


def rows(id, value, of):
    return pa.table({"id": [id], "v": pa.array([value], of)})


@pytest.mark.parametrize(
    ("old", "new", "stored"),
    [
        (
            (Decimal("1.25"), pa.decimal128(10, 2)),
            (Decimal("3.1415"), pa.decimal128(10, 4)),
            Decimal("1.2500"),
        ),
        ((10115, pa.int32()), ("SW1A", pa.string()), "10115"),
        (([1], pa.list_(pa.int32())), ([2**40], pa.list_(pa.int64())), [1]),
    ],
    ids=["scale", "text", "nested"],
)
def test_a_declared_type_lands_by_a_rewrite(weir, readers, table, old, new, stored):
    weir.write(table, rows(1, *old), "--key", "id", "--type", "mor")
    weir.run("write", table, weir.input(rows(2, *new)), "--dry-run")
    assert weir.read(table) == [{"id": 1, "v": old[0]}]

    weir.write(table, rows(2, *new))
    readers.expect(table, canonical([{"id": 1, "v": stored}, {"id": 2, "v": new[0]}]))


def test_an_inferred_whole_number_gets_fractions_but_no_text(weir, table):
    weir.run("write", table, weir.lines([{"id": 1, "v": 2, "box": {"kg": 3}}]), "--key", "id")
    weir.write(table, rows(2, 4.0, pa.float64()))
    assert weir.schema(table).field("v").type == pa.int64()
    for stray in [{"id": 3, "v": "many"}, {"id": 3.5, "v": 1}]:
        weir.start("write", table, weir.lines([stray])).ends_with(1)

    weir.run("write", table, weir.lines([{"id": 3, "v": 2.5, "box": {"kg": 0.5}}]))
    assert weir.read(table) == canonical(
        [
            {"id": 1, "v": 2.0, "box": {"kg": 3.0}},
            {"id": 2, "v": 4.0, "box": None},
            {"id": 3, "v": 2.5, "box": {"kg": 0.5}},
        ]
    )


def test_a_stated_or_declared_whole_number_stays(weir, table, tmp_path):
    fields = [{"name": name, "type": "long"} for name in ("id", "v")]
    schema = tmp_path / "t.avsc"
    schema.write_text(json.dumps({"type": "record", "name": "t", "fields": fields}))
    weir.run("write", table, weir.lines([{"id": 1, "v": 2}]), "--schema", schema)
    weir.refusal(table, rows(2, "SW1A", pa.string()))
    declared = tmp_path / "declared"
    weir.write(declared, rows(1, 2, pa.int64()))

    for it in (table, declared):
        weir.start("write", it, weir.lines([{"id": 3, "v": 2.5}])).ends_with(1)
        assert weir.read(it) == [{"id": 1, "v": 2}]


def test_a_whole_number_that_no_double_holds_stops_the_rewrite(weir, table):
    weir.run("write", table, weir.lines([{"v": 2**60 + 1}]))
    run = weir.start("write", table, weir.lines([{"v": 0.5}])).ends_with(1)
    assert str(2**60 + 1) in run.stderr
    assert weir.read(table) == [{"v": 2**60 + 1}]
