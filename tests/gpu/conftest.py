"""The tests in kernels/ run the Triton kernels: on a GPU, or in a process set up to interpret them.

Triton chooses its interpreter once for a whole process, so in any other process that folder is
left out, and test_triton_interpreter.py runs it in a child.
"""

import importlib.util
import os

if not all(map(importlib.util.find_spec, ("torch", "triton"))):
    collect_ignore_glob = ["*"]
elif os.environ.get("GRADKIT_BACKEND") != "triton":
    import torch

    collect_ignore = [] if torch.cuda.is_available() else ["kernels"]
