"""The connector uses Flink's non-public classes only in its package `internal`."""

import re
import subprocess

import pytest

from harness import tools

SOURCES = tools.ROOT / "flink" / "src" / "main" / "java" / "weir" / "flink"


@pytest.mark.parametrize("major", [1, 2])
def test_all_other_classes_import_only_the_public_api(major):
    sources = "".join(file.read_text() for file in SOURCES.glob("*.java"))
    names = sorted(set(re.findall(r"^import (org\.apache\.flink\..*);", sources, re.MULTILINE)))
    jars = ":".join(map(str, (tools.flink_home(major) / "lib").iterdir()))
    command = [tools.jdk_program("javap"), "-v", "-cp", jars, *names]
    listings = subprocess.check_output(command, text=True).split("Classfile ")[1:]

    # A class's own annotations are listed after its body.
    is_public = re.compile(r"flink\.annotation\.(Public|Experimental)").search
    pairs = zip(names, listings, strict=True)
    assert [name for name, it in pairs if not is_public(it.rsplit("\n}\n", 1)[1])] == []
