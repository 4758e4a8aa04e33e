# The front ends' tests on the oldest and the newest versions that gradkit admits, and on those of
# the GPU machine. Each stack has its pins in tests/versions/NAME.txt.

STACKS := oldest oldest-jax gpu-machine newest
# Holds an environment for each stack, some 20 GB in all. They never hold gradkit, so checkouts can
# share them.
ENVIRONMENTS ?= build/versions

PYTHON_oldest := 3.11
PYTHON_oldest-jax := 3.11
PYTHON_gpu-machine := 3.12
PYTHON_newest := 3.13

EXTRAS_oldest := torch
EXTRAS_oldest-jax := jax
EXTRAS_gpu-machine := torch,jax,triton,bench
EXTRAS_newest := torch,jax,triton

NUMPY_TESTS := tests/core/test_hard_cases.py tests/core/test_within_bound.py
TORCH_TESTS := tests/torch_frontend tests/saved
JAX_TESTS := tests/jax_frontend
MIXED_TESTS := $(TORCH_TESTS) $(JAX_TESTS) \
  $(patsubst %,tests/core/test_%.py,array_kinds out refusals tracked_inputs)
TESTS_oldest := $(NUMPY_TESTS) $(TORCH_TESTS)
TESTS_oldest-jax := $(JAX_TESTS)
TESTS_gpu-machine := $(MIXED_TESTS) tests/gpu/test_triton_routing.py tests/gpu/test_host_index.py
TESTS_newest := $(NUMPY_TESTS) $(MIXED_TESTS)

UV := $(SMALL)/bin/uv --quiet

.PHONY: check-versions

check-versions: $(STACKS:%=check-versions-%) ## Test the front ends on other versions; ARGS goes to pytest

$(SMALL)/bin/uv: | $(SMALL)/.requirements
	@$(SMALL)/bin/python $(PIP) install uv

# The front ends are the same on every instruction set, so one is built. The build's folder is as
# deep as the wheel's, so ccache gives it the same kernels.
check-versions-%: STACK = $(abspath $(ENVIRONMENTS))/$*
check-versions-%: BUILD = build/python$(PYTHON_$*)
check-versions-%: REQUIREMENTS = --python $(STACK) -r tests/versions/$*.txt -r tests/versions/all.txt
check-versions-%: $(SMALL)/bin/uv FORCE
	@echo "Building gradkit for $*"
	@test -f $(STACK)/pyvenv.cfg || $(UV) venv --python $(PYTHON_$*) $(STACK)
	@$(UV) pip install $(REQUIREMENTS)
	@test -f $(BUILD)-tools/pyvenv.cfg || $(UV) venv --python $(STACK)/bin/python $(BUILD)-tools
	@$(STACK)/bin/python scripts/requirements.py build | $(UV) pip install --python $(BUILD)-tools -r -
	@rm -rf $(BUILD)-wheel
	@PATH="$(CURDIR)/$(BUILD)-tools/bin:$$PATH" SKBUILD_BUILD_DIR=$(BUILD) \
	  SKBUILD_CMAKE_DEFINE="$(SKBUILD_CMAKE_DEFINE);GRADKIT_ISAS=generic" \
	  $(UV) build --wheel --no-build-isolation --python $(BUILD)-tools --out-dir $(BUILD)-wheel
	@$(UV) pip install $(REQUIREMENTS) --dry-run "$$(ls $(BUILD)-wheel/*.whl)[$(EXTRAS_$*)]"
	@$(UV) pip install --python $(STACK) --no-deps --target $(BUILD)-wheel/site $(BUILD)-wheel/*.whl
	PYTHONPATH=$(CURDIR)/$(BUILD)-wheel/site PATH="$(STACK)/bin:$$PATH" OMP_WAIT_POLICY=passive \
	  $(STACK)/bin/python -m pytest --quiet $(TESTS_$*) $(ARGS)
