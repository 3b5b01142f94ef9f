"""The environments for Gymnasium. Their settings are those of `ebbtide train`, with underscores for dashes."""

import json
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._settings import Period, Reward, Task, encoded, whole_numbers

Observation = NDArray[np.float32]
Flags = NDArray[np.bool_]
Info = dict[str, Any]

LEVELS = 6


class _Experiment:
    """What a single environment and a vector of them share."""

    def __init__(self, task: Task, count: int, reward: Reward | None, settings: dict[str, Any]) -> None:
        # gymnasium.make passes it on from libraries that always give one.
        if settings.pop("render_mode", None) is not None:
            raise TypeError("got an unexpected keyword argument 'render_mode': there is nothing to render")
        self.is_hourly, self.reward, self.is_seeded = task == "hourly", reward, False
        has_levels = self.is_hourly and settings.pop("levels")
        period = settings.pop("period", None)
        self.batch = _native.Batch(task, encoded(settings), period, count)
        self.terms, self.figures = self.batch.names
        self.observation_space = spaces.Box(*self.batch.bounds, shape=self.batch.observations().shape[1:])
        self.action_space: spaces.Space[Any] = (
            spaces.MultiDiscrete([3, self.batch.nodes])
            if self.is_hourly and not has_levels
            else spaces.Discrete(LEVELS if has_levels else self.batch.nodes + 1)
        )
        self.action_width = int(np.prod(self.action_space.shape or ()))

    def reset(self, seeds: list[int | None], random: np.random.Generator) -> None:
        if not self.is_seeded:
            seeds = [int(random.integers(2**63)) if seed is None else seed for seed in seeds]
        self.batch.reset(seeds)
        self.is_seeded = True

    def step(self, actions: ArrayLike) -> tuple[NDArray[np.float64], list[int]]:
        return self.batch.step(whole_numbers(actions).reshape(-1, self.action_width))

    def named(self, numbers: Sequence[Any]) -> tuple[Any, Info]:
        """The reward and the info, from one environment's numbers or from an array for each number."""
        terms = dict(zip(self.terms, numbers[1:], strict=False))
        info: Info = dict(zip(self.figures, numbers[1 + len(terms) :], strict=True), terms=terms)
        if not self.is_hourly:
            info["illegal"] = info["illegal"] > 0
        return self.reward(terms) if self.reward else numbers[0], info

    def masks(self) -> NDArray[np.int8]:
        return self.batch.masks().view(np.int8)


class _Single(gymnasium.Env[Observation, Any]):
    def __init__(self, task: Task, reward: Reward | None, settings: dict[str, Any]) -> None:
        self._experiment, self._is_over = _Experiment(task, 1, reward, settings), True
        self.observation_space, self.action_space = self._experiment.observation_space, self._experiment.action_space
        self.assumptions: list[str] = self._experiment.batch.assumptions

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Observation, Info]:
        super().reset(seed=seed)
        self._experiment.reset([seed], self.np_random)
        self._is_over = False
        return self._experiment.batch.observations()[0], self._with_mask({})

    def step(self, action: ArrayLike) -> tuple[Observation, float, bool, bool, Info]:
        if self._is_over:
            raise gymnasium.error.ResetNeeded("call reset() to begin an episode")
        own = self._experiment
        numbers, ended = own.step(action)
        self._is_over = bool(ended)
        reward, info = own.named(numbers[0].tolist())
        if ended:
            info["outcome"] = json.loads(own.batch.outcome(0))
        terminated, truncated = self._is_over and not own.is_hourly, self._is_over and own.is_hourly
        return own.batch.observations()[0], float(reward), terminated, truncated, self._with_mask(info)

    def _with_mask(self, info: Info) -> Info:
        if not self._experiment.is_hourly:
            info["action_mask"] = self._experiment.masks()[0]
        return info


