"""Gymnasium environments, evaluation and log replay on ebbtide's scheduling core."""

import gymnasium

from ._environments import HourlyEnv, HourlyVectorEnv, PlacementEnv, PlacementVectorEnv
from ._runs import evaluate, replay

__all__ = ["HourlyEnv", "HourlyVectorEnv", "PlacementEnv", "PlacementVectorEnv", "evaluate", "replay"]

gymnasium.register("ebbtide/Hourly-v0", "ebbtide:HourlyEnv", vector_entry_point="ebbtide:HourlyVectorEnv")
gymnasium.register("ebbtide/Placement-v0", "ebbtide:PlacementEnv", vector_entry_point="ebbtide:PlacementVectorEnv")
