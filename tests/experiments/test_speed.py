import sys

import pytest

from compsmc.experiments.benchmarks import beside_pypomp, speed


@pytest.mark.slow
def test_a_contender_is_run_in_its_own_process_and_checked_against_quadrature():
    work = speed._Work(num_particles=2000, num_steps=20, gradient=True)
    (row,) = speed._measure(speed.Config(seconds=0.3), [("short", "compsmc", sys.executable, work)])
    assert row["likelihood_right"]
    assert row["gradient_right"]
    assert abs(row["likelihood_error"]) < 0.1


def failing(changes):
    """The claims that fail, if rows on which all hold are changed, or left out where None."""
    sound = {"megabytes": 1.0, "likelihood_right": True, "gradient_right": True}
    times = {"compsmc": 1.0, "floor": 0.5} | dict.fromkeys(speed._PEERS, 3.0)
    rows = [
        {"work": work, "library": name, "ms": ms} | sound | changes.get((work, name), {})
        for work in [*speed._CONTESTS, *speed._SIZES]
        for name, ms in times.items()
        if changes.get((work, name), {}) is not None
    ]
    return [claim["name"] for claim in speed._claims(rows) if not claim["holds"]]


def test_a_fast_peer_with_a_wrong_gradient_does_not_count():
    assert failing({("gradient, K=1e3", "smcx"): {"ms": 0.5, "gradient_right": False}}) == []
    assert failing({("K=1e3", "smcx"): {"ms": 1.9}}) == ["K=1e3: speed over best peer"]


def test_a_claim_without_its_measurement_fails():
    unchecked = "wrong or unchecked likelihoods, in any library"
    assert failing({("K=1e5", "floor"): None}) == ["K=1e5: time over the floor"]
    assert failing({("K=1e3", "smcx"): None}) == ["K=1e3: speed over best peer", unchecked]
    assert failing({("gradient, K=1e3", "compsmc"): {"gradient_right": None}}) == [
        "wrong or unchecked gradients, in ours"
    ]
    assert not any(
        claim["holds"] for claim in speed._claims([]) + beside_pypomp.claim_speeds([], 1)
    )
