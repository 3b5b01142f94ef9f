"""Evaluates two hand-written policies beside the baselines: python own_policy.py [PRICES]"""

import sys

import numpy as np
from numpy.typing import NDArray

import ebbtide

# docs/reference/environments.md lists the features.
PRESENT_PRICE = 33
SHARED, PER_NODE, RENT_PER_EXECUTOR = 22, 10, 2


def thrifty(observation: NDArray[np.float32]) -> int:
    """Makes room for the queue only while power is cheaper than usual."""
    return 3 if observation[PRESENT_PRICE] < 0 else 0


def cheapest_node(observation: NDArray[np.float32], legal: NDArray[np.bool_]) -> int:
    rents = observation[SHARED + RENT_PER_EXECUTOR :: PER_NODE]
    return 1 + int(np.where(legal[1:], rents, np.inf).argmin())


print(ebbtide.evaluate("hourly", thrifty, seeds=range(3), prices=sys.argv[1] if sys.argv[1:] else None)["text"])
print(ebbtide.evaluate("placement", cheapest_node, seeds=range(3))["text"])
