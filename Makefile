# Each target makes what it needs under build/. `make help` lists them.

PYTHON ?= python3
ifeq ($(origin CXX),default)
CXX := c++
endif
WERROR ?= $(if $(CI),ON,OFF)

# One wheel is built, incrementally, and installed into two environments: a small one that also
# holds the build tools, and one with everything that the tests need.
SMALL := build/small
FULL := build/full
WHEEL := build/wheel
PIP := -m pip --disable-pip-version-check --quiet
TOOLS := PATH="$(CURDIR)/$(SMALL)/bin:$$PATH"

export CXX
export SKBUILD_BUILD_DIR := build/release
export SKBUILD_CMAKE_DEFINE := GRADKIT_WERROR=$(WERROR)
ifneq ($(shell command -v ccache),)
export CMAKE_CXX_COMPILER_LAUNCHER := ccache
export CCACHE_BASEDIR := $(CURDIR)
endif
# The installed package is what runs, and its dependencies are byte-compiled as they are imported.
unexport PYTHONPATH PYTHONHOME PYTHONDONTWRITEBYTECODE

# Folders count too, so that removing a file also starts a build.
SOURCES := CMakeLists.txt pyproject.toml \
  $(shell find $(wildcard cmake csrc include src) -name __pycache__ -prune -o -print)
CXX_FILES = $(shell find $(wildcard csrc examples include tests) -name '*.cpp' -o -name '*.[ch]')

# Idle threads would otherwise spin on the cores that the other test processes need.
PYTEST := PATH="$(CURDIR)/$(FULL)/bin:$$PATH" OMP_WAIT_POLICY=passive $(FULL)/bin/python -m pytest

.PHONY: help demo test test-slow check-families bench lint format check-package check-release wheel environment clean

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' $(MAKEFILE_LIST) | \
	  awk -F'|' '{ printf "%-14s %s\n", $$1, $$2 }'

demo: $(SMALL)/.gradkit ## Run a call of each family, with its error and time
	@$(SMALL)/bin/gradkit demo

test: $(FULL)/.gradkit ## Run the tests; ARGS goes to pytest
	$(PYTEST) --numprocesses=auto --maxprocesses=8 --dist=worksteal $(ARGS)

test-slow: $(FULL)/.gradkit ## Run the tests that need much time or memory
	$(PYTEST) -m slow $(ARGS)

check-families: $(FULL)/.gradkit ## Compare every Transformers family with and without patch_model
	$(FULL)/bin/python tests/torch_frontend/sweep_families.py $(ARGS)

bench: $(FULL)/.gradkit ## Time gradkit against its peers; ARGS goes to `gradkit bench`
	$(FULL)/bin/gradkit bench $(ARGS)

lint: $(FULL)/.requirements ## Check style and types
	$(FULL)/bin/ruff check
	$(FULL)/bin/ruff format --check
	@$(FULL)/bin/clang-format --dry-run --Werror $(CXX_FILES)
	$(FULL)/bin/mypy

format: $(FULL)/.requirements ## Rewrite the sources in the project's style
	$(FULL)/bin/ruff check --fix-only
	$(FULL)/bin/ruff format
	@$(FULL)/bin/clang-format -i $(CXX_FILES)

check-package: $(SMALL)/.requirements ## Install from the sdist and from git, as a user would
	@$(TOOLS) python scripts/check_package.py

check-release: check-package check-manylinux check-macos test-slow
check-release: check-neon check-clang check-races check-avx512
check-release: ## Run the checks that CI leaves out

wheel: $(WHEEL)/.built ## Build a wheel for this machine in build/wheel

environment: $(FULL)/.requirements ## Install the tests' dependencies in build/full

clean: ## Remove every build and environment
	rm -rf build dist

include tests/gpu/targets.mk
include tests/native/checks.mk
include scripts/platforms.mk
include tests/recipes/recipes.mk
include tests/versions/versions.mk

$(SMALL)/pyvenv.cfg $(FULL)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	  { echo "gradkit needs Python 3.11 or later: try make PYTHON=python3.11" >&2; exit 1; }
	$(PYTHON) -m venv $(@D) || { rm -rf $(@D); exit 1; }

$(SMALL)/.requirements: GROUP := build
$(FULL)/.requirements: GROUP := dev
$(SMALL)/.requirements $(FULL)/.requirements: %/.requirements: %/pyvenv.cfg pyproject.toml
	@echo "Installing the $(GROUP) dependencies in $*"
	@$*/bin/python scripts/requirements.py $(GROUP) > $@.txt
	@$*/bin/python $(PIP) install --no-compile --requirement $@.txt
	@touch $@

# The stamp takes the build's starting time, so that a file saved during a build is built again.
$(WHEEL)/.built: $(SMALL)/.requirements $(SOURCES)
	@echo "Building gradkit; the first build takes a few minutes"
	@rm -rf $(WHEEL) && mkdir -p $(WHEEL) && touch $@.started
	@$(TOOLS) python $(PIP) wheel . --no-deps --no-build-isolation --wheel-dir $(WHEEL)
	@mv $@.started $@

$(SMALL)/.gradkit $(FULL)/.gradkit: %/.gradkit: %/.requirements $(WHEEL)/.built
	@$*/bin/python $(PIP) install --no-deps --force-reinstall $(WHEEL)/*.whl
	@touch $@
