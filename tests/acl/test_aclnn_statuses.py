"""Each status code, limit and product row, on both sides of its boundary."""

import math

import numpy as np
import pytest
from acl_calls import INVALID, NULL, TILING, assert_failed, compute, ones, plan, queue

from gradkit import aclnn
from support import run_python

TYPES = ("float32", "float16", "bfloat16")


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    monkeypatch.delenv("GRADKIT_ACL_PRODUCT", raising=False)
    monkeypatch.delenv("GRADKIT_ACL_STRICT", raising=False)


def valid_calls(dtype="float32"):
    """Each operator's arguments, by their names."""

    def new(*shape):
        return ones(*shape, dtype=dtype)

    grouped = {"gradY": new(5, 3), "groupIdxOptional": np.array([0, 5])}
    points = {"x1": new(2, 4), "x2": new(3, 4)}
    window = {"dim": 0, "size": 2, "step": 1}
    return {
        "GroupedBiasAddGrad": {**grouped, "out": new(2, 3)},
        "GroupedBiasAddGradV2": {**grouped, "groupIdxType": 1, "out": new(2, 3)},
        "SwiGlu": {"x": new(2, 32), "dim": -1, "out": new(2, 16)},
        "SwiGluGrad": {"yGrad": new(2, 16), "x": new(2, 32), "dim": -1, "out": new(2, 32)},
        "UnfoldGrad": {"gradOut": new(3, 2), "inputSizes": [4], **window, "gradIn": new(4)},
        "Cdist": {**points, "p": 2.0, "computeMode": 0, "out": new(2, 3)},
        "CdistBackward": {
            "grad": new(2, 3),
            **points,
            "cdist": new(2, 3),
            "p": 2,
            "out": new(2, 4),
        },
    }


OPERATORS = list(valid_calls())
TENSORS = [
    (operator, name)
    for operator, arguments in valid_calls().items()
    for name, value in arguments.items()
    if isinstance(value, np.ndarray) and name != "groupIdxOptional"
]


def plan_with(operator, dtype="float32", **changes):
    return getattr(aclnn, f"aclnn{operator}GetWorkspaceSize")(
        **valid_calls(dtype)[operator] | changes
    )


def shape_status(operator):
    return TILING if operator == "UnfoldGrad" else INVALID


@pytest.mark.parametrize(("operator", "name"), [*TENSORS, ("UnfoldGrad", "inputSizes")])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_none_is_a_null_pointer_and_comes_first(operator, name, dtype):
    assert plan_with(operator, dtype, **{name: None}) == (NULL, 0, None)
    assert f"aclnn{operator}GetWorkspaceSize: {name} is None" in aclnn.aclGetRecentErrMsg()


@pytest.mark.parametrize(("operator", "name"), TENSORS)
def test_dtype_comes_before_shape(operator, name):
    for dtype in ("float64", "int32", "int64", "int8", "uint8", "bool", "int16", ">f4", "O"):
        assert_failed(
            plan_with(operator, **{name: ones(7, dtype=dtype)}), INVALID, f"{name} has dtype"
        )
    assert_failed(
        plan_with(operator, **{name: ones(7, dtype="float16")}), INVALID, name, "ACL_FLOAT16"
    )


@pytest.mark.parametrize(("operator", "name"), TENSORS)
def test_16_bit_types_do_not_mix_with_others(operator, name):
    for other in ("float32", "bfloat16"):
        mixed = valid_calls(other)[operator][name]
        assert_failed(
            plan_with(operator, "float16", **{name: mixed}), INVALID, name, "the dtype of"
        )


@pytest.mark.parametrize(("operator", "name"), TENSORS)
def test_shapes_must_match(operator, name):
    shape = valid_calls()[operator][name].shape
    for wrong in ((*shape[:-1], shape[-1] + 2), (1, *shape), shape[1:]):
        assert_failed(plan_with(operator, **{name: ones(*wrong)}), shape_status(operator), "shape")


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("product", ["", "950", "A3", "A2", "200I", "inference", "training"])
def test_product_tables(monkeypatch, operator, product):
    monkeypatch.setenv("GRADKIT_ACL_PRODUCT", product)
    supported = dict.fromkeys(["", "A3", "A2"], TYPES)
    if operator.startswith("SwiGlu"):
        supported |= {"950": TYPES, "inference": ("float32", "float16")}
    for dtype in TYPES:
        if dtype in supported.get(product, ()):
            assert plan_with(operator, dtype)[0] == 0
        else:
            assert_failed(plan_with(operator, dtype), INVALID, f"GRADKIT_ACL_PRODUCT is {product}")


