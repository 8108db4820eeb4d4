"""The command `launch`: joins the processes of a job, and then runs a program in each."""

import ipaddress
import os
import runpy
import socket
import sys
import traceback
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path


def _listening_address(coordinator: str) -> str | None:
    """Returns the numeric form of `coordinator` if it is this host's, and else None."""
    host, _, port = coordinator.rpartition(":")
    try:
        places = socket.getaddrinfo(host := host.strip("[]"), None, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        raise ValueError(f"--coordinator names {host!r}: {error.strerror}.") from None
    # Many systems give their own name a loopback address too, which no other host can reach.
    for family, *_, place in sorted(
        places, key=lambda x: ipaddress.ip_address(x[4][0]).is_loopback
    ):
        try:
            with socket.socket(family) as probe:
                probe.bind(place)
        except OSError:
            continue
        if ipaddress.ip_address(own := place[0]).is_loopback and host not in (own, "localhost"):
            advice = "If other hosts are to join, give --coordinator an address that they reach"
            print(f"compsmc: warning: here {host} is {own}. {advice}.", file=sys.stderr)
        return f"[{own}]:{port}" if family == socket.AF_INET6 else f"{own}:{port}"
    print(f"compsmc: warning: {host} is not this host, so all interfaces listen.", file=sys.stderr)
    return None


def join(arguments: Namespace) -> None:
    """Calls `jax.distributed.initialize`, which finds what is not given from the cluster."""
    import jax

    address, count, rank = given = arguments.coordinator, arguments.processes, arguments.rank
    if None in given and any(value is not None for value in given):
        raise ValueError("Give all of --coordinator, --processes and --rank, or none of them.")
    if address is not None and not 0 <= rank < count:
        raise ValueError(f"--rank must be from 0 to {count - 1}, not {rank}.")
    if address is not None and not address.rpartition(":")[2].isdecimal():
        raise ValueError(f"--coordinator must be HOST:PORT, not {address!r}.")
    # JAX would listen on every interface, and the port has no authentication.
    bound = _listening_address(address) if rank == 0 else None
    try:
        jax.distributed.initialize(address, count, rank, coordinator_bind_address=bound)
    except ValueError as error:
        raise ValueError(
            f"This is no cluster that JAX knows ({error}). Give --coordinator, --processes and "
            "--rank."
        ) from error


def run(program: list[str], command: Callable[[list[str]], int]) -> int:
    """Runs a script as `python` would, or else `command`. A failure ends the process at once."""
    try:
        if not program[0].endswith(".py"):
            sys.exit(command(program))
        sys.argv = program
        sys.path.insert(0, str(Path(program[0]).resolve().parent))
        runpy.run_path(program[0], run_name="__main__")
        return 0
    except SystemExit as end:
        if not end.code:
            return 0
        status = end.code
    except Exception:
        status = traceback.format_exc()
    if not isinstance(status, int):
        print(status, file=sys.stderr)
    sys.stdout.flush()
    # An orderly exit would wait minutes for processes that are dead, or waiting for this one.
    os._exit(status if isinstance(status, int) else 1)
