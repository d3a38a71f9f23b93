"""Upserts into table version 6, against the same into version 9."""

from statistics import median

from weir_bench.measure import ROUNDS, measure, median_run, spread
from weir_bench.report import Table, verdict
from weir_bench.workload import Workload
from weir_bench.writers import Weir

_TARGET = 0.9


def run(workload: Workload, scale: float) -> None:
    job, folder = workload.jobs(scale)["upsert"], workload.folder / "version-6"
    report = Table(
        f"MOR upserts at scale {scale:g}, as medians of {ROUNDS} runs.",
        *(
            "Index".ljust(6),
            "Version 9, rows/s",
            "Version 6, rows/s",
            "Ratio".ljust(19),
            "At least",
            "Verdict",
        ),
    )
    for index in ("bucket", "state"):
        writers = [
            Weir({"hoodie.write.table.version": version}, has_buckets=index == "bucket")
            for version in (9, 6)
        ]
        rounds = [[measure(writer, job, folder) for writer in writers] for _ in range(ROUNDS)]
        nine, six = (median_run(list(runs)).rows_a_second for runs in zip(*rounds, strict=True))
        ratios = [old.rows_a_second / new.rows_a_second for new, old in rounds]
        report.row(index, nine, six, spread(ratios), _TARGET, verdict(median(ratios) >= _TARGET))
