"""What a table's folder shows, found without the help of any reader."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_TIMELINE_FILE = re.compile(r"(\d{17})(?:_(\d{17}))?(?:\.(\w+?))??(?:\.(requested|inflight))?")
_BASE_FILE = re.compile(r"[^.]+_[\d-]+_\d{17}\.parquet")
_LOG_FILE = re.compile(r"\.[^.]+_\d{17}\.log\.\d+_[\d-]+")
_STATES = ("requested", "inflight", "completed")
_LOG_BLOCK_TYPES = {0: "command", 1: "delete", 3: "avro", 5: "parquet"}


class Instant(NamedTuple):
    instant: str
    completed: str | None
    action: str
    state: str


def timeline(table: Path) -> list[Instant]:
    """The active timeline, oldest first, with each instant in its furthest state."""
    found = [
        # A COW commit's inflight file names no action. Version 6 has no completion times.
        Instant(
            name[1],
            name[2] or (None if name[4] else name[1]),
            name[3] or "commit",
            name[4] or "completed",
        )
        for folder in (".hoodie", ".hoodie/timeline")
        for file in (table / folder).glob("*")
        if (name := _TIMELINE_FILE.fullmatch(file.name)) and name[3] != "weir"
    ]
    found.sort(key=lambda entry: (entry.instant, _STATES.index(entry.state)))
    return list({entry.instant: entry for entry in found}.values())


def pending(table: Path) -> list[Instant]:
    return [entry for entry in timeline(table) if entry.completed is None]


def commits(table: Path) -> list[Instant]:
    return [e for e in timeline(table) if e.completed and e.action.endswith("commit")]


def base_files(table: Path) -> list[Path]:
    return _outside_metadata(table, _BASE_FILE)


def log_files(table: Path) -> list[Path]:
    return _outside_metadata(table, _LOG_FILE)


def data_files(table: Path) -> list[Path]:
    return base_files(table) + log_files(table)


def partitions(table: Path) -> set[str]:
    """Relative paths of the folders that hold data; the table's root is `.`."""
    return {file.parent.relative_to(table).as_posix() for file in data_files(table)}


def log_blocks(file: Path) -> Iterator[tuple[str, bytes]]:
    """Each block's type and content."""
    with file.open("rb") as log:

        def number(size: int) -> int:
            return int.from_bytes(log.read(size), "big")

        while log.read(6):
            end = number(8) + log.tell()
            _version, kind = number(4), number(4)
            for _ in range(number(4)):
                _key, _text = number(4), log.read(number(4))
            yield _LOG_BLOCK_TYPES[kind], log.read(number(8))
            log.seek(end)


def log_block_types(table: Path) -> set[str]:
    return {kind for file in log_files(table) for kind, _ in log_blocks(file)}


def visible_state(table: Path) -> tuple[list[Instant], dict[Path, bytes]]:
    """Equal before and after a command that changed nothing for any reader."""
    files = [*data_files(table), table / ".hoodie" / "hoodie.properties"]
    return timeline(table), {file: file.read_bytes() for file in files}


def stored_version(table: Path) -> int:
    properties = (table / ".hoodie" / "hoodie.properties").read_text()
    [number] = re.findall(r"^hoodie\.table\.version=(\d+)$", properties, re.MULTILINE)
    return int(number)


def add_properties(table: Path, properties: dict[str, str]) -> None:
    """Appends to `hoodie.properties`, replacing any line that has one of the keys."""
    file = table / ".hoodie" / "hoodie.properties"
    kept = [line for line in file.read_text().splitlines() if line.split("=")[0] not in properties]
    added = [f"{key}={value}" for key, value in properties.items()]
    file.write_text("\n".join([*kept, *added, ""]))
    # Hadoop refuses a file whose checksum sidecar is stale.
    file.with_name(".hoodie.properties.crc").unlink(missing_ok=True)


def _outside_metadata(table: Path, name: re.Pattern[str]) -> list[Path]:
    return sorted(
        file
        for file in table.rglob("*")
        if name.fullmatch(file.name) and ".hoodie" not in file.relative_to(table).parts
    )
