# The targets for a machine with a GPU, which may have no network. They install nothing into PYTHON,
# whose packages docs/gpu.md lists, and write only under build/ and to the compilers' caches.

GPU := build/gpu
has_packages = $(PYTHON) -c 'import sys, importlib.util as u; sys.exit(not all(map(u.find_spec, sys.argv[1:])))' $1

.PHONY: gpu gpu-test gpu-bench gpu-package

gpu-test gpu-bench gpu: export PYTHONPATH := $(CURDIR)/$(GPU)

# The interpreter's run needs no GPU, and is left to `make test`. Each process has one thread.
GPU_TEST = OMP_NUM_THREADS=1 TORCHINDUCTOR_COMPILE_THREADS=1 $(PYTHON) -m pytest tests/gpu \
  --ignore=tests/gpu/test_triton_interpreter.py \
  $$($(call has_packages,xdist) && echo --numprocesses=logical --maxprocesses=16 --dist=worksteal)
GPU_BENCH = $(PYTHON) -m gradkit bench --device cuda

gpu-test: gpu-package ## Build, and run the tests on a GPU; ARGS goes to pytest
	$(GPU_TEST) $(ARGS)

gpu-bench: gpu-package ## Build, and run the benchmark on a GPU; ARGS goes to `gradkit bench`
	$(GPU_BENCH) $(ARGS)

gpu: gpu-package ## Run gpu-test and then gpu-bench; ARGS goes to `gradkit bench`
	$(GPU_TEST)
	$(GPU_BENCH) $(ARGS)

# The objects lie at the wheel's depth, for ccache, and apart from those of another Python.
# Without the build tools, the extension comes from src/ or from an earlier `make wheel`.
gpu-package: export SKBUILD_BUILD_DIR := $(GPU)-{wheel_tag}
gpu-package:
	@test "$$GRADKIT_BACKEND" = triton || \
	  $(PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("PyTorch sees no GPU")'
	@rm -rf $(GPU) && mkdir -p $(GPU)
	@if $(call has_packages,pip scikit_build_core nanobind); then \
	  echo "Building gradkit in $(GPU)"; \
	  $(PYTHON) $(PIP) install . --no-index --no-deps --no-build-isolation --target $(GPU); \
	else \
	  $(foreach wheel,$(wildcard $(WHEEL)/*.whl),$(PYTHON) -m zipfile --extract $(wheel) $(GPU) &&) \
	  cp -R src/gradkit $(GPU); \
	fi
	@ls $(GPU)/gradkit/_native*.so > /dev/null 2>&1 || { echo >&2 \
	  "$(PYTHON) needs pip, scikit-build-core and nanobind, or else run make wheel first"; exit 1; }
