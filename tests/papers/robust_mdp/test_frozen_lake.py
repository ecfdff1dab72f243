import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

from reprobook.errors import InputError
from reprobook.papers.robust_mdp.frozen_lake import MAPS, frozen_lake
from reprobook.papers.robust_mdp.optima import rectangular_optimum


@pytest.mark.parametrize("name", MAPS)
def test_the_mean_of_the_two_kernels_is_gymnasiums_slippery_lake(name):
    kernels = frozen_lake(name, slip=2 / 3).kernels
    expected = np.zeros(kernels.shape[1:])
    for state, moves in gymnasium.make("FrozenLake-v1", map_name=name).unwrapped.P.items():
        for action, outcomes in moves.items():
            for probability, after, *_ in outcomes:
                expected[state, action, after] += probability
    assert_allclose(kernels.mean(axis=0), expected)


def test_each_kernel_veers_to_one_side():
    south_from_tile_10 = frozen_lake("4x4", slip=0.6).kernels[:, 10, 1]
    assert_allclose(south_from_tile_10[:, [14, 11, 9]], [[0.4, 0.6, 0], [0.4, 0, 0.6]])


def test_without_slipping_the_optimum_walks_shortest_paths():
    distances = np.array([6, 5, 4, 5, 5, 3, 4, 3, 2, 2, 1])  # from the frozen tiles to the goal
    expected = ((1 - 0.9**distances).sum() + 4 * 10) / 16  # each of the four holes costs 10
    assert rectangular_optimum(frozen_lake("4x4", 0).hull())[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "slip", "cause"), [("5x5", 0.5, "map"), ("4x4", 1.2, "slip"), ("4x4", np.nan, "slip")]
)
def test_bad_arguments_are_refused_by_name(name, slip, cause):
    with pytest.raises(InputError, match=cause):
        frozen_lake(name, slip)
