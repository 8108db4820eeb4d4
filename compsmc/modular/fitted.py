"""A trained model, and how a user's episodes reach it."""

import dataclasses
import warnings
from typing import Any, NamedTuple

import numpy as np

from compsmc.data.episodes import Episodes, episode_name, gather
from compsmc.data.frames import as_recordings
from compsmc.data.recordings import Layout, Recordings
from compsmc.data.sentinels import Sentinels
from compsmc.data.symbols import Symbols, coded, spell_integers
from compsmc.modular.adaptation import infer_scaling
from compsmc.modular.model.config import Config
from compsmc.modular.model.emissions import Emission
from compsmc.modular.model.records import Chain, Params
from compsmc.modular.model.scene import Scene
from compsmc.modular.model.servo import Servo
from compsmc.modular.scaling import Scaling, fit_group_scaling, group_rows, name_groups


@dataclasses.dataclass(frozen=True, eq=False)
class FittedModel:
    """What `fit` and `load` return. `FittedModel(config, params)` wraps parameters of your own.

    Attributes:
        config: the architecture.
        params: for the functions of `compsmc.modular`, which work in the model's units.
        output_scaling: of `ys`, or None for none.
        input_scaling: of `inputs`, or None for none.
        reference: [R, 3] how well familiar episodes are explained, from `calibrate`; or None.
        tempering: the factor on the log-density of y under which `infer` finds labels.
        layout: the names of the columns and how they were read, if they came from `read`.
        module_names: of the first modules, if anchors named them.
        choices: what `fit` picked and found.
        baselines: the "ar1" and "ar_hmm" that `score` shows beside the model, or None.
        groups: each known group's scaling of `ys`, if the model was fitted with groups.
        segment_length: how many steps a module usually lasts.
        sentinels: the values that stand for a missing one, or None.
        stillness: [K] how little the stillest 2**k familiar frames change, or None.
        scene: which inputs are objects, and which the effector.
        servo: steers the effector along a shown path; None if actions do not tell how it moves.
        tolerance: the nats by which a stretch must miss the modules, to count as unexplained.
    """

    config: Config
    params: Params = dataclasses.field(repr=False)
    output_scaling: Scaling | None = dataclasses.field(default=None, repr=False)
    input_scaling: Scaling | None = dataclasses.field(default=None, repr=False)
    reference: np.ndarray | None = dataclasses.field(default=None, repr=False)
    _: dataclasses.KW_ONLY
    tempering: float = 1.0
    layout: Layout | None = None
    module_names: tuple[str, ...] = ()
    choices: dict[str, Any] = dataclasses.field(default_factory=dict)
    baselines: dict[str, Chain] | None = dataclasses.field(default=None, repr=False)
    groups: dict[str, Scaling] = dataclasses.field(default_factory=dict, repr=False)
    segment_length: float = 10.0
    sentinels: Sentinels | None = dataclasses.field(default=None, repr=False)
    stillness: np.ndarray | None = dataclasses.field(default=None, repr=False)
    scene: Scene = dataclasses.field(default=Scene(), repr=False)
    servo: Servo | None = dataclasses.field(default=None, repr=False)
    tolerance: float = dataclasses.field(default=8.0, repr=False)


class Taken(NamedTuple):
    """B episodes, checked.

    Attributes:
        given: in the data's units, with symbols as codes.
        episodes: in the model's units.
        scalings: [B] from the one to the other.
        groups: the model's, and those that these episodes add.
        doubts: [B] for a new group of one behaviour, each module's probability [N]; else None.
    """

    given: Episodes
    episodes: Episodes
    scalings: list[Scaling]
    groups: dict[str, Scaling]
    doubts: list[Any]


def get_scalings(model: FittedModel) -> tuple[Scaling, Scaling]:
    """Returns the scalings of the outputs and the inputs."""
    if not isinstance(model, FittedModel):
        raise TypeError(f"`model` must come from `fit` or `load`, not be a {type(model).__name__}.")
    outputs, inputs = model.config.output_size, model.config.input_size
    return (
        model.output_scaling or Scaling(np.zeros(outputs), np.ones(outputs)),
        model.input_scaling or Scaling(np.zeros(inputs), np.ones(inputs)),
    )


def symbols_of(model: FittedModel) -> Symbols:
    """Returns the symbols of each column that holds text."""
    return {place: x.symbols for place, x in enumerate(model.config.emissions) if x.symbols}


def check_width(name: str, values: np.ndarray, wanted: int) -> None:
    """Checks that the argument `name` [S, columns] has the model's number of columns."""
    if (found := values.shape[-1]) != wanted:
        raise ValueError(
            f"`{name}` has {found or 'no'} columns, but the model takes {wanted or 'none'}."
        )