def test_unknown_settings(monkeypatch):
    monkeypatch.setenv("GRADKIT_ACL_STRICT", "yes")
    assert_failed(plan_with("SwiGluGrad"), INVALID, "GRADKIT_ACL_STRICT is 'yes'; expected 0 or 1")
    monkeypatch.setenv("GRADKIT_ACL_PRODUCT", "a2")
    choices = "'a2'; expected 950, A3, A2, 200I, inference or training"
    assert_failed(plan_with("UnfoldGrad"), INVALID, choices)
    code = """
        from numpy import ones
        from gradkit import aclnn
        grad_out, grad_in = ones((1, 1), "f"), ones(1, "f")
        result = aclnn.aclnnUnfoldGradGetWorkspaceSize(grad_out, [1], 0, 1, 1, grad_in)
        print(result[0], aclnn.aclGetRecentErrMsg())
    """
    printed = run_python(code, env={"GRADKIT_ACL_PRODUCT": None, "GRADKIT_ISA": "z80"})
    assert printed.startswith("161002 aclnnUnfoldGradGetWorkspaceSize: GRADKIT_ISA is 'z80'")


def test_at_most_2048_index_entries():
    def arguments(groups):
        return ones(groups, 1), np.arange(1, groups + 1), ones(groups, 1) * 9

    assert (compute("GroupedBiasAddGrad", *arguments(2048)) == 1).all()
    assert_failed(plan("GroupedBiasAddGrad", *arguments(2049)), INVALID, "2049 entries", "2048")
    grad_y, index, out = arguments(2049)
    assert_failed(plan("GroupedBiasAddGradV2", grad_y, index, 0, out), INVALID, "2049 entries")
    assert (compute("GroupedBiasAddGrad", ones(2049, 2, 1), None, out) == 2).all()


def test_group_index_arguments():
    operator = "GroupedBiasAddGradV2"
    for kind in (-1, 2, 2**32):
        assert_failed(plan_with(operator, groupIdxType=kind), INVALID, f"groupIdxType is {kind}")
    for index in (ones(2), ones(2, dtype="uint8"), ones(2, 1, dtype=int), ones(dtype=int), None):
        assert_failed(plan_with(operator, groupIdxOptional=index), INVALID, "group")
    assert_failed(plan_with(operator, groupIdxOptional=[1, 2, 2]), INVALID, "out has shape (2, 3)")


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize(
    ("kind", "entries", "words"),
    [
        (0, [3, 2, 5], "groupIdxOptional[1] is 2"),
        (0, [-1, 2, 5], "groupIdxOptional[0] is -1"),
        (0, [1, 2, 6], "groupIdxOptional[2] is 6"),
        (0, [1, 2, 4], "is 4; expected a total of 5"),
        (1, [3, -1, 3], "groupIdxOptional[1] is -1"),
        (1, [1, 2, 3], "groupIdxOptional[2] is 3"),
        (1, [1, 2, 1], "sum to 4"),
    ],
)
def test_index_values_are_checked_when_the_task_runs(dtype, kind, entries, words):
    out = ones(3, 2)
    queue("GroupedBiasAddGradV2", ones(5, 2), np.array(entries, dtype), kind, out)
    assert_failed(aclnn.aclrtSynchronizeStream(None), INVALID, "aclnnGroupedBiasAddGradV2", words)
    assert "padded" not in aclnn.aclGetRecentErrMsg()
    assert (out == 1).all()
    assert aclnn.aclrtSynchronizeStream(None) == 0


