"""Imports, environment variables, thread counts and the GIL."""

import sys
import threading

import numpy as np
import pytest

import gradkit
from gradkit import _native
from support import WRITERS, large_cases, run_python, using_threads


def test_numpy_calls_import_no_framework():
    loaded = run_python("""
        import sys
        import gradkit, gradkit.reference
        from support import OPERATORS, BareDLPack, typical_case

        for case in map(typical_case, OPERATORS):
            case.run(case.args())
            case.run(case.args("float32", BareDLPack))
        print(sorted({"torch", "jax", "triton", "rich", "matplotlib"} & set(sys.modules)))
    """)
    assert loaded == "[]"


@pytest.mark.parametrize("isa", _native.available_isas())
def test_gradkit_isa_forces_a_path(isa):
    code = "from gradkit import _native; print(_native.active_isa())"
    assert run_python(code, env={"GRADKIT_ISA": isa}) == isa


def test_the_default_path_is_the_widest():
    code = "from gradkit import _native; print(_native.active_isa())"
    default = run_python(code, env={"GRADKIT_ISA": None})
    assert default == _native.available_isas()[-1]


@pytest.mark.parametrize("isa", ["mmx", "avx2" if "neon" in _native.available_isas() else "neon"])
def test_a_path_that_the_cpu_lacks_is_a_clear_error(isa):
    code = """
        import numpy as np
        import gradkit

        out = np.zeros(1)
        try:
            gradkit.swiglu(np.ones(2), out=out)
        except ValueError as error:
            print(out, error)
    """
    message = run_python(code, env={"GRADKIT_ISA": isa})
    assert message.startswith(f"[0.] swiglu: GRADKIT_ISA is '{isa}'; expected")
    assert message.endswith(", ".join(_native.available_isas()))


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_each_thread_setting_decides_how_many_threads_run():
    """OpenMP keeps a team's threads, so each larger team shows as more threads in the process."""
    code = """
        import os
        import numpy as np
        import gradkit

        x = np.ones(1 << 20, np.float32)
        def show_team():
            gradkit.swiglu(x)
            print(len(os.listdir("/proc/self/task")) - others, gradkit.get_num_threads())

        others = len(os.listdir("/proc/self/task")) - 1
        show_team()
        gradkit.set_num_threads(3)
        show_team()
        gradkit.set_num_threads(5)
        show_team()
    """
    assert run_python(code, env={"OMP_NUM_THREADS": "2"}).splitlines() == ["2 2", "3 3", "5 5"]


def test_set_num_threads():
    with using_threads(1):
        gradkit.set_num_threads(np.int64(5))
        for count, error in [
            (0, ValueError),
            (-1, ValueError),
            (2**40, ValueError),
            (2.0, TypeError),
        ]:
            with pytest.raises(error, match=r"^set_num_threads: n is .*; expected"):
                gradkit.set_num_threads(count)
        assert gradkit.get_num_threads() == 5


@pytest.mark.parametrize("name", WRITERS)
def test_a_call_releases_the_gil(name):
    """With switching off, the main thread can run before the worker ends only inside a call."""
    case = next(case for case in large_cases() if case.name == name)
    args = case.args()
    out = case.run(args)
    main_has_run, overlapped = [], []

    def call_until_main_runs():
        for _ in range(5000):
            case.run(args, out=out)
            if main_has_run:
                overlapped.append(True)
                return

    worker, interval = threading.Thread(target=call_until_main_runs), sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker.start()
        main_has_run.append(True)
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert overlapped
