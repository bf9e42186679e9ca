"""Compile the passes of the two large workloads for a GPU that is absent, and print their memory.

Needs jax-cuda13-pjrt, jax-cuda13-plugin and nvidia-cuda-nvcc beside JAX 0.11.2, with
JAX_PLATFORMS=cpu. Fails if a pass needs 2 GB of temporaries. It measures no speed.
"""

import argparse
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import ShapeDtypeStruct as Shape
from jax.experimental import topologies
from jax.sharding import SingleDeviceSharding

from benchmarks.gpu.rows import LARGE
from benchmarks.report import table
from wlasso_jax._designs import Dense, Span
from wlasso_jax._designs.digits import Digits
from wlasso_jax._designs.genotypes import Packed
from wlasso_jax._solver import screening
from wlasso_jax._solver.plan import Plan
from wlasso_jax._solver.problem import Model, raw_columns
from wlasso_jax._solver.restate import prepare
from wlasso_jax._solver.scan import Probe, scan

LIMIT = 2e9
_DIGITS = 32


def _rough_scan(design: Packed, digits: Digits, found: Any, problem: Any, *rest: Any) -> Any:
    span, encoded = Span(0, design.shape[2]), design.encode(digits)
    return screening._estimate_block(found, design, span, encoded, problem, *rest)


def passes(name: str) -> Iterator[tuple[str, Any, tuple[Any, ...]]]:
    n, m, window = LARGE[name].n, LARGE[name].m, Plan(False, False, None).window(1, 1, 100, 1)
    real = partial(Shape, dtype=np.float32 if name == "dense" else np.float64)
    design: Any = Dense(real((n, m)))
    if name == "genotypes":
        design = Packed(Shape((m, n // 4), np.uint8), Shape((n,), np.int32), real((0,)))
    model = Model(real((1, n)), real((1, n)), None, None, True, True, False)
    problem, lanes = jax.eval_shape(prepare, design, model), real((1, window))
    yield "moments", prepare, (design, model)
    if name == "dense":
        folds = Model(real((4, n)), real((4, n)), None, None, True, True, False)
        yield "moments of 4 folds", prepare, (design, folds)
        yield "moments, by columns", prepare, (Dense(real((m, n)), transposed=True), folds)
    yield "columns", raw_columns, (design, Shape((1, 128), np.int32))
    # An exact scan of genotypes has eight digits for each residual, and is given few at once.
    few = real((1, window if name == "dense" else 4))
    yield "exact scan", scan, (design, problem, Probe(real((*few.shape, n)), few, few, real((1,))))
    if name == "genotypes":
        mix, small = real((1, window, _DIGITS)), Shape((1, m), np.int8)
        found = screening._Estimate(real((1, m)), real((1, m)), small, small)
        rest = (mix, real((_DIGITS,))), screening._Window(lanes, lanes, lanes)
        digits = Digits(Shape((1, _DIGITS, n), np.int8), mix)
        yield "rough scan", _rough_scan, (design, digits, found, problem, *rest)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu.temporaries", description=__doc__
    )
    parser.add_argument("target", type=Path, help="XLA's GpuTargetConfigProto, as text")
    config = parser.parse_args().target.read_text()
    topology = topologies.get_topology_desc(platform="cuda", topology="1x1x1", target_config=config)
    there, found = SingleDeviceSharding(topology.devices[0]), []
    jax.config.update("jax_enable_x64", True)
    for name in ("dense", "genotypes"):
        for title, function, shapes in passes(name):
            placed = jax.tree.map(lambda a: Shape(a.shape, a.dtype, sharding=there), shapes)
            with jax.default_device("gpu"):
                traced = jax.jit(function).trace(*placed)
            found.append(
                (name, title, traced.lower().compile().memory_analysis().temp_size_in_bytes)
            )
    lines = [[name, title, f"{size / 1e6:,.0f} MB"] for name, title, size in found]
    table("Temporaries", ["Workload", "Pass", "Memory"], lines)
    sys.exit(int(max(size for *_, size in found) >= LIMIT))


if __name__ == "__main__":
    main()
