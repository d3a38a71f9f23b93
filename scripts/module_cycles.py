"""Fails if the modules of a crate depend on each other in a cycle.

It compares the modules within each folder, each with all that is below it. A module may use what
its parent defines. Tests do not count, and a re-export counts as the item that it names.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

_TESTS = re.compile(r"#\[cfg\(test\)\]\nmod tests \{.*", re.S)
_COMMENT = re.compile(r"//.*")
_PATH = re.compile(r"\b(?:crate|super|self)::(?:\w+::)*(?:\w+|\{[^;]*\})")
_IMPORT = re.compile(r"^(?:pub(?:\(\w+\))? )?use ([^;]+);", re.M)


def _expand(tree: str) -> Iterator[Module]:
    """The paths in a tree such as `a::{b, c::{d, e}}`."""
    stack: list[list[str]] = [[]]
    path: list[str] = []
    for token in [*re.findall(r"\w+|[{},]", re.sub(r" as \w+", "", tree)), ","]:
        if token == "{":
            stack.append(stack[-1] + path)
        elif token not in ",}":
            path.append(token)
            continue
        elif path:
            yield (*stack[-1], *path)
        if token == "}":
            stack.pop()
        path = []


def _absolute(path: Module, module: Module) -> Module:
    while path and path[0] in ("crate", "super", "self"):
        module = {"crate": (), "super": module[:-1], "self": module}[path[0]]
        path = path[1:]
    return module + path


def _sources(root: Path) -> dict[Module, str]:
    sources = {}
    for file in root.rglob("*.rs"):
        parts = file.relative_to(root).with_suffix("").parts
        if "tests" not in parts:
            module = parts[:-1] if parts[-1] in ("lib", "main", "mod") else parts
            sources[module] = _COMMENT.sub("", _TESTS.sub("", file.read_text()))
    return sources


def _cycles(root: Path) -> Iterator[str]:
    sources = _sources(root)
    imported = {
        (*module, path[-1]): _absolute(path, module)
        for module, text in sources.items()
        for tree in _IMPORT.findall(text)
        for path in _expand(tree)
        if path[0] in ("crate", "super", "self") or (*module, path[0]) in sources
    }

    def home(path: Module) -> Module:
        length = max(it for it in range(len(path) + 1) if path[:it] in sources)
        item = path[: length + 1]
        return home(imported[item]) if imported.get(item, item) != item else path[:length]

    graphs: dict[Module, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for module, text in sources.items():
        for path in (path for tree in _PATH.findall(text) for path in _expand(tree)):
            other = home(_absolute(path, module))
            for depth, (ours, theirs) in enumerate(zip(module, other, strict=False)):
                if ours != theirs:
                    graphs[module[:depth]][ours].add(theirs)
                    break
    for folder, graph in graphs.items():
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            yield f"{root.joinpath(*folder)}: {' uses '.join(reversed(error.args[1]))}"


if __name__ == "__main__":
    found = [cycle for root in sys.argv[1:] for cycle in _cycles(Path(root))]
    sys.exit("\n".join(found) or None)
