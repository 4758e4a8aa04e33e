# Builds for other machines than this one, made on x86-64 Linux. Their tools come from conda-forge,
# through micromamba, and from PyPI.

PORTABLE := $(CURDIR)/build/portable
CONDA_CREATE := micromamba create --quiet --yes --override-channels --channel conda-forge --prefix
SYSROOT := $(PORTABLE)/gcc/x86_64-conda-linux-gnu/sysroot
# Python 3.11 has a wheel of its own, and the one built with 3.12 serves the rest.
BUILDING_PYTHONS := 3.11 3.12
TESTED_PYTHONS := 3.11 3.12 3.13

.PHONY: manylinux check-manylinux check-macos
.PRECIOUS: $(PORTABLE)/python%/.created

manylinux: $(PORTABLE)/.built ## Build manylinux_2_28 wheels in dist

check-manylinux: $(TESTED_PYTHONS:%=demo-on-glibc-2.28-%) $(FULL)/.requirements
check-manylinux: ## Try those wheels on glibc 2.28 with no libgomp, and beside PyTorch
	$(PORTABLE)/tools/bin/abi3audit --strict dist/*-abi3-manylinux*.whl
	@rm -rf $(PORTABLE)/site
	@$(FULL)/bin/python $(PIP) install $(FROM_DIST) --target $(PORTABLE)/site
	PYTHONPATH=$(PORTABLE)/site $(PYTEST) tests/robustness/test_threads.py \
	  tests/robustness/test_processes.py tests/acl/test_acl_native.py

# Python's headers are those of Linux, so this shows that the code compiles and links, and no more.
# Unasked, zig would add a sanitizer, and take several times as long.
HEADERS_FROM := $(PORTABLE)/python3.12
MACOS_NUMPY := $(PORTABLE)/macos-numpy
check-macos: $(PORTABLE)/tools/.created $(HEADERS_FROM)/.created $(MACOS_NUMPY)/.created
check-macos: ## Cross-compile and link everything for macOS on Arm
	@$(TOOLS) cmake -S . -B build/macos -G Ninja -DGRADKIT_WERROR=ON -DCMAKE_BUILD_TYPE=None \
	  -DCMAKE_SYSTEM_NAME=Darwin -DCMAKE_SYSTEM_PROCESSOR=arm64 \
	  -DCMAKE_CXX_COMPILER="$(PORTABLE)/tools/bin/python-zig;c++;--target=aarch64-macos.11.0" \
	  -DCMAKE_CXX_FLAGS="-fno-sanitize=undefined -g0" \
	  -DCMAKE_CXX_ARCHIVE_CREATE="$(PORTABLE)/tools/bin/python-zig ar --format=darwin rcs <TARGET> <OBJECTS>" \
	  -DCMAKE_RANLIB=/bin/true \
	  -DCMAKE_CXX_LINKER_LAUNCHER=$(CURDIR)/scripts/link_with_zig \
	  -DPython_EXECUTABLE=$(HEADERS_FROM)/bin/python \
	  -DPython_INCLUDE_DIR=$(HEADERS_FROM)/include/python3.12 \
	  -DPython_NumPy_INCLUDE_DIR=$(MACOS_NUMPY)/numpy/_core/include \
	  -DSKBUILD_SABI_COMPONENT=Development.SABIModule > /dev/null
	@$(TOOLS) MAKEFLAGS= ninja --quiet -j $$(nproc) -C build/macos
	@ls build/macos/*.dylib build/macos/*.so

$(MACOS_NUMPY)/.created: $(HEADERS_FROM)/.created
	@$(HEADERS_FROM)/bin/python $(PIP) install --root-user-action=ignore --no-compile --upgrade \
	  --platform macosx_11_0_arm64 --only-binary :all: --target $(@D) numpy
	@touch $@

FROM_DIST := --no-index --no-deps --force-reinstall --find-links dist gradkit

# The sysroot's loader searches none of this machine's folders.
demo-on-glibc-2.28-%: $(PORTABLE)/.built $(PORTABLE)/python%/.created
	@$(PORTABLE)/python$*/bin/python $(PIP) install --root-user-action=ignore $(FROM_DIST)
	@$(SYSROOT)/lib64/ld-linux-x86-64.so.2 --inhibit-cache \
	  --library-path $(SYSROOT)/lib64:$(PORTABLE)/gcc8-runtime/lib \
	  $(PORTABLE)/python$*/bin/python scripts/check_bare_system.py

$(PORTABLE)/.built: export CXX := $(PORTABLE)/gcc/bin/x86_64-conda-linux-gnu-g++
$(PORTABLE)/.built: export LDFLAGS := -L$(PORTABLE)/link -Wl,--exclude-libs,ALL
$(PORTABLE)/.built: export SKBUILD_BUILD_DIR := build/manylinux
$(PORTABLE)/.built: $(PORTABLE)/link/libstdc++.so $(PORTABLE)/tools/.created $(SOURCES) \
    $(BUILDING_PYTHONS:%=$(PORTABLE)/python%/.created)
	@rm -rf $(PORTABLE)/wheels dist/*manylinux*.whl && touch $@.started
	@for version in $(BUILDING_PYTHONS); do \
	  echo "Building the wheel of Python $$version"; \
	  $(TOOLS) $(PORTABLE)/python$$version/bin/python $(PIP) wheel . --no-deps \
	    --no-build-isolation --wheel-dir $(PORTABLE)/wheels || exit; \
	done
	PATH="$(PORTABLE)/tools/bin:$$PATH" auditwheel repair --plat manylinux_2_28_x86_64 --only-plat \
	  --wheel-dir dist $(PORTABLE)/wheels/*.whl
	@mv $@.started $@

# manylinux_2_28 promises the C++ library of GCC 8. As in its own images, what is newer than that is
# linked statically. conda's `specs` would put the compiler's folder in every library's run path.
$(PORTABLE)/link/libstdc++.so:
	$(CONDA_CREATE) $(PORTABLE)/gcc gxx_impl_linux-64=12 sysroot_linux-64=2.28
	$(CONDA_CREATE) $(PORTABLE)/gcc8-runtime --no-deps libstdcxx-ng=8.5 libgcc-ng=8.5
	@rm $(PORTABLE)/gcc/lib/gcc/*/*/specs
	@mkdir -p $(@D)
	@echo 'INPUT("$(PORTABLE)/gcc8-runtime/lib/libstdc++.so.6" -l:libstdc++.a)' > $@

# Without GCC's libraries, which Python does not need, and which would stand in for the system's.
$(PORTABLE)/python%/.created:
	@rm -rf $(@D)
	$(CONDA_CREATE) $(@D) python=$* pip
	@rm -f $(@D)/lib/libgomp.* $(@D)/lib/libstdc++.* $(@D)/lib/libgcc_s.*
	@$(@D)/bin/python scripts/requirements.py build > $@.txt
	@$(@D)/bin/python $(PIP) install --root-user-action=ignore --no-compile --requirement $@.txt
	@touch $@

$(PORTABLE)/tools/.created: | $(SMALL)/.requirements
	$(PYTHON) -m venv $(@D)
	@$(@D)/bin/python $(PIP) install --no-compile abi3audit auditwheel patchelf ziglang==0.15.2
	@touch $@
