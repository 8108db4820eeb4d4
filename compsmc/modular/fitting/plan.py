"""What `fit` will do, as a value; and how it is carried out."""

import dataclasses
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np

from compsmc.data.episodes import Episodes
from compsmc.modular.fitted import FittedModel
from compsmc.modular.fitting.options import PARTS, Options, check_options, name_of
from compsmc.modular.fitting.preparation import Data
from compsmc.modular.fitting.projection import Projection, find_projection
from compsmc.modular.fitting.regressions import Design, Labelled
from compsmc.modular.fitting.skew import unskew
from compsmc.modular.fitting.stages import Job, Stage
from compsmc.modular.model.cells import CELLS, Elman, Linear
from compsmc.modular.model.context import fit_context
from compsmc.modular.model.delay_line import DelayLine
from compsmc.modular.model.embedding import embed
from compsmc.modular.model.gates import Ending, Gate
from compsmc.modular.model.network import draw_params
from compsmc.modular.posterior.calibration import MOST_EPISODES, add_reference
from compsmc.modular.starts.base import Brief, Found, Start
from compsmc.modular.starts.frames import mean_segment

GIVEN = "You asked for it."
_MOST_REGRESSED = 50_000
_FEWEST_HELD_OUT = 20


def _describe(value: Any) -> str:
    """Returns a part as it would be written, without the fields that are at their defaults."""
    if isinstance(value, tuple):
        return ", ".join(dict.fromkeys(map(_describe, value))) or "none"
    if not dataclasses.is_dataclass(value):
        return f"{value:.3g}" if isinstance(value, float) else repr(value)
    fields = (x for x in dataclasses.fields(value) if x.name not in ("parent", "name"))
    given = ((x.name, own) for x in fields if (own := getattr(value, x.name)) != x.default)
    return f"{type(value).__name__}({', '.join(f'{x}={_describe(own)}' for x, own in given)})"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """The parts, the start and the stages of a fit. Print it, or edit it by `dataclasses.replace`.

    Attributes:
        start: labels the data.
        num_modules, segment_length: what the start is told. None leaves them to it.
        objects, effector: as for `fit`.
        skewed_columns: the start sees about their logarithm.
        idle_columns: the columns of pure noise, which the start and the modules do not see.
        components: nor do they see more than this many principal components; None sees columns.
        emission, feedback, module_cell, own_cells, noise, reset, gate, transitions, context: as in
            `Config`.
        pseudo_frames: modules are first regressed on the labels, each with up to so many frames of
            the fit to all frames. None leaves their weights random.
        tempering: as in `FittedModel`.
        stages: train the model, in turn.
        held_out: the share of the episodes that they never see, to calibrate novelty on, if that
            makes 20 or more.
        seed: as for `fit`.
        reasons: for each choice, its value and why it was made.
    """

    start: Start
    num_modules: int | None = None
    segment_length: float | None = None
    objects: Any = None
    effector: Any = None
    skewed_columns: tuple[int, ...] = ()
    idle_columns: tuple[int, ...] = ()
    components: int | None = None
    emission: Any
    feedback: int = 1
    module_cell: nn.RNNCellBase = Linear()  # noqa: RUF009
    own_cells: bool = True
    noise: str = "module_diagonal"
    reset: bool = False
    gate: Gate | None = None
    transitions: str = "learned"
    context: bool = False
    pseudo_frames: float | None = None
    tempering: float = 1.0
    stages: tuple[Stage, ...] = ()
    held_out: float = 0.0
    seed: int = 0
    reasons: dict[str, tuple[Any, str]] = dataclasses.field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        shared = (set(Options._fields) & set(vars(self))) - {"emission", "transitions"}
        checked = check_options(Options(**{name: getattr(self, name) for name in shared}))
        vars(self).update({name: getattr(checked, name) for name in shared}, stages=(*self.stages,))

    def choose(self, reason: str, **choices: Any) -> "Plan":
        """Returns the plan with these `choices`, made for that `reason`."""
        reasons = self.reasons | {name: (value, reason) for name, value in choices.items()}
        return dataclasses.replace(self, **choices, reasons=reasons)

    def replace_options(self, options: Options) -> Options:
        """Returns the options that the data are read under. `options` must all be the defaults."""
        for name, default in Options._field_defaults.items():
            if getattr(options, name) not in (default, getattr(self, name, default)):
                raise ValueError(f"With a `plan`, `{name}` would have no effect. Edit the plan.")
        names = "num_modules", "objects", "effector", "emission", "seed"
        shared = {name: getattr(self, name) for name in names}
        return Options(**shared, demonstrations=isinstance(self.gate, Ending))

    def __str__(self) -> str:
        lines, said = [], ""
        for name, value in vars(self).items():
            chosen, reason = self.reasons.get(name, (value, ""))
            if name != "reasons" and (name in self.reasons or value != getattr(Plan, name, None)):
                parts = [_describe(x) for x in value] if name == "stages" else []
                reason = "Edited." if chosen != value else reason
                notes, said = (*parts, "Likewise." if reason and reason == said else reason), reason
                lines += [f"{name}: {len(parts) if parts else _describe(value)}"]
                lines += [textwrap.indent(textwrap.fill(x, 96), "    ") for x in notes if x]
        return "\n".join(lines)

    def project(self, data: Data) -> Projection:
        """Returns the directions of y that the start and the modules see."""
        return find_projection(data.episodes, self.idle_columns, self.components)

    def search(self, data: Data, label: str | None = None, frozen: int = 0) -> Found:
        """Runs the start. The same plan and data always give the same."""
        data = data._replace(episodes=unskew(data.episodes, self.skewed_columns))
        episodes = self.project(data).apply(data.episodes)
        given = episodes, data.known, data.blank.config.emission, self.num_modules
        label = label and f"{label} (start)"
        brief = Brief(*given, self.segment_length, frozen, label, data.blank.scene)
        return self.start.find(np.random.default_rng(self.seed), brief)

    def begin(self, data: Data, found: Found) -> "Beginning":
        """Returns the model that the stages start from, for what the start has `found`."""
        regressed = self.pseudo_frames is not None and found.path is not None
        # A gate that knows only durations could not keep a spare module out of use.
        number = None if self.transitions == "durations" or self.objects else self.num_modules
        fields = "emission", "feedback", "module_cell", "own_cells", "noise", "reset", "gate"
        config = dataclasses.replace(
            data.blank.config,
            num_modules=(number := number or found.number),
            # At a smaller gain its memory fades, and it may never learn to count a duration.
            gate_cell=Elman(number + 16 if regressed else 32, init_scale=1.0),
            own_readouts=self.noise != "diagonal" or self.reset,
            transitions=self.transitions,
            context=self.context,
            init_scale=0.01 if self.noise != "diagonal" else 0.3,
            **{name: getattr(self, name) for name in fields},
        )
        path, first = np.full(len(data.known), -1), data.episodes.first
        length, params, baselines = self.segment_length or FittedModel.segment_length, None, None
        if found.path is not None:
            path, length = found.path, mean_segment(found.path, first)
            given = data.episodes, found, self.emission
            labelled = Labelled(*given, self.project(data), most=_MOST_REGRESSED)
            full, prior = self.noise == "module_full", self.pseudo_frames or 10.0
            design = Design(self.emission, self.feedback, self.module_cell, full, prior)
            baselines = labelled.fit_baselines(design)
            if regressed and config.module_noise:
                params = embed(self.seed, config, labelled.fit_chain(design))
        if self.context:
            if params is None or params["modules"]["context"]["bias"].size > found.number:
                raise ValueError("`context` needs regressed modules, and labels for them all.")
            params["modules"]["context"] = fit_context(labelled.features, labelled.weights)
        used = range(number) if found.path is None or self.objects else np.unique(path).tolist()
        choices = {"start": name_of(self.start, PARTS["start"][1]), **(found.notes or {})} | {
            "segment_length": round(length, 1),
            "unused_modules": sorted(set(range(number)) - set(used)),
        }
        model = dataclasses.replace(
            data.blank,
            config=config,
            params=params or draw_params(self.seed, config),
            tempering=self.tempering,
            segment_length=length,
            choices=choices,
            baselines=baselines,
        )
        return Beginning(model, path.astype("i4"), found.probabilities is None, params is not None)


