"""A full compaction of the upsert job's table, against Paimon's in the same run."""

import shutil
from collections.abc import Sequence
from statistics import median

from weir_bench.checksum import checksum_of_files
from weir_bench.layout import TASKS
from weir_bench.measure import MIB, ROUNDS, Usage, emptied, metered, spread
from weir_bench.report import Table, verdict
from weir_bench.workload import Workload
from weir_bench.writers import PaimonOnFlink, Weir

_COMPACTORS: dict[str, Weir | PaimonOnFlink] = {"weir": Weir(), "paimon": PaimonOnFlink()}
_RATIO_WANTED = 5
_CEILING_MIB = TASKS * 100 + 64


def run(workload: Workload, scale: float, writers: Sequence[str]) -> None:
    job = workload.jobs(scale)["upsert"]
    usages: dict[str, list[Usage]] = {}
    report = Table(
        f"Full compaction at scale {scale:g}, with {TASKS} tasks.",
        *("Compactor", "Rows/s", "CPU, s", "Peak, MiB", "Written, MiB"),
    )
    for name, compactor in [*_COMPACTORS.items()] * ROUNDS:
        if writers and name not in writers:
            continue
        folder = emptied(workload.folder / f"{name}-compaction")
        table, timing = folder / "bench.db" / "lineitem", folder / "timing"
        metered(compactor.command(job, table, timing), folder)
        loaded = set(table.rglob("*.parquet"))

        seconds, cpu, peak = usage = metered(compactor.compaction(job, table, timing), folder)
        usages.setdefault(name, []).append(usage)

        files = sorted(set(table.rglob("*.parquet")) - loaded)
        compactor.check_committed(table, files)
        if job.expected and (found := checksum_of_files(files)) != job.expected:
            raise SystemExit(f"{table} is wrong:\n  found    {found}\n  expected {job.expected}")
        written = sum(file.stat().st_size for file in files) / MIB
        report.row(name, job.rows / seconds, cpu, peak, written)
        shutil.rmtree(folder)
    if len(usages) == len(_COMPACTORS):
        rounds = zip(usages["weir"], usages["paimon"], strict=True)
        ratios = [paimon.seconds / weir.seconds for weir, paimon in rounds]
        peak = max(it.peak_mib for it in usages["weir"])
        report = Table(
            "Targets.", "Figure".ljust(19), "weir".ljust(19), "Target".ljust(11), "Verdict"
        )
        report.row(
            "Times Paimon's rate",
            spread(ratios),
            f"at least {_RATIO_WANTED}",
            verdict(median(ratios) >= _RATIO_WANTED),
        )
        report.row("Peak, MiB", peak, f"at most {_CEILING_MIB}", verdict(peak <= _CEILING_MIB))
