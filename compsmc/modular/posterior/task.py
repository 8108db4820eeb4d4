"""A task: a sequence of a model's modules, with no timing, and any shown paths."""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from compsmc.data.arguments import whole_number
from compsmc.modular.fitted import FittedModel, get_scalings
from compsmc.modular.model.config import MAX_MODULES
from compsmc.modular.model.progress import Progress

_SEGMENTS_A_LIMIT = 10


@dataclasses.dataclass(frozen=True)
class Track:
    """R steps of a demonstration, to be followed in the frame of an object.

    Attributes:
        places: [R, E] the effector's, less the object's.
        actions: [R, D] in the data's units.
        blend: [R, E] from 0 to 1, how far a run has gone over from where it began to this path.
        held: whether the effector moves the object, whose frame then stays where it was.
    """

    places: Any
    actions: Any
    blend: Any
    held: bool = False

    def __post_init__(self) -> None:
        for name in ("places", "actions", "blend"):  # as tuples, which compare and hash
            vars(self)[name] = tuple(map(tuple, np.array(vars(self)[name], float).tolist()))
        if not len(self.places) == len(self.actions) == len(self.blend) > 1:
            raise ValueError("A track needs two steps or more, each with a place and an action.")


@dataclasses.dataclass(frozen=True)
class Task:
    """Modules to run in turn, each until its own end. `Task([2, 0])` makes one by hand.

    A slice, `+` and `edited` give new tasks. `compsmc.save` and `compsmc.load` store one.

    Attributes:
        modules: their numbers. With objects, each is `skill * num_objects + object`.
        probability: that the demonstrations show just this sequence; None unless it was inferred,
            or if it has tracks.
        alternatives: the next likeliest tasks, in order.
        unexplained: each stretch of the demonstrations that no module explains: the
            demonstration's number, the first step, and the step after the last.
        digests: of the weights of each of the model's modules. They tell another model from it.
        num_objects: the model's.
        tracks: for each step, the shown path that is followed in place of its skill, or None.
    """

    modules: tuple[int, ...]
    probability: float | None = None
    alternatives: tuple["Task", ...] = dataclasses.field(default=(), repr=False)
    unexplained: tuple[tuple[int, int, int], ...] = ()
    digests: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    num_objects: int = dataclasses.field(default=0, repr=False)
    tracks: tuple[Track | None, ...] = dataclasses.field(default=(), repr=False)

    def __post_init__(self) -> None:
        if np.ndim(self.modules) != 1 or not len(self.modules):
            raise ValueError(f"A task is a sequence of one or more modules, not {self.modules!r}.")
        most = (len(self.digests) or MAX_MODULES) - 1
        modules = [whole_number(f"modules[{i}]", x, 0, most) for i, x in enumerate(self.modules)]
        if len(tracks := self.tracks or [None] * len(modules)) != len(modules):
            raise ValueError(f"The task has {len(modules)} steps, but {len(tracks)} tracks.")
        vars(self).update(modules=tuple(modules), tracks=tuple(tracks))

    @property
    def skills(self) -> tuple[int, ...]:
        """Each step's skill. Without objects, that is its module."""
        return tuple(x // (self.num_objects or 1) for x in self.modules)

    @property
    def objects(self) -> tuple[int, ...]:
        """Each step's object, by its place in `fit`'s `objects`; or nothing without those."""
        return tuple(x % self.num_objects for x in self.modules if self.num_objects)

    def __str__(self) -> str:
        notes = [] if self.probability is None else [f"probability {self.probability:.3g}"]
        notes += [f"demonstration {i} is unexplained at {a}:{b}" for i, a, b in self.unexplained]
        note = f"({'; '.join(notes)})" * bool(notes)
        if not self.num_objects and not any(self.tracks):
            return f"{' -> '.join(map(str, self.modules))} {note}".strip()
        lines = (
            f"{place}: skill {skill}"
            + (f" on object {self.objects[place]}" if self.num_objects else "")
            + (f", along the shown path of {len(track.places)} steps" if track else "")
            for place, (skill, track) in enumerate(zip(self.skills, self.tracks, strict=True))
        )
        return "\n".join([*lines, note]).strip()

    def __len__(self) -> int:
        return len(self.modules)

    def __iter__(self) -> Iterator[int]:
        return iter(self.modules)

    def __getitem__(self, place: int | slice) -> Any:
        if not isinstance(place, slice):
            return self.modules[place]
        return dataclasses.replace(self.edited(self.modules[place]), tracks=self.tracks[place])

    def __add__(self, other: "Task | Sequence[int]") -> "Task":
        other = other if isinstance(other, Task) else Task(tuple(other))
        if any(ours != theirs for ours, theirs in zip(self.digests, other.digests, strict=False)):
            raise ValueError("These tasks are from different models, so they cannot be joined.")
        both = max(self, other, key=lambda x: len(x.digests)).edited(self.modules + other.modules)
        return dataclasses.replace(both, tracks=self.tracks + other.tracks)

    def edited(
        self, modules: Sequence[int] | None = None, *, objects: Sequence[int] | None = None
    ) -> "Task":
        """Returns the task of these `modules`, or of the same steps on other `objects`.

        A step that has a track keeps it while its module is kept, or only its object is changed.
        """
        if objects is None:
            modules = self.modules if modules is None else modules
            steps = list(zip(self.modules, self.tracks, strict=True))
            turns = {x: itertools.cycle([y for own, y in steps if own == x]) for x in self.modules}
            tracks = tuple(next(turns[x]) if x in self.modules else None for x in modules)
        elif modules is not None or len(objects) != len(self.objects) or not self.num_objects:
            raise ValueError(
                "`objects` needs one for each step, objects in the model, no `modules`."
            )
        else:
            count, tracks = self.num_objects, self.tracks
            chosen = (whole_number(f"objects[{i}]", x, 0, count - 1) for i, x in enumerate(objects))
            modules = [skill * count + x for skill, x in zip(self.skills, chosen, strict=True)]
        return Task(tuple(modules), None, (), (), self.digests, self.num_objects, tracks)


def digest_modules(model: FittedModel) -> tuple[str, ...]:
    """Returns one for each module. `grow` changes none of them."""
    modules = model.params["modules"]
    leaves = jax.tree.leaves([modules["cell"], modules.get("direct")])
    own = [np.asarray(x, np.float32) for x in leaves]
    return tuple(
        hashlib.sha256(b"".join((x[module] + 0).tobytes() for x in own)).hexdigest()[:12]
        for module in range(model.config.num_modules)
    )


def begin_tasks(model: FittedModel, tasks: Sequence[Any]) -> Progress:
    """Returns [B, ...] the progress before the first step, if `tasks` [B] are for this `model`."""
    get_scalings(model)
    ours, tasks = digest_modules(model), [x if isinstance(x, Task) else Task(x) for x in tasks]
    modules = np.full((len(tasks), max(map(len, tasks)) + 1), -1, np.int32)
    for row, task in zip(modules, tasks, strict=True):
        if task.digests and any(task.digests[i : i + 1] != ours[i : i + 1] for i in task):
            raise ValueError(
                f"The task {task} is from another model, whose modules are not this one's. Infer "
                "it again with this model."
            )
        if max(task) >= len(ours):
            raise ValueError(
                f"The task has module {max(task)}, and the model 0 to {len(ours) - 1}."
            )
        row[: len(task)] = task.modules
    zeros = np.zeros(len(tasks), np.int32)
    return Progress(modules, zeros - 1, zeros, np.float32(zeros))  # type: ignore[arg-type]


def holds_several(task: Any) -> bool:
    """Whether the argument `task` is a list of tasks, and not one."""
    return not isinstance(task, Task) and np.iterable(task) and any(map(np.iterable, task))


def limit_steps(model: FittedModel) -> int:
    """Returns the steps after which a module is taken never to end."""
    return round(_SEGMENTS_A_LIMIT * model.segment_length)


def pack(task: Task) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Returns the arrays, of which there are none, and the record of a task's file."""
    return {}, {"task": dataclasses.asdict(task)}


def unpack(arrays: dict[str, np.ndarray], record: dict[str, Any]) -> Task:
    """Undoes `pack`."""
    fields = record["task"]
    others = tuple(unpack(arrays, {"task": other}) for other in fields["alternatives"])
    stretches = tuple((index, first, stop) for index, first, stop in fields["unexplained"])
    tracks = tuple(x and Track(**x) for x in fields.get("tracks", ()))
    of_model = tuple(fields["digests"]), fields.get("num_objects", 0)
    return Task(fields["modules"], fields["probability"], others, stretches, *of_model, tracks)
