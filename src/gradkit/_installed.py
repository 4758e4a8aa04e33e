"""Where the build put the C interface. In an editable install that is not beside the sources."""

from pathlib import Path

from gradkit import _native

_ROOT = Path(_native.__file__).resolve().parent

INCLUDE_DIR = _ROOT / "include"
ACL_LIBRARY = _ROOT / "lib" / "libgradkit_acl.so"
CMAKE_DIR = _ROOT / "lib" / "cmake" / "gradkit"
