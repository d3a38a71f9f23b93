"""The cases of a matrix that only `scripts/test --wide` runs."""

from collections.abc import Iterable

import pytest


def usually(cases: Iterable[object], *usual: object) -> list[object]:
    """Returns the cases for `parametrize`. All but the `usual` ones are marked as wide."""
    return [it if it in usual else pytest.param(it, marks=pytest.mark.wide) for it in cases]
