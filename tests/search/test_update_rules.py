"""One step of each rule, worked by hand with scripted random draws."""

import numpy as np
import pytest

from noctule import minimize
from noctule.recipes.catalogue import load_recipe
from noctule.search import make_optimizer
from noctule.search.bat import cubic_map, gauss_map, logistic_map

START = [0.5, 0.4, 0.8, 0.1]  # one variable, from best to worst


class Script:
    """Stands in for the generator: each call takes the next value and broadcasts it."""

    def __init__(self, *draws):
        self.draws = list(draws)

    def random(self, shape, dtype=None):
        return np.broadcast_to(np.array(self.draws.pop(0), float), shape).copy()

    standard_normal = random


def started(name, *draws, **options):
    optimizer = make_optimizer(name, 1, population=4, **options)
    optimizer.positions[:, 0] = START
    optimizer.ask()
    optimizer.tell(np.array([1.0, 2, 3, 6]))
    optimizer.random = Script(*draws)
    return optimizer


def test_bat():
    # Frequency 0.25 x 2; the first bat's pulse draw exceeds its rate, so it walks by 0.5 x 0.2.
    bat = started("bat", [[0.25] * 4, [0.9, 0, 0, 0]], 0.75, 0.5)
    assert bat.ask()[:, 0] == pytest.approx([0.6, 0.45, 0.65, 0.3])
    bat.tell(np.array([0.5, 9, 2, 9]))
    assert bat.positions[:, 0] == pytest.approx([0.6, 0.4, 0.65, 0.1])
    assert bat.loudnesses == pytest.approx([0.9, 1, 0.9, 1])
    assert bat.pulse_rates[0] == pytest.approx(0.3 * (1 - np.exp(-0.99)))
    assert bat.reach == pytest.approx(0.2 * np.exp(0.8))


def test_bat_as_printed_flies_away_from_the_best_and_keeps_its_reach():
    printed = {"lowest_frequency": -2, "highest_frequency": 0, "adaptation": 0}
    bat = started("bat", [[0.75] * 4, [0.9, 0, 0, 0]], 0.75, 0.5, **printed)
    assert bat.ask()[1:3, 0] == pytest.approx([0.4 + 0.5 * (0.4 - 0.5), 0.8 + 0.5 * (0.8 - 0.5)])
    bat.tell(np.array([0.5, 9, 2, 9]))
    assert bat.reach == 0.2


def test_the_microbleed_paper_bats_nearly_always_fly_by_their_map():
    options, walks = load_recipe("vgg-elm-gba").search.options, []
    bats = make_optimizer("gaussian-bat", 50, population=20, **options)
    bats.tell((bats.ask() ** 2).sum(1))
    for _ in range(19):
        candidates = bats.ask()
        walks.append(bats.walking.mean())
        bats.tell((candidates**2).sum(1))
    assert np.mean(walks) < 0.1


@pytest.mark.parametrize(
    ("name", "chaos"),
    [
        ("gaussian-bat", 0.5 - 0.442695),
        ("logistic-bat", 0.96 - 0.5),
        ("cubic-bat", -0.3 * (1 - 0.04 * 4 / 3)),
    ],
)
def test_chaotic_bats(name, chaos):
    assert started(name, [[0.25], [0]], 0).ask()[1, 0] == pytest.approx(0.45 + 0.3 * chaos)


@pytest.mark.parametrize("chaotic_map", [gauss_map, logistic_map, cubic_map])
def test_maps_stay_bounded_on_the_whole_cube(chaotic_map):
    values = chaotic_map(np.linspace(0, 1, 10_001))
    assert abs(values).max() <= 0.56
    assert values.min() < -0.4 < 0.4 < values.max()


def test_frog_tries_the_local_best_then_the_global_best_then_starts_afresh():
    frogs = started("sfla", [0.999, 0.1, 0.1, 0.1], 0.5, 0.5, 0.77, overshoot=1.0)
    for expected in (0.25, 0.3, 0.77):
        assert frogs.ask()[:, 0] == pytest.approx([expected])
        frogs.tell(np.array([50.0]))
    assert frogs.positions[:, 0] == pytest.approx([0.5, 0.4, 0.8, 0.77])


def test_frogs_are_dealt_round_robin_and_an_improved_one_stops():
    frogs = make_optimizer("sfla", 1, population=6, memeplexes=2)
    frogs.ask()
    frogs.tell(np.array([5.0, 0, 3, 1, 4, 2]))
    frogs.ask()
    assert frogs.members_of.tolist() == [[1, 5, 4], [3, 2, 0]]
    frogs.tell(np.array([3.5, 9]))
    assert len(frogs.ask()) == 1


def test_differential_evolution_shrinks_its_factor():
    draws = ([[0], [0.25], [0], [0], [1]], 0)
    search = started("de", *draws, *draws)
    assert search.ask()[2, 0] == pytest.approx(0.8 + 0.9 * (0.5 - 0.8 + 0.4 - 0.8))
    search.tell(np.array([9.0, 9, 9, 2]))  # the mean's gap to the best falls from 2 to 1
    assert search.ask()[2, 0] == pytest.approx(0.8 + (0.7 + 0.2 / 2) * -0.7)


@pytest.mark.parametrize(
    ("name", "expected"), [("bbo", [0.5, 0.4, 0.4, 0.4]), ("momentum-bbo", [0.5, 0.4, 0.6, 0.25])]
)
def test_migration(name, expected):
    # Immigration rates are 1/4 to 1; the roulette draw of 0.6 falls on the second habitat.
    habitats = started(name, [[[0.6]], [[0.6]], [[0.99]]], 0)
    assert habitats.ask()[:, 0] == pytest.approx(expected)
    habitats.tell(np.array([7.0, 8, 1.5, 9]))
    assert habitats.costs.tolist() == [1, 1.5, 2, 7]  # the two elites survive


def test_momentum_of_one_is_plain_migration():
    def run(name, **options):
        return minimize(lambda x: (x**2).sum(1), [(-1, 2)] * 5, name, 300, options=options).fun

    assert run("momentum-bbo", momentum=1.0) == run("bbo") != run("momentum-bbo")


@pytest.mark.parametrize("rate", [0, 0.01, 0.5])
def test_a_given_mutation_rate_holds_with_few_dimensions(rate):
    # Of four habitats, the best has the least likely count of species, with 1/6 of the top chance.
    habitats = make_optimizer("bbo", 4, population=4, mutation=rate)
    assert habitats.mutation_rates.max() == pytest.approx(rate * 5 / 6)


def test_particle_swarm():
    swarm = started("pso", 0.5, 0.5, inertia=0.5, own_pull=2.0, swarm_pull=1.0, top_speed=0.18)
    assert swarm.ask()[:, 0] == pytest.approx([0.5, 0.45, 0.65, 0.28])
    swarm.tell(np.full(4, 9.0))
    assert swarm.ask()[1, 0] == pytest.approx(0.45 + 0.025 - 0.05 + 0.025)


def test_genetic():
    # Members 1 and 3 compete to be the mother, and members 3 and 2 to be the father.
    tournaments = [[[0.3], [0.8]], [[0.9], [0.6]]]
    children = started(
        "ga", tournaments, [[[0.75]] * 4, [[0.9], [0.9], [0.9], [0]]], -1, mutation_width=0.1
    ).ask()
    assert children[:, 0] == pytest.approx([0.8, 0.8, 0.8, 0.7])


def test_ant_colony():
    assert started("aco", 0, 0.5, evaporation=1.0).ask()[0, 0] == pytest.approx(
        0.5 + 0.5 * (0.1 + 0.3 + 0.4) / 3
    )
