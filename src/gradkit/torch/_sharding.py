"""Sharding rules for DTensor. Imported when the first one arrives.

A rule labels the axes of the operands and of the result, as einsum does, and leaves unlabelled the
axes that a kernel needs whole. Each mesh dimension then splits one label:

- an operand with that label is sharded along it, and so is its gradient;
- one without it is replicated, and its gradient is a partial sum;
- the result is sharded along it, or is a partial sum if the label was reduced.

The rules wrap the local call, because `register_sharding` could not give each rank the group ends
of its own rows.
"""

from collections.abc import Hashable, Sequence
from typing import TypeAlias, cast

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from gradkit.torch._group_idx import shard_ends
from gradkit.torch._operation import Operation

Labels: TypeAlias = Sequence[Hashable | None]

# There the backward of `to_local` and of `redistribute` gives a gradient with no history.
_CUTS_GRADIENT_GRAPHS = torch.__version__ < "2.12"


def gate_on_halves(operation: Operation, gate: Tensor, up: Tensor, *kind: object) -> Tensor:
    whole = operation(outline(gate), outline(up), *kind)
    axes = range(gate.ndim)
    split = Split(operation, [gate, up], [axes, axes])
    return split.join(operation(*split.shards, *kind), axes, whole)


def packed_gate(operation: Operation, x: Tensor, dim: int, *kind: object) -> Tensor:
    whole = operation(outline(x), dim, *kind)
    axes = _all_but(x, dim)
    split = Split(operation, [x], [axes])
    return split.join(operation(*split.shards, dim, *kind), axes, whole)


def unfold(operation: Operation, x: Tensor, dim: int, size: int, step: int) -> Tensor:
    whole = operation(outline(x), dim, size, step)
    axes = _all_but(x, dim)
    split = Split(operation, [x], [axes])
    return split.join(operation(*split.shards, dim, size, step), axes, whole)


def sliding(
    operation: Operation, tensor: Tensor, attributes: Sequence[Sequence[int]], has_batch: bool
) -> Tensor:
    """im2col or col2im. Uneven shards of the channels would not be those of the rows."""
    whole = operation(outline(tensor), *attributes)
    batch = "N" if has_batch else None
    split = Split(operation, [tensor], [[batch, *[None] * (tensor.ndim - 1)]])
    return split.join(operation(*split.shards, *attributes), [batch], whole)


def cdist(operation: Operation, x1: Tensor, x2: Tensor, p: float, squared: bool) -> Tensor:
    whole = operation(outline(x1), outline(x2), p, False, squared)
    # Only these are the sum of the results over each shard's coordinates.
    coordinates = "M" if p in (0, 1) or squared else None
    batch = whole.shape[:-2]
    labels = [[*batch_labels(x, batch), name, coordinates] for x, name in ((x1, "P"), (x2, "Q"))]
    split = Split(operation, [x1, x2], labels)
    local = operation(*split.shards, p, False, squared)
    return split.join(local, [*batch_labels(whole, batch), "P", "Q"], whole)


def batch_labels(tensor: Tensor, batch: Sequence[int], own_dims: int = 2) -> Labels:
    """For all but its own last dimensions, counted from the end. A broadcast one stays whole."""
    axes = range(own_dims - tensor.ndim, 0)
    return [axis if tensor.shape[axis - own_dims] == batch[axis] else None for axis in axes]


def grouped_bias_add(
    operation: Operation, x: Tensor, bias: Tensor, index: Tensor | None, counts: bool, padded: bool
) -> Tensor:
    index_outline = None if index is None else outline(index)
    whole = operation(outline(x), outline(bias), index_outline, counts, padded)
    if index is None:
        split = Split(operation, [x, bias], ["GCH", "GH"])
        return split.join(operation(*split.shards, None, counts, padded), "GCH", whole)

    split = Split(operation, [x, bias], ["NH", [None, "H"]])
    local_x, local_bias = split.shards
    if isinstance(index, DTensor):
        index = index.full_tensor()
    rows = x.shape[0]
    # Rows of no width cost nothing, and let every rank's error quote the caller's own numbers.
    operation(
        local_x.new_empty(rows, 0), local_x.new_empty(bias.shape[0], 0), index, counts, padded
    )
    ends = shard_ends(index, rows, split.start("N", rows), local_x.shape[0], counts, padded)
    return split.join(operation(local_x, local_bias, ends, False, padded), "NH", whole)


def outline(tensor: Tensor) -> Tensor:
    """A meta tensor like the whole tensor. A call on these checks it and lays out its result."""
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _all_but(x: Tensor, dim: int) -> Labels:
    return [None if axis == dim % x.ndim else axis for axis in range(x.ndim)]


