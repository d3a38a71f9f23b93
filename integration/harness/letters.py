"""Reads the dead letters in a folder."""

import json
from pathlib import Path
from typing import Any


def letters(folder: Path) -> list[dict[str, Any]]:
    return [
        json.loads(line)
        for file in sorted(folder.glob("*.jsonl"))
        for line in file.read_text().splitlines()
    ]