@pytest.mark.parametrize("kind", [0, 1])
def test_index_values_fit_in_int32(kind):
    compute("GroupedBiasAddGradV2", ones(2**31 - 1, 0), [2**31 - 1], kind, ones(1, 0))
    queue("GroupedBiasAddGradV2", ones(2**31, 0), [2**31], kind, ones(1, 0))
    assert_failed(aclnn.aclrtSynchronizeStream(None), INVALID, "is 2147483648", "INT32")


def plan_swiglu(operator, shape, dim):
    half = list(shape)
    if -len(shape) <= dim < len(shape):
        half[dim] //= 2
    if operator == "SwiGlu":
        return plan(operator, ones(*shape), dim, ones(*half))
    return plan(operator, ones(*half), ones(*shape), dim, ones(*shape))


@pytest.mark.parametrize("operator", ["SwiGlu", "SwiGluGrad"])
def test_swiglu_limits(operator):
    for shape, dim in [((2,), 0), ((2,) * 8, 7), ((2, 3), -2), ((3, 2), 1)]:
        assert plan_swiglu(operator, shape, dim)[0] == 0
    for shape, dim, words in [
        ((), 0, "of rank 0; expected 1 to 8"),
        ((2,) * 9, 0, "of rank 9; expected 1 to 8"),
        ((2, 2), 2, "dim is 2"),
        ((2, 2), -3, "dim is -3"),
        ((2, 3), 1, "even"),
        ((0, 2), 1, "not empty"),
        ((2, 0), 1, "not empty"),
    ]:
        assert_failed(plan_swiglu(operator, shape, dim), INVALID, words)


