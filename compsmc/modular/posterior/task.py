"""A task: a sequence of a model's modules, with no timing."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from compsmc.data.arguments import whole_number
from compsmc.modular.fitted import FittedModel, scalings
from compsmc.modular.model.config import MAX_MODULES
from compsmc.modular.model.progress import Progress

_SEGMENTS_A_LIMIT, _USUAL_SEGMENT = 10, 10


@dataclasses.dataclass(frozen=True)
class Task:
    """Modules to run in turn, each until its own end. `Task([2, 0])` makes one by hand.

    A slice, `+` and `edited` give new tasks. `compsmc.save` and `compsmc.load` store one.

    Attributes:
        modules: their numbers.
        probability: that the demonstrations show just this sequence; None unless it was inferred.
        alternatives: the next likeliest tasks, in order.
        unexplained: each stretch of the demonstrations that no module explains: the
            demonstration's number, the first step, and the step after the last.
        digests: of the weights of each of the model's modules. They tell another model from it.
    """

    modules: tuple[int, ...]
    probability: float | None = None
    alternatives: tuple["Task", ...] = dataclasses.field(default=(), repr=False)
    unexplained: tuple[tuple[int, int, int], ...] = ()
    digests: tuple[str, ...] = dataclasses.field(default=(), repr=False)

    def __post_init__(self) -> None:
        if np.ndim(self.modules) != 1 or not len(self.modules):
            raise ValueError(f"A task is a sequence of one or more modules, not {self.modules!r}.")
        most = (len(self.digests) or MAX_MODULES) - 1
        modules = (whole_number(f"modules[{i}]", x, 0, most) for i, x in enumerate(self.modules))
        object.__setattr__(self, "modules", tuple(modules))

    def __str__(self) -> str:
        notes = [] if self.probability is None else [f"probability {self.probability:.3g}"]
        notes += [f"demonstration {i} is unexplained at {a}:{b}" for i, a, b in self.unexplained]
        return " -> ".join(map(str, self.modules)) + (f" ({'; '.join(notes)})" if notes else "")

    def __len__(self) -> int:
        return len(self.modules)

    def __iter__(self) -> Iterator[int]:
        return iter(self.modules)

    def __getitem__(self, place: int | slice) -> Any:
        return self.edited(self.modules[place]) if isinstance(place, slice) else self.modules[place]

    def __add__(self, other: "Task | Sequence[int]") -> "Task":
        other = other if isinstance(other, Task) else Task(tuple(other))
        if any(ours != theirs for ours, theirs in zip(self.digests, other.digests, strict=False)):
            raise ValueError("These tasks are from different models, so they cannot be joined.")
        return Task(self.modules + other.modules, digests=max(self.digests, other.digests, key=len))

    def edited(self, modules: Sequence[int]) -> "Task":
        """Returns the task of these `modules`, for the same model."""
        return Task(tuple(modules), digests=self.digests)


def digests(model: FittedModel) -> tuple[str, ...]:
    """Returns one for each module. `grow` changes none of them."""
    modules = model.params["modules"]
    own = [
        np.asarray(x, np.float32) for x in jax.tree.leaves([modules["cell"], modules.get("direct")])
    ]
    return tuple(
        hashlib.sha256(b"".join((x[module] + 0).tobytes() for x in own)).hexdigest()[:12]
        for module in range(model.config.num_modules)
    )


def begun(model: FittedModel, tasks: Sequence[Any]) -> Progress:
    """Returns [B, ...] the progress before the first step, if `tasks` [B] are for this `model`."""
    scalings(model)
    ours, tasks = digests(model), [x if isinstance(x, Task) else Task(x) for x in tasks]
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


def several(task: Any) -> bool:
    """Whether the argument `task` is a list of tasks, and not one."""
    return not isinstance(task, Task) and np.iterable(task) and any(map(np.iterable, task))


def usual_limit(model: FittedModel) -> int:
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
    return Task(
        fields["modules"], fields["probability"], others, stretches, tuple(fields["digests"])
    )
