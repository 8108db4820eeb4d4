import sys

import pytest

from compsmc.experiments.benchmarks import speed


@pytest.mark.slow
def test_a_contender_is_run_in_its_own_process_and_checked_against_quadrature():
    work = speed._Work(num_particles=2000, num_steps=20, gradient=True)
    row = speed._measure(speed.Config(seconds=0.3), sys.executable, "compsmc", work)
    assert row["likelihood_right"]
    assert row["gradient_right"]
    assert abs(row["likelihood_error"]) < 0.1


def test_a_fast_peer_with_a_wrong_gradient_does_not_count():
    works = [*speed._CONTESTS, *speed._ALONE]
    rows = [{"work": work, "library": "compsmc", "ms": 1.0, "megabytes": 1.0} for work in works]
    rows += [
        {"work": "gradient, K=1e3", "library": "smcx", "ms": 0.5, "gradient_right": False},
        {"work": "gradient, K=1e3", "library": "cuthbert", "ms": 3.0, "gradient_right": True},
        {"work": "K=1e3", "library": "smcx", "ms": 1.9},
    ]
    small, large, _, gradient, *_ = speed._claims(rows)
    assert (gradient["value"], gradient["holds"]) == (3, True)
    assert not small["holds"]
    assert not large["holds"]
