"""softmin, kernel_sum and their gradients on every path, against the reference and the bound."""

import math
import re

import numpy as np
import pytest

import gradkit
from gradkit import reference
from gradkit._native import available_isas
from support import (
    DTYPES,
    ORDERS,
    BareDLPack,
    Machine,
    assert_same_bits,
    assert_within_bound,
    normal,
    taking_paths,
    to_jax,
    to_torch,
    using_isa,
    using_machine,
    using_threads,
)
from support.soft import (
    assert_right_gradients,
    in_native_order,
    native_gradients,
    soft_cases,
    summed_over_broadcasts,
)

NAMES = ("softmin", "kernel_sum")


def everything(name, x1, x2, weights, eps, p=2.0, **keywords):
    args = (x1, x2, eps, weights, p) if name == "softmin" else (x1, x2, weights, eps, p)
    result = getattr(gradkit, name)(*args, **keywords)
    grad = normal(result.shape, str(x1.dtype), 2)
    return args, grad, (result, *native_gradients(name, grad, x1, x2, weights, eps, p, **keywords))


def check(name, *operands, **keywords):
    args, grad, results = everything(name, *operands, **keywords)
    assert_within_bound(name, results[0], *args, **keywords)
    gradients = summed_over_broadcasts(results[1:], *operands[:3])
    assert_right_gradients(name, gradients, grad, *operands, **keywords)
    return results


def weights_for(name, points, dtype="float32", channels=2):
    return normal((points,) if name == "softmin" else (points, channels), dtype, 3)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", soft_cases(), ids=str)
def test_the_shared_cases(case, dtype):
    check(case.name, *in_native_order(case.name, case.args(dtype)), **case.kwargs)


DATA = {
    "normal": lambda x, random: x,
    "far": lambda x, random: x + 1000,
    "clustered": lambda x, random: x / 50 + 30 * random.integers(3, size=(*x.shape[:-1], 1)),
    "duplicated": lambda x, random: np.round(x),
}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("seed", range(16))
def test_random_calls(name, kind, seed):
    random = np.random.default_rng([seed, list(DATA).index(kind), NAMES.index(name)])
    dtype = normal((), DTYPES[seed % 4]).dtype
    rows, columns = (int(2 ** random.uniform(0, most)) for most in (5.5, 10.2))
    width = int(random.choice([1, 2, 3, 3, 4, 7, 16, 64, 270]))
    columns = min(columns, 100_000 // rows // width + 1)
    keywords = {"squared": True} if random.random() < 0.5 else {}
    p = 2.0 if keywords or random.random() < 0.4 else float(random.choice([*ORDERS, 1.7]))
    eps = 10 ** random.uniform(*((-12, 6) if random.random() < 0.5 else (-2, 2)))
    x1, x2 = (
        DATA[kind](random.standard_normal((n, width)), random).astype(dtype)
        for n in (rows, columns)
    )
    weights = weights_for(name, columns, dtype.name, int(random.choice([1, 2, 3, 9, 40])))
    if name == "softmin":
        weights[random.random(columns) < random.choice([0, 0.3])] = -math.inf
    results = check(name, x1, x2, weights, eps, p, **keywords)
    isa = available_isas()[seed % len(available_isas())]
    with using_machine(Machine(cache_bytes=1)), using_threads(3), using_isa(isa):
        assert_same_bits(everything(name, x1, x2, weights, eps, p, **keywords)[2], results)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("paths", "rows", "columns", "width", "p"),
    [
        ("differences", 20, 600, 63, 2),
        ("products", 20, 300, 64, 2),
        ("tabled", 9, 70, 5, 1.7),
        ("split_sums", 2, 30_000, 3, 2),
    ],
)
def test_each_path_is_reached_and_right(name, paths, rows, columns, width, p):
    x1, x2 = normal((rows, width)), normal((columns, width), seed=1)
    with using_threads(3), taking_paths(paths):
        check(name, x1, x2, weights_for(name, columns), float(width), p)


@pytest.mark.parametrize("name", NAMES)
def test_one_row_against_a_million_columns(name):
    x1, x2 = normal((1, 1)), normal((1_000_000, 1), seed=1)
    weights = np.full_like(weights_for(name, len(x2), channels=1), 0.1)
    check(name, x1, x2, weights, 3.0, squared=True)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("width", [3, 20])
def test_a_row_has_the_same_bits_alone_and_whichever_gradients_are_wanted(name, width):
    x1, x2, weights = normal((37, width)), normal((700, width), seed=1), weights_for(name, 700)
    _, grad, (result, *gradients) = everything(name, x1, x2, weights, 2.0)
    assert_same_bits(everything(name, x1[20:21], x2, weights, 2.0)[2][0], result[20:21])
    alone = native_gradients(name, grad[20:21], x1[20:21], x2, weights, 2.0)
    assert_same_bits(alone[0], gradients[0][20:21])
    for only in range(4):
        wanted = [position == only for position in range(4)]
        found = native_gradients(name, grad, x1, x2, weights, 2.0, wanted=wanted)
        expected = [
            x if keep else np.zeros_like(x) for x, keep in zip(gradients, wanted, strict=True)
        ]
        assert_same_bits(found, expected)


