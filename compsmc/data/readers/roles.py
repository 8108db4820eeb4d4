"""What a column's name says of it: that it may be a clock, or tell episodes apart."""

import re

from compsmc.data.readers.tables import Request
from compsmc.data.recordings import name_key

# In order of preference, as `name_key` gives them.
EPISODE_NAMES = ("episode", "seq id", "sequence", "recording", "session", "trial")
SECONDS = dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0) | {"min": 60.0, "h": 3600.0}
SECONDS |= {"ms": 1e-3, "msec": 1e-3, "milliseconds": 1e-3, "us": 1e-6, "μs": 1e-6, "ns": 1e-9}
_SUBJECT = (
    r"id|(subj(ect)?|participant|patient|person|user|individual|animal|mouse|rat|monkey|bird|fish"
    r"|fly|bee|worm)( ?(id|no|number|name))?"
)
_CLOCKS = (
    *("t", "frame idx", "frame", "tstep id", "step", "time", "timestamp"),
    r"(elapsed |unix |epoch |trial |recording )?(t|times?|time ?stamps?)|date ?time|date|seconds",
    r"frames?( ?(id|index|no|nr|num|number|#))?|fnum|time ?step|sample( ?(index|number|no))?",
    r"index|unnamed: 0.*",
)
_UNIT = re.compile(rf"(.+?)(?: ?[(\[](.*)[)\]]|[ /.]+({'|'.join(SECONDS)}|utc))")


def name_and_unit(name: str) -> tuple[str, str]:
    """Returns "time" and "ms" for `Time (ms)` or `time_ms`."""
    found = _UNIT.fullmatch(key := name_key(name))
    return (found[1], found[2] or found[3] or "") if found else (key, "s" * (key == "seconds"))


def clock_rank(name: str) -> int | None:
    """Returns a lower number for a likelier clock, or None for another name."""
    base, unit = name_and_unit(name)
    if name.strip()[:1] == "T" and base == "t" and unit not in SECONDS:
        return None if unit else len(_CLOCKS)  # as often a temperature
    if base == "step" and unit:
        return None
    return next((rank for rank, x in enumerate(_CLOCKS) if re.fullmatch(x, base)), None)


def may_be_measured(name: str) -> bool:
    """Whether a clock's name is also that of something that people measure."""
    return name.strip() == "T" or name_key(name) in ("step", "index", "sample", "frames", "times")


def counts(name: str) -> bool:
    """Whether a clock of this name counts frames, and so is never rounded."""
    return bool(re.search("frame|step|sample|fnum|index|unnamed", name_key(name)))


def is_index(name: str) -> bool:
    """Whether pandas or R would have saved the rows' names under this one."""
    return not name or name_key(name).startswith("unnamed: ")


def is_subject(name: str) -> bool:
    """Whether this is what people call a column of their subjects."""
    return bool(re.fullmatch(_SUBJECT, name_key(name)))


def asked_for(request: Request) -> set[str]:
    """Returns the `name_key` of each column that was named to tell rows apart, or as symbols."""
    coded = request.coded if isinstance(request.coded, tuple) else ()
    names = (request.labels, request.groups, request.time, *(request.episode or ()), *coded)
    return {name_key(name) for name in names if name} - {"none", "each"}


def holds_text(name: str, request: Request) -> bool:
    """Whether a column's cells must be kept as they were typed: `01` is not `1`, nor `NA` empty."""
    key = name_key(name)
    named = key in (*EPISODE_NAMES, "node", *asked_for(request) - {name_key(request.time or "")})
    every = request.coded is True and clock_rank(name) is None and name not in ("", request.time)
    return named or every or key.endswith("track") or is_subject(name)
