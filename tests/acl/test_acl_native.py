"""The installed library, headers and build flags, from C and C++."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from gradkit import aclnn
from gradkit._cli import main
from gradkit._installed import ACL_LIBRARY, INCLUDE_DIR

SOURCES = sorted((Path(__file__).parent / "native").glob("*.cpp"))
CASES = [
    f"{group}.{name}"
    for source in SOURCES
    for group, name in re.findall(r"^CASE\((\w+), (\w+)\)", source.read_text(), re.MULTILINE)
]
EXAMPLES = Path(__file__).parents[2] / "examples" / "aclnn"
CXX = shlex.split(os.environ.get("CXX", "c++"))
STRICT = ["-Wall", "-Wextra", "-Werror"]

OPERATORS = (
    "Cdist CdistBackward GroupedBiasAddGrad GroupedBiasAddGradV2 SwiGlu SwiGluGrad UnfoldGrad"
)
RUNTIME = """
    AclSetInputTensorAddr AclSetOutputTensorAddr AclSetTensorAddr aclDestroyAclOpExecutor
    aclFinalize aclGetRecentErrMsg aclInit aclSetAclOpExecutorRepeatable aclSetInputTensorAddr
    aclSetOutputTensorAddr aclSetTensorAddr aclnnFinalize aclnnInit aclrtCreateContext
    aclrtCreateEvent aclrtCreateEventWithFlag aclrtCreateStream aclrtCreateStreamWithConfig
    aclrtDestroyContext aclrtDestroyEvent aclrtDestroyStream aclrtEventElapsedTime aclrtFree
    aclrtFreeHost aclrtGetCurrentContext aclrtGetDevice aclrtGetDeviceCount aclrtGetMemInfo
    aclrtGetRunMode aclrtGetSocName aclrtMalloc aclrtMallocAlign32 aclrtMallocHost aclrtMemcpy
    aclrtMemcpyAsync aclrtMemset aclrtMemsetAsync aclrtQueryEventStatus aclrtRecordEvent
    aclrtResetDevice aclrtResetEvent aclrtSetCurrentContext aclrtSetDevice aclrtStreamQuery
    aclrtStreamWaitEvent aclrtSynchronizeDevice aclrtSynchronizeEvent aclrtSynchronizeStream
    aclrtSynchronizeStreamWithTimeout
"""
# In Python, arrays and numbers do their work.
ONLY_IN_C = """
    aclCreateBoolArray aclCreateFloatArray aclCreateIntArray aclCreateScalar aclCreateTensor
    aclCreateTensorList aclDataTypeSize aclDestroyBoolArray aclDestroyFloatArray aclDestroyIntArray
    aclDestroyScalar aclDestroyTensor aclDestroyTensorList aclFloat16ToFloat aclFloatToFloat16
    aclGetDataType aclGetViewShape aclGetViewStrides aclSetRawTensorAddr
