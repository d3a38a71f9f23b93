"""A mirror equals its source through a mix of changes, also while it runs or is killed."""

import random
import time

import pytest

from harness.matrix import usually
from harness.mirrors import BIG, mirror_of, source_of


def test_a_live_run_takes_the_steps_and_stays_up(on_topic):
    source, weir = source_of(zip="int32"), on_topic.weir
    flags = ("--format", "debezium-json", "--type", "mor", "--commit-every", "100ms")
    on_topic.send(source.take())
    run = weir.start("write", on_topic.table, on_topic.topic.url, *flags)
    run.wait_for(lambda: len(weir.values(on_topic.table, "id")) == 6, "the snapshot")

    source.update(0, zip=10115)
    source.retype("zip", "string", str)
    source.add("active", "boolean", True, optional=False, default=True)
    source.insert(id=7, zip="SW1A")
    on_topic.send(source.take())
    run.wait_for(lambda: not source.differences(weir.read(on_topic.table)), "the migration")
    source.truncate()
    source.insert(id=8)
    on_topic.send(source.take())
    run.wait_for(lambda: weir.values(on_topic.table, "id") == [8], "the truncation")


def change(source, rng, step):
    ids, large = [row["id"] for row in source.rows], f"{BIG} {step}"
    spare = [name for name in source.columns if name.startswith("c")]
    kind = rng.choices(
        ["insert", "update", "large", "key", "delete", "truncate", "snapshot", "migrate"],
        [8, 6, 4, 3, 2, 0.3, 0.5, 1.5],
    )[0]
    if kind == "insert" or len(ids) < 2:
        source.insert(id=step, body=large)
    elif kind == "update":
        source.update(rng.choice(ids), name=str(step), **dict.fromkeys(spare[:1], step))
    elif kind == "large":
        source.update(rng.choice(ids), body=large)
    elif kind == "key":
        source.update(
            rng.choice(ids), id=rng.choice([it for it in range(step + 1) if it not in ids])
        )
    elif kind == "delete":
        source.delete(rng.choice(ids))
    elif kind == "truncate":
        source.truncate()
    elif kind == "snapshot":
        source.snapshot()
    else:
        name = rng.choice(["c1", "c2"])
        if name in spare:
            source.drop(name)
        else:
            source.add(name, "int32", step, optional=False, default=step)
        # Debezium shows a migration only with the next change.
        source.update(ids[0], name="migrated")


@pytest.mark.parametrize("seed", usually([1, 2], 2))
def test_a_seeded_workload_with_rewinds_and_kills(request, seed):
    rng, source = random.Random(seed), source_of(body="string")
    flags = ("--type", ["cow", "mor"][seed % 2], *(("--buckets", "2") if seed % 3 == 0 else ()))
    mirror = mirror_of(request, 3, *flags)
    mirror.expect(source)
    for start in range(10, 130, 30):
        for step in range(start, start + 30):
            change(source, rng, step)
        streamed = [it.value and it.value["payload"]["op"] != "r" for it in source.messages[-12:]]
        if False not in streamed:
            source.rewind(rng.randint(1, 12))
        mirror.send(source.take())
        killed = mirror.start("--commit-rows", "3")
        time.sleep(rng.uniform(0.3, 1.5))
        killed.kill()
        mirror.expect(source, "--commit-rows", str(rng.choice([2, 7, 1000])))
