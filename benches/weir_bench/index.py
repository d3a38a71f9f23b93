"""The state index against the bucket index, with more keys, without its cache, and under skew."""

import random
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from weir_bench.checksum import Checksum, checksum_of_files
from weir_bench.layout import KEY, ORDERING
from weir_bench.measure import ROUNDS, Result, emptied, measure, median_run, metered, spread
from weir_bench.report import Table, verdict
from weir_bench.workload import Job, Workload
from weir_bench.writers import ReadByWeir, Weir

_STATE = Weir(has_buckets=False)
_COPIES = 10
_KEY_SHIFT = 1 << 26
_CEILING_MIB = 2 * 1024 + 64
_ROW_GROUP_ROWS = 75_000

# Each picks a row's key from so many.
_SKEWS: dict[str, Callable[[random.Random, int], int]] = {
    "99 % on 1 % of keys": lambda dice, keys: (
        100 * dice.randrange(keys // 100) if dice.random() < 0.99 else dice.randrange(keys)
    ),
    "40 % on one key": lambda dice, keys: 0 if dice.random() < 0.4 else dice.randrange(keys),
}


def run(workload: Workload, scale: float) -> None:
    job, folder = workload.jobs(scale)["upsert"], workload.folder / "index"
    report = Table(
        f"MOR upserts at scale {scale:g}.",
        "Case".ljust(20),
        "Rows/s",
        "CPU, s",
        "Peak, MiB",
        "Ratio",
        "At least",
        "Verdict",
    )

    def row(name: str, result: Result, against: Result, wanted: float) -> Result:
        ratio = result.rows_a_second / against.rows_a_second
        is_met = ratio >= wanted and result.peak_mib <= _CEILING_MIB
        report.row(
            name,
            result.rows_a_second,
            result.cpu_seconds,
            result.peak_mib,
            ratio,
            wanted,
            verdict(is_met),
        )
        return result

    bucket = measure(Weir(), job, folder)
    row("bucket index", bucket, bucket, 1.0)
    state = row("state index", measure(_STATE, job, folder), bucket, 0.5)
    for number, (name, pick) in enumerate(_SKEWS.items()):
        row(name, measure(_STATE, _skewed(job, number, pick), folder), state, 1.0)
    _print_disk_and_bootstrap(job, folder, state)


def run_large(workload: Workload, scale: float) -> None:
    job, folder = workload.jobs(scale)["upsert"], workload.folder / "index"
    many = _multiplied(job)
    report = Table(
        f"{_COPIES} times the keys and rows, within {_CEILING_MIB} MiB.",
        *("Index", "Rows/s", "CPU, s", "Peak, MiB", "Ratio".ljust(19), "At least", "Verdict"),
    )
    for name, has_buckets, wanted in [("bucket", True, 0.9), ("state", False, 0.5)]:
        ratios, runs = [], []
        for _ in range(ROUNDS):
            small = measure(Weir(has_buckets=has_buckets), job, folder)
            runs.append(measure(ReadByWeir(has_buckets=has_buckets), many, folder))
            ratios.append(runs[-1].rows_a_second / small.rows_a_second)
        large, peak_mib = median_run(runs), max(it.peak_mib for it in runs)
        is_met = median(ratios) >= wanted and peak_mib <= _CEILING_MIB
        figures = (large.rows_a_second, large.cpu_seconds, peak_mib)
        report.row(name, *figures, spread(ratios), wanted, verdict(is_met))


def _print_disk_and_bootstrap(job: Job, folder: Path, upsert: Result) -> None:
    table, keys = emptied(folder) / "lineitem", replace(job, files=job.files[:10]).rows
    metered(_STATE.command(job, table, folder), folder)
    size = (
        sum(file.stat().st_size for file in (folder / "local").rglob("*") if file.is_file()) / keys
    )
    print(f"\nLocal disk: {size:.1f} bytes a key. At most 40: {verdict(size <= 40)}")

    shutil.rmtree(folder / "local")
    pq.write_table(pq.read_table(job.files[-1]).slice(0, 1), folder / "one.parquet")
    rate = (
        keys
        / metered(
            _STATE.command(replace(job, files=[folder / "one.parquet"]), table, folder), folder
        ).seconds
    )
    ratio = rate / upsert.rows_a_second
    print(
        f"Bootstrap: {rate:,.0f} keys/s, {ratio:.2f} times the upserts'. "
        f"At least 5: {verdict(ratio >= 5)}"
    )
    shutil.rmtree(folder)


def _skewed(job: Job, number: int, pick: Callable[[random.Random, int], int]) -> Job:
    load, dice = job.files[:10], random.Random(number)
    files = [file.with_name(f"skew-{number}-{file.name}") for file in job.files[10:]]
    if not files[-1].exists():
        rows = pq.read_table(load).combine_chunks()
        for file, uniform in zip(files, job.files[10:], strict=True):
            order = pq.read_table(uniform, columns=[ORDERING])[ORDERING]
            picked = rows.take([pick(dice, rows.num_rows) for _ in range(len(order))])
            _write(picked.set_column(rows.column_names.index(ORDERING), ORDERING, order), file)
    expected = job.expected and checksum_of_files(load + files, KEY, ORDERING)
    return Job(job.name, load + files, expected)


def _multiplied(job: Job) -> Job:
    """Ten copies of the keys, which each get every row. A file of updates is spread over all."""
    files = []
    for number, source in enumerate(job.files):
        rows = pq.read_table(source)
        spread = pa.array([row % _COPIES if number >= 10 else 0 for row in range(rows.num_rows)])
        for copy in range(_COPIES):
            files.append(source.with_name(f"copy-{copy}-{source.name}"))
            if not files[-1].exists():
                shifts = pa.array([_KEY_SHIFT * ((it + copy) % _COPIES) for it in range(_COPIES)])
                _write(
                    rows.set_column(0, KEY[0], pc.add(rows[KEY[0]], shifts.take(spread))), files[-1]
                )
    expected = job.expected and Checksum(*(_COPIES * total for total in job.expected))
    if expected:
        shifted = 8 * _KEY_SHIFT * sum(range(_COPIES)) * expected.rows // _COPIES
        expected = expected._replace(keys=expected.keys + shifted)
    return Job(job.name, files, expected)


def _write(rows: pa.Table, file: Path) -> None:
    partial = file.with_suffix(".partial")
    pq.write_table(rows, partial, row_group_size=_ROW_GROUP_ROWS, store_decimal_as_integer=True)
    partial.rename(file)
