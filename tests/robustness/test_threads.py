"""Where threads come from: gradkit's pool or PyTorch's, with or without libgomp, or nowhere."""

import contextlib
import os
import resource
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import gradkit
from gradkit import _installed, _native, aclnn
from support import assert_same_bits, normal, run_isolated, to_torch

MIB = 1 << 20
NOBODY = 65534
WORKSPACE = np.empty(16 * MIB, np.uint8)


def thread_ids():
    return set(os.listdir("/proc/self/task"))


def threads_started_by(function, *args):
    before = thread_ids()
    function(*args)
    return thread_ids() - before


def large_call():
    gradkit.swiglu(np.ones(1 << 20, np.float32))


def libgomp_copies():
    paths = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    return [path for path in paths if "libgomp" in path]


@pytest.fixture
def without_libgomp(tmp_path):
    """The loader gives up at the first file of this name."""
    (tmp_path / "libgomp.so.1").touch()
    return {"LD_LIBRARY_PATH": str(tmp_path)}


def show_count_and_team():
    print(gradkit.get_num_threads(), len(threads_started_by(large_call)) + 1, len(libgomp_copies()))


@pytest.mark.parametrize(
    ("variables", "count", "team"),
    [
        ({"OMP_NUM_THREADS": " 5, 2"}, 5, 5),
        ({"OMP_NUM_THREADS": "5", "OMP_THREAD_LIMIT": "3"}, 5, 3),
        ({"OMP_NUM_THREADS": "many"}, None, None),
        ({"OMP_NUM_THREADS": None}, None, None),
    ],
)
def test_openmp_variables_hold_without_openmp(without_libgomp, variables, count, team):
    cores = len(os.sched_getaffinity(0))
    shown = run_isolated(show_count_and_team, env=variables | without_libgomp)
    # The call is worth 32 threads.
    assert shown == f"{count or cores} {team or min(cores, 32)} 0"


def limit_with_threadpoolctl():
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        assert gradkit.get_num_threads() == 1
        assert not threads_started_by(large_call)
    assert len(threads_started_by(large_call)) == 3


def test_threadpoolctl_sets_the_default_count():
    run_isolated(limit_with_threadpoolctl, env={"OMP_NUM_THREADS": "4"})


def show_cores_of_team():
    team = {str(os.getpid()), *threads_started_by(large_call)}
    print(len(set().union(*(os.sched_getaffinity(int(thread)) for thread in team))))


def test_bound_threads_do_not_share_one_core():
    variables = {"OMP_NUM_THREADS": "2", "OMP_PROC_BIND": "true"}
    cores = min(2, len(os.sched_getaffinity(0)))
    assert run_isolated(show_cores_of_team, env=variables) == str(cores)


def import_torch_after_a_call():
    own = threads_started_by(large_call)
    assert len(own) == 2
    import torch

    assert len(threads_started_by(large_call)) == 2
    assert not threads_started_by(torch.exp, torch.ones(1 << 20))
    assert len(libgomp_copies()) == 1
    deadline = time.monotonic() + 60
    while own & thread_ids():
        assert time.monotonic() < deadline, "gradkit's own threads are still there"
        time.sleep(0.01)


def test_pytorchs_pool_replaces_gradkits():
    variables = {"OMP_NUM_THREADS": "3", "MKL_DYNAMIC": "false"}
    run_isolated(import_torch_after_a_call, env=variables)


@contextlib.contextmanager
def limited(kind, value):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (value, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def memory_left(kind, more_bytes):
    field = {resource.RLIMIT_AS: "VmSize:", resource.RLIMIT_DATA: "VmData:"}[kind]
    words = Path("/proc/self/status").read_text().split()
    return limited(kind, int(words[words.index(field) + 1]) * 1024 + more_bytes)


def cdist_through_aclnn(x1, x2, p, out):
    status, size, executor = aclnn.aclnnCdistGetWorkspaceSize(x1, x2, p, 0, out)
    status = status or aclnn.aclnnCdist(WORKSPACE, size, executor, None)
    status = status or aclnn.aclrtSynchronizeStream(None)
    assert status == 0, aclnn.aclGetRecentErrMsg()


def call_with_no_room_for_threads(entrance, with_torch):
    cdist = {"function": gradkit.cdist, "aclnn": cdist_through_aclnn}[entrance]
    if with_torch:
        to_torch(np.ones(1))
    x = normal((512, 32))
    expected, out = np.empty((2, 512, 512), np.float32)
    gradkit.set_num_threads(1)
    cdist(x, x, 1.0, out=expected)

    def started_for(count):
        out.fill(np.nan)
        gradkit.set_num_threads(count)
        started = threads_started_by(lambda: cdist(x, x, 1.0, out=out))
        assert_same_bits(out, expected)
        return len(started)

    # Root may start any number of threads.
    if os.getuid() == 0:
        os.setuid(NOBODY)
    with limited(resource.RLIMIT_NPROC, 1):
        assert started_for(16) == 0
    with limited(resource.RLIMIT_NPROC, len(thread_ids()) + 3):
        assert started_for(16) <= 3
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        for room in (3 * MIB // 2, 5 * MIB):
            with memory_left(kind, room):
                assert started_for(16) < 15
    assert started_for(16) > 0
    # OpenMP ends the threads that a smaller team leaves out, and starts them again for a larger.
    started_for(2)
    time.sleep(0.1)
    with memory_left(resource.RLIMIT_AS, 3 * MIB // 2):
        started_for(16)


@pytest.mark.parametrize("with_torch", [False, True], ids=["alone", "beside torch"])
@pytest.mark.parametrize("entrance", ["function", "aclnn"])
def test_a_call_with_no_room_for_threads_runs_on_fewer(entrance, with_torch):
    variables = {"OMP_STACKSIZE": "32M"}
    run_isolated(call_with_no_room_for_threads, entrance, with_torch, env=variables)


def test_both_entrances_link_one_core_and_nothing_links_openmp():
    files = _native.__file__, _installed.ACL_LIBRARY, _installed.CORE_LIBRARY
    listing = subprocess.check_output(["readelf", "--dynamic", *files], text=True)
    needed = [line for line in listing.splitlines() if "NEEDED" in line]
    assert sum(_installed.CORE_LIBRARY.name in line for line in needed) == 2
    assert not [line for line in needed if "omp" in line]
