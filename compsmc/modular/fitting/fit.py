"""`fit`: checks its arguments, chooses the parts, finds a start, and trains from it."""

import dataclasses
import functools
import math
import numbers
import os
import sys
import warnings
from typing import Any

import flax.linen as nn
import numpy as np

from compsmc.data.annotations import anchor_rows
from compsmc.data.arguments import checked_seed, checked_tempering, one_of, whole_number
from compsmc.data.columns import warn_of_idle_columns
from compsmc.data.episodes import gather
from compsmc.data.frames import as_recordings
from compsmc.data.recordings import Recordings
from compsmc.data.symbols import coded
from compsmc.modular import scaling
from compsmc.modular.fitted import FittedModel, Taken, check_values, scaled
from compsmc.modular.fitting import cloning, handover, parts, pieces, stages
from compsmc.modular.fitting.parts import Options, name_of, part
from compsmc.modular.fitting.resuming import Beginning, remembered
from compsmc.modular.fitting.segments import labelled_length, paced, with_segments
from compsmc.modular.fitting.starts import STARTS, Start
from compsmc.modular.fitting.starts.base import Brief
from compsmc.modular.model.cells import CELLS, FeedForward, Linear
from compsmc.modular.model.config import MAX_FEEDBACK, MAX_MODULES, Config
from compsmc.modular.model.embedding import embed
from compsmc.modular.model.emissions import EMISSIONS
from compsmc.modular.model.emissions.categorical import Categorical
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.model.gates import GATES, Gate
from compsmc.modular.model.network import seeded
from compsmc.training.compiling import make_room


def with_choices(model: FittedModel) -> FittedModel:
    """Returns `model` with its parts and its tempering at the head of its `choices`."""
    config = model.config
    head = {
        "num_modules": config.num_modules,
        "emission": ", ".join(dict.fromkeys(name_of(x, EMISSIONS) for x in config.emissions)),
        "gate": name_of(config.gate, GATES) if config.gate else "rnn",
        "module_cell": name_of(config.module_cell, CELLS),
        "feedback": int(config.feedback),
        **{name: getattr(config, name) for name in ("noise", "reset", "transitions")},
        "tempering": model.tempering,
    }
    return dataclasses.replace(model, choices=head | model.choices | head)


def _told(model: FittedModel, progress: bool) -> FittedModel:
    """Completes `model.choices`, and says them."""
    model = with_choices(model)
    choices = model.choices
    if progress:
        print("fit chose", ", ".join(f"{k}={v!r}" for k, v in choices.items()), file=sys.stderr)
    if unused := choices["unused_modules"]:
        warnings.warn(
            f"The fit has no use for {len(unused)} of the {model.config.num_modules} modules. "
            f"These are never used: {', '.join(map(str, unused))}.",
            RuntimeWarning,
            stacklevel=3,
        )
    return model


def blank_model(
    ys: Any, inputs: Any, lengths: Any, groups: Any, emission: Any
) -> tuple[FittedModel, Taken, list[str] | None]:
    """Returns a model with only its emissions, scalings and layout; its data; and their groups."""
    column, texts = groups if isinstance(groups, str) else None, parts.symbol_columns(emission)
    options: Any = {"symbols": texts, "groups": column, "emission": emission}
    if lengths is None and (framed := as_recordings(ys, inputs, **options)):
        ys, inputs, groups = framed, None, None if column else groups
    groups = ys.groups if groups is None and isinstance(ys, Recordings) else groups
    layout = ys.layout if isinstance(ys, Recordings) else None
    names = layout.columns if layout else None
    asked = functools.cache(lambda count: parts.emissions_asked(emission, count, names))
    numbers, symbols = coded(ys, lambda place, count: isinstance(asked(count)[place], Categorical))
    given = gather(numbers, inputs, lengths)
    if np.isnan(given.ys).all():
        raise ValueError("`ys` is empty of observations: every value is NaN.")
    size = given.ys.shape[1]
    for name, vocabulary in layout.symbols if layout else ():
        if names and name in names:
            symbols[place := names.index(name)] = vocabulary
            if not isinstance(asked(size)[place], Categorical):
                raise ValueError(
                    f"Column {name!r} holds symbols, so it needs emission='categorical'."
                )
    config = Config(
        num_modules=1,
        output_size=size,
        input_size=given.inputs.shape[1],
        emission=parts.adapted(asked(size), given.ys, symbols),
    )
    check_values(config.emissions, given, ys)
    standardised = np.array([x.standardised for x in config.emissions])
    usual = scaling.of_outputs(given.ys, standardised)
    if groups is not None:
        groups = scaling.group_names(groups, len(given.lengths))
        usual = scaling.within_groups(given, groups, standardised)
    model = FittedModel(config, {}, usual, scaling.of_inputs(given.inputs), layout=layout)
    return model, scaled(model, given, groups), groups


