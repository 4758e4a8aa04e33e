"""Calls of the native operators on meta tensors: the name, inputs, outputs and attributes."""

import torch

from gradkit._sliding import columns_shape, sliding


def meta(dtype, *shape):
    return torch.empty(shape, dtype=getattr(torch, dtype), device="meta")


def swiglu(dtype, rows=2048, half=5632):
    return "swiglu", (meta(dtype, rows, 2 * half),), (meta(dtype, rows, half),), (-1,)


def swiglu_grad(dtype, rows=2048, half=5632):
    x = meta(dtype, rows, 2 * half)
    return "swiglu_grad", (meta(dtype, rows, half), x), (x,), (-1,)


def gated(dtype, activation=0, interleaved=False):
    return "gated", *swiglu(dtype)[1:3], (-1, activation, 1.0, 7.0, 1.0, interleaved)


def gated_grad(dtype, activation=0, interleaved=False):
    return "gated_grad", *swiglu_grad(dtype)[1:3], (-1, activation, 1.0, 7.0, 1.0, interleaved)


def silu_mul_grad(dtype, *shape):
    x = meta(dtype, *shape)
    return "silu_mul_grad", (x, x, x), (x, x)


def grouped(dtype, rows=16384, width=2880, groups=32, index="int64", counts=False, padded=False):
    x, bias = meta(dtype, rows, width), meta(dtype, groups, width)
    return "grouped_bias_add", (x, bias, meta(index, groups)), (x,), (counts, padded)


def grouped_grad(*args, **kwargs):
    _, (x, bias, index), _, attributes = grouped(*args, **kwargs)
    return "grouped_bias_add_grad", (x, index), (bias,), attributes


def dense(dtype, groups=64, rows=1024, width=1024):
    x = meta(dtype, groups, rows, width)
    return "grouped_bias_add", (x, meta(dtype, groups, width), None), (x,), (False, False)


def dense_grad(*args):
    _, (x, bias, _), _, attributes = dense(*args)
    return "grouped_bias_add_grad", (x, None), (bias,), attributes


def unfold_grad(dtype, shape=(32, 160_000), dim=1, size=400, step=160):
    x = meta(dtype, *shape)
    grad_out = meta(dtype, *x.unfold(dim, size, step).shape)
    return "unfold_grad", (grad_out,), (x,), (shape, dim, size, step)


def im2col(dtype, shape=(8, 64, 56, 56), kernel_size=3, dilation=1, padding=1, stride=1):
    window = sliding("im2col", kernel_size, dilation, padding, stride)
    return "im2col", (meta(dtype, *shape),), (meta(dtype, *columns_shape(shape, *window)),), window


def col2im(*args):
    _, (x,), columns, window = im2col(*args)
    return "col2im", columns, (x,), (x.shape[-len(window[0]) :], *window)


def order(p):
    """The attributes p and squared, of a number or of "squared"."""
    return (2.0, True) if p == "squared" else (p, False)


def cdist(dtype, p, rows=1024, columns=1024, width=128, *batch):
    points = meta(dtype, *batch, rows, width), meta(dtype, *batch, columns, width)
    p, squared = order(p)
    return "cdist", points, (meta(dtype, *batch, rows, columns),), (p, False, squared)


def cdist_backward(dtype, p, *sizes):
    _, (x1, x2), (pairs,), _ = cdist(dtype, p, *sizes)
    return "cdist_backward", (pairs, x1, x2, pairs), (x1,), order(p)


def cdist_backward_both(dtype, p, *sizes):
    _, inputs, _, *attributes = cdist_backward(dtype, p, *sizes)
    return "cdist_backward_both", inputs, inputs[1:3], *attributes


def broadcast_cdist_backward(dtype, p):
    x1, x2, pairs = (
        meta(dtype, 3, 1, 5, 100, 33),
        meta(dtype, 7, 1, 99, 33),
        meta(dtype, 3, 7, 5, 100, 99),
    )
    return "cdist_backward_both", (pairs, x1, x2, pairs), (x1, x2), (p,)


def transposed_silu_mul_grad(dtype):
    plain, turned = meta(dtype, 7, 333, 1001), meta(dtype, 1001, 333, 7).permute(2, 1, 0)
    return "silu_mul_grad", (plain, turned, plain), (plain, plain)


def knn(dtype, p, k=16, rows=1024, columns=4096, width=3, *batch, ragged=False, exclude_self=False):
    points = meta(dtype, *batch, rows, width), meta(dtype, *batch, columns, width)
    lengths = (meta("int64", *batch), meta("int32", *batch)) if ragged else (None, None)
    wide = "float64" if dtype == "float64" else "float32"
    found = meta(wide, *batch, rows, k), meta("int64", *batch, rows, k)
    return "knn", (*points, *lengths), found, (k, *order(p), exclude_self, True)


def ragged_knn(*args):
    return knn(*args, ragged=True, exclude_self=True)


def chamfer(dtype, p, rows=1024, columns=1024, width=3, *batch):
    _, inputs, found, _ = knn(dtype, p, 1, rows, columns, width, *batch)
    found = [like.new_empty(*batch, rows + columns) for like in found]
    return "chamfer", inputs, (*found, meta(dtype, *batch)), order(p)


def queries_grad(dtype, p, *sizes):
    _, (x1, x2, *_), (distances, indices), _ = knn(dtype, p, *sizes)
    return "knn_backward", (x1, x2, distances, distances, indices), (x1,), order(p)


def neighbours_grad(*args):
    name, (x1, x2, *pairs), _, attributes = queries_grad(*args)
    return name, (x2, x1, *pairs), (x2,), (*attributes, True)


def softmin(dtype, p, rows=4096, columns=4096, width=3, *batch):
    _, points, _, _ = cdist(dtype, p, rows, columns, width, *batch)
    part = meta("float64" if dtype == "float64" else "float32", *batch, rows)
    inputs = *points, meta(dtype, *batch, columns), meta("float64")
    return "softmin", inputs, (meta(dtype, *batch, rows), part, part), order(p)


def kernel_sum(dtype, p, channels=1, rows=4096, columns=4096, width=3, *batch):
    _, points, _, _ = cdist(dtype, p, rows, columns, width, *batch)
    inputs = *points, meta(dtype, *batch, columns, channels), meta("float32")
    return "kernel_sum", inputs, (meta(dtype, *batch, rows, channels),), order(p)


def _every_gradient(name, inputs, outputs, attributes):
    *arrays, eps = inputs
    inputs = *arrays, eps.expand(arrays[0].shape[:-2])
    wide = "float64" if arrays[0].dtype is torch.float64 else "float32"
    gradients = tuple(meta(wide, *tensor.shape) for tensor in inputs)
    return f"{name}_backward", (*inputs, *outputs), gradients, (*attributes, *[True] * 4)


def softmin_backward(*args):
    return _every_gradient(*softmin(*args))


def kernel_sum_backward(*args):
    return _every_gradient(*kernel_sum(*args))
