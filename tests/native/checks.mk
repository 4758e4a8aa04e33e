# The checks of the C++ code. They run on x86-64 Linux with AVX2, and need the Debian packages that
# docs/development.md lists. Each configuration has a folder, build/check-NAME.

# These two repeat the wheel's flags at the wheel's depth, so ccache gives the objects that ship.
# Here and below, less optimisation is only there to shorten the build.
FLAGS_gcc :=
FLAGS_emulated := -DGRADKIT_EMULATE_AVX512=ON -DGRADKIT_FLAGS_avx512=-O1

# These two optimise only the kernels.
FLAGS_arm := -DCMAKE_CXX_FLAGS_RELEASE= -DGRADKIT_FLAGS_neon=-O2 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DGRADKIT_ISAS=neon
FLAGS_clang := -DCMAKE_CXX_FLAGS_RELEASE= -DCMAKE_CXX_COMPILER=clang++ \
  -DGRADKIT_FLAGS_generic=-O2 -DGRADKIT_FLAGS_avx2=-O2

MEMORY_SANITIZERS := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all \
  --param=asan-instrumentation-with-call-threshold=0
# Tracking the scope of every inlined temporary in the kernels would slow their build.
sanitized = -DGRADKIT_ISAS=$1 -DCMAKE_BUILD_TYPE=None \
  -DCMAKE_CXX_FLAGS="-Og -g1 $(MEMORY_SANITIZERS)" \
  -DGRADKIT_FLAGS_$1=-fno-sanitize-address-use-after-scope
FLAGS_asan := $(call sanitized,avx2)
# Emulated, so that the sanitizer sees each lane of a masked load.
FLAGS_asan512 := $(call sanitized,avx512) -DGRADKIT_EMULATE_AVX512=ON

# The first links the kernels that ship, uninstrumented. The second instruments them too.
FLAGS_tsan := -DGRADKIT_ISAS=avx2 -DGRADKIT_FLAGS_host="-Og;-g1;-fsanitize=thread" \
  -DCMAKE_EXE_LINKER_FLAGS=-fsanitize=thread -DCMAKE_SHARED_LINKER_FLAGS=-fsanitize=thread
FLAGS_races := $(FLAGS_tsan) -DGRADKIT_FLAGS_avx2="-Og;-g1;-fsanitize=thread"

TARGETS_clang := gradkit_acl
TARGETS_asan := gradkit_acl_tests work_loop
TARGETS_tsan := gradkit_acl_tests work_loop

RUNNER_arm := qemu-aarch64 -L /usr/aarch64-linux-gnu
REAL_AVX512 := $(shell grep -qsw avx512vl /proc/cpuinfo && echo avx512)

.PHONY: check-isas check-neon check-clang check-races check-avx512 sanitize FORCE
.PRECIOUS: build/check-%/build.ninja build/check-%/tests/native/kernel_hashes build/check-%.hashes
.SECONDEXPANSION:

check-isas: same-$(if $(REAL_AVX512),gcc,emulated)-avx512 same-gcc-avx2 same-gcc-generic
check-isas: ## Compare the bits of generic, AVX2 and AVX-512
	@$(TOOLS) python scripts/check_weak_symbols.py build/check-gcc

check-neon: same-arm-neon ## Compare NEON's bits with them, under qemu
	@$(TOOLS) python scripts/check_weak_symbols.py build/check-arm

check-clang: same-clang-avx2 same-clang-generic $(REAL_AVX512:%=same-clang-%)
check-clang: ## Build with Clang, and compare its bits with GCC's
	@$(TOOLS) python scripts/check_weak_symbols.py build/check-clang

# The property tests call from one thread, so ThreadSanitizer would spend long on them for little.
sanitize: same-asan-avx2 build/check-tsan/tests/native/kernel_hashes
sanitize: ## Run the C++ tests under ASan, UBSan and TSan
	@$(TOOLS) $(CTEST) --test-dir build/check-asan
	@$(TOOLS) $(CTEST) --test-dir build/check-tsan --exclude-regex acl.property

check-races: same-races-avx2 ## Run the kernels' own threads under TSan

check-avx512: same-asan512-avx512 ## Run the AVX-512 kernels under ASan and UBSan

# On a busy machine, idle threads must not spin, and short loops must still get their threads.
FULL_TEAMS := OMP_WAIT_POLICY=passive OMP_DYNAMIC=false
CTEST := $(FULL_TEAMS) ctest --parallel 2 --output-on-failure --no-tests=error

build/check-%/build.ninja: tests/native/checks.mk | $(SMALL)/.requirements
	@$(TOOLS) cmake --fresh -S . -B $(@D) -G Ninja -DGRADKIT_WERROR=ON -DGRADKIT_PYTHON=OFF \
	  -DGRADKIT_NATIVE_TESTS=ON $(FLAGS_$*) > /dev/null

build/check-%/tests/native/kernel_hashes: build/check-%/build.ninja FORCE
	@$(TOOLS) MAKEFLAGS= ninja --quiet -j $$(nproc) -C build/check-$* kernel_hashes $(TARGETS_$*)

# build/check-NAME-ISA.hashes has a line for each case.
configuration = $(firstword $(subst -, ,$*))
build/check-%.hashes: build/check-$$(configuration)/tests/native/kernel_hashes
	@$(FULL_TEAMS) $(RUNNER_$(configuration)) $< $(*:$(configuration)-%=%) > $@.part \
	  || { echo "$* failed; the last case that it began:"; tail -n 1 $@.part; exit 1; }
	@mv $@.part $@

REFERENCE := gcc-generic-plain
same-%: build/check-$(REFERENCE).hashes build/check-%.hashes
	@cmp --quiet $^ || { diff $^ | head -n 40; echo "$* differs from $(REFERENCE)"; exit 1; }
	@echo "$*: the same bits as $(REFERENCE) in $$(wc -l < $<) cases"
