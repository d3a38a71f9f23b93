"""A second workload: random UUID keys, wide rows of text, and hundreds of partitions."""

from dataclasses import replace
from pathlib import Path

from weir_bench.measure import measure
from weir_bench.report import Table
from weir_bench.workload import Workload, derived, rows_of
from weir_bench.writers import Weir

_PARTITIONS = 300
_TEXTS = 6
# With its rows so much wider, a tenth as many make as many bytes.
_SHARE = 10
_BUCKETS = Weir(partition_by="tenant", key=("uuid",))
_CASES = {
    "MOR, bucket index": ("upsert", _BUCKETS),
    "MOR, state index": ("upsert", replace(_BUCKETS, has_buckets=False)),
    "The same in 128 MiB": (
        "upsert",
        replace(_BUCKETS, has_buckets=False, settings={"write.task.max.size": 128}),
    ),
    "Append": ("append", _BUCKETS),
}


def run(workload: Workload, scale: float) -> None:
    jobs = workload.jobs(scale / _SHARE)
    report = Table(
        f"UUID keys, {_TEXTS} texts of about 190 bytes, and {_PARTITIONS} partitions.",
        *("Case".ljust(19), "Rows/s", "CPU, s", "Peak, MiB", "Written, MiB"),
    )
    for name, (job, writer) in _CASES.items():
        wide = replace(jobs[job], files=[_widened(file) for file in jobs[job].files])
        it = measure(writer, wide, workload.folder / "wide")
        report.row(name, it.rows_a_second, it.cpu_seconds, it.peak_mib, it.written_mib)


def _widened(file: Path) -> Path:
    """Each key gets a UUID and a tenant of its own, so the table's sums stay the same."""
    key = "concat_ws('-', l_orderkey, l_linenumber)"
    texts = ", ".join(
        f"concat(repeat(l_comment, 6), md5(concat(ts, {n}))) as text_{n}" for n in range(_TEXTS)
    )
    query = f"""select *, md5({key})::uuid::varchar as uuid,
        concat('t', hash({key}) % {_PARTITIONS}) as tenant, {texts} from {rows_of(file)}"""
    return derived(file.with_name(f"wide-{file.name}"), query, "parquet, row_group_size 8192")
