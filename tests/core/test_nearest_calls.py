"""What knn and chamfer accept and refuse, and the memory that they do not touch."""

import mmap
import re

import numpy as np
import pytest

import gradkit
from gradkit import reference
from support import BareDLPack, Machine, assert_same_bits, normal, to_jax, to_torch, using_machine
from support.nearest import nearest_cases

X1, X2 = normal((2, 4, 3)), normal((2, 5, 3), seed=1)
SHARED_FAULTS = [
    ({"p": -1}, ValueError, "p is -1; expected a value from 0"),
    ({"p": "2"}, TypeError, "p is of type str"),
    ({"p": 1, "squared": True}, ValueError, "p is 1; expected 2, as squared is True"),
    ({"squared": 1}, TypeError, "squared is of type int; expected True or False"),
    ({"x2": X2[..., :2]}, ValueError, "x2 has shape (2, 5, 2); expected a last dimension of 3"),
    ({"x1": X1[0, 0]}, ValueError, "x1 has shape (3,); expected at least 2 dimensions"),
    ({"x2": normal((3, 5, 3))}, ValueError, "expected batch dimensions that broadcast"),
    ({"lengths1": [4]}, ValueError, "lengths1 has shape (1,); expected (2,), a count for each"),
    (
        {"lengths1": [4, 5]},
        ValueError,
        "lengths1 holds 5 for batch 1; expected a count from 0 to 4",
    ),
    ({"lengths2": np.array([-1, 5], "i4")}, ValueError, "lengths2 holds -1 for batch 0"),
    ({"lengths2": [1, 2.0]}, TypeError, "lengths2[1] is of type float; expected an integer"),
    ({"lengths2": [1, [2]]}, TypeError, "lengths2[1] is of type list; expected an integer"),
]
KNN_FAULTS = [
    ({"k": 0}, ValueError, "k is 0; expected at least 1"),
    ({"k": 2.0}, TypeError, "k is of type float; expected an integer"),
    ({"k": 2**70}, ValueError, "expected a value that fits in 64 bits"),
    ({"exclude_self": True}, ValueError, "x2 has shape (2, 5, 3); expected as many points as x1"),
]
FAULTS = [("chamfer", *fault) for fault in SHARED_FAULTS]
FAULTS += [("knn", *fault) for fault in SHARED_FAULTS + KNN_FAULTS]


@pytest.mark.parametrize("module", [gradkit, reference])
@pytest.mark.parametrize(("name", "changes", "error", "message"), FAULTS)
def test_a_bad_argument_is_named(module, name, changes, error, message):
    with pytest.raises(error, match=f"^{name}: .*{re.escape(message)}"):
        getattr(module, name)(**{"x1": X1, "x2": X2} | changes)


@pytest.mark.parametrize("function", [gradkit.knn, gradkit.chamfer])
def test_types(function):
    with pytest.raises(TypeError, match="x2 has dtype float64; expected float32"):
        function(X1, X2.astype(float))
    with pytest.raises(TypeError, match="lengths1 has dtype float32; expected int32 or int64"):
        function(X1, X2, lengths1=np.ones(2, "f"))
    with pytest.raises(TypeError, match=r"requires grad.*use gradkit\.torch"):
        function(to_torch(X1).requires_grad_(), to_torch(X2))


@pytest.mark.parametrize("k", [2**40, 2**62])
def test_a_result_that_cannot_be_allocated(k):
    with pytest.raises(MemoryError, match="knn: "):
        gradkit.knn(X1, X2, k)


@pytest.mark.parametrize("convert", [to_torch, to_jax, BareDLPack])
def test_results_are_of_the_first_arguments_kind(convert):
    keywords = {"lengths2": convert(np.array([5, 2], np.int32))}
    found = gradkit.knn(convert(X1), convert(X2), 3, **keywords)
    total = gradkit.chamfer(convert(X1), convert(X2), **keywords)
    kind = np.ndarray if convert is BareDLPack else type(convert(X1))
    assert {type(found.distances), type(found.indices), type(total)} == {kind}
    expected = gradkit.knn(X1, X2, 3, lengths2=[5, 2])
    assert np.asarray(found.indices).dtype == ("int32" if convert is to_jax else "int64")
    np.testing.assert_array_equal(found.indices, expected.indices)
    assert_same_bits(
        (found.distances, total), (expected.distances, gradkit.chamfer(X1, X2, lengths2=[5, 2]))
    )


@pytest.mark.parametrize("machine", [Machine(), Machine(cache_bytes=1)])
@pytest.mark.parametrize("width", [3, 16, 64])
def test_points_beyond_a_length_are_never_read(width, machine, tmp_path):
    """They lie past the end of a mapped file, where a read is a bus error."""
    real = mmap.PAGESIZE * 3 // (4 * width)
    with (tmp_path / "points").open("w+b") as file:
        file.truncate(6 * mmap.PAGESIZE)
        points = np.frombuffer(mmap.mmap(file.fileno(), 0), np.float32).reshape(-1, width)
        points[:real] = normal((real, width))
        file.truncate(3 * mmap.PAGESIZE)
        with using_machine(machine):
            found = gradkit.knn(points, points, 2, lengths1=real, lengths2=real)
            total = gradkit.chamfer(points, points[1:], lengths1=real, lengths2=real - 1)
        assert_same_bits(
            [part[:real] for part in found], gradkit.knn(points[:real], points[:real], 2)
        )
        assert_same_bits(total, gradkit.chamfer(points[:real], points[1:real]))


@pytest.mark.parametrize("case", nearest_cases(), ids=str)
def test_inputs_are_not_modified(case):
    args = case.args()
    case.run(args)
    assert_same_bits(args[:2], case.args()[:2])