def _search(rng: np.random.Generator, brief: Brief, options: Options) -> Beginning:
    brief, start, own = parts.choose(rng, brief, options)
    found = handover.completed(rng, brief, start.find(rng, brief), own)
    config = parts.architecture(brief, options, found, own)
    factor = found.chain.family.tempering if found.chain else brief.tempering or 1.0
    used = found.chain.family.path(found.chain.best) if found.chain and own else range(found.number)
    choices = {"start": name_of(start, STARTS), **(found.notes or {})} | {
        "segment_length": brief.segment_length,
        "training_tempering": factor,
        "unused_modules": sorted(set(range(config.num_modules)) - set(map(int, used))),
    }
    model = FittedModel(config, seeded(brief.seed, config), tempering=factor, choices=choices)
    into = functools.partial(embed, brief.seed, config)
    return handover.beginning(rng, model, brief, found, into, options.num_steps)


def fit(
    ys: Any,
    *,
    inputs: Any = None,
    lengths: Any = None,
    groups: Any = None,
    num_modules: int | None,
    segment_length: float = 10,
    demonstrations: bool = False,
    emission: Any = None,
    gate: str | Gate | None = None,
    module_cell: str | nn.RNNCellBase | None = None,
    feedback: int | None = None,
    start: str | Start | None = None,
    noise: str | None = None,
    tempering: float | None = None,
    restarts: int | None = None,
    anchors: Any = None,
    reset: bool | None = None,
    transitions: str | None = None,
    method: str = "expand",
    seed: int = 0,
    num_steps: int = 3000,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> FittedModel:
    """Learns modules, and the gate that joins them, from unlabelled episodes.

    Where an option is None, `fit` picks it from the data. The result's `choices` say what it took.

    Args:
        ys: `Recordings`, DataFrames, a list of [T, D] arrays, or one [B, T, D] array; NaN where
            unobserved.
        inputs: laid out as `ys`, with no NaN inside an episode; or None.
        lengths: [B] the number of real steps of each episode, if they are padded.
        groups: [B] each episode's animal or session. Each group gets its own offset and scale.
            `Recordings` may bring their own, and a DataFrame's column may be named.
        num_modules: how many modules to learn, of which any that would be twins stay unused; or
            None to find out, up to 32.
        segment_length: a rough idea of how many steps a module lasts.
        demonstrations: whether `ys` are actions and `inputs` states. Modules are then skills that
            each run until their own end, for `infer_task` and `perform`. The emission is by
            default Student-t, since a policy now and then errs by far more than its noise.
        emission: "gaussian", "student_t", "categorical", "bernoulli", "poisson" or an `Emission`;
            a list with one for each column; or a dictionary for some columns. None is Gaussian.
        gate: "markov", "segment", "attention", "rnn" or a `Gate`. For recordings and song, None
            takes the one of the first three that best predicts held-out stretches.
        module_cell: "linear", or a Flax recurrent cell.
        feedback: how many past outputs the modules see, from 0 to 16.
        start: "ar_hmm", "labels", "motifs", "effects", "scratch" for random weights, or a `Start`.
        noise: for Gaussian or Student-t outputs. "module_full" or "module_diagonal", a covariance
            for each module, suits long episodes; "diagonal", one for all, suits short ones.
        tempering: the factor on the log-density of y under which labels are found, above 0 and at
            most 1. By default it follows from `segment_length`.
        restarts: how many times to search for the modules afresh.
        anchors: a [T] array for each episode, or None for one without: a module's number or a name
            where a step's module is known, and -1 or "" elsewhere. Whole episodes of them, with 20
            segments or more, also settle `segment_length`.
        reset: True for modules that start afresh at a switch and play out a sequence of their own,
            as motor skills do. False for modules that act on the previous y.
        transitions: "learned" or "durations", as in `modular.Config`. None chooses "durations" if
            nothing in many short episodes predicts which module comes next in a new task.
        method: the filter in training: "expand", or the paper's "guided".
        seed: the same seed and data give the same model.
        num_steps: the budget of optimiser steps.
        checkpoint_dir: a folder for checkpoints. After an interruption the same call goes on from
            there, and ends with the same model.
        progress: whether to show progress bars, and the choices.

    Raises:
        TrainingDiverged: if the loss stops being finite. Its `last_good` is a usable model.
    """
    seed, num_steps = checked_seed(seed), whole_number("num_steps", num_steps, least=2)
    if num_modules is not None:
        num_modules = whole_number("num_modules", num_modules, most=MAX_MODULES)
    if not isinstance(segment_length, numbers.Real) or not 1 <= float(segment_length) < math.inf:
        raise ValueError(f"`segment_length` must be at least 1 step, not {segment_length!r}.")
    one_of("noise", noise, ("module_full", "module_diagonal", "diagonal", None))
    one_of("reset", reset, (True, False, None))
    one_of("transitions", transitions, ("learned", "durations", None))
    one_of("method", method, ("expand", "guided"))
    tempering = None if tempering is None else checked_tempering(tempering)
    restarts = None if restarts is None else whole_number("restarts", restarts, most=1000)
    if feedback is not None:
        feedback = whole_number(
            "feedback", +feedback if isinstance(feedback, bool) else feedback, 0, MAX_FEEDBACK
        )
    free = gate is None and transitions is None
    gate = part("gate", gate, Gate, {"rnn": lambda: None} | GATES)
    if gate and transitions:
        raise ValueError("`transitions` goes only with gate='rnn'.")
    options = Options(
        *(num_modules, float(segment_length), noise, tempering, restarts, reset, transitions),
        *(method, seed, num_steps, feedback, gate),
        part(
            "module_cell",
            module_cell,
            nn.RNNCellBase,
            {"linear": Linear, "feed_forward": FeedForward},
        ),
        part("start", start, Start, STARTS),
    )
    one_of("demonstrations", demonstrations, (True, False))
    make_room()
    emission = "student_t" if demonstrations and emission is None else emission
    blank, (given, episodes, _, known_groups), _ = blank_model(
        ys, inputs, lengths, groups, emission
    )
    if demonstrations:
        options = cloning.with_parts(options, blank.config)
    if options.gate or free:
        rivals = GATES["segment"](), GATES["attention"]()
        options = options._replace(gates=(options.gate,) if options.gate else rivals)
    known, module_names = anchor_rows(anchors, episodes.lengths, num_modules or MAX_MODULES)
    if num_modules is None and known.min() >= 0:
        options = options._replace(num_modules=(num_modules := int(known.max()) + 1))
    warn_of_idle_columns(given.ys, names := blank.layout and blank.layout.columns)
    if emission is None:
        parts.suggest_emission(given.ys, names)

    rng, label, law = (
        np.random.default_rng(seed),
        "fit" if progress else None,
        blank.config.emission,
    )
    length = labelled_length(known, episodes) or options.segment_length
    cut = pieces.split(rng, episodes, length, known)
    brief = Brief(
        *(episodes, known, pieces.as_steps(cut.training, known), law, num_modules),
        *(
            length,
            feedback,
            reset,
            {"module_full": True, "module_diagonal": False}.get(options.noise or ""),
        ),
        *(options.tempering, restarts, seed, label and f"{label} (start)"),
    )
    settings = options._asdict() | {"emission": None if law == Gaussian() else law, "gates": None}
    own = *blank.config.emissions, options.gate, options.module_cell
    search = functools.partial(_search, rng, brief, options)
    model, found = remembered(search, checkpoint_dir, settings, (episodes, known), own)
    model = dataclasses.replace(
        model,
        output_scaling=blank.output_scaling,
        input_scaling=blank.input_scaling,
        layout=blank.layout,
        module_names=module_names,
        groups=known_groups,
    )
    run = stages.Run(episodes, known, cut, seed, num_steps, checkpoint_dir, label, method)
    others = tuple(x for x in options.gates if x != model.config.gate)
    model = stages.learn(Beginning(model, found), run._replace(gates=others))
    if (known := found.get("known", known)).min() >= 0:
        return _told(with_segments(model, known, episodes), progress)
    fixed = options.tempering is not None or not model.config.module_noise
    return _told(paced(model, episodes, brief.segment_length, fixed, seed), progress)
