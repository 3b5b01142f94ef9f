"""`ebbtide evaluate` and `ebbtide replay` as functions. Each returns what its command prints with `--json`."""

import csv
import datetime
import io
import json
import os
import pathlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._settings import Path, Period, Reward, Task, encoded, whole_numbers

NUMBERS = ("submit", "start", "end", "nodes", "cores")


def evaluate(
    task: Task,
    policy: Callable[..., ArrayLike],
    *,
    reward: Reward | None = None,
    seeds: Iterable[int] = range(20),
    period: Period | None = None,
    trained_on: Mapping[str, Any] | None = None,
    report: Path | None = None,
    **settings: object,
) -> dict[str, Any]:
    """Plays `policy` beside every baseline. The key `text` has the tables that the command prints.

    An hourly policy gets the observation, and a placing one also the legal actions. Hourly episodes are from the
    held-out prices unless `period` says otherwise. `trained_on` has the settings of the environment that the
    policy learned in, by which results are labelled as in sample.
    """

    def act(observation: NDArray[np.float32], legal: NDArray[np.bool_]) -> list[int]:
        action = policy(observation) if task == "hourly" else policy(observation, legal)
        return list(whole_numbers(action).ravel().tolist())

    if task not in ("hourly", "placement"):
        raise ValueError(f"the task is {task!r}, not 'hourly' or 'placement'")
    experiments = [{**settings, "period": period or ("held-out" if task == "hourly" else None)}]
    experiments += [] if trained_on is None else [dict(trained_on)]
    document, text, page = _native.evaluate(
        task,
        [_experiment(own) for own in experiments],
        list(seeds),
        act,
        (lambda terms: float(reward(dict(terms)))) if reward else None,
    )
    if report is not None:
        pathlib.Path(report).write_text(page, encoding="utf-8")
    return dict(json.loads(document), text=text)


def replay(log: Path, *more: Path, jobs: bool = False, report: Path | None = None, **options: object) -> dict[str, Any]:
    """Replays a job log. `options` are the command's, like `prices="prices.csv", policy=["power-down", "planner"]`.

    `more` are other exports of the same log. With `jobs`, the key `jobs` has a row for each job under each policy, as
    `--jobs-csv` writes them.
    """
    flags = [flag for name, value in options.items() for flag in _flags(name, value)]
    logs = [os.fspath(path) for path in (log, *more)]
    document, page, table = _native.replay([*flags, "--", *logs], report is not None, jobs)
    result: dict[str, Any] = json.loads(document)
    if jobs:
        rows = csv.DictReader(io.StringIO(table, newline=""))
        result["jobs"] = [row | {name: json.loads(row[name]) for name in NUMBERS} for row in rows]
    if report is not None:
        pathlib.Path(report).write_text(page, encoding="utf-8")
    return result


def _experiment(settings: Mapping[str, Any]) -> tuple[str, str | None]:
    """Splits off the period. `levels` and `reward` change neither the jobs nor the prices."""
    rest = {name: value for name, value in settings.items() if name not in ("period", "levels", "reward")}
    return encoded(rest), settings.get("period")


def _flags(name: str, value: object) -> Iterator[str]:
    flag = f"--{name.replace('_', '-')}"
    if isinstance(value, list | tuple):
        for part in value:
            yield from _flags(name, part)
    elif isinstance(value, datetime.timedelta):
        yield f"{flag}={round(value.total_seconds())}s"
    elif value is True:
        yield flag
    elif value is not None and value is not False:
        yield f"{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}"
