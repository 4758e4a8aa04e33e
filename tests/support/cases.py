"""Small calls of every operator, for each front end and back end to run.

@pytest.mark.parametrize("case", cases("swiglu_grad"), ids=str)
def test_accuracy(case):
    args = case.args("float16", to_torch)
    result = gradkit.swiglu_grad(*args, **case.kwargs)
    assert_within_bound(case.name, result, *args, **case.kwargs)
"""

import dataclasses
import math
from collections.abc import Callable

import ml_dtypes
import numpy as np

import gradkit
from gradkit import reference
from gradkit._sliding import columns_shape, sliding
from support.arrays import normal

OPERATORS = (
    "grouped_bias_add",
    "grouped_bias_add_grad",
    "swiglu",
    "swiglu_grad",
    "silu_mul",
    "silu_mul_grad",
    "gated",
    "gated_grad",
    "gated_mul",
    "gated_mul_grad",
    "unfold",
    "unfold_grad",
    "im2col",
    "col2im",
    "cdist",
    "cdist_backward",
)

# The operators that take `out=`.
WRITERS = tuple(
    name for name in OPERATORS if name not in ("silu_mul_grad", "gated_mul_grad", "unfold")
)

# Each activation, with and without a limit and an offset. About half of the values are clamped.
GATES = {
    "scaled": {"alpha": 1.702, "limit": 0.7, "offset": 1.0},
    "limited": {"limit": 1.5},
    "gelu_tanh": {"activation": "gelu_tanh"},
    "gelu": {"activation": "gelu"},
    "limited_gelu": {"activation": "gelu", "limit": 2, "offset": -0.3},
}

# Each activation, and the gates at which its weight underflows in float32 and in float64.
GATE_RANGES = {
    "scaled": ({"alpha": 1.702}, -51.3, -416.2),
    "reversed": ({"alpha": -0.3, "offset": 0.1}, 291.1, 2361.3),
    "gelu_tanh": ({"activation": "gelu_tanh"}, -10.0, -21.15),
    "gelu": ({"activation": "gelu"}, -12.95, -37.52),
}

# Each is the other's gradient.
ADJOINTS = {"im2col": "col2im", "col2im": "im2col"}

# One p for each of cdist's formulas, and some for the general one.
ORDERS = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 7.3, math.inf)


@dataclasses.dataclass(frozen=True)
class Case:
    """One call of `gradkit.<name>`, in any dtype."""

    name: str
    label: str
    build: Callable  # From a dtype to the positional arguments.
    kwargs: dict = dataclasses.field(default_factory=dict)

    def __str__(self):
        return f"{self.name}-{self.label}".replace(" ", "")

    def args(self, dtype="float32", convert=lambda array: array):
        """New positional arguments, with each array passed through `convert`."""
        return tuple(convert(a) if isinstance(a, np.ndarray) else a for a in self.build(dtype))

    def run(self, args, **kwargs):
        return getattr(gradkit, self.name)(*args, **self.kwargs, **kwargs)


def grouped_cases(counts, width, kind="ends", index="int64", padding=0):
    """The forward and the backward call. So for the other operators below."""
    shape = (sum(counts) + padding, width)
    entries = np.cumsum(counts) if kind == "ends" else counts
    groups = counts if len(counts) < 8 else f"{len(counts)}groups"
    label = f"{groups}x{width}-{kind}-{index}" + "-padded" * bool(padding)
    kwargs = {"group_idx_type": kind, "padded": bool(padding)}

    def forward(dtype):
        bias = normal((len(counts), width), dtype, 1)
        return normal(shape, dtype), bias, np.array(entries, index)

    def backward(dtype):
        return normal(shape, dtype, 2), np.array(entries, index)

    return [
        Case("grouped_bias_add", label, forward, kwargs),
        Case("grouped_bias_add_grad", label, backward, kwargs),
    ]


def dense_grouped_cases(shape):
    def forward(dtype):
        return normal(shape, dtype), normal(shape[::2], dtype, 1)

    return [
        Case("grouped_bias_add", str(shape), forward),
        Case("grouped_bias_add_grad", str(shape), lambda dtype: (normal(shape, dtype, 2),)),
    ]