def check_values(emissions: tuple[Emission, ...], given: Episodes, ys: Any) -> None:
    """Checks that each column's emission can give its values. `ys` names the episodes."""
    for place, (emission, column) in enumerate(zip(emissions, given.ys.T, strict=True)):
        if (rows := np.flatnonzero(~np.isnan(column) & ~emission.allows(column))).size:
            index = np.searchsorted(given.starts, rows[0], "right") - 1
            name = repr(ys.layout.columns[place]) if isinstance(ys, Recordings) else place
            raise ValueError(
                f"{episode_name(ys, index)} is {column[rows[0]]:g} at step "
                f"{rows[0] - given.starts[index]}, column {name}, which {emission} cannot give."
            )


def hide_sentinels(sentinels: Sentinels | None, given: Episodes, ys: Any) -> Episodes:
    """Returns `given` with NaN for `sentinels`, and says where. `ys` names the episodes."""
    if sentinels is None or not (marked := sentinels.mark(given.ys)).any():
        return given
    rows, columns = np.nonzero(marked)
    index = np.searchsorted(given.starts, rows[0], "right") - 1
    name = repr(ys.layout.columns[columns[0]]) if isinstance(ys, Recordings) else columns[0]
    warnings.warn(
        f"{episode_name(ys, index)} is {given.ys[rows[0], columns[0]]:g} at step "
        f"{rows[0] - given.starts[index]}, column {name}, which is no measurement but a code or a "
        f"dropout. Such cells count as missing: {len(rows):,} in {len(set(rows)):,} frames.",
        RuntimeWarning,
        stacklevel=4,
    )
    return given._replace(ys=np.where(marked, np.nan, given.ys))


def scale_episodes(model: FittedModel, given: Episodes, groups: Any) -> Taken:
    """Takes `given` to the model's units. A group that the model does not know gets its own."""
    (usual, of_inputs), known, count = get_scalings(model), dict(model.groups), len(given.lengths)
    check_width("ys", given.ys, model.config.output_size)
    check_width("inputs", given.inputs, model.config.input_size)
    episodes = given._replace(ys=usual.apply(given.ys), inputs=of_inputs.apply(given.inputs))
    if groups is None:
        return Taken(given, episodes, [usual] * count, known, [None] * count)
    names, doubts = name_groups(groups, count), {}
    for name, rows in group_rows(given, names).items():
        known[name] = known.get(name) or fit_group_scaling(given.ys[rows], usual, model.config.real)
        episodes.ys[rows] = known[name].apply(given.ys[rows])
        if model.params and name not in model.groups:
            fixed = model.config, model.params, episodes.select(np.array(names) == name)
            others = list(model.groups.values()) or [usual]
            known[name], doubts[name] = infer_scaling(*fixed, known[name], others)
            episodes.ys[rows] = known[name].apply(given.ys[rows])
    return Taken(given, episodes, [known[x] for x in names], known, list(map(doubts.get, names)))


def match_episodes(model: FittedModel, ys: Any, inputs: Any, lengths: Any) -> tuple[Any, Episodes]:
    """Checks the user's episodes. Returns them as `ys`, in the model's order, and end to end."""
    get_scalings(model)
    if lengths is None and (framed := as_recordings(ys, inputs, layout=model.layout)):
        ys, inputs = framed, None
    if isinstance(ys, Recordings) and model.layout is not None:
        ys = ys.laid_out(model.layout)
    symbols = symbols_of(model)
    ys = spell_integers(ys, symbols)
    return ys, gather(coded(ys, lambda place, _: place in symbols, symbols)[0], inputs, lengths)


def check_groups(model: FittedModel, ys: Any, groups: Any) -> Any:
    """Returns the argument `groups`, or those of `ys`, if they are what the model calls for."""
    if groups is None and model.groups:
        groups = ys.groups if isinstance(ys, Recordings) else None
    if (groups is None) == bool(model.groups):
        wrong = "with `groups`, so pass a name an episode" if model.groups else "without `groups`"
        raise ValueError(f"The model was fitted {wrong}.")
    return groups


def take(
    model: FittedModel, ys: Any, inputs: Any = None, lengths: Any = None, groups: Any = None
) -> Taken:
    """Checks the arguments of `infer`, `score` and their like."""
    ys, given = match_episodes(model, ys, inputs, lengths)
    check_width("ys", given.ys, model.config.output_size)
    check_values(model.config.emissions, given, ys)
    given = hide_sentinels(model.sentinels, given, ys)
    return scale_episodes(model, given, check_groups(model, ys, groups))


def scaling_of(model: FittedModel, group: Any) -> Scaling:
    """Returns the scaling of a known `group`, or the usual one for None."""
    if group is not None and str(group) not in model.groups:
        raise ValueError(
            f"The model knows the groups {list(model.groups)}, not {group!r}. "
            "`compsmc.calibrate` adds a group from some of its episodes."
        )
    return get_scalings(model)[0] if group is None else model.groups[str(group)]
