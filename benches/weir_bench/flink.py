"""One Flink job, into Paimon and into weir."""

from weir_bench.measure import ROUNDS, Result, Writer, measure, median_run
from weir_bench.report import Table, verdict
from weir_bench.workload import Workload
from weir_bench.writers import PaimonOnFlink, WeirOnFlink

# Paimon buffers on the heap and weir beside it, so it is also run with all that weir has.
_WRITERS: dict[str, Writer] = {
    "weir, heap of 512 MiB": WeirOnFlink(512),
    "Paimon, heap of 1 GiB": PaimonOnFlink(),
    "Paimon, heap of 4 GiB": PaimonOnFlink(4096),
}
_RATIO_WANTED = 2.5


def run(workload: Workload, scale: float) -> None:
    job = workload.jobs(scale)["upsert"]
    results: dict[str, list[Result]] = {name: [] for name in _WRITERS}
    report = Table(
        f"MOR upserts on Flink at scale {scale:g}, with 512 MiB of managed memory.",
        *("Sink".ljust(21), "Rows/s", "CPU, s", "Peak, MiB", "Written, MiB", "Commits"),
    )
    for name, writer in [*_WRITERS.items()] * ROUNDS:
        results[name].append(it := measure(writer, job, workload.folder / "flink"))
        report.row(name, it.rows_a_second, it.cpu_seconds, it.peak_mib, it.written_mib, it.commits)

    weir, *peers = map(median_run, results.values())
    rate = weir.rows_a_second / max(peer.rows_a_second for peer in peers)
    memory = weir.peak_mib / min(peer.peak_mib for peer in peers)
    report = Table(
        "Medians, against Paimon's better heap.", "Figure", "Ratio", "Target".ljust(10), "Verdict"
    )
    report.row("Rate", rate, f"at least {_RATIO_WANTED}", verdict(rate >= _RATIO_WANTED))
    report.row("Memory", memory, "under 1", verdict(memory < 1))
