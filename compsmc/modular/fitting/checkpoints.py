"""Keeps where training began with the stages' checkpoints, so that a resumed fit does not search.

The search's result depends on rounding. With it on disk, a run also goes on on another machine.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compsmc.data.episodes import Episodes
from compsmc.modular import storage
from compsmc.modular.fitted import FittedModel
from compsmc.modular.fitting import migration
from compsmc.modular.fitting.options import Options
from compsmc.modular.fitting.plan import Beginning, Plan
from compsmc.modular.fitting.preparation import Data
from compsmc.modular.fitting.schedules import choose_stages
from compsmc.modular.starts import Scratch
from compsmc.training.checkpoints import check_run, described, fingerprint
from compsmc.training.files import from_leader, read_arrays, write_arrays

FORMAT_VERSION = 2
_FOUND = "found/"


def _spell(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_spell, value))
    is_part = dataclasses.is_dataclass(value)
    return type(value).__name__ + described(value) if is_part else str(value)


def _digest(settings: dict[str, Any], arrays: Any) -> str:
    """Settings that are None are passed over, so a later release can add one."""
    given = (f"{name}={_spell(x)}" for name, x in sorted(settings.items()) if x is not None)
    return fingerprint(", ".join(given), arrays)


def remember_beginning(
    search: Callable[[], tuple[Plan, Beginning]],
    folder: Any,
    data: Data,
    options: Options,
    plan: Plan | None,
    grown: FittedModel | None = None,
) -> tuple[Plan, Beginning]:
    """Returns what `search` finds, or found before for the same arguments.

    `plan` is the user's, if any, and `grown` the model that `grow` was given.
    """
    if folder is None:
        return search()
    path, config = Path(folder, "beginning.safetensors"), data.blank.config
    settings = options._asdict()
    settings |= {"emission": config.emission, "grown": grown and described(config)}
    settings["plan"] = plan and dataclasses.replace(plan, reasons={})
    arrays = (grown.params, data.episodes) if grown else (data.episodes, data.known)
    if not from_leader(path):
        chosen, begun = search()
        stored, record = storage.pack(begun.model)
        found = {"labels": begun.labels, **(begun.replay._asdict() if begun.replay else {})}
        record |= {"format_version": FORMAT_VERSION, "kind": "beginning"}
        record |= {"certain": begun.certain, "regressed": begun.regressed}
        record["run"] = _digest(settings, arrays)
        write_arrays(path, stored | {_FOUND + name: x for name, x in found.items()}, record)
        return chosen, begun

    stored, record = read_arrays(path)
    older = record.get("format_version") == 1
    settings = migration.restore_defaults(settings, data) if older else settings
    check_run(path.parent, record, _digest(settings, arrays), FORMAT_VERSION)
    if "config" not in record:  # version 1 made this file before its search, too
        return search()
    found = {x.removeprefix(_FOUND): stored.pop(x) for x in list(stored) if x.startswith(_FOUND)}
    asked = plan or options
    own = *storage.own_parts(data.blank), asked.gate, asked.module_cell
    model = storage.unpack(stored, record, own)
    if older:
        begun = migration.resume_version_1(path.parent, model, found, data)
    else:
        replay = Episodes(*map(found.get, Episodes._fields)) if "ys" in found else None
        begun = Beginning(model, found["labels"], record["certain"], record["regressed"], replay)
    rest = Plan(start=Scratch(), emission=config.emission, seed=options.seed)
    return plan or choose_stages(rest, data, begun, options), begun
