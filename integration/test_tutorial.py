"""Runs docs/tutorial.md. Each `sh` block must print the `text` block that follows it."""

import os
import re
import shutil
import subprocess

from harness import tools
from harness.waiting import PATIENCE_SECONDS

PAGE = tools.ROOT / "docs" / "tutorial.md"
STEP = re.compile(r"^```sh\n(.*?)^```\n```text\n(.*?)^```$", re.DOTALL | re.MULTILINE)
# What differs from run to run, and what stands for it on both sides of the comparison.
VARYING = {
    r"\b\d{17}\b": "INSTANT",
    r"^\S+Z +(?=INFO)": "TIME ",
    r"\b[\d.]+ (B|KiB|MiB|GiB)\b": "SIZE",
    r"\bin [\d.]+ s\b": "in DURATION",
    r"\b[\d,]+ rows?/s": "RATE",
    r"\b\d+ \w+ ago\b": "AGE",
    r"\b[\d.]+ times the mean": "SKEW",
    r"(?<=[: ])/.*/": "FOLDER/",
}


def comparable(commands, output):
    for pattern, placeholder in VARYING.items():
        output = re.sub(pattern, placeholder, output, flags=re.MULTILINE)
    lines = output.splitlines()
    # A table's rows come in no promised order.
    return sorted(lines) if "weir read" in commands else lines


def run(commands, folder, environment):
    """Returns the status and the output. Lower-case variables are kept for the next block."""
    script = f"source ../variables\n{commands}set | sed -n '/^[a-z]/p' >../variables"
    done = subprocess.run(
        ["bash", "-o", "errexit", "-o", "pipefail", "-c", script],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    return done.returncode, done.stdout


def test_the_tutorial_prints_what_it_shows(tmp_path):
    page = PAGE.read_text()
    steps = STEP.findall(page)
    assert len(steps) == page.count("```sh") > 0, "each sh block needs a text block after it"
    # This stands in for the page's first commands, which build weir and copy the sample.
    folder, programs = tmp_path / "tutorial", tmp_path / "bin"
    folder.mkdir()
    programs.mkdir()
    (programs / "weir").symlink_to(tools.weir_binary())
    (tmp_path / "variables").touch()
    shutil.copy(tools.ROOT / "examples" / "readings.csv", folder)
    environment = {"PATH": f"{programs}:{os.environ['PATH']}", "TMPDIR": str(tmp_path)}

    for commands, shown in steps:
        status, printed = run(commands, folder, environment)

        assert comparable(commands, printed) == comparable(commands, shown), commands
        assert status == (1 if shown.startswith("error:") else 0), commands