class _Vector(VectorEnv[Observation, Any, NDArray[Any]]):
    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(self, task: Task, num_envs: int, reward: Reward | None, settings: dict[str, Any]) -> None:
        own = self._experiment = _Experiment(task, num_envs, reward, settings)
        self.num_envs, self._restarting = num_envs, list[int]()
        self.single_observation_space, self.single_action_space = own.observation_space, own.action_space
        self.observation_space = batch_space(own.observation_space, num_envs)
        self.action_space = batch_space(own.action_space, num_envs)
        self.assumptions: list[str] = own.batch.assumptions

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Observation, Info]:
        """One seed is that of the first environment, and the others count on from it."""
        if options:
            raise ValueError(f"there is no option {next(iter(options))}: all environments are reset together")
        if isinstance(seed, int | np.integer):
            seed = range(seed, seed + self.num_envs)
        if seed is not None and len(seed) != self.num_envs:
            raise ValueError(f"there are {len(seed)} seeds for {self.num_envs} environments")
        super().reset(seed=seed[0] if seed else None)
        self._experiment.reset(list(seed or [None] * self.num_envs), self.np_random)
        self._restarting = []
        return self._experiment.batch.observations(), self._with_masks({})

    def step(self, actions: ArrayLike) -> tuple[Observation, NDArray[np.float64], Flags, Flags, Info]:
        own = self._experiment
        if not own.is_seeded:
            raise gymnasium.error.ResetNeeded("call reset() to begin the episodes")
        numbers, ended = own.step(actions)
        given, info = own.named(list(numbers.T))
        rewards, is_over, never = np.empty(self.num_envs), np.zeros(self.num_envs, bool), np.zeros(self.num_envs, bool)
        rewards[:] = given
        rewards[self._restarting], is_over[ended], self._restarting = 0.0, True, ended
        info = self._with_masks(info)
        if ended:
            info["outcome"], info["_outcome"] = np.full(self.num_envs, None), is_over.copy()
            info["outcome"][ended] = [json.loads(own.batch.outcome(position)) for position in ended]
        terminated, truncated = (never, is_over) if own.is_hourly else (is_over, never)
        return own.batch.observations(), rewards, terminated, truncated, info

    def _with_masks(self, info: Info) -> Info:
        """Adds the legal actions, and Gymnasium's flags that say which environments have each entry."""
        if not self._experiment.is_hourly:
            info["action_mask"] = self._experiment.masks()
        everywhere = np.ones(self.num_envs, bool)
        if "terms" in info:
            info["terms"] = info["terms"] | {f"_{name}": everywhere for name in info["terms"]}
        return info | {f"_{name}": everywhere for name in info}


class HourlyEnv(_Single):
    """Each hour, switch nodes off or on, and pay the true price.

    An action is (type, m): type 0 switches off up to m + 1 empty nodes, 1 does nothing, and 2 switches on up to
    m + 1. With `levels`, it is one of the six choices of ebbtide's own learners instead.
    """

    def __init__(
        self, *, levels: bool = False, period: Period = "training", reward: Reward | None = None, **settings: object
    ) -> None:
        super().__init__("hourly", reward, {"levels": levels, "period": period, **settings})


class HourlyVectorEnv(_Vector):
    """`num_envs` of `HourlyEnv`, which take one call to step."""

    def __init__(
        self,
        num_envs: int = 1,
        *,
        levels: bool = False,
        period: Period = "training",
        reward: Reward | None = None,
        **settings: object,
    ) -> None:
        super().__init__("hourly", num_envs, reward, {"levels": levels, "period": period, **settings})


class PlacementEnv(_Single):
    """Put each executor on a rented node: action n for the nth, or 0 to wait.

    `info["action_mask"]` has the legal actions. The first node with room stands in for any other.
    """

    def __init__(self, *, reward: Reward | None = None, **settings: object) -> None:
        super().__init__("placement", reward, settings)

    def action_masks(self) -> Flags:
        """The legal actions, under the name by which sb3-contrib asks for them."""
        return np.asarray(self._experiment.batch.masks()[0])


class PlacementVectorEnv(_Vector):
    """`num_envs` of `PlacementEnv`, which take one call to step."""

    def __init__(self, num_envs: int = 1, *, reward: Reward | None = None, **settings: object) -> None:
        super().__init__("placement", num_envs, reward, settings)
