"""Counts the steps that a program must take one after another on an accelerator.

Each costs a GPU at least one launch of a kernel, however little work it holds.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn


def _of_equation(equation: JaxprEqn) -> int:
    values = jax.tree.leaves(list(equation.params.values()))
    inner = [_of_program(x) for x in values if isinstance(x, Jaxpr | ClosedJaxpr)]
    match equation.primitive.name:
        case "scan":
            return equation.params["length"] * max(inner[0], 1)
        case "while":
            return max(sum(inner), 1)
        case "cond":  # of the branches for different platforms, the last is an accelerator's
            return inner[-1] if equation.params.get("branches_platforms") else max(inner)
    return sum(inner)


def _of_program(program: Jaxpr | ClosedJaxpr) -> int:
    return sum(_of_equation(equation) for equation in program.eqns)


def steps(job: Callable[[], Any]) -> int:
    """Returns how often `job` goes round its innermost loops. It is traced, and not run.

    A loop whose length is known only when it runs counts as one trip.
    """
    return _of_program(jax.make_jaxpr(job)().jaxpr)
