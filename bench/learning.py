"""Steps a second of the environments and of training, on one core, beside peers in the same run.

Usage: cargo build --release --features learn && pip install ./python stable-baselines3
       EBBTIDE_TEST_DATA=DIR python3 bench/learning.py [--powersched CHECKOUT]

Without a checkout of powersched, the only peers are Gymnasium's CartPole and stable-baselines3's PPO on it.
Exits with 1 if a budget is missed.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from timing import HEADER, ROOT, data_directory, measure, row

import ebbtide

Env = gymnasium.Env[Any, Any]
SECONDS = 3.0
WIDTH = 64


def rate(work: Callable[[], int]) -> float:
    """Repeats `work`, which says how many steps it made, and gives the steps for each second of CPU."""
    start, steps = time.process_time(), 0
    while (spent := time.process_time() - start) < SECONDS:
        steps += work()
    return steps / spent


def single(env: Env) -> float:
    """Whole episodes of random actions, resets included."""
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(997)]
    env.reset(seed=0)

    def episode() -> int:
        env.reset()
        steps = 1
        while not any(env.step(actions[steps % len(actions)])[2:4]):
            steps += 1
        return steps

    return rate(episode)


def vector(env: gymnasium.vector.VectorEnv[Any, Any, Any]) -> float:
    """The same. The call after an episode's end only resets that environment, and is not counted."""
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(997)]
    env.reset(seed=0)
    return rate(lambda: sum(env.num_envs - int(np.count_nonzero(env.step(action)[2:4])) for action in actions))


def in_rust(log: Path, prices: Path, jobs: Path) -> dict[str, float]:
    # Cargo runs a benchmark in its package's directory.
    files = (str(path.resolve()) for path in (log, prices, jobs))
    command = ("cargo", "bench", "--quiet", "--package", "ebbtide-sim", "--bench", "steps", "--", *files)
    return dict(json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout))


def baselines_ppo(policy: str, env: Env, **options: Any) -> float:  # noqa: ANN401
    model = PPO(policy, env, seed=0, device="cpu", **options)
    return rate(lambda: model.learn(2048).num_timesteps)


def own_ppo(binary: Path, *arguments: str) -> float:
    """The whole process, reading the files and saving the model included."""
    with tempfile.TemporaryDirectory() as out:
        usage = measure((str(binary), "train", *arguments, "--steps", "500000", "--out", out))
        return int(json.loads(Path(out, "model.json").read_text())["steps_done"]) / usage.seconds


def powersched(checkout: Path, log: Path) -> tuple[float, float]:
    """Its environment replaying `log`, and PPO on that as its `train.py` sets it up."""
    sys.path.insert(0, str(checkout))
    environment, plots, weights = (
        importlib.import_module(f"src.{name}") for name in ("environment", "plot_config", "weights")
    )
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        env = environment.ComputeClusterEnv(
            weights.Weights(0.3, 0.3, 0.1, 0.05, 0.25),
            "",
            "none",
            None,
            None,
            str(log),
            None,
            plots.PlotConfig(),
            10**9,
        )
        return single(env), baselines_ppo("MultiInputPolicy", env, n_steps=64, batch_size=64)


def run(binary: Path, data: Path, checkout: Path | None) -> bool:
    log, prices = data / "sacct" / "gpu-partition-fixed-width.log", data / "prices" / "germany-2023.csv"
    jobs = data / "placement" / "jobs.csv"
    hourly: dict[str, Any] = {"jobs": log, "prices": prices}
    rust = in_rust(log, prices, jobs)
    stepping = {"CartPole": single(gymnasium.make("CartPole-v1").unwrapped)}
    training = {"PPO on CartPole": baselines_ppo("MlpPolicy", gymnasium.make("CartPole-v1"))}
    hourly_stepping, hourly_training = dict(stepping), dict(training)
    if checkout:
        hourly_stepping["powersched"], hourly_training["powersched"] = powersched(checkout, log)
    # A hundred times powersched's training, of which 95 steps a second is the best seen.
    least_training = 100 * hourly_training.get("powersched", 95)
    train_hourly = ("hourly", "--jobs", str(log), "--prices", str(prices))
    cases = (
        ("Hourly in Rust", rust["hourly"], hourly_stepping, 200_000),
        ("The same without baselines", rust["hourly_alone"], hourly_stepping, 0),
        (f"Hourly in Python, {WIDTH} at once", vector(ebbtide.HourlyVectorEnv(WIDTH, **hourly)), hourly_stepping, 0),
        ("Hourly in Python, one", single(ebbtide.HourlyEnv(**hourly)), hourly_stepping, 0),
        ("Placement in Rust", rust["placement"], stepping, 1_000_000),
        (f"Placement in Python, {WIDTH} at once", vector(ebbtide.PlacementVectorEnv(WIDTH, jobs=jobs)), stepping, 0),
        ("Placement in Python, one", single(ebbtide.PlacementEnv(jobs=jobs)), stepping, 0),
        ("train hourly", own_ppo(binary, *train_hourly), hourly_training, least_training),
        ("train placement", own_ppo(binary, "placement", "--jobs", str(jobs)), training, 0),
        ("stable-baselines3, hourly", baselines_ppo("MlpPolicy", ebbtide.HourlyEnv(**hourly)), hourly_training, 0),
    )
    print(HEADER)
    all_met = True
    for name, ours, peers, least in cases:
        ratios = ", ".join(f"{ours / theirs:,.1f} times {peer} ({theirs:,.0f})" for peer, theirs in peers.items())
        budget = 1e6 / least if least else float("inf")
        all_met &= row(f"{name}: µs a step", f"{ours:,.0f} a second, {ratios}", 1e6 / ours, budget)
    return all_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, default=ROOT / "target" / "release" / "ebbtide")
    parser.add_argument("--powersched", type=Path, metavar="CHECKOUT")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    sys.exit(0 if run(arguments.binary, data_directory(), arguments.powersched) else 1)


if __name__ == "__main__":
    main()
