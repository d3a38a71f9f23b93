"""Prints what programs may rely on: the library's items, the command's flags and Java's methods.

It reads rustdoc's pages, since only those show the items that come from the internal crates.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from bs4 import BeautifulSoup

_JAVAP = Path(os.environ["JAVA_HOME"], "bin", "javap") if "JAVA_HOME" in os.environ else "javap"
_JAVA_CLASSES = ("weir.flink.WeirSink", "weir.flink.WeirException")
_ITEMS = (
    "pre.item-decl, #implementations-list .code-header, #trait-implementations-list .impl > h3,"
    "#synthetic-implementations-list .impl > h3, .reexports code"
)
# Which auto traits are listed changes with the compiler.
_UNPROMISED = re.compile(r"Freeze|Unpin|UnwindSafe|StructuralPartialEq|!Send|!Sync")


def _output(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), text=True)


def _library(pages: Path) -> Iterator[str]:
    for page in sorted(pages.rglob("*.html")):
        html = BeautifulSoup(page.read_text(), "html.parser")
        for decoration in html.select(
            ".item-decl summary, .tooltip, .impl .where, #aliased-type + pre"
        ):
            decoration.decompose()
        items = [" ".join(item.get_text().split()) for item in html.select(_ITEMS)]
        path = [*page.relative_to(pages.parent).parent.parts, *page.stem.split(".")[1:]]
        yield from (f"{'::'.join(path)}  {it}" for it in items if not _UNPROMISED.search(it))


def _flags(binary: Path) -> Iterator[str]:
    for command in re.findall(r"^  (?!weir|help)([a-z]+) ", _output(binary, "--help"), re.M):
        flags = re.findall(r"^  (?:(-\w), |    )(--\S+)", _output(binary, command, "-h"), re.M)
        yield from (f"weir {command}  {flag}" for pair in flags for flag in pair if flag)


def _java(jar: Path) -> Iterator[str]:
    for name in _JAVA_CLASSES:
        lines = _output(_JAVAP, "-public", "-cp", jar, name).splitlines()
        yield from (f"{name}  {line.strip(' {;')}" for line in lines if "public " in line)


if __name__ == "__main__":
    debug = Path(sys.argv[1])
    lines = [
        *_library(debug.parent / "doc" / "weir_writer"),
        *_library(debug.parent / "doc" / "weir_ingest"),
        *_flags(debug / "weir"),
        *_java(debug / "flink" / "weir-flink.jar"),
    ]
    print("\n".join(sorted(set(lines))))
