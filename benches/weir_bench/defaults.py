"""The state index, which a keyed table has by default: against Paimon, and on harder input."""

import shutil
from dataclasses import replace
from functools import partial
from itertools import count

from weir_bench.checksum import checksum_of_files
from weir_bench.layout import KEY, ORDERING
from weir_bench.measure import Result, Writer, compare, measure, measure_and_keep
from weir_bench.workload import Job, Workload, derived, rows_of
from weir_bench.writers import PaimonOnFlink, ReadByWeir, Weir

_DEFAULTS = Weir(has_buckets=False, has_defaults=True)
_RANDOM_ROWS = 12_000_000
_FILES = 20
_PARTITIONS = 300


def run(workload: Workload, scale: float) -> None:
    job, folder = workload.jobs(scale)["upsert"], workload.folder / "defaults"
    cases: dict[str, Writer] = {"weir": _DEFAULTS, "Paimon": PaimonOnFlink()}
    compare(
        f"MOR upserts at scale {scale:g}. weir's time includes its compactions.",
        {name: partial(measure, writer, job, folder) for name, writer in cases.items()},
        4,
    )


def run_random_keys(workload: Workload, scale: float) -> None:
    """Every sixth row updates a random earlier key. The services are off, to show the index."""
    rows, inputs = int(_RANDOM_ROWS * scale) // _FILES, workload.jobs(scale)["upsert"].files[0]
    query = """
        select md5(key::varchar)::uuid::varchar as uuid, key as l_orderkey, 1 as l_linenumber,
            (hash(ts) % 50)::decimal(15, 2) as l_quantity, concat('order ', ts) as l_comment, ts
        from (select range as ts, ts - ts // 6 as keys,
                if(ts % 6 = 5, hash(ts) % keys, keys)::bigint as key from range({}, {}))"""
    files = [
        derived(inputs.with_name(f"random-{n}.parquet"), query.format(n * rows, (n + 1) * rows))
        for n in range(_FILES)
    ]
    job = Job(
        "upsert", files, checksum_of_files(files, KEY, ORDERING) if workload.is_checked else None
    )
    bucket = ReadByWeir({"write.task.max.size": 128}, key=("uuid",))
    cases = {"State index": replace(bucket, has_buckets=False), "Bucket index": bucket}
    folder = workload.folder / "random-keys"
    compare(
        f"{job.rows:,} rows on random text keys, with two tasks of 128 MiB.",
        {name: partial(measure, writer, job, folder) for name, writer in cases.items()},
        0.5,
    )


def run_partitions(workload: Workload, scale: float) -> None:
    upserts, folder = workload.jobs(scale / 6)["upsert"], workload.folder / "partitions"
    writer = replace(_DEFAULTS, partition_by="tenant")

    def spread(partitions: int) -> Job:
        """Joins the files in pairs, so that there are ten commits."""
        tenant = f"concat('t', hash({', '.join(KEY)}) % {partitions}) as tenant"
        files = [
            derived(
                first.with_name(f"partitions-{partitions}-{first.name}"),
                f"select *, {tenant} from (from {rows_of(first)} union all from {rows_of(second)})",
            )
            for first, second in zip(upserts.files[::2], upserts.files[1::2], strict=True)
        ]
        return replace(upserts, files=files)

    def run_one(job: Job) -> Result:
        """Keeps the table. For minutes after many deletes, ext4 can be slow to create files."""
        return measure_and_keep(writer, job, folder / str(next(runs)))

    runs = count()
    cases = {f"{_PARTITIONS} partitions": spread(_PARTITIONS), "1 partition": spread(1)}
    compare(
        f"{upserts.rows:,} upserts in ten commits.",
        {name: partial(run_one, job) for name, job in cases.items()},
        0.5,
    )
    shutil.rmtree(folder)
