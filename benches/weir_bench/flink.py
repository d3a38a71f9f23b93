"""One Flink job, into Paimon and into weir."""

from statistics import median

from weir_bench.measure import ROUNDS, Result, Writer, measure, spread
from weir_bench.report import Table, verdict
from weir_bench.workload import Workload
from weir_bench.writers import PaimonOnFlink, WeirOnFlink

# Paimon buffers on the heap and weir beside it, so it is also run with all that weir has.
_WRITERS: dict[str, Writer] = {
    "weir, heap of 512 MiB": WeirOnFlink(512),
    "Paimon, heap of 512 MiB": PaimonOnFlink(512),
    "Paimon, heap of 1 GiB": PaimonOnFlink(),
}
_RATIO_WANTED = 2.5


def run(workload: Workload, scale: float) -> None:
    job = workload.jobs(scale)["upsert"]
    results: dict[str, list[Result]] = {name: [] for name in _WRITERS}
    report = Table(
        f"MOR upserts on Flink at scale {scale:g}, with 512 MiB of managed memory.",
        *("Sink".ljust(23), "Rows/s", "CPU, s", "Peak, MiB", "Written, MiB", "Commits"),
    )
    for name, writer in [*_WRITERS.items()] * ROUNDS:
        results[name].append(it := measure(writer, job, workload.folder / "flink"))
        report.row(name, it.rows_a_second, it.cpu_seconds, it.peak_mib, it.written_mib, it.commits)

    rates, peaks = [], []
    for weir, *peers in zip(*results.values(), strict=True):
        rates.append(weir.rows_a_second / max(peer.rows_a_second for peer in peers))
        peaks.append(weir.peak_mib / min(peer.peak_mib for peer in peers))
    report = Table(
        "Against Paimon's better heap.", "Figure", "Ratio".ljust(19), "Target".ljust(12), "Verdict"
    )
    is_met = median(rates) >= _RATIO_WANTED
    report.row("Rate", spread(rates), f"at least {_RATIO_WANTED}", verdict(is_met))
    report.row("Memory", spread(peaks), "under 1", verdict(median(peaks) < 1))
