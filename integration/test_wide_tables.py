"""Tables with hundreds or thousands of columns, whose rows go into long row groups."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import flink_parquet, table_files
from harness.events import flag_deleted
from harness.matrix import usually
from harness.rows import from_arrow, in_order
from harness.weir import options
from test_data_files import BY_ID, newest_base_file, parquet_files, varied

SMALL = {"write.tasks": 1, "write.task.max.size": 64, "compaction.max_memory": 32}


def wide(ids):
    """Every type ten times over, which makes 381 leaves."""
    rows = varied(ids)
    copies = {f"{name}_{n}": rows[name] for name in rows.column_names[1:] for n in range(10)}
    return pa.table({"id": rows["id"], **copies})


def group_rows(file):
    metadata = pq.read_metadata(file)
    return [metadata.row_group(it).num_rows for it in range(metadata.num_row_groups)]


@pytest.mark.parametrize("kind", usually(["mor", "cow"], "mor"))
def test_every_type_in_long_row_groups(weir, spark, table, tmp_path, kind):
    flags = options(SMALL | {"write.parquet.block.size": 0.1, "write.merge.max_memory": 0.5})
    first, second = wide(range(1000, 2000)), wide(range(1900, 2100))
    weir.write(table, first, *BY_ID, "--type", kind, *flags)
    rows_of_groups = group_rows(newest_base_file(table))
    assert max(rows_of_groups) > 10 * rows_of_groups[0]

    weir.write(table, flag_deleted(second, 0), *flags)
    rows = from_arrow(pa.concat_tables([first[:900], second[1:]]))
    assert weir.read(table) == rows
    assert spark.read(table) == rows
    weir.run("compact", table, "--schedule")
    assert weir.read(table) == rows
    weir.run("verify", table)
    files = parquet_files(table, tmp_path)[:2]
    for file, found in zip(files, flink_parquet.read(files, tmp_path), strict=True):
        assert found == in_order(pq.read_table(file)), file


@pytest.mark.parametrize("codec", ["zstd", "snappy", "gzip", "uncompressed"])
def test_sparse_records_make_one_small_row_group(weir, table, codec):
    records = [{"id": n, "tags": {f"k{n % 600}": n}} for n in range(3000)]
    flags = options(SMALL | {"hoodie.parquet.compression.codec": codec})
    weir.run("write", table, weir.lines(records), *flags)

    [file] = table_files.base_files(table)
    assert group_rows(file) == [3000]
    chunk = pq.read_metadata(file).row_group(0).column(6)
    assert (chunk.path_in_schema, chunk.compression) == ("tags.k0", codec.upper())
    statistics = chunk.statistics
    assert (statistics.min, statistics.max, statistics.null_count) == (0, 2400, 2995)
    found = pq.read_table(file, columns=["id", "tags"]).to_pylist()
    for row in found:
        row["tags"] = {name: it for name, it in row["tags"].items() if it is not None}
    assert found == records
    weir.run("verify", table)


def test_the_disk_quota_covers_long_row_groups(weir, table, tmp_path):
    rows = pa.table({"r": pa.array([{f"k{k}": n for k in range(300)} for n in range(3000)])})
    local = {"state.local-dir": tmp_path / "local", "state.local-dir.max-size": 1}
    assert "state.local-dir.max-size" in weir.refusal(table, rows, *options(SMALL | local))
    assert weir.values(table, "r") == []


def test_a_job_with_no_room_to_compact_so_many_columns_names_the_memory(weir, table):
    def rows(value):
        return pa.table({"id": [1], **{f"c{n}": [value] for n in range(1599)}})

    flags = ("--type", "mor", "--key", "id")
    small = SMALL | {"compaction.delta_commits": 2}
    weir.write(table, rows(1), *flags, *options(small))
    message = weir.refusal(table, rows(2), *flags, *options(small), status=2)
    assert "all rows are committed" in message
    assert "1600 columns" in message
    assert "compaction.max_memory to 38" in message
    assert len(table_files.base_files(table)) == 1

    weir.write(table, rows(3), *flags, *options(small | {"compaction.max_memory": 38}))
    assert len(table_files.base_files(table)) > 1
    assert weir.values(table, "c1598") == [3]


def test_a_parquet_input_with_too_many_columns_to_open_at_once(weir, table, tmp_path, monkeypatch):
    """Its bands end inside a struct and inside a list of structs, and must not end inside a map."""
    ids = range(300)
    record = [{f"k{k}": n * k if (n + k) % 3 else None for k in range(120)} for n in ids]
    maps = pa.array([[("a", it)] for it in record], pa.map_(pa.string(), pa.array(record).type))
    rows = (
        wide(ids)
        .append_column("record", pa.array([it if it["k1"] else None for it in record]))
        .append_column("records", pa.array([[it] * (n % 3) for n, it in enumerate(record)]))
        .append_column("maps", maps)
        .append_column("secret", pa.array([f"hidden {n}" for n in ids]))
    )
    colours = pa.array([("red", "green")[n % 2] for n in ids])
    file, flags = tmp_path / "wide.parquet", ["--drop-columns", "secret", *options(SMALL)]
    pq.write_table(rows.append_column("colour", colours.dictionary_encode()), file)

    with monkeypatch.context() as environment:
        environment.setenv("TMPDIR", str(tmp_path / "missing"))
        assert "TMPDIR" in weir.start("write", table, file, *flags).ends_with(1).stderr
    weir.run("write", table, file, *flags)
    expected = rows.drop_columns("secret").append_column("colour", colours)
    assert weir.read(table) == from_arrow(expected)
