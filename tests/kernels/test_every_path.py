"""The small shared cases reach every path that an operator lists, with the same bits on each."""

import functools

import numpy as np
import pytest

from gradkit import _native, reference
from support import (
    LAYOUTS,
    MACHINES,
    WRITERS,
    as_tuple,
    assert_same_bits,
    cases,
    recording_paths,
    relayout,
    using_machine,
    using_threads,
)
from support.nearest import nearest_cases
from support.soft import in_native_order, native_gradients, soft_cases

KERNELS = [name for name, operator in _native.operators.items() if not operator.is_view]


def calls_of(name):
    """Each case, and a function of its arguments and of results to write to, or None."""
    if name == "cdist_backward_both":
        return [(case, both_gradients) for case in cases("cdist_backward")]
    if name == "knn_backward":
        return [(case, functools.partial(knn_gradients, case)) for case in nearest_cases("knn")]
    if soft_cases(name.removesuffix("_backward")) and name.endswith("_backward"):
        return [
            (case, functools.partial(soft_gradients, case))
            for case in soft_cases(name.removesuffix("_backward"))
        ]
    found = nearest_cases(name) or soft_cases(name) or cases(name)
    return [(case, functools.partial(public_call, case)) for case in found]


def soft_gradients(case, args, outputs):
    grad = np.ones(getattr(reference, case.name)(*args, **case.kwargs).shape, args[0].dtype)
    return native_gradients(case.name, grad, *in_native_order(case.name, args), **case.kwargs)


def knn_gradients(case, args, outputs):
    x1, x2, _, p = args
    distances, indices = reference.knn(*args, **case.kwargs)
    pairs = (np.ones(indices.shape, np.float32), distances.astype(np.float32), indices)
    return tuple(
        _native.operators["knn_backward"].run(
            (*points, *pairs),
            (p, "squared" in case.kwargs, side == 1),
            outputs and outputs[side : side + 1],
            np.empty,
            None,
            0,
        )[0]
        for side, points in enumerate([(x1, x2), (x2, x1)])
    )


def both_gradients(args, outputs):
    operator = _native.operators["cdist_backward_both"]
    return operator.run(args[:-1], args[-1:], outputs, np.empty, None, 0)


def public_call(case, args, outputs):
    if outputs is None or case.name not in WRITERS:
        return case.run(args)
    return case.run(args, out=outputs[0])


@pytest.mark.parametrize("name", KERNELS)
def test_the_shared_cases_take_exactly_the_listed_paths(name):
    with recording_paths() as taken, using_threads(3):
        for case, call in calls_of(name):
            # Only 16-bit distances have to be found again at p = infinity.
            dtype = "float16" if case.label.endswith("pinf") else "float32"
            expected = as_tuple(call(case.args(dtype), None))
            for layout in LAYOUTS:
                lay_out = functools.partial(relayout, layout=layout)
                args = case.args(dtype, lay_out)
                for machine in MACHINES:
                    blanks = tuple(lay_out(np.full_like(result, 7)) for result in expected)
                    for outputs in (None, blanks):
                        with using_machine(machine):
                            assert_same_bits(call(args, outputs), expected, (case, layout, machine))
    assert set().union(*taken) == set(_native.operators[name].paths.split())
