"""Hudi 0.x on Spark. A process has only one Spark, so this one runs in another.

This module imports no PySpark, since that process may need another release of it.
"""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from multiprocessing import get_context
from operator import methodcaller
from pathlib import Path
from typing import Any


class OldSpark:
    """Has the methods of `Spark` that return rows or nothing."""

    def __init__(self, process: ProcessPoolExecutor, start: tuple[Path, Path]) -> None:
        self._process, self._start = process, start

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a module's function with the `Spark` and these arguments."""
        return self._process.submit(_call, self._start, function, arguments).result()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call_method, method)

    def _call_method(self, method: str, *arguments: Any, **named: Any) -> Any:
        return self.call(methodcaller(method, *arguments, **named))


@contextmanager
def running_old_spark(scratch: Path, bundle: Path, pyspark: Path | None) -> Iterator[OldSpark]:
    with ProcessPoolExecutor(1, get_context("spawn"), _use, (pyspark,)) as process:
        engine = OldSpark(process, (scratch, bundle))
        yield engine
        engine.stop()


def _use(pyspark: Path | None) -> None:
    sys.path[:0] = [str(pyspark)] if pyspark else []


@cache
def _spark(scratch: Path, bundle: Path) -> Any:
    from harness.spark import Spark

    return Spark(scratch, bundle)


def _call(start: tuple[Path, Path], function: Callable[..., Any], arguments: Any) -> Any:
    try:
        return function(_spark(*start), *arguments)
    except Exception as error:
        # Java's exceptions cannot be pickled.
        raise RuntimeError(str(error)) from None
