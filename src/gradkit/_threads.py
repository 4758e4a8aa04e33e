"""The number of threads that a call may use."""

from gradkit import _native
from gradkit._arguments import integer


def set_num_threads(n: int) -> None:
    """Let later calls use up to `n` threads. No result's bits depend on it.

    Calls on PyTorch tensors follow `torch.set_num_threads` instead.
    """
    count = integer("set_num_threads", "n", n)
    if not 1 <= count <= _native.MAX_THREADS:
        raise ValueError(
            f"set_num_threads: n is {count}; expected a value from 1 to {_native.MAX_THREADS}"
        )
    _native.set_thread_count(count)


def get_num_threads() -> int:
    """The count from `set_num_threads`, or else `OMP_NUM_THREADS`, or else the number of cores.

    threadpoolctl can change that default where there is an OpenMP runtime. It is 1 in a forked
    child, which inherits no threads.
    """
    return _native.thread_count()
