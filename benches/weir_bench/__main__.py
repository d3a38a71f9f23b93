"""The arguments of `benches/run`."""

import argparse
import os
import platform
from pathlib import Path

from harness import tools
from weir_bench import (
    age,
    avro_input,
    backlog,
    buffers,
    columns,
    compaction,
    debezium,
    defaults,
    flink,
    flink_scan,
    freshness,
    index,
    json_input,
    lake,
    large_group,
    latency,
    markers,
    memory,
    scaling,
    soak,
    speed,
    topic,
    version_6,
    wide,
)
from weir_bench.workload import Workload

_SUITES = (
    "defaults",
    "random-keys",
    "debezium",
    "partitions",
    "speed",
    "index",
    "many-keys",
    "version-6",
    "json",
    "avro",
    "freshness",
    "topic",
    "lake",
    "compaction",
    "flink",
    "flink-scan",
    "scaling",
    "cow",
    "floor",
    "wide",
    "columns",
    "soak",
    "latency",
    "age",
    "memory",
    "backlog",
    "large-group",
    "buffers",
    "markers",
)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description="Measures weir, and checks every table that it measures.",
        epilog="Quote ratios at scale 1 or more: below it, the JVMs are still warming up.",
    )
    parser.add_argument(
        "--suite",
        action="append",
        choices=_SUITES,
        help="repeatable; by default `defaults`, which measures weir against Paimon",
    )
    parser.add_argument(
        "--scale",
        type=float,
        default=1,
        help="TPC-H scale: 1, the default, is 6 million keys; memory also runs a tenth of it",
    )
    parser.add_argument(
        "--work",
        type=Path,
        default=tools.TOOLS / "bench",
        help="folder for the tables and for the input, which later runs reuse",
    )
    parser.add_argument(
        "--peer",
        action="append",
        choices=speed.WRITERS,
        help="repeatable; run only these writers. By default, those that the targets need",
    )
    parser.add_argument("--job", action="append", choices=speed.JOBS, help="by default both")
    parser.add_argument(
        "--unchecked",
        action="store_true",
        help="for tuning: do not read the tables back",
    )
    arguments = parser.parse_args()

    work, scale = Workload(arguments.work.resolve(), not arguments.unchecked), arguments.scale
    suites = {
        "speed": lambda: speed.run(work, scale, arguments.peer or (), arguments.job or speed.JOBS),
        "defaults": lambda: defaults.run(work, scale),
        "random-keys": lambda: defaults.run_random_keys(work, scale),
        "debezium": lambda: debezium.run(work, scale),
        "partitions": lambda: defaults.run_partitions(work, scale),
        "compaction": lambda: compaction.run(work, scale, arguments.peer or ()),
        "flink": lambda: flink.run(work, scale),
        "flink-scan": lambda: flink_scan.run(work, scale),
        "scaling": lambda: scaling.run(work, scale),
        "cow": lambda: scaling.run_cow(work, scale),
        "floor": lambda: scaling.run_floor(work, scale),
        "wide": lambda: wide.run(work, scale),
        "columns": lambda: columns.run(work.folder, scale),
        "soak": lambda: soak.run(work.folder, scale),
        "index": lambda: index.run(work, scale),
        "many-keys": lambda: index.run_large(work, scale),
        "version-6": lambda: version_6.run(work, scale),
        "json": lambda: json_input.run(work, scale),
        "avro": lambda: avro_input.run(work, scale),
        "freshness": lambda: freshness.run(work.folder, scale),
        "topic": lambda: topic.run(work.folder, scale),
        "lake": lambda: lake.run(work.folder, scale),
        "latency": lambda: latency.run(work, scale),
        "age": lambda: age.run(work.folder, scale),
        "large-group": lambda: large_group.run(work.folder, scale),
        "memory": lambda: memory.run(work, scale),
        "backlog": lambda: backlog.run(work.folder, scale),
        "buffers": lambda: buffers.run(work, scale),
        "markers": lambda: markers.run(work.folder),
    }
    print(f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores")
    if arguments.unchecked:
        print("The tables' content is not checked.")
    for name in arguments.suite or ["defaults"]:
        suites[name]()


if __name__ == "__main__":
    main()
