import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import ebbtide

NAMES = ["ebbtide/Hourly-v0", "ebbtide/Placement-v0"]
SHORT = {"ebbtide/Hourly-v0": {"hours": 30}, "ebbtide/Placement-v0": {}}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NAMES)
def test_gymnasiums_checker_passes(name):
    check_env(gymnasium.make(name).unwrapped)


@pytest.mark.parametrize("name", NAMES)
def test_a_vector_does_what_gymnasiums_own_vector_of_single_environments_does(name):
    own, plain = (
        gymnasium.make_vec(name, 3, vectorization_mode=mode, **SHORT[name]) for mode in ("vector_entry_point", "sync")
    )
    assert np.array_equal(own.reset(seed=5)[0], plain.reset(seed=5)[0])
    own.action_space.seed(0)
    endings = 0
    for _ in range(700):
        actions = own.action_space.sample()
        (*result, info), (*expected, expected_info) = own.step(actions), plain.step(actions)
        assert all(np.array_equal(one, other) for one, other in zip(result, expected, strict=True))
        for position in np.flatnonzero(result[2] | result[3]):
            assert info["outcome"][position]["agent"]["cost"] == expected_info["outcome"]["agent"]["cost"][position]
            endings += 1
    assert endings >= 6


def test_a_vectors_info_can_be_split_by_environment():
    envs = gymnasium.wrappers.vector.DictInfoToList(ebbtide.HourlyVectorEnv(2, hours=1))
    envs.reset(seed=0)
    infos = envs.step([[1, 0], [0, 334]])[4]
    assert [info["on"] for info in infos] == [335, 0]
    assert infos[0]["terms"]["idle"] < 0 and infos[1]["outcome"]["agent"]["completed"] == 0


def test_a_step_leaves_earlier_observations_alone():
    env = ebbtide.HourlyEnv()
    first, _ = env.reset(seed=0)
    kept = first.copy()
    second = env.step([0, 334])[0]
    assert np.array_equal(first, kept) and not np.array_equal(first, second)


def test_the_reward_is_the_weighted_terms_unless_a_callable_says_otherwise():
    weights = {"efficiency": 1, "price": 2, "idle": 3, "age": 4, "drop": 5}
    weighted, own = ebbtide.HourlyEnv(weights=weights), ebbtide.HourlyEnv(reward=lambda terms: -terms["idle"])
    weighted.reset(seed=1)
    own.reset(seed=1)
    _, reward, _, _, info = weighted.step([0, 99])
    assert reward == pytest.approx(sum(weights[name] * term for name, term in info["terms"].items()))
    assert own.step([0, 99])[1] == -info["terms"]["idle"] > 0


def test_an_illegal_placement_is_masked_flagged_and_replaced(tmp_path):
    (tmp_path / "jobs.csv").write_text("0,1,3,8,1,1,3600\n")
    env = ebbtide.PlacementEnv(jobs=tmp_path / "jobs.csv")
    assert env.reset()[1]["action_mask"].tolist() == [1, 0, 0, 0, 1, 1, 1, 1, 1, 1] == env.action_masks().tolist()
    _, _, terminated, _, info = env.step(1)
    assert terminated and info["illegal"] and info["outcome"]["agent"]["cost"] == pytest.approx(0.48)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(1)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"node": 4}, "there is no setting node"),
        ({"hours": -1}, "hours cannot be -1"),
        ({"prices": "nowhere.csv"}, "nowhere.csv"),
        ({"period": "later"}, "training, held-out or all"),
    ],
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        ebbtide.HourlyEnv(**settings)


@pytest.mark.parametrize("action", [[3, 0], [0, 335], [-1, 0], [0.5, 1], [1, 2, 3], [1, 2, 1, 2]])
def test_an_action_outside_the_space_is_refused(action):
    env = ebbtide.HourlyEnv()
    env.reset()
    with pytest.raises((ValueError, TypeError)):
        env.step(action)