class Beginning(NamedTuple):
    """Where training begins, for S rows of data.

    Attributes:
        model: with the parameters to start from.
        labels: [S + R] each step's module, or -1.
        certain: as in `Job`.
        regressed: whether the modules were fitted to the labels already.
        replay: R more rows to train on, whose labels count as anchors; or None.
    """

    model: FittedModel
    labels: np.ndarray
    certain: bool
    regressed: bool
    replay: Episodes | None = None


def join_replay(data: Data, replay: Episodes | None, labels: np.ndarray) -> Data:
    """Returns `data` followed by the R rows of `replay`, with the last R of `labels` as anchors."""
    if replay is None:
        return data
    later = replay._replace(starts=replay.starts + len(data.known))
    episodes = Episodes(*map(np.concatenate, zip(data.episodes, later, strict=True)))
    return data._replace(episodes=episodes, known=np.append(data.known, labels[-len(replay.ys) :]))


def train_model(
    plan: Plan, data: Data, begun: Beginning, folder: Any, label: str | None, frozen: int = 0
) -> FittedModel:
    """Runs the stages of `plan`, and calibrates the result."""
    model, count = begun.model, len(data.episodes.lengths)
    most = min(int(plan.held_out * count), MOST_EPISODES)
    free = np.flatnonzero(np.maximum.reduceat(data.known, data.episodes.starts) < 0)
    spared = np.random.default_rng(plan.seed).permutation(free)[:most]
    _, _, episodes, known, _ = join_replay(data, begun.replay, begun.labels)
    held_out = np.isin(range(len(episodes.lengths)), spared) & (len(spared) >= _FEWEST_HELD_OUT)
    training = episodes.select(~held_out)
    familiar = episodes.select(held_out if held_out.any() else slice(count))
    for number, stage in enumerate(plan.stages, start=1):
        place = folder and Path(folder, f"stage{number}")
        name = label and f"{label} (stage {number} of {len(plan.stages)})"
        job = Job(training, known, begun.labels, begun.certain, plan.seed, place, name, frozen)
        model = stage.run(model, job)
    config = model.config
    emissions = dict.fromkeys(name_of(x, PARTS["emission"][1]) for x in config.emissions)
    choices = {
        "num_modules": config.num_modules,
        "emission": ", ".join(emissions),
        "gate": name_of(config.gate, PARTS["gate"][1]) if config.gate else "rnn",
        "module_cell": name_of(config.module_cell, CELLS | {"delay_line": DelayLine}),
        "feedback": int(config.feedback),
        **{name: getattr(config, name) for name in ("noise", "reset", "transitions")},
        "tempering": model.tempering,
    }
    model = dataclasses.replace(model, choices=choices | model.choices | choices)
    return add_reference(model, familiar, plan.seed)