"""
FUNCTIONS = {
    *RUNTIME.split(),
    *ONLY_IN_C.split(),
    *(f"aclnn{name}{phase}" for name in OPERATORS.split() for phase in ("", "GetWorkspaceSize")),
}
CONSTANTS = {
    "ACL_SUCCESS": 0, "ACL_ERROR_INVALID_PARAM": 100000, "ACL_ERROR_BAD_ALLOC": 200000,
    "ACL_ERROR_INTERNAL_ERROR": 500000, "ACLNN_SUCCESS": 0, "ACLNN_ERR_PARAM_NULLPTR": 161001,
    "ACLNN_ERR_PARAM_INVALID": 161002, "ACLNN_ERR_INNER_TILING_ERROR": 561002,
    "ACL_MEMCPY_HOST_TO_HOST": 0, "ACL_MEMCPY_HOST_TO_DEVICE": 1, "ACL_MEMCPY_DEVICE_TO_HOST": 2,
    "ACL_MEMCPY_DEVICE_TO_DEVICE": 3, "ACL_MEM_MALLOC_HUGE_FIRST": 0, "ACL_MEM_MALLOC_HUGE_ONLY": 1,
    "ACL_MEM_MALLOC_NORMAL_ONLY": 2, "ACL_EVENT_RECORDED_STATUS_NOT_READY": 0,
    "ACL_EVENT_RECORDED_STATUS_COMPLETE": 1, "ACL_ERROR_NONE": 0,
    "ACL_ERROR_REPEAT_INITIALIZE": 100002, "ACL_ERROR_RT_CONTEXT_NULL": 107002,
    "ACL_ERROR_RT_MEMORY_ALLOCATION": 207001, "ACL_ERROR_RT_STREAM_SYNC_TIMEOUT": 507046,
    "ACLNN_ERR_INNER_NULLPTR": 561103, "ACL_DEVICE": 0, "ACL_HOST": 1, "ACL_MEMCPY_DEFAULT": 4,
    "ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE": 5, "ACL_MEMCPY_INNER_DEVICE_TO_DEVICE": 6,
    "ACL_MEMCPY_INTER_DEVICE_TO_DEVICE": 7, "ACL_MEM_MALLOC_HUGE_FIRST_P2P": 3,
    "ACL_MEM_MALLOC_HUGE_ONLY_P2P": 4, "ACL_MEM_MALLOC_NORMAL_ONLY_P2P": 5,
    "ACL_MEM_MALLOC_HUGE1G_ONLY": 6, "ACL_MEM_MALLOC_HUGE1G_ONLY_P2P": 7,
    "ACL_MEM_TYPE_LOW_BAND_WIDTH": 0x100, "ACL_MEM_TYPE_HIGH_BAND_WIDTH": 0x1000, "ACL_DDR_MEM": 0,
    "ACL_HBM_MEM": 1, "ACL_STREAM_FAST_LAUNCH": 1, "ACL_STREAM_FAST_SYNC": 2,
    "ACL_STREAM_STATUS_COMPLETE": 0, "ACL_STREAM_STATUS_NOT_READY": 1,
    "ACL_STREAM_STATUS_RESERVED": 0xFFFF, "ACL_EVENT_SYNC": 1,
    "ACL_EVENT_CAPTURE_STREAM_PROGRESS": 2, "ACL_EVENT_TIME_LINE": 8,
}  # fmt: skip
TENSOR_CONSTANTS = {
    "ACL_FLOAT": 0, "ACL_FLOAT16": 1, "ACL_INT8": 2, "ACL_INT32": 3, "ACL_UINT8": 4, "ACL_INT64": 9,
    "ACL_DOUBLE": 11, "ACL_BOOL": 12, "ACL_BF16": 27, "ACL_FORMAT_NCHW": 0, "ACL_FORMAT_NHWC": 1,
    "ACL_FORMAT_ND": 2, "ACL_FORMAT_FRACTAL_NZ": 29, "ACL_FORMAT_NC1HWC0": 3, "ACL_FORMAT_HWCN": 16,
    "ACL_FORMAT_NDHWC": 27, "ACL_FORMAT_NCDHW": 30, "ACL_FORMAT_NC": 35, "ACL_FORMAT_NCL": 47,
    "ACL_DT_UNDEFINED": -1, "ACL_INT16": 6,
}  # fmt: skip


def run(*command, **options):
    __tracebackhide__ = True
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def flags():
    return shlex.split(run(sys.executable, "-m", "gradkit", "config", "--cflags", "--libs"))


@pytest.fixture(scope="module")
def program(tmp_path_factory, flags):
    # As one translation unit, the standard headers are read once.
    whole = "".join(f'#include "{source}"\n' for source in SOURCES)
    path = tmp_path_factory.mktemp("acl") / "cases"
    run(*CXX, "-std=c++20", "-pthread", "-xc++", "-", "-o", path, *flags, input=whole)
    return path


@pytest.mark.parametrize("case", CASES)
def test_native_case(program, case):
    run(program, case)


@pytest.mark.parametrize("language", [["-xc", "-std=c99"], ["-xc++", "-std=c++11"]], ids=" ".join)
def test_a_program_sees_every_name(tmp_path, flags, language):
    headers = sorted(path.relative_to(INCLUDE_DIR) for path in INCLUDE_DIR.rglob("*.h"))
    source = "\n".join([
        *(f'#include "{header}"' for header in headers * 2),
        "int main(void) {",
        "void (*volatile function)(void);",
        *(f"function = (void (*)(void)){name};" for name in FUNCTIONS),
        *(f"if ({k} != {v}) return 1;" for k, v in (CONSTANTS | TENSOR_CONSTANTS).items()),
        "return !function || aclInit(NULL) || aclFinalize() || aclGetRecentErrMsg(); }\n",
    ])  # fmt: skip
    run(*CXX, *language, "-pedantic", *STRICT, "-", "-o", tmp_path / "names", *flags, input=source)
    run(tmp_path / "names", env={})


def test_each_header_stands_alone():
    headers = sorted(INCLUDE_DIR.rglob("*.h"))
    assert len(headers) == 11
    for header in headers:
        run(*CXX, "-xc", "-std=c99", *STRICT, "-fsyntax-only", f"-I{INCLUDE_DIR}", header)


def test_exports_exactly_its_public_names():
    symbols = run("nm", "--dynamic", "--defined-only", ACL_LIBRARY)
    assert {line.split()[-1] for line in symbols.splitlines()} == FUNCTIONS


def test_needs_no_python():
    assert not re.search(r" _?Py", run("nm", "--dynamic", "--undefined-only", ACL_LIBRARY))
    assert not re.search(r"NEEDED.*python", run("readelf", "--dynamic", ACL_LIBRARY))


def test_python_has_the_same_names():
    handles = {"aclOpExecutor", "aclrtContext", "aclrtEvent", "aclrtStream"}
    assert set(aclnn.__all__) == (FUNCTIONS - set(ONLY_IN_C.split())) | handles | set(CONSTANTS)
    assert {name: getattr(aclnn, name) for name in CONSTANTS} == CONSTANTS


@pytest.mark.parametrize("options", [[], ["--cflags", "--cmake-dir"]], ids=str)
def test_config_wants_flags_or_the_folder(capsys, options):
    assert main(["config", *options]) == 1
    assert "--cflags" in capsys.readouterr().err


def test_cpp_example_builds_with_its_cmake_file(tmp_path, capsys):
    cmake = shutil.which("cmake", path=sysconfig.get_path("scripts")) or shutil.which("cmake")
    assert cmake, "this test needs CMake"
    assert main(["config", "--cmake-dir"]) == 0
    folder = capsys.readouterr().out.strip()
    run(cmake, "-S", EXAMPLES, "-B", tmp_path, f"-Dgradkit_DIR={folder}")
    run(cmake, "--build", tmp_path)
    assert run(tmp_path / "aclnn_example").splitlines() == [
        "expert 0: 6 tokens, bias gradient 13.0894",
        "expert 1: 0 tokens, bias gradient 0.0000",
        "expert 2: 4 tokens, bias gradient 8.7263",
        "status 161002: aclnnSwiGluGradGetWorkspaceSize: dim is 2; "
        "expected a value from -2 to 1 for the dimensions of x",
    ]


def test_python_example(capsys):
    runpy.run_path(str(EXAMPLES / "example.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) < 1e-5