class Split:
    """Chooses a label for each mesh dimension, and moves the operands to match."""

    def __init__(
        self, operation: Operation, tensors: Sequence[Tensor], labels: Sequence[Labels]
    ) -> None:
        operands = _on_one_mesh(operation, tensors)
        self._mesh = operands[0].device_mesh
        self._chosen = [_choose(operands, labels, dim) for dim in range(self._mesh.ndim)]
        self.shards = [self._shard(*pair) for pair in zip(operands, labels, strict=True)]

    def join(self, local: Tensor, axes: Labels, whole: Tensor, *, merged: bool = False) -> Tensor:
        """`merged` says that the ranks have already agreed on what each reduced label gives."""
        placements = self._placements(axes, Replicate() if merged else Partial())
        local = self._contribution(
            local, [x if x.is_partial() else Replicate() for x in placements]
        )
        return DTensor.from_local(
            local, self._mesh, placements, run_check=False, shape=whole.shape, stride=whole.stride()
        )

    def contribution(self, local: Tensor, label: Hashable) -> Tensor:
        """Marks a rank's part of a sum over `label`, whose gradient all those ranks get whole."""
        return self._contribution(
            local, [Partial() if chosen == label else Replicate() for chosen in self._chosen]
        )

    def cuts(self, label: Hashable) -> bool:
        return label in self._chosen

    def local_part(self, tensor: Tensor, axes: Labels) -> Tensor:
        """This rank's shard of a plain tensor that every rank has whole."""
        for dim, label in enumerate(axes):
            tensor = tensor.narrow(dim, *self._stretch(label, tensor.shape[dim]))
        return tensor

    def side_by_side(self, local: Tensor, label: Hashable) -> Tensor:
        """What `label`'s shards hold, all of one shape, joined in order along the last axis."""
        if not self.cuts(label):
            return local
        parts = [
            Shard(local.ndim - 1) if chosen == label else Replicate() for chosen in self._chosen
        ]
        return DTensor.from_local(local, self._mesh, parts, run_check=False).full_tensor()

    def start(self, label: Hashable, length: int) -> int:
        return self._stretch(label, length)[0]

    def _contribution(self, local: Tensor, parts: Sequence[Placement]) -> Tensor:
        """Each rank uses that gradient, so a second derivative is summed over them again.

        DTensor would take it for the same on all. A compiled graph has no second derivative.
        """
        if torch.compiler.is_compiling() or not (
            local.requires_grad and any(x.is_partial() for x in parts)
        ):
            return local

        def used_by_all(grad: Tensor | None) -> Tensor | None:
            if grad is None or not grad.requires_grad:
                return grad
            whole = DTensor.from_local(
                grad, self._mesh, [Replicate()] * len(parts), run_check=False
            )
            return whole.to_local(grad_placements=parts)

        local.register_hook(used_by_all)
        return local

    def _stretch(self, label: Hashable, length: int) -> tuple[int, int]:
        """This rank's shard's start and length. Each mesh dimension cuts as `torch.chunk` does."""
        start = 0
        for dim, chosen in enumerate(self._chosen):
            if chosen == label:
                ranks = self._mesh.size(dim)
                chunk = (length + ranks - 1) // ranks
                skipped = min(chunk * self._mesh.get_local_rank(dim), length)
                start, length = start + skipped, min(chunk, length - skipped)
        return start, length

    def _shard(self, operand: DTensor, axes: Labels) -> Tensor:
        placements = self._placements(axes, Replicate())
        # Even an idle redistribution would reduce a partial gradient on the way back.
        if list(operand.placements) != placements:
            operand = operand.redistribute(placements=placements)
        local = operand.to_local(grad_placements=self._placements(axes, Partial()))
        if _CUTS_GRADIENT_GRAPHS and not torch.compiler.is_compiling() and local.grad_fn:
            local.register_hook(_refuse_create_graph)
        return local

    def _placements(self, axes: Labels, without_label: Placement) -> list[Placement]:
        placements: list[Placement] = []
        for label in self._chosen:
            if label is None:
                placements.append(Replicate())
            else:
                placements.append(
                    Shard(list(axes).index(label)) if label in axes else without_label
                )
        return placements


def _refuse_create_graph(_: Tensor) -> None:
    if torch.is_grad_enabled():
        raise RuntimeError(
            "create_graph=True through a gradkit function of DTensors needs PyTorch 2.12 or later; "
            f"PyTorch {torch.__version__} would drop the second derivatives"
        )


def _on_one_mesh(operation: Operation, tensors: Sequence[Tensor]) -> list[DTensor]:
    operands: list[DTensor] = []
    for name, tensor in zip(operation.tensor_names[: len(tensors)], tensors, strict=True):
        if not isinstance(tensor, DTensor):
            raise TypeError(
                f"{operation.name}: {name} is a plain tensor; expected a DTensor, as another "
                "argument is one"
            )
        if operands and tensor.device_mesh != operands[0].device_mesh:
            raise ValueError(
                f"{operation.name}: {name} is on {tensor.device_mesh}; expected "
                f"{operands[0].device_mesh}, the mesh of {operation.tensor_names[0]}"
            )
        operands.append(tensor)
    return operands


def _choose(operands: Sequence[DTensor], labels: Sequence[Labels], dim: int) -> Hashable | None:
    """The label along which the largest operand is already sharded, so that it need not move."""
    chosen, largest = None, -1
    for operand, axes in zip(operands, labels, strict=True):
        placement = operand.placements[dim]
        # Not a strided shard. The compiler of PyTorch 2.12 cannot compare the classes themselves.
        label = axes[cast(Shard, placement).dim] if type(placement).__name__ == "Shard" else None
        if label is not None and operand.numel() > largest:
            chosen, largest = label, operand.numel()
    return chosen
