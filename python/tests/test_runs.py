import datetime
import os
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ebbtide

EXAMPLES = Path(__file__).parent.parent / "examples"


def costs(result):
    return {run["policy"]: run["cost"] for run in result["runs"]}


def test_replay_takes_the_commands_options_and_returns_plain_data(tmp_path):
    (tmp_path / "jobs.csv").write_text("0,1,3,4,1,2,3600\n")
    result = ebbtide.replay(
        tmp_path / "jobs.csv",
        policy="power-down",
        placement=["first-fit", "ilp-aware"],
        max_delay=datetime.timedelta(hours=2),
        jobs=True,
        report=tmp_path / "report.html",
    )
    assert [run["cost"] for run in result["runs"]] == pytest.approx([0.624, 0.48])
    assert [job["end"] for job in result["jobs"]] == [4680, 3600] and result["max_delay_s"] == 7200
    assert "ilp-aware" in (tmp_path / "report.html").read_text()
    with pytest.raises(ValueError, match="--max-dely"):
        ebbtide.replay(tmp_path / "jobs.csv", max_dely="1h")


def test_a_policy_that_does_nothing_is_the_always_on_baseline_and_its_own_reward_is_reported():
    result = ebbtide.evaluate("hourly", lambda _: (1, 0), reward=lambda _: 1.0, seeds=[0], hours=48)
    assert costs(result)["agent"] == costs(result)["always-on"] > costs(result)["idle-off"]
    assert result["episodes"][0]["reward"] == 48 and "Without trained_on" in result["text"]


def test_a_result_is_in_sample_only_for_what_the_policy_was_trained_on():
    def first(_, legal):
        return 1 + legal[1:].argmax()

    labels = [ebbtide.evaluate("placement", first, seeds=[0], trained_on=own)["in_sample"] for own in (None, {})]
    assert labels == [False, True]


def test_an_exception_in_a_policy_comes_out_as_it_is():
    with pytest.raises(ZeroDivisionError):
        ebbtide.evaluate("hourly", lambda _: 1 // 0, seeds=[0])


def test_stable_baselines_learns_to_switch_idle_nodes_off():
    settings = {"nodes": 8, "hours": 48, "rate": 0.2, "max_job_nodes": 1, "max_job_hours": 4}
    env = gymnasium.make("ebbtide/Hourly-v0", **settings)
    check_env(env)
    model = PPO("MlpPolicy", env, seed=0).learn(12_000)
    result = ebbtide.evaluate("hourly", lambda seen: model.predict(seen, deterministic=True)[0], seeds=[0], **settings)
    assert costs(result)["agent"] < 0.6 * costs(result)["always-on"]


@pytest.mark.parametrize("command", [["own_policy.py"], ["own_reward.py", "2048"]])
def test_an_example_runs(command):
    done = subprocess.run([sys.executable, *command], cwd=EXAMPLES, capture_output=True, text=True, check=True)
    assert "than switching idle nodes off" in done.stdout


def test_tensorboard_reads_a_training_log(tmp_path):
    """EBBTIDE names a binary with the feature `learn`."""
    command = [os.environ["EBBTIDE"], "train", "hourly", "--out", tmp_path, "--steps", "1344", "--environments", "2"]
    subprocess.run(command, check=True)
    costs = EventAccumulator(str(tmp_path)).Reload().Scalars("episode/cost")
    assert [cost.step for cost in costs] == [672, 1344] and all(cost.value > 0 for cost in costs)
