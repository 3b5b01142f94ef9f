"""Puts settings and actions into the forms that the native half takes."""

import json
import os
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Task = Literal["hourly", "placement"]
Period = Literal["training", "held-out", "all"]
Path = str | os.PathLike[str]
# It gets the raw terms by name: numbers, or in a vector environment an array for each.
Reward = Callable[[dict[str, Any]], Any]


def encoded(settings: Mapping[str, object]) -> str:
    def plain(value: Path | np.generic) -> object:
        return value.item() if isinstance(value, np.generic) else os.fspath(value)

    return json.dumps(dict(settings), default=plain, allow_nan=False)


def whole_numbers(actions: ArrayLike) -> NDArray[np.int64]:
    """Refuses fractions, which would otherwise be rounded in silence."""
    return np.asarray(actions).astype(np.int64, casting="same_kind", copy=False)
