"""Trains stable-baselines3's PPO on a reward of one's own, and evaluates it: python own_reward.py [STEPS [PRICES]]"""

import sys
from typing import Any

import gymnasium
from stable_baselines3 import PPO

import ebbtide


def impatient(terms: dict[str, float]) -> float:
    """The bill, and a dislike of waiting that grows with its square."""
    return terms["efficiency"] + terms["price"] + terms["idle"] / 3 + terms["drop"] - 100 * terms["age"] ** 2


steps = int(sys.argv[1]) if sys.argv[1:] else 200_000
settings: dict[str, Any] = {"prices": sys.argv[2] if sys.argv[2:] else None}
model = PPO("MlpPolicy", gymnasium.make("ebbtide/Hourly-v0", levels=True, reward=impatient, **settings), seed=0)
model.learn(steps)
result = ebbtide.evaluate(
    "hourly",
    lambda observation: model.predict(observation, deterministic=True)[0],
    reward=impatient,
    seeds=range(3),
    trained_on=settings,
    **settings,
)
print(result["text"])
