"""Runs one writer on one job in a process of its own, then checks the table that it left."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple, Protocol

from weir_bench.checksum import Checksum
from weir_bench.report import Table, verdict
from weir_bench.workload import Job

MIB = 2**20
# Single runs differ by more than the targets allow, so writers take turns, and medians count.
ROUNDS = 3


class Writer(Protocol):
    def command(self, job: Job, table: Path, timing: Path) -> list[str | Path]:
        """A peer writes the seconds that it took, less its runtime's start, to `timing`."""

    def commits(self, table: Path) -> int: ...

    def checksum(self, job: Job, table: Path) -> Checksum: ...


@dataclass(frozen=True)
class Result:
    rows_a_second: float
    # These two cover the whole process, its start included.
    cpu_seconds: float
    peak_mib: float
    written_mib: float
    parquet_files: int
    commits: int


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float


def median_run(runs: Sequence[Result]) -> Result:
    return sorted(runs, key=lambda it: it.rows_a_second)[len(runs) // 2]


def spread(ratios: Sequence[float]) -> str:
    """The median of the rounds' ratios, with their range."""
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def metered(command: Sequence[object], folder: Path) -> Usage:
    """Runs a command in `folder`. Its seconds are those that it wrote to `timing`, if it did."""
    timing, usage, log = (folder / name for name in ("timing", "usage", "log"))
    timing.unlink(missing_ok=True)
    meter = [sys.executable, "-I", "-S", Path(__file__).with_name("meter.py"), usage]
    parts = [str(part) for part in (*meter, *command)]
    # The command must not pay for what an earlier one has written or deleted.
    os.sync()
    with log.open("w") as output:
        if subprocess.run(parts, cwd=folder, stdout=output, stderr=output).returncode:
            raise SystemExit(f"{log.read_text()[-2000:]}\nThe command failed: see {log}")
    seconds, cpu_seconds, peak_kib = map(float, usage.read_text().split())
    if timing.exists():
        seconds = float(timing.read_text())
    return Usage(seconds, cpu_seconds, peak_kib / 1024)


def measure(writer: Writer, job: Job, folder: Path) -> Result:
    """Empties `folder` first. The table and the output stay there only if the run fails."""
    result = measure_and_keep(writer, job, folder)
    shutil.rmtree(folder)
    return result


def measure_and_keep(writer: Writer, job: Job, folder: Path) -> Result:
    table = emptied(folder) / "lineitem"
    # The writer that goes first must not be the one that pays for reading the disk.
    for file in job.files:
        file.read_bytes()
    usage = metered(writer.command(job, table, folder / "timing"), folder)

    if job.expected and (found := writer.checksum(job, table)) != job.expected:
        raise SystemExit(f"{table} is wrong:\n  found    {found}\n  expected {job.expected}")
    files = [file for file in table.rglob("*") if file.is_file()]
    return Result(
        rows_a_second=job.rows / usage.seconds,
        cpu_seconds=usage.cpu_seconds,
        peak_mib=usage.peak_mib,
        written_mib=sum(file.stat().st_size for file in files) / MIB,
        parquet_files=sum(file.suffix == ".parquet" for file in files),
        commits=writer.commits(table),
    )


def compare(title: str, cases: dict[str, Callable[[], Result]], wanted: float) -> None:
    """Runs two cases in turns, and prints the first one's rate over the second one's."""
    report = Table(title, "Case".ljust(16), "Rows/s", "CPU, s", "Peak, MiB", "Written, MiB")
    ratios = []
    for _ in range(ROUNDS):
        own, other = results = [run() for run in cases.values()]
        for name, it in zip(cases, results, strict=True):
            report.row(name, it.rows_a_second, it.cpu_seconds, it.peak_mib, it.written_mib)
        ratios.append(own.rows_a_second / other.rows_a_second)
    print(f"\nRatio: {spread(ratios)}. At least {wanted}: {verdict(median(ratios) >= wanted)}")