def swiglu_cases(half, dim):
    """`half` is the shape of the forward's result."""
    whole = list(half)
    whole[dim] *= 2
    label = f"{half}-dim{dim}"

    def forward(dtype):
        return normal(whole, dtype, scale=3), dim

    return [
        Case("swiglu", label, forward),
        Case("swiglu_grad", label, lambda dtype: (normal(half, dtype, 2), *forward(dtype))),
    ]


def silu_mul_cases(shape):
    def forward(dtype):
        return normal(shape, dtype, scale=3), normal(shape, dtype, 1)

    return [
        Case("silu_mul", str(shape), forward),
        Case("silu_mul_grad", str(shape), lambda dtype: (normal(shape, dtype, 2), *forward(dtype))),
    ]


def gated_cases(half, dim, gate, **kwargs):
    """`gate` is a key of GATES."""
    return _with_gate(swiglu_cases(half, dim), "gated", gate, kwargs)


def gated_mul_cases(shape, gate):
    return _with_gate(silu_mul_cases(shape), "gated_mul", gate, {})


def gates_over_the_range(name, dtype, count):
    """The keywords of one of GATE_RANGES, and gates of every size, many near the underflow."""
    kind, *edges = GATE_RANGES[name]
    edge, limits = edges[dtype == "float64"], ml_dtypes.finfo(dtype)
    least, most = float(limits.smallest_subnormal), float(limits.max)
    sizes = np.exp(np.linspace(np.log(least), np.log(most) - 1, count // 8))
    spans = [np.linspace(-edge, edge, count // 2), np.linspace(0.9, 1.05, count // 4) * edge]
    return kind, np.concatenate([sizes, -sizes, *spans, [0.0, -0.0, most, -most]]).astype(dtype)


def _with_gate(plain, name, gate, kwargs):
    return [
        Case(name + suffix, "-".join([case.label, gate, *kwargs]), case.build, GATES[gate] | kwargs)
        for case, suffix in zip(plain, ("", "_grad"), strict=True)
    ]


def unfold_cases(shape, dim, size, step):
    windows = [*shape, size]
    if shape:
        windows[dim % len(shape)] = (shape[dim] - size) // step + 1
    label = f"{shape}-dim{dim}-size{size}-step{step}"
    window = (dim, size, step)
    return [
        Case("unfold", label, lambda dtype: (normal(shape, dtype), *window)),
        Case("unfold_grad", label, lambda dtype: (normal(windows, dtype, 2), shape, *window)),
    ]


def columns_cases(shape, kernel_size, dilation=1, padding=0, stride=1):
    window = (kernel_size, dilation, padding, stride)
    attributes = sliding("im2col", *window)
    columns, size = columns_shape(shape, *attributes), shape[-len(attributes[0]) :]
    label = f"{shape}-k{kernel_size}-d{dilation}-p{padding}-s{stride}"
    return [
        Case("im2col", label, lambda dtype: (normal(shape, dtype), *window)),
        Case("col2im", label, lambda dtype: (normal(columns, dtype, 2), size, *window)),
    ]


def adjoint_args(name, grad, first, *rest):
    """The arguments with which `ADJOINTS[name]` gives the gradient of `name(first, *rest)`."""
    if name == "im2col":
        return grad, first.shape[-len(sliding(name, *rest)[0]) :], *rest
    return grad, *sliding(name, *rest)[1:]


def cdist_cases(shape1, shape2, p, **kwargs):
    label = f"{shape1}-{shape2}-p{p}" + "".join(f"-{name}" for name in kwargs)

    def forward(dtype):
        x1, x2 = normal(shape1, dtype), normal(shape2, dtype, 1)
        if x1.size and x2.size and x2.shape[-2] > 2:
            # One pair at distance zero, and one with a single zero difference.
            first1, first2 = (x[(0,) * (x.ndim - 2)] for x in (x1, x2))
            first2[1], first2[2, 0] = first1[0], first1[-1, 0]
        return x1, x2, p

    def backward(dtype):
        x1, x2, _ = forward(dtype)
        with np.errstate(over="ignore"):
            distances = reference.cdist(x1, x2, p, **kwargs).astype(dtype)
        return normal(distances.shape, dtype, 2), x1, x2, distances, p

    return [Case("cdist", label, forward, kwargs), Case("cdist_backward", label, backward, kwargs)]


# Each operator's first case is its typical one: no dimension is empty, one, or a whole vector.
_ALL = (
    *grouped_cases((3, 0, 41, 1, 0), 19),
    *grouped_cases((0, 70, 33), 70, "counts", "int32"),
    *grouped_cases((5, 2), 33, "ends", "int32", padding=4),
    *grouped_cases((0, 0), 5, "counts", padding=3),
    *grouped_cases((300, 7), 1),
    *grouped_cases((130, 65), 3, "counts"),
    *grouped_cases((1, 0, 2) * 13, 16),
    *grouped_cases((2, 133), 65),
    *grouped_cases((0, 0), 4),
    *grouped_cases((), 4),
    *grouped_cases((2, 1), 0),
    *dense_grouped_cases((3, 37, 21)),
    *dense_grouped_cases((2, 1, 130)),
    *dense_grouped_cases((17, 5, 3)),
    *dense_grouped_cases((2, 0, 3)),
    *dense_grouped_cases((0, 2, 3)),
    *swiglu_cases((5, 37), -1),
    *swiglu_cases((1,), 0),
    *swiglu_cases((3, 130), 0),
    *swiglu_cases((2, 3, 17), 1),
    *swiglu_cases((33, 2, 1), -2),
    *swiglu_cases((70, 1), 1),
    *swiglu_cases((0, 3), -1),
    *swiglu_cases((3, 0), -1),
    *silu_mul_cases((5, 37)),
    *silu_mul_cases(()),
    *silu_mul_cases((1031,)),
    *silu_mul_cases((2, 3, 1, 5)),
    *silu_mul_cases((4, 0)),
    *gated_cases((5, 37), -1, "scaled"),
    *gated_cases((3, 130), 0, "gelu_tanh"),
    *gated_cases((3, 70), -1, "scaled", interleaved=True),
    *gated_cases((2, 3, 17), 1, "gelu", interleaved=True),
    *gated_cases((3, 0), -1, "limited", interleaved=True),
    *gated_mul_cases((5, 37), "limited_gelu"),
    *gated_mul_cases((), "gelu_tanh"),
    *gated_mul_cases((1031,), "limited"),
    *gated_mul_cases((2, 3, 1, 5), "gelu"),
    *unfold_cases((3, 41), 1, 5, 2),
    *unfold_cases((100,), 0, 7, 1),
    *unfold_cases((2, 150), -1, 70, 1),
    *unfold_cases((2, 200), -1, 48, 16),
    *unfold_cases((2, 45), -1, 3, 1),
    *unfold_cases((131, 2), 0, 50, 27),
    *unfold_cases((2, 35), -1, 4, 4),
    *unfold_cases((2, 30), 1, 2, 5),
    *unfold_cases((2, 13, 19), 1, 3, 2),
    *unfold_cases((11, 2, 3), -3, 4, 3),
    *unfold_cases((3, 9), 1, 9, 100),
    *unfold_cases((3, 9), 0, 1, 1),
    *unfold_cases((3, 4), 1, 0, 2),
    *unfold_cases((0, 6), 1, 2, 2),
    *unfold_cases((2, 0), 1, 0, 1),
    *unfold_cases((), 0, 1, 1),
    *unfold_cases((), -1, 0, 1),
    *columns_cases((2, 3, 7, 19), (3, 2), 1, (1, 2), (2, 1)),
    *columns_cases((5, 6, 37), 3, 2, 1, 2),
    *columns_cases((2, 2, 41), (5,), 2, 3, 3),
    *columns_cases((2, 4, 5, 6), (2, 3, 2), (2, 1, 1), (1, 0, 1), (1, 2, 3)),
    *columns_cases((1, 2, 8, 38), 4, 1, 0, 4),
    *columns_cases((1, 141), (67,)),
    *columns_cases((2, 2, 3, 70), (2, 27), 1, (1, 4), (1, 13)),
    *columns_cases((3, 1, 5, 1), (2, 1), stride=(1, 100)),
    *columns_cases((2, 3, 4), (3, 4)),
    *columns_cases((0, 2, 3, 3), 2),
    *columns_cases((2, 0, 3), 2, padding=1),
    *cdist_cases((5, 19), (7, 19), 2.0),
    *(case for p in ORDERS for case in cdist_cases((2, 6, 11), (2, 35, 11), p)),
    *(case for p in (1.0, 2.0, 3.0) for case in cdist_cases((19, 3), (70, 3), p)),
    *(case for p in (1.5, 2.0, math.inf) for case in cdist_cases((3, 70), (4, 70), p)),
    *cdist_cases((5, 65), (33, 65), 2.0),
    *cdist_cases((3, 6), (5, 6), 1.7),
    *cdist_cases((17, 2, 3), (17, 3, 3), 2.0),
    *cdist_cases((33, 2), (3, 2), 1.0),
    *cdist_cases((128, 1), (129, 1), 2.0),
    *cdist_cases((2, 9, 3), (35, 3), 2.0, squared=True),
    *cdist_cases((3, 66), (33, 66), 2.0, squared=True),
    *cdist_cases((1, 1), (1, 1), 0.5),
    *cdist_cases((4, 5), (3, 6, 5), 2.0),
    *cdist_cases((3, 4, 5), (6, 5), 1.0),
    *cdist_cases((2, 1, 4, 5), (1, 3, 6, 5), 3.0),
    *cdist_cases((0, 3), (4, 3), 2.0),
    *cdist_cases((4, 3), (0, 3), 2.0),
    *cdist_cases((4, 0), (3, 0), 2.0),
    *cdist_cases((4, 0), (3, 0), math.inf),
    *cdist_cases((1, 4, 3), (0, 2, 3), 1.0),
)

# Enough work for several threads, and for each way of sharing it out.
_LARGE = (
    *grouped_cases((700, 0, 31, 1300, 65), 200),
    *grouped_cases((40_001, 33), 7, "counts"),
    *grouped_cases((300_007,), 1, padding=5),
    *grouped_cases((3, 0, 9) * 400, 67),
    *dense_grouped_cases((2, 35, 5000)),
    *swiglu_cases((67, 1031), -1),
    *silu_mul_cases((70_001,)),
    *gated_cases((67, 1031), -1, "scaled", interleaved=True),
    *gated_mul_cases((70_001,), "gelu_tanh"),
    *unfold_cases((5, 30_000), 1, 100, 40),
    *unfold_cases((70_000,), 0, 5, 1),
    *unfold_cases((1100,), 0, 300, 1),
    *unfold_cases((3, 400, 130), 1, 16, 8),
    *unfold_cases((9000, 12), 1, 4, 2),
    *columns_cases((2, 5, 37, 41), 3, padding=1),
    *columns_cases((1, 20, 21, 45), (3, 2, 5), (1, 2, 1), 1, (1, 2, 3)),
    *columns_cases((1, 2100), (70,), padding=9),
    *(case for p in (1.0, 1.7, 2.0) for case in cdist_cases((70, 67), (150, 67), p)),
    *(case for p in (2.0, math.inf) for case in cdist_cases((2, 150, 3), (2, 400, 3), p)),
    *cdist_cases((1, 20), (20_000, 20), 3.0),
    *cdist_cases((2, 40_000), (3, 40_000), 2.0),
    *cdist_cases((5, 33), (40, 50, 33), 2.0),
)


def cases(*names):
    """The cases of these operators, or of all."""
    assert set(names) <= set(OPERATORS), names
    return [case for case in _ALL if not names or case.name in names]


def typical_case(name):
    return cases(name)[0]


def large_cases():
    return [case for case in _LARGE if case.name != "unfold"]
