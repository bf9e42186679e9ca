"""Arrays that are spread over a mesh of devices, which may belong to several processes.

Arrays with an entry for each column are split along that axis, one *share* to a device, and all
others are replicated. A mesh of None is one device.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

T = TypeVar("T")


@cache
def mesh_of(*devices: Any) -> Mesh:
    return with_automatic_axes(Mesh(np.array(devices), ("shares",)))


def with_automatic_axes(mesh: Any) -> Mesh:
    """On such axes, XLA itself splits the elementwise steps and the reductions."""
    return Mesh(mesh.devices, mesh.axis_names, axis_types=(AxisType.Auto,) * len(mesh.axis_names))


def shares(mesh: Any) -> int:
    return 1 if mesh is None else mesh.size


def along(mesh: Any, axis: int) -> PartitionSpec:
    return PartitionSpec(*[None] * axis, mesh.axis_names)


def split(array: Array, mesh: Any, axis: int = -1) -> Array:
    if mesh is None:
        return array
    return lax.with_sharding_constraint(array, NamedSharding(mesh, along(mesh, axis % array.ndim)))


def on_each_share(function: Callable[..., T], mesh: Any, given: Any, returned: Any) -> Any:
    """`shard_map`, with the split axis of each argument and result. None means replicated."""

    def specs(axes: Any) -> Any:
        return jax.tree.map(
            lambda axis: PartitionSpec() if axis is None else along(mesh, axis),
            axes,
            is_leaf=lambda axis: axis is None,
        )

    return jax.shard_map(
        function, mesh=mesh, in_specs=specs(given), out_specs=specs(returned), check_vma=False
    )


def top_k(values: Array, k: int, mesh: Any) -> tuple[Array, Array]:
    """`lax.top_k` of values (B, M). Only each share's own best travel."""
    if mesh is None:
        return lax.top_k(values, k)

    def own_best(values: Array) -> tuple[Array, Array]:
        best, index = lax.top_k(values, min(k, values.shape[1]))
        index += lax.axis_index(mesh.axis_names) * values.shape[1]
        return lax.all_gather((best, index), mesh.axis_names, axis=1, tiled=True)

    offered, index = on_each_share(own_best, mesh, (1,), None)(values)
    best, place = lax.top_k(offered, k)
    return best, jnp.take_along_axis(index, place, 1)


def traced_mesh(tree: Any) -> Any:
    """The mesh that some array in the tree lies on, unless a `shard_map` has already split it."""
    meshes = (jax.typeof(a).sharding.mesh for a in jax.tree.leaves(tree) if isinstance(a, Array))
    return next((mesh for mesh in meshes if mesh.size > 1 and not mesh.manual_axes), None)


def taken_by_vmap(mesh: Any) -> bool:
    """Whether a `vmap` maps over one of its explicit axes, which `shard_map` may then not name."""
    try:
        jax.eval_shape(on_each_share(_same, mesh, (0,), 0), np.zeros(mesh.size, bool))
    except ValueError:
        return True
    return False


def automatic(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function that gathers and contracts, which explicit mesh axes would refuse."""
    mesh = traced_mesh(arguments)
    if mesh is None or not mesh.explicit_axes:
        return function(*arguments)
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.jit(jax.sharding.auto_axes(function, out_sharding=PartitionSpec()))(*arguments)


def replicate(tree: T, mesh: Any) -> T:
    """Host arrays, which every process must hold alike, on all devices."""
    place = partial(jax.make_array_from_process_local_data, NamedSharding(mesh, PartitionSpec()))
    return jax.tree.map(lambda a: place(np.asarray(a), np.shape(a)), tree)


def _same(array: Array) -> Array:
    return array


def to_host(array: Any) -> np.ndarray:
    """`np.asarray`, also for an array that other processes hold parts of. They must call it too."""
    if isinstance(array, Array) and not (array.is_fully_addressable or array.is_fully_replicated):
        whole = NamedSharding(array.sharding.mesh, PartitionSpec())  # type: ignore[attr-defined]
        array = jax.jit(_same, out_shardings=whole)(array)
    return np.asarray(array)


def exchange(mesh: Mesh, messages: Mapping[Any, bytes]) -> list[bytes]:
    """Given a message for each of this process's devices, those of all devices in mesh order."""

    def everyones(rows: list[np.ndarray]) -> np.ndarray:
        own = list(map(jax.device_put, (row[None] for row in rows), messages))
        shape, sharding = (mesh.size, len(rows[0])), NamedSharding(mesh, along(mesh, 0))
        return to_host(jax.make_array_from_single_device_arrays(shape, sharding, own))

    # Lengths go as bytes too, since they may not fit the integers of JAX's default precision.
    lengths = everyones([np.array([len(m)], "<i8").view(np.uint8) for m in messages.values()])
    lengths = lengths.view("<i8")[:, 0]
    width = 1 << int(lengths.max()).bit_length()
    rows = everyones([np.frombuffer(m.ljust(width), np.uint8) for m in messages.values()])
    return [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]