@pytest.mark.parametrize("strict", ["", "0", "1"])
def test_rules_without_a_status(monkeypatch, strict):
    monkeypatch.setenv("GRADKIT_ACL_STRICT", strict)

    def check(result, breaks_a_rule, words):
        if breaks_a_rule and strict == "1":
            assert_failed(result, INVALID, words, "GRADKIT_ACL_STRICT")
        else:
            assert result[0] == 0

    for dtype, unit in (("float32", 16), ("float16", 32), ("bfloat16", 32)):
        for width in (unit // 2, unit - 1, unit, unit + 1, 3 * unit):
            half, x, out = (ones(rows, width, dtype=dtype) for rows in (1, 2, 2))
            check(plan("SwiGluGrad", half, x, 0, out), width % unit, "a multiple of 64")
            check(plan("SwiGlu", x, 0, half), width % unit, "a multiple of 64")
    check(plan_with("SwiGluGrad", yGrad=ones(16, 2).T), True, "yGrad has shape (2, 16)")
    check(plan_with("SwiGluGrad", x=ones(32, 2).T, out=ones(32, 2).T), False, "")
    check(plan("SwiGluGrad", ones(4, 16)[::4], ones(1, 32), 1, ones(1, 32)), False, "")


def plan_unfold(sizes, dim, size, step, dtype="float32", extra_windows=0):
    shape = [*sizes, max(size, 0)]
    if -len(sizes) <= dim < len(sizes):
        windows = max(sizes[dim] - size, 0) // max(step, 1) + 1
        shape[dim % len(sizes)] = windows + extra_windows
    return plan(
        "UnfoldGrad", ones(*shape, dtype=dtype), sizes, dim, size, step, ones(*sizes, dtype=dtype)
    )


@pytest.mark.parametrize(
    ("dtype", "dim", "limit"),
    [
        ("float32", 1, 49088),
        ("float16", 1, 32720),
        ("bfloat16", 1, 32720),
        ("float32", 0, 88),
        ("float16", 0, 72),
        ("bfloat16", 0, 72),
    ],
)
def test_unfold_size_and_step_limits(dtype, dim, limit):
    sizes = [2, 2]
    sizes[dim] = limit + 1
    assert plan_unfold(sizes, dim, limit, limit, dtype)[0] == 0
    rule = f"is {limit + 1}; expected a value from 1 to {limit}"
    assert_failed(plan_unfold(sizes, dim, limit + 1, 1, dtype), TILING, f"size {rule}")
    assert_failed(plan_unfold(sizes, dim, 1, limit + 1, dtype), TILING, f"step {rule}")


def test_unfold_rules():
    for valid in [
        ([5], 0, 5, 1),
        ([5], 0, 1, 1),
        ([2] * 7, 6, 1, 1),
        ([2] * 7, 5, 1, 1),
        ([0, 3], 1, 1, 1),
    ]:
        assert plan_unfold(*valid)[0] == 0
    for invalid, words in [
        (([5], 0, 6, 1), "size is 6; expected at most 5, the length of inputSizes"),
        (([5], 0, 0, 1), "size is 0"),
        (([5], 0, -1, 1), "size is -1"),
        (([5], 0, 1, 0), "step is 0"),
        (([5], 0, 1, -1), "step is -1"),
        (([5], -1, 1, 1), "dim is -1; expected 0:"),
        (([5, 5], -1, 1, 1), "dim is -1; expected 1 or 0"),
        (([5, 5], 2, 1, 1), "dim is 2"),
        (([5, 5, 5], 0, 1, 1), "dim is 0; expected 2 or 1"),
        (([], 0, 1, 1), "inputSizes has 0 entries"),
        (([2] * 8, 7, 1, 1), "inputSizes has 8 entries; expected 1 to 7"),
        (([5], 0, 2, 1, "float32", 1), "gradOut has shape (5, 2); expected (4, 2) for inputSizes"),
        (([5], 0, 2, 1, "float32", -1), "gradOut has shape (3, 2)"),
    ]:
        assert_failed(plan_unfold(*invalid), TILING, words)
    for sizes in ([-4], [2**63 - 1], [1] * 100):
        assert_failed(plan_with("UnfoldGrad", inputSizes=sizes), TILING, "inputSizes")


def plan_cdist(operator, x1, x2, pairs, p=2.0):
    if operator == "Cdist":
        return plan(operator, ones(*x1), ones(*x2), p, 0, ones(*pairs))
    return plan(operator, ones(*pairs), ones(*x1), ones(*x2), ones(*pairs), p, ones(*x1))


@pytest.mark.parametrize("operator", ["Cdist", "CdistBackward"])
def test_cdist_limits(operator):
    for rank in (2, 7):
        assert plan_cdist(operator, *[(2,) * rank] * 3)[0] == 0
    for rank in (0, 1, 8):
        assert_failed(
            plan_cdist(operator, *[(2,) * rank] * 3), INVALID, "expected 2 to 7 dimensions"
        )
    assert plan_cdist(operator, (5, 2, 4), (1, 3, 4), (5, 2, 3))[0] == 0
    for x1, x2, pairs, words in [
        ((5, 2, 4), (2, 3, 4), (5, 2, 3), "broadcast"),
        ((1, 2, 4), (5, 3, 4), (1, 2, 3), "expected (5, 2, 3)"),
    ]:
        assert_failed(plan_cdist(operator, x1, x2, pairs), INVALID, words)
    for p in (0, -0.0, 1e-30, -1, math.inf):
        assert plan_with(operator, p=p)[0] == 0
    for p in (-1e-30, -0.999, -1.001, -math.inf, math.nan):
        assert_failed(plan_with(operator, p=p), INVALID, "p is ", "or -1 for infinity")


@pytest.mark.parametrize(("x1", "x2"), [((5, 2, 4), (3, 4)), ((2, 4), (5, 3, 4))])
def test_only_the_forward_takes_ranks_that_differ(x1, x2):
    assert plan_cdist("Cdist", x1, x2, (5, 2, 3))[0] == 0
    assert_failed(plan_cdist("CdistBackward", x1, x2, (5, 2, 3)), INVALID, "dimensions, like")
    assert_failed(plan_cdist("Cdist", x1, (1,) * 6 + x2, (5, 2, 3)), INVALID, "x2", "2 to 7")


def test_only_the_forward_broadcasts_x1():
    shapes = (1, 2, 4), (5, 3, 4), (5, 2, 3)
    assert plan_cdist("Cdist", *shapes)[0] == 0
    assert_failed(plan_cdist("CdistBackward", *shapes), INVALID, "x1 has shape (1, 2, 4)")
