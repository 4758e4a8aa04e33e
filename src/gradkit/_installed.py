"""Where the build put the C interface. In an editable install that is not beside the sources."""

import sys
from pathlib import Path

from gradkit import _native

_ROOT = Path(_native.__file__).resolve().parent
_SUFFIX = ".dylib" if sys.platform == "darwin" else ".so"

INCLUDE_DIR = _ROOT / "include"
ACL_LIBRARY = _ROOT / "lib" / f"libgradkit_acl{_SUFFIX}"
# ACL_LIBRARY looks for this beside the path that it was loaded by, even if that is a symbolic link.
CORE_LIBRARY = _ROOT / "lib" / f"libgradkit_core{_SUFFIX}"
CMAKE_DIR = _ROOT / "lib" / "cmake" / "gradkit"
