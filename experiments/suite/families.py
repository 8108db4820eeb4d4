"""The suite's families of data. A new set is one entry here."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..harness import Record
from ..hidden_markov import KINDS
from . import generated, real


class Family(NamedTuple):
    """Sets that are fitted and scored alike.

    Attributes:
        measure: scores a member under a seed.
        develop: the members that defaults may be developed on.
        held_out: those that only the full run reports.
        quick: the step by which the quick run goes through `develop`, from the first.
        rival: the name of the rival, if there is one.
        published: its published score, over all members.
        ask_rival: scores a rival that is slow, so only in the full run. It also gets the folder
            for peers' environments.
        bars: the least mean of a figure, over all members or in the part named before a colon.
    """

    measure: Callable[[Any, int], Record]
    develop: Sequence[Any]
    held_out: Sequence[Any]
    quick: int = 1
    rival: str = ""
    published: float | None = None
    ask_rival: Callable[[Any, int, Path], float] | None = None
    bars: dict[str, float] = {}  # noqa: RUF012


def _alternate(members: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
    return members[::2], members[1::2]


def _draw_twice(*kinds: Any) -> tuple[Sequence[Any], Sequence[Any]]:
    return [(kind, 0) for kind in kinds], [(kind, 1) for kind in kinds]


_MOTION = ("mocap6", "bees", "peeling"), ("grating",)
_DAMAGED = [
    [(x, y) for x in names for y in ("gaps", "glitches")]
    for names in (("bees", "mocap6"), ("grating",))
]
_TRIALS = _alternate([f"cmu86/{trial}" for trial in range(9)])
_PEERS: Record = {"rival": "hmmlearn or dynamax", "ask_rival": real.ask_peers}
_BIRDS = "bu86bu48 gr54bu78 gr57bu40 gr58bu60 rd49rd79 rd82wh13 wh08pk40 wh09pk88"
_TIMINGS = [[(x, "duration_ms", "gap_ms"), (x, "duration_ms")] for x in ("Bird0", "Bird9")]
_SPLIT = ("validation",), ("test",)
_DYNAMICS = [[(3, 20, draw), (5, 200, draw)] for draw in (0, 1)]
_BLURRED = "smoothed", "drifting", "held", "brief", "many"
_RECORDED = "precise", "rounded", "repeated", "upsampled", "skewed"
_MOVING = "wandering", "fading", "shifted"
_with_length = partial(real.segment_recording, length=True)

FAMILIES = {
    "TSSB": Family(
        partial(real.detect_states, "tssb"),
        *_alternate(range(75)),
        quick=4,
        rival="CLaP",
        published=0.855,
        bars={"score": 0.86, "AMI": 0.78},
    ),
    "SKAB": Family(
        partial(real.detect_states, "skab"),
        *_alternate(range(34)),
        quick=3,
        rival="HDP-HSMM",
        published=0.842,
        bars={"score": 0.75, "AMI": 0.50},
    ),
    "motion": Family(real.segment_recording, *_MOTION, **_PEERS),
    "motion, length given": Family(_with_length, *_MOTION, **_PEERS),
    "motion, damaged": Family(real.segment_damaged, _DAMAGED[0], _DAMAGED[1], 3),
    "motion, likelihood": Family(
        real.predict_recording, ("mocap6", "bees"), ("grating",), 2, "AR(1)"
    ),
    "cmu86": Family(real.segment_recording, *_TRIALS, 2, **_PEERS),
    "cmu86, length given": Family(_with_length, *_TRIALS, 2, **_PEERS),
    "rats": Family(
        real.label_rats, *_SPLIT, rival="logistic regression", bars={"held out: score": 0.76}
    ),
    "gestures, 3 rounds labelled": Family(partial(real.label_gestures, 3), *_SPLIT),
    "gestures": Family(partial(real.label_gestures, 0), *_SPLIT),
    "syllables": Family(real.label_syllables, _TIMINGS[0], _TIMINGS[1], 2, "our Markov gate"),
    "hippocampus": Family(real.predict_spikes, *_SPLIT, bars={"held out: score": -7.06}),
    "finches": Family(real.predict_song, *_alternate(_BIRDS.split()), 4, "tuned n-gram"),
    "mice": Family(real.predict_choices, (0,), (1,), rival="4-state GLM-HMM"),
    "the paper's tasks": Family(generated.solve_tasks, *_draw_twice("rule", "motor")),
    "other operations": Family(generated.solve_tasks, *_draw_twice(*generated.OPERATIONS), 4),
    "hidden Markov models": Family(
        generated.recover_states, *_draw_twice(*KINDS), 2, "the true model"
    ),
    "switching rotations": Family(generated.count_dynamics, _DYNAMICS[0], _DYNAMICS[1]),
    "blurred levels": Family(generated.count_levels, *_draw_twice(*_BLURRED)),
    "recorded levels": Family(generated.count_levels, *_draw_twice(*_RECORDED)),
    "moving baselines": Family(generated.count_levels, *_draw_twice(*_MOVING)),
    "subjects' waves": Family(generated.count_waves, *_draw_twice(2, 8)),
    "simulated song": Family(generated.recover_motifs, (0,), (1,)),
}
