"""weir against its peers, on the same input in the same run."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from weir_bench.measure import ROUNDS, Result, Writer, measure, spread
from weir_bench.report import Table, verdict
from weir_bench.workload import Workload
from weir_bench.writers import DeltaRs, HudiOnSpark, PaimonOnFlink, Weir

WRITERS: dict[str, Writer] = {
    "weir": Weir(),
    "paimon": PaimonOnFlink(),
    "delta": DeltaRs(),
    "hudi": HudiOnSpark(),
}
JOBS = ("upsert", "append")
# The others take long, and no target needs them.
_BY_DEFAULT = {"upsert": ("weir", "paimon", "hudi"), "append": ("weir", "paimon", "delta")}


class Target(NamedTuple):
    job: str
    peer: str
    figure: str
    bound: str
    ratio: float


_FIGURES = {"rows_a_second": "rows a second", "written_mib": "bytes written"}
_TARGETS = (
    Target("upsert", "paimon", "rows_a_second", "at least", 5),
    Target("upsert", "hudi", "rows_a_second", "at least", 15),
    Target("append", "delta", "rows_a_second", "at least", 1.2),
    Target("upsert", "paimon", "written_mib", "at most", 1.25),
    Target("append", "paimon", "written_mib", "at most", 1.25),
)


def run(workload: Workload, scale: float, writers: Sequence[str], job_names: Sequence[str]) -> None:
    jobs = workload.jobs(scale)
    table = Table(
        f"Speed at scale {scale:g}. The peers' rates leave out their runtimes' start.",
        *("Job", "Writer", "Rows/s", "CPU, s", "Peak, MiB", "Written, MiB", "Commits"),
    )
    runs: dict[tuple[str, str], list[Result]] = {}
    for job in job_names:
        for name in [*(writers or _BY_DEFAULT[job])] * ROUNDS:
            folder = workload.folder / f"{name}-{job}"
            result = measure(WRITERS[name], jobs[job], folder)
            runs.setdefault((job, name), []).append(result)
            figures = (result.rows_a_second, result.cpu_seconds, result.peak_mib)
            table.row(job, name, *figures, result.written_mib, result.commits)
    _print_ratios(runs)


def _print_ratios(results: dict[tuple[str, str], list[Result]]) -> None:
    targets = [t for t in _TARGETS if {(t.job, "weir"), (t.job, t.peer)} <= results.keys()]
    if not targets:
        return
    headings = ("Job", "Peer", "Figure".ljust(13), "Ratio".ljust(22), "Target".ljust(13), "Verdict")
    table = Table("weir's figures over its peers'.", *headings)
    for job, peer, figure, bound, wanted in targets:
        rounds = zip(results[job, "weir"], results[job, peer], strict=True)
        ratios = [getattr(own, figure) / getattr(other, figure) for own, other in rounds]
        is_met = median(ratios) >= wanted if bound == "at least" else median(ratios) <= wanted
        table.row(job, peer, _FIGURES[figure], spread(ratios), f"{bound} {wanted}", verdict(is_met))