@pytest.mark.parametrize("eps", [1e-3, 1e-12, 1e-30, 1e-300])
@pytest.mark.parametrize("width", [3, 70])
def test_however_small_eps_is_softmin_is_the_minimum_and_its_weights_add_up_to_one(eps, width):
    x1, x2 = normal((9, width)) * 100, np.tile(normal((300, width), seed=1), (3, 1)) * 100
    bias, grad = np.zeros(900, np.float32), np.ones(9, np.float32)
    nearest = gradkit.knn(x1, x2, squared=True)
    result = gradkit.softmin(x1, x2, eps, squared=True)
    np.testing.assert_allclose(result, nearest.distances[:, 0] - eps * math.log(3), rtol=1e-5)
    x1_grad, _, _, eps_grad = native_gradients("softmin", grad, x1, x2, bias, eps, squared=True)
    np.testing.assert_allclose(x1_grad, 2 * (x1 - x2[nearest.indices[:, 0]]), rtol=1e-6)
    np.testing.assert_allclose(eps_grad, -9 * math.log(3), rtol=1e-6)


@pytest.mark.parametrize("p", ORDERS)
@pytest.mark.parametrize(("columns", "width"), [(5, 3), (600, 3), (40, 70)])
def test_a_dropped_column_may_hold_anything(columns, width, p):
    x1, x2, bias = normal((2, 4, width)), normal((2, columns, width), seed=1), normal((2, columns))
    bias[0, 1:4], bias[1] = -math.inf, -math.inf
    expected = everything("softmin", x1, x2, bias, 5.0, p)[2]
    x2[0, 1], x2[0, 2, 0], x2[0, 3], x1[1, 0], x2[1, 0] = (
        math.nan,
        math.inf,
        3e38,
        math.nan,
        math.nan,
    )
    result, x1_grad, x2_grad, bias_grad, eps_grad = found = everything(
        "softmin", x1, x2, bias, 5.0, p
    )[2]
    for values, others in zip(found, expected, strict=True):
        np.testing.assert_array_equal(values, others)
    assert (result[1] == math.inf).all()
    for zeros in (
        x2_grad[0, 1:4],
        bias_grad[0, 1:4],
        x1_grad[1],
        x2_grad[1],
        bias_grad[1],
        eps_grad[1],
    ):
        assert not zeros.any()


@pytest.mark.parametrize("name", NAMES)
def test_a_nan_reaches_its_row_alone(name):
    x1, x2 = normal((20, 3)), normal((600, 3), seed=1)
    x1[7, 1] = math.nan
    result, x1_grad, *_ = everything(name, x1, x2, weights_for(name, 600), 1.0)[2]
    for values in (result, x1_grad):
        assert np.isnan(values).reshape(20, -1).all(1).tolist() == [row == 7 for row in range(20)]
        assert np.isfinite(np.delete(values, 7, 0)).all()


X1, X2 = normal((2, 4, 3)), normal((2, 5, 3), seed=1)
GOOD = {"softmin": {"bias": normal((2, 5))}, "kernel_sum": {"v": normal((2, 5, 2))}}
SHARED_FAULTS = [
    *[
        ({"eps": eps}, ValueError, f"eps is {eps}; expected a positive")
        for eps in (0, -1, math.nan, math.inf)
    ],
    ({"eps": np.float32(0)}, ValueError, "eps is 0; expected a positive"),
    ({"eps": np.ones(2)}, ValueError, "eps has shape (2,); expected a number or a 0-d array"),
    ({"eps": "1"}, TypeError, "eps is of type str"),
    ({"eps": None}, TypeError, "eps is of type NoneType"),
    ({"p": 1, "squared": True}, ValueError, "p is 1; expected 2, as squared is True"),
    ({"x2": X2[..., :2]}, ValueError, "expected a last dimension of 3"),
]
FAULTS = [
    *[(name, *fault) for name in NAMES for fault in SHARED_FAULTS],
    ("softmin", {"bias": normal((2, 4))}, ValueError, "bias has shape (2, 4); expected (..., 5)"),
    ("softmin", {"bias": normal(())}, ValueError, "bias has shape (); expected (..., 5)"),
    ("softmin", {"bias": normal((3, 5))}, ValueError, "expected batch dimensions that broadcast"),
    ("kernel_sum", {"v": normal((5,))}, ValueError, "v has shape (5,); expected (..., 5, C)"),
    ("kernel_sum", {"v": None}, TypeError, "v is None"),
]


@pytest.mark.parametrize("module", [gradkit, reference])
@pytest.mark.parametrize(("name", "changes", "error", "message"), FAULTS)
def test_a_bad_argument_is_named(module, name, changes, error, message):
    with pytest.raises(error, match=f"^{name}: .*{re.escape(message)}"):
        getattr(module, name)(**{"x1": X1, "x2": X2, "eps": 1} | GOOD[name] | changes)


@pytest.mark.parametrize("convert", [to_torch, to_jax, BareDLPack])
def test_eps_may_be_an_array_of_any_kind(convert):
    found = gradkit.softmin(convert(X1), convert(X2), convert(np.array(0.5, np.float32)))
    assert_same_bits(found, gradkit.softmin(X1, X2, 0.5))
    with pytest.raises(ValueError, match="softmin: eps is -2; expected a positive, finite number"):
        gradkit.softmin(X1, X2, convert(np.array(-2, np.float32)))
