"""Splits a custom call between devices while XLA compiles a program with sharded arrays.

All that it needs is in the call's own attributes. `custom_partitioning` would put the address of a
Python object there instead, which keeps a program out of `jax.export` and the persistent cache.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import count, islice
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import sdy
from jax.interpreters import mlir
from jaxlib import xla_client

from gradkit.jax._axes import WHOLE, Axes
from gradkit.jax._tracing import Shape

# The attribute with the axes of every operand and result, one after another.
AXES = "gradkit.axes"

# For each device, the number of the piece that it holds along one axis.
_Pieces: TypeAlias = tuple[int, ...]


def register(target: str) -> None:
    xla_client.register_custom_call_partitioner(
        target, lambda sharding, *_: sharding, partial(_partition, target), _infer_sharding
    )


def sharding_rule(axes: Sequence[Axes], shapes: Sequence[Shape], operands: int) -> dict[str, Any]:
    """The attributes that let shardings propagate through a call. They need known sizes."""
    if any(jax.export.is_symbolic_dim(size) for shape in shapes for size in shape):
        return {}
    # Each whole dimension is a factor that no other array shares.
    unshared = count(max((axis for array in axes for axis in array), default=WHOLE) + 1)
    sizes: dict[int, int] = {}
    mappings = []
    for array, shape in zip(axes, shapes, strict=True):
        factors = [next(unshared) if axis == WHOLE else axis for axis in array]
        sizes.update(zip(factors, shape, strict=True))
        dimensions = [sdy.DimMappingAttr.get(factor_indices=[factor]) for factor in factors]
        mappings.append(sdy.TensorMappingAttr.get(dim_mappings=dimensions))
    rule = sdy.OpShardingRuleAttr.get(
        factor_sizes=[sizes[factor] for factor in range(len(sizes))],
        operand_mappings=mappings[:operands],
        result_mappings=mappings[operands:],
        is_custom=True,
    )
    return {"sdy.sharding_rule": rule}


class _Split:
    """The pieces into which each axis is cut, taken from the first array that offers some."""

    def __init__(self, shapes: Sequence[Any], shardings: Sequence[Any], attributes: str) -> None:
        with mlir.make_ir_context():
            stored = ir.DictAttr(ir.Attribute.parse(attributes))
            numbers = iter(ir.DenseIntElementsAttr(stored[AXES]))
            self.axes = [tuple(islice(numbers, len(shape.dimensions()))) for shape in shapes]
        self._pieces: dict[int, _Pieces] = {}
        for axes, shape, sharding in zip(self.axes, shapes, shardings, strict=False):
            along = _pieces_of(sharding)
            for axis, size, pieces in zip(axes, shape.dimensions(), along, strict=False):
                # An uneven split is padded, with values that a kernel must not see.
                even = _count(pieces) > 1 and size % _count(pieces) == 0
                if axis != WHOLE and axis not in self._pieces and even and self._crosses(pieces):
                    self._pieces[axis] = pieces

    def _crosses(self, pieces: _Pieces) -> bool:
        """Whether every combination with the pieces so far is on equally many devices."""
        cuts = [*self._pieces.values(), pieces]
        holders = Counter(zip(*cuts, strict=True))
        return len(holders) == math.prod(map(_count, cuts)) and len(set(holders.values())) == 1

    def counts(self, axes: Axes) -> list[int]:
        return [_count(self._pieces[axis]) if axis in self._pieces else 1 for axis in axes]

    def sharding(self, axes: Axes) -> Any:
        cuts = [self._pieces[axis] for axis in axes if axis in self._pieces]
        if not cuts:
            return xla_client.HloSharding.replicate()
        devices = np.reshape(_grouped(zip(*cuts, strict=True)), [*self.counts(axes), -1])
        copies = [xla_client.OpSharding.Type.REPLICATED]
        return xla_client.HloSharding.subgroup_with_device_ordering(devices, copies)

    def summands(self, axes: Axes) -> list[list[int]]:
        """The groups of devices whose partial results add up to one piece of this result."""
        kept = [pieces for axis, pieces in self._pieces.items() if axis in axes]
        if len(kept) == len(self._pieces):
            return []
        # Devices that do the same work go to different groups.
        twins = _grouped(zip(*self._pieces.values(), strict=True))
        copy = {device: number for group in twins for number, device in enumerate(group)}
        return _grouped(zip(*kept, map(copy.get, range(len(copy))), strict=True))


def _count(pieces: _Pieces) -> int:
    return max(pieces) + 1


def _pieces_of(sharding: Any) -> list[_Pieces]:
    """Along each of an array's dimensions, and then among its copies if it has any."""
    if sharding is None or not sharding.is_tiled():
        return []
    places = np.argsort(sharding.tile_assignment_devices())
    indices = np.unravel_index(places, sharding.tile_assignment_dimensions())
    return [tuple(pieces.tolist()) for pieces in indices]


