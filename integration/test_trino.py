"""Trino's Hudi connector reads tables whose old commits are archived.

It reads only base files, but looks up the commit of each log that it lists. It fails if that takes
it to the history, since it gives Hudi's library no reader for Parquet.
"""

import pytest

from harness import table_files
from harness.events import FLAGS, events_model, flag_deleted
from harness.model import Model
from harness.trino import QueryError
from harness.trino.file_catalog import FileCatalog
from harness.upkeep import MOR_FLAGS, version
from harness.weir import options

COLUMNS = {"id": "string", "ts": "bigint", "p": "string", "v": "string"}
# By default files stay for 15 minutes, and their commits with them.
SHORT_RETENTION = options(
    {"clean.retain_commits": 3, "archive.min_commits": 4, "archive.max_commits": 5}
)


@pytest.fixture
def catalog(trino, tmp_path):
    return FileCatalog(trino, tmp_path / "metastore")


def changes(number):
    """The first commit fills every bucket. Each later one updates, inserts and deletes."""
    if number == 1:
        return version(number, range(48))
    return flag_deleted(version(number, range(number, number + 48, 3)), 0)


class Life:
    """Follows a table's timeline, of which archival leaves only the end."""

    def __init__(self, table):
        self._table = table
        self._commits = set()

    def observe(self):
        self._commits.update(table_files.commits(self._table))

    def count(self, action):
        return sum(commit.action == action for commit in self._commits)

    def archived(self, action):
        gone = self._commits - set(table_files.commits(self._table))
        assert not gone or list(self._table.glob(".hoodie/timeline/history/*.parquet"))
        return sum(commit.action == action for commit in gone)


def test_trino_reads_a_mor_table_that_is_seldom_compacted(weir, catalog, table):
    flags = (*MOR_FLAGS, *SHORT_RETENTION, *options({"compaction.delta_commits": 25}))
    # These are the commits after which Trino reads, and how many must be archived by then. Right
    # after a compaction the logs that it replaced are still in storage, and Trino lists them too.
    points = {1: 0, 12: 1, 24: 1, 25: 1, 26: 1, 32: 25, 49: 25, 50: 25, 51: 25, 57: 50}
    points |= {74: 50, 75: 50, 76: 50, 82: 75}
    model, life = events_model(), Life(table)
    for number in range(1, max(points) + 1):
        weir.write(table, changes(number), *flags)
        model.write(changes(number))
        life.observe()
        assert life.count("commit") == number // 25
        if number == 1 or number % 25 == 0:
            compacted = model.rows()
        if number in points:
            catalog.register(table, COLUMNS, "p")
            assert catalog.read(table) == compacted, f"after commit {number}"
            assert life.archived("deltacommit") >= points[number], f"after commit {number}"
    assert weir.read(table) == model.rows() != compacted


def test_trino_fails_on_a_log_whose_commit_is_archived(weir, catalog, table):
    """Once a release of Trino reads this table, logs need no longer hold archival back."""
    never_compacted = options({"compaction.schedule.enabled": "false"})
    for number in range(1, 9):
        weir.write(table, changes(number), *MOR_FLAGS, *SHORT_RETENTION, *never_compacted)
    catalog.register(table, COLUMNS, "p")

    def read_until_it_fails():
        # Trino sometimes loses its own error, and then answers with no rows.
        for _ in range(50):
            assert catalog.read(table) == []

    with pytest.raises(QueryError, match="does not support Parquet file reader"):
        read_until_it_fails()


def test_trino_reads_an_archived_cow_table(weir, catalog, table):
    # Nothing rewrites these rows, so their base files outlive their commit.
    resting = version(0, range(8)).set_column(2, "p", [["z"] * 8])
    model, life = events_model(), Life(table)
    for rows in (resting, *map(changes, range(1, 13))):
        weir.write(table, rows, *FLAGS, "--type", "cow", *SHORT_RETENTION)
        model.write(rows)
        life.observe()
        catalog.register(table, COLUMNS, "p")
        assert catalog.read(table) == model.rows()
    assert life.archived("commit") >= 8


def test_trino_reads_an_archived_append_only_table(weir, catalog, table):
    model, life = Model(), Life(table)
    for number in range(1, 15):
        weir.write(table, version(number), "--partition-by", "p", *SHORT_RETENTION)
        model.write(version(number))
        life.observe()
        catalog.register(table, COLUMNS, "p")
        assert catalog.read(table) == model.rows()
    # The files that an archived clustering has replaced must not come back as duplicates.
    assert life.archived("replacecommit") >= 1
