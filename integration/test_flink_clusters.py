"""A cluster as operators run it: with high availability and the adaptive scheduler."""

from contextlib import suppress

import pytest

from harness.flink import running_cluster, running_zookeeper
from harness.flink_mirror import Mirrors
from harness.flink_pipeline import Pipeline
from harness.flink_sql import RESTARTS
from harness.kafka import Topic
from harness.matrix import usually
from harness.waiting import wait_until

# Flink 2 plans these jobs in its own way, so they run on this cluster too.
from test_flink_jobs import (  # noqa: F401
    test_a_batch_union_of_inputs_that_start_at_different_times,
    test_a_tombstone_that_flink_fills_in_blocks_older_rows,
    test_a_union_in_sql_keeps_that_order_too,
    test_shuffled_changes_that_need_their_retractions_are_refused,
)
from test_flink_source import (  # noqa: F401
    test_a_copy_stays_equal_through_a_killed_task_manager,
    test_only_the_partitions_columns_and_rows_that_a_query_needs_are_read,
)

ADAPTIVE = {
    "jobmanager.scheduler": "adaptive",
    "jobmanager.adaptive-scheduler.scaling-interval.min": "0 s",
    "jobmanager.adaptive-scheduler.executing.cooldown-after-rescaling": "0 s",
    "jobmanager.adaptive-scheduler.executing.resource-stabilization-timeout": "1 s",
    "jobmanager.adaptive-scheduler.resource-stabilization-timeout": "1 s",
}


@pytest.fixture(scope="module", params=usually([1, 2], 2), ids=lambda major: f"flink-{major}")
def cluster(request, tmp_path_factory):
    with (
        running_zookeeper(tmp_path_factory.mktemp("zookeeper")) as available,
        running_cluster(
            tmp_path_factory.mktemp("flink"), request.param, available | ADAPTIVE
        ) as it,
    ):
        yield it


def test_a_job_is_rescaled_and_outlives_its_job_manager(flink, readers, weir, broker, tmp_path):
    pipeline = Pipeline(flink, weir, Topic(broker, 3), tmp_path)
    job = pipeline.start(RESTARTS, {"compaction.delta_commits": 3})

    def runs_with(sizes):
        found = job.parallelism.items()
        return all(tasks == sizes[it] for name, tasks in found for it in sizes if it in name)

    def is_running_again():
        # The new job manager knows the job only once it is the leader.
        with suppress(OSError, KeyError):
            return job.state == "RUNNING" and job.count("restored")

    with pipeline.flowing():
        for sizes in (
            {"weir-write": 1, "weir-assign": 2, "weir-services": 1, "weir-route": 2},
            {"weir-write": 4, "weir-assign": 1, "weir-services": 2, "weir-route": 1},
        ):
            pipeline.wait_for_commit(job)
            job.rescale(sizes)
            job.wait_for(lambda sizes=sizes: runs_with(sizes), "the new parallelism")
        pipeline.wait_for_commit(job)
        assert not job.failures

        flink.kill("jobmanager")
        flink.start()
        wait_until(is_running_again, "the new job manager")
        job.wait_for_checkpoints(2)
    pipeline.finish(job, readers)


def test_a_source_is_rescaled(flink, spark, weir, tmp_path):
    mirrors = Mirrors(flink, weir, tmp_path, "--buckets", "4")
    with mirrors.writing():
        job = mirrors.start(RESTARTS)
        for tasks in (2, 4):
            mirrors.wait_for_changes(job)
            job.rescale({"Source: keyed": tasks})
            job.wait_for(
                lambda tasks=tasks: (
                    {it for name, it in job.parallelism.items() if "Source: keyed" in name}
                    == {tasks}
                ),
                "the new parallelism",
            )
        mirrors.wait_for_changes(job)
    assert not job.failures
    mirrors.finish(job, spark)
