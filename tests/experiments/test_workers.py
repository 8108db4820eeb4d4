import functools
import os

import pytest

from compsmc.experiments import workers


@pytest.mark.skipif(len(workers.cores()) < 2, reason="needs two cores")
def test_jobs_run_elsewhere_and_report_in_order():
    jobs = [os.getpid, functools.partial(pow, 2, 5), functools.partial(pow, 3, 2)]
    process, *powers = workers.side_by_side(jobs)
    assert (process != os.getpid(), powers) == (True, [32, 9])
    with pytest.raises(ValueError, match="invalid literal"):
        workers.side_by_side([os.getpid, functools.partial(int, "six")])
