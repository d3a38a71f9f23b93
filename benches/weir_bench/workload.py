"""The input of every writer: TPC-H `lineitem` in ten files, then ten files of random updates."""

import json
import random
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from weir_bench.checksum import Checksum, checksum_of_files
from weir_bench.layout import KEY, ORDERING

_FILES = 10
# So that a reader can share one file among cores.
_ROW_GROUPS = 8
_SEED = 2024


@dataclass(frozen=True)
class Job:
    """Files to write into an empty table, and what the table must then hold, if it is checked."""

    name: str
    files: list[Path]
    expected: Checksum | None

    @property
    def is_keyed(self) -> bool:
        return self.name == "upsert"

    @property
    def rows(self) -> int:
        return sum(pq.read_metadata(file).num_rows for file in self.files)

    @property
    def rows_per_commit(self) -> int:
        return -(-self.rows // len(self.files))


@dataclass(frozen=True)
class Workload:
    folder: Path
    is_checked: bool

    def jobs(self, scale: float) -> dict[str, Job]:
        """Generates the input, unless an earlier run finished doing so."""
        folder = self.folder / f"scale-{scale:g}" / "input"
        load, updates = (
            [folder / f"{stage}-{number}.parquet" for number in range(_FILES)]
            for stage in ("load", "update")
        )
        inputs = {"upsert": load + updates, "append": load}
        manifest = folder / "checksums.json"
        if not manifest.exists():
            print(f"Generating {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            _generate(_lineitem(scale, folder), load, updates)
            sums = {name: checksum_of_files(files, KEY, ORDERING) for name, files in inputs.items()}
            manifest.write_text(json.dumps(sums))
        sums = json.loads(manifest.read_text())
        return {
            name: Job(name, files, Checksum(*sums[name]) if self.is_checked else None)
            for name, files in inputs.items()
        }


def _lineitem(scale: float, folder: Path) -> pa.Table:
    generator = Path(sys.executable).with_name("tpchgen-cli")
    flags = ["--quiet", "--tables=lineitem", "--field-ids=false", f"--scale-factor={scale}"]
    subprocess.run([generator, "parquet", *flags, f"--output-dir={folder}"], check=True)
    file = folder / "lineitem.parquet"
    generated = pq.read_table(file)
    file.unlink()
    # Not every peer takes string views.
    columns = {
        name: column.cast(pa.string()) if pa.types.is_string_view(column.type) else column
        for name, column in zip(generated.column_names, generated.columns, strict=True)
    }
    return pa.table(columns).combine_chunks()


def _generate(lineitem: pa.Table, load: list[Path], updates: list[Path]) -> None:
    count = lineitem.num_rows
    share = -(-count // _FILES)
    chance = random.Random(_SEED)
    written = 0
    for number, file in enumerate(load + updates):
        if file in load:
            rows = lineitem.slice(number * share, share)
        else:
            rows = _changed(lineitem, share, chance)
        order = pa.arange(written, written + rows.num_rows)
        written += rows.num_rows
        pq.write_table(
            rows.append_column(ORDERING, order),
            file,
            row_group_size=share // _ROW_GROUPS + 1,
            store_decimal_as_integer=True,
        )


def _changed(lineitem: pa.Table, count: int, chance: random.Random) -> pa.Table:
    """Distinct rows, each with the quantity and the comment of some other row."""
    everything = range(lineitem.num_rows)
    rows = lineitem.take(chance.sample(everything, count))
    donors = pa.array(chance.choices(everything, k=count))
    for name in ("l_quantity", "l_comment"):
        rows = rows.set_column(rows.column_names.index(name), name, lineitem[name].take(donors))
    return rows


def derived(file: Path, query: str, form: str = "parquet") -> Path:
    """Has DuckDB write a query's rows to `file`, unless an earlier run has done so."""
    if not file.exists():
        partial = file.with_suffix(".partial")
        with duckdb.connect().execute("set enable_progress_bar = false") as database:
            database.execute(f"copy ({query}) to $out (format {form})", {"out": str(partial)})
        partial.rename(file)
    return file


def rows_of(file: Path) -> str:
    """A Parquet file, as a query names it."""
    return "read_parquet('{}')".format(str(file).replace("'", "''"))
