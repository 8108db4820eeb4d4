"""Finds the reusable pieces in sequences, and the grammar that joins them.

The names here load on first use, so that `import compsmc.filter` needs nothing but JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from compsmc.data.readers.reading import read
    from compsmc.data.recordings import Recordings
    from compsmc.modular.analysis.comparison import Comparison, compare
    from compsmc.modular.analysis.grammar import Grammar, grammar
    from compsmc.modular.analysis.selection import Selection, select
    from compsmc.modular.fitted import FittedModel
    from compsmc.modular.fitting.fit import fit, plan
    from compsmc.modular.fitting.grow import grow
    from compsmc.modular.fitting.plan import Plan
    from compsmc.modular.posterior.calibration import calibrate
    from compsmc.modular.posterior.inference import Inference, infer
    from compsmc.modular.posterior.sampling import Sample, sample
    from compsmc.modular.posterior.scoring import Score, score
    from compsmc.modular.posterior.streaming import Stream, stream
    from compsmc.modular.posterior.task import Task
    from compsmc.modular.tasks.inferring import infer_task
    from compsmc.modular.tasks.performing import Run, perform
    from compsmc.plot.reporting import report
    from compsmc.storage import load, save
    from compsmc.training.loop import TrainingDiverged

__version__ = "0.1.0"

__all__ = [
    "Comparison",
    "FittedModel",
    "Grammar",
    "Inference",
    "Plan",
    "Recordings",
    "Run",
    "Sample",
    "Score",
    "Selection",
    "Stream",
    "Task",
    "TrainingDiverged",
    "calibrate",
    "compare",
    "fit",
    "grammar",
    "grow",
    "infer",
    "infer_task",
    "load",
    "perform",
    "plan",
    "read",
    "report",
    "sample",
    "save",
    "score",
    "select",
    "stream",
]

_HOMES = {
    "Comparison": "modular.analysis.comparison",
    "FittedModel": "modular.fitted",
    "Grammar": "modular.analysis.grammar",
    "Inference": "modular.posterior.inference",
    "Plan": "modular.fitting.plan",
    "Recordings": "data.recordings",
    "Run": "modular.tasks.performing",
    "Sample": "modular.posterior.sampling",
    "Score": "modular.posterior.scoring",
    "Selection": "modular.analysis.selection",
    "Stream": "modular.posterior.streaming",
    "Task": "modular.posterior.task",
    "TrainingDiverged": "training.loop",
    "calibrate": "modular.posterior.calibration",
    "compare": "modular.analysis.comparison",
    "fit": "modular.fitting.fit",
    "grammar": "modular.analysis.grammar",
    "grow": "modular.fitting.grow",
    "infer": "modular.posterior.inference",
    "infer_task": "modular.tasks.inferring",
    "load": "storage",
    "perform": "modular.tasks.performing",
    "plan": "modular.fitting.fit",
    "read": "data.readers.reading",
    "report": "plot.reporting",
    "sample": "modular.posterior.sampling",
    "save": "storage",
    "score": "modular.posterior.scoring",
    "select": "modular.analysis.selection",
    "stream": "modular.posterior.streaming",
}


def __getattr__(name: str) -> Any:
    if name in ("estimate", "filter", "modular", "plot", "recomp"):
        return importlib.import_module(f"compsmc.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"compsmc.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'compsmc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
