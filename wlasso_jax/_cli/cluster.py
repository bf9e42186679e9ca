"""The devices that the command runs on, and its place among the processes of a cluster job."""

import os
import sys
from typing import NoReturn

import jax

from wlasso_jax._batch.placement import chosen_mesh
from wlasso_jax._cli.options import Options

_MANUAL = ("coordinator", "processes", "process_id")
# A process that has been silent for this long is taken for dead, and ends the others.
_HEARTBEAT_SECONDS = 60


def _join(address: str | None, count: int | None, number: int | None) -> None:
    if len({given is None for given in (address, count, number)}) > 1:
        raise ValueError("Give --coordinator, --processes and --process-id together, or none.")
    if address is not None and not address.rpartition(":")[2].isdigit():
        raise ValueError(f"--coordinator is {address!r}, but it must be HOST:PORT.")
    # Otherwise JAX would catch the launcher's SIGTERM, and the run would go on.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            address,
            count,
            number,
            cluster_detection_method="deactivate" if address else None,
            coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", address),
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    except ValueError as error:
        raise ValueError(
            f"Could not join a cluster job: {error} Start the command with srun or mpirun, or "
            "give --coordinator, --processes and --process-id."
        ) from None


def start(given: Options) -> Options:
    """Join the job if there is one, and say what runs it. Returns the options, with `device`."""
    device = given["device"]
    if given.get("cluster") or any(given.get(key) is not None for key in _MANUAL):
        if device not in (None, "all"):
            raise ValueError("A cluster job uses all devices. JAX_PLATFORMS chooses their kind.")
        _join(*(given[key] for key in _MANUAL))
        device = "all"
        if not writes():
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    devices = list(chosen_mesh(None, device).devices.flat)
    kind = "CPU" if devices[0].platform == "cpu" else devices[0].device_kind
    processes = len({d.process_index for d in devices})
    what = f"the {kind}" if len(devices) == 1 else f"{len(devices)} {kind} devices"
    print(f"Running on {what}" + f" in {processes} processes" * (processes > 1) + ".", flush=True)
    return given | {"device": device}


def writes() -> bool:
    """Every process computes the result, and the first writes it."""
    return jax.process_index() == 0


def fail(error: Exception) -> NoReturn:
    """End after an error. In a job that is done at once, since the others would never join in."""
    in_job, status = jax.distributed.is_initialized(), 2
    message = str(error) or "there is not enough memory."
    if in_job and (isinstance(error, jax.errors.JaxRuntimeError) or "gloo" in message.lower()):
        cause = message.splitlines()[0]
        message, status = f"another process may have ended ({cause}). Run again to go on.", 1
    print(f"Error: {message}", file=sys.stderr, flush=True)
    if in_job:
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)