def _grouped(keys: Iterable[Any]) -> list[list[int]]:
    """The devices with equal keys, in the keys' order."""
    groups = defaultdict(list)
    for device, key in enumerate(keys):
        groups[key].append(device)
    return [groups[key] for key in sorted(groups)]


def _parts(shape: Any) -> list[Any]:
    return list(shape.tuple_shapes()) if shape.is_tuple() else [shape]


def _packed(shape: Any, shardings: Sequence[Any]) -> Any:
    return (
        xla_client.HloSharding.tuple_sharding(shape, shardings)
        if shape.is_tuple()
        else shardings[0]
    )


def _infer_sharding(shapes: Any, shardings: Any, result: Any, attributes: bytes) -> Any:
    """Only the partitioner from before Shardy asks."""
    split = _Split([*shapes, *_parts(result)], shardings, attributes.decode())
    return _packed(result, [split.sharding(axes) for axes in split.axes[len(shapes) :]])


def _partition(
    target: str, shapes: Any, shardings: Any, result: Any, result_sharding: Any, attributes: bytes
) -> tuple[bytes, Any, Any]:
    """What each device runs, and the shardings of the operands and the result that it needs."""
    operands, arrays = len(shapes), [*shapes, *_parts(result)]
    asked = result_sharding.tuple_elements() if result.is_tuple() else [result_sharding]
    offered = [*shardings, *asked]
    split = _Split(arrays, offered, attributes.decode())
    local = [
        (tuple(np.array(shape.dimensions(), int) // split.counts(axes)), shape.numpy_dtype())
        for shape, axes in zip(arrays, split.axes, strict=True)
    ]
    sums = [split.summands(axes) for axes in split.axes[operands:]]
    program = _program(target, attributes.decode(), local[:operands], local[operands:], sums)
    # Within a `shard_map` over the whole mesh, the call is already one device's.
    if asked[0].is_manual():
        return program, shardings, result_sharding
    needed = [split.sharding(axes) for axes in split.axes]
    return program, needed[:operands], _packed(result, needed[operands:])


def _program(target: str, attributes: str, operands: Any, results: Any, sums: Any) -> bytes:
    """The call on one device's pieces, with the results that are partial summed over `sums`."""

    def tensor(shape: Shape, dtype: Any) -> str:
        return f"tensor<{''.join(f'{size}x' for size in shape)}{mlir.dtype_to_ir_type(dtype)}>"

    def tensors(arrays: Any) -> str:
        return ", ".join(tensor(*array) for array in arrays)

    def row_major(arrays: Any) -> str:
        return ", ".join(
            f"dense<{list(range(len(shape)))[::-1] or ''}> : tensor<{len(shape)}xindex>"
            for shape, _ in arrays
        )

    def total(index: int, groups: list[list[int]]) -> str:
        array, scalar = tensor(*results[index]), tensor((), results[index][1])
        return f"""
            %sum{index} = "stablehlo.all_reduce"(%call#{index}) ({{
              ^body(%a: {scalar}, %b: {scalar}):
                %c = stablehlo.add %a, %b : {scalar}
                stablehlo.return %c : {scalar}
            }}) {{
              replica_groups = dense<{groups}> : tensor<{len(groups)}x{len(groups[0])}xi64>,
              channel_handle = #stablehlo.channel_handle<handle = {index + 1}, type = 1>,
              use_global_device_ids
            }} : ({array}) -> {array}"""

    with mlir.make_ir_context():
        names = [f"%operand{index}" for index in range(len(operands))]
        typed = [f"{name}: {tensor(*array)}" for name, array in zip(names, operands, strict=True)]
        totals = [total(index, groups) for index, groups in enumerate(sums) if groups]
        returned = [f"%sum{i}" if groups else f"%call#{i}" for i, groups in enumerate(sums)]
        return f"""
            func.func @main({", ".join(typed)}) -> ({tensors(results)}) {{
              %call:{len(results)} = stablehlo.custom_call @{target}({", ".join(names)}) {{
                api_version = 4 : i32,
                backend_config = {attributes},
                operand_layouts = [{row_major(operands)}],
                result_layouts = [{row_major(results)}]
              }} : ({tensors(operands)}) -> ({tensors(results)})
              {"".join(totals)}
              return {", ".join(returned)} : {tensors(results)}
            }}""".encode()
