"""The programs under examples/. The longer ones check the table that they wrote."""

import subprocess

import pytest

from harness import table_files, tools
from harness.debezium import event, with_schema
from harness.waiting import PATIENCE_SECONDS

FOLDER = tools.ROOT / "examples"
NAMES = [
    *(file.stem for file in FOLDER.glob("*.rs")),
    *(file.parent.name for file in FOLDER.glob("*/main.rs")),
]


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"kafka_to_table"}))
def test_example_succeeds(table, name):
    subprocess.run([tools.example_binary(name), table], check=True, timeout=PATIENCE_SECONDS)

    assert table_files.commits(table)


def test_a_program_mirrors_a_topic_once(weir, table, topic):
    changes = [event("c", 1, {"id": 1}), event("c", 2, {"id": 2}), event("d", 3, before={"id": 1})]
    topic.send(with_schema(change, id="int64") for change in changes)
    command = [tools.example_binary("kafka_to_table"), topic.url, table]

    for rows in (3, 0):
        output = subprocess.check_output(command, text=True, timeout=PATIENCE_SECONDS)
        assert output.startswith(f"{rows} rows")
        assert weir.values(table, "id") == [2]


def test_the_readme_shows_the_first_example():
    _, program = (FOLDER / "first_table.rs").read_text().split("\n\n", 1)

    assert f"```rust\n{program}```" in (tools.ROOT / "README.md").read_text()
