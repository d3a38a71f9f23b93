"""Iceberg 1.7.1 reads weir's metadata. Its vectorized reader needs plain or dictionary pages."""

import pyarrow as pa
import pytest

from harness.every_type import every_type, in_microseconds
from harness.model import Model
from harness.rows import canonical
from harness.weir import options
from test_data_files import COLUMNS, SMALL_PAGES, varied

KINDS = {"cow": ["--type", "cow", "--key", "id", "--buckets", "1"], "append-only": []}
every_kind = pytest.mark.parametrize("kind", KINDS)


def write_and_compare(weir, iceberg, table, kind, commits, *flags):
    model = Model(["id"] if kind == "cow" else [])
    for rows in commits:
        weir.write(table, rows, "--iceberg", *KINDS[kind], *flags)
        model.write(in_microseconds(rows))
    schema, expected = weir.schema(table), model.rows()

    # With one nested column in a query, Iceberg reads all columns row by row.
    flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
    flat_rows = canonical({name: row[name] for name in flat} for row in expected)
    assert iceberg.read(table, flat, vectorized=True) == flat_rows
    assert iceberg.read(table, schema.names, vectorized=False) == expected


@every_kind
def test_iceberg_reads_the_edge_values_of_every_type(weir, iceberg, table, kind):
    repeated = pa.concat_tables(every_type(first_id, 2) for first_id in range(2, 300, 3))
    write_and_compare(weir, iceberg, table, kind, [every_type(0, 1), repeated, every_type(7, 3)])


# Under zstd weir encodes most pages itself, and otherwise the `parquet` crate does.
@pytest.mark.parametrize("codec", ["zstd", "snappy"])
@every_kind
def test_iceberg_reads_many_plain_and_dictionary_pages(weir, iceberg, table, kind, codec):
    flags = (*SMALL_PAGES, *options({"hoodie.parquet.compression.codec": codec}))
    # A file must have more than 5,000 rows for Iceberg to read it in several batches.
    commits = [varied(range(5500)), varied(range(5400, 5700))]
    write_and_compare(weir, iceberg, table, kind, commits, *flags)


@pytest.mark.parametrize("codec", ["zstd", "snappy"])
def test_iceberg_reads_columns_that_outgrow_their_dictionary(weir, iceberg, table, codec):
    flags = (*SMALL_PAGES, *options({"hoodie.parquet.compression.codec": codec}))
    # Most values repeat, and the others overfill a dictionary of one small page.
    numbers = [None if n % 11 == 0 else n if n % 7 < 2 else n % 5 for n in range(12_000)]
    columns = {
        name: pa.array([None if n is None else value(n) for n in numbers], type_)
        for name, (type_, value) in COLUMNS.items()
    }
    write_and_compare(weir, iceberg, table, "append-only", [pa.table(columns)], *flags)
