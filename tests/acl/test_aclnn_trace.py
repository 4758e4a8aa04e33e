"""What GRADKIT_ACL_TRACE prints."""

import re

import numpy as np
import pytest
from acl_calls import INVALID, assert_failed, compute, ones, plan, queue

from gradkit import aclnn


@pytest.fixture
def lines(monkeypatch, capfd):
    """Gives the new lines, without their times, addresses and workspace sizes."""

    def read():
        out, err = capfd.readouterr()
        assert out == ""
        err = re.sub(r" in \d+\.\d{3} ms", " in T", err)
        err = re.sub(r"(workspace|workspaceSize|executor|stream)=[\w()]*\w", r"\1", err)
        return re.sub(r"0x\w+", "A", err).splitlines()

    monkeypatch.setenv("GRADKIT_ACL_TRACE", "1")
    return read


def test_a_call_is_planned_and_then_runs(lines):
    compute("Cdist", ones(3, 2, 4), ones(4, 5).T, 1.5, 2, ones(3, 2, 5))
    x1, x2, out = (
        "ACL_FLOAT (3, 2, 4)",
        "ACL_FLOAT (5, 4) byte strides (4, 20)",
        "ACL_FLOAT (3, 2, 5)",
    )
    assert lines() == [
        f"gradkit: aclnnCdistGetWorkspaceSize(x1={x1}, x2={x2}, p=1.5, computeMode=2, out={out})"
        " -> 0 in T: workspaceSize, executor",
        "gradkit: aclnnCdist(workspace, workspaceSize, executor, stream) ran on "
        f"x1={x1} at A, x2={x2} at A, out={out} at A -> 0 in T",
    ]


@pytest.mark.parametrize(
    ("operator", "arguments", "shown"),
    [
        ("GroupedBiasAddGrad", (ones(), None, ones()), "groupIdxOptional=null, out="),
        ("GroupedBiasAddGradV2", (ones(), [1], 7, ones()), "=ACL_INT64 (1,), groupIdxType=7, out"),
        ("SwiGlu", (ones(dtype="float64"), -3, ones()), "(x=ACL_DOUBLE (), dim=-3, out="),
        ("SwiGluGrad", (ones(), ones(), 2, ones()), "x=ACL_FLOAT (), dim=2, out="),
        ("UnfoldGrad", (ones(), [4, 5], 1, 2, 3, ones()), "=[4, 5], dim=1, size=2, step=3, gradIn"),
        ("CdistBackward", (*[ones()] * 4, -1, ones()), "cdist=ACL_FLOAT (), p=-1, out="),
    ],
)
def test_a_refused_first_phase_shows_what_it_got_and_why(lines, operator, arguments, shown):
    status, _, _ = plan(operator, *arguments)
    function, message = aclnn.aclGetRecentErrMsg().split(": ", 1)
    (line,) = lines()
    assert line.startswith(f"gradkit: {function}(")
    assert shown in line
    assert line.endswith(f") -> {status} in T: {message}")


def test_a_refused_second_phase_and_a_failed_run(lines):
    _, size, executor = plan("GroupedBiasAddGrad", ones(3, 2), [2, 1], ones(2, 2))
    lines()
    assert aclnn.aclnnSwiGlu(None, 0, executor) == INVALID
    assert aclnn.aclnnGroupedBiasAddGrad(np.empty(size, np.uint8), size, executor) == 0
    assert aclnn.aclrtSynchronizeStream(None) == INVALID
    refused, failed = lines()
    assert re.fullmatch(r"gradkit: aclnnSwiGlu\(.*\) -> 161002 in T: executor is for .*", refused)
    assert re.fullmatch(r".* ran on gradY=.* -> 161002 in T: groupIdxOptional\[1\] is 1.*", failed)


def test_off_and_misspelt(lines, monkeypatch):
    monkeypatch.setenv("GRADKIT_ACL_TRACE", "0")
    queue("SwiGlu", ones(2), 0, ones(1))
    assert aclnn.aclrtSynchronizeStream(None) == 0
    monkeypatch.setenv("GRADKIT_ACL_TRACE", "on")
    assert_failed(plan("SwiGlu", ones(2), 0, ones(1)), INVALID, "GRADKIT_ACL_TRACE is 'on'")
    assert lines() == []
