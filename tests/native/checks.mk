# The checks of the C++ code. They run on x86-64 Linux with AVX2, and need the Debian packages that
# .ci/run lists. Each configuration has a folder, build/check-NAME.

# `gcc` repeats the wheel's flags at the wheel's depth, so ccache gives it the objects that ship.
FLAGS_gcc :=
FLAGS_emulated := -DGRADKIT_EMULATE_AVX512=ON
FLAGS_arm := -DGRADKIT_ISAS=neon -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG
FLAGS_clang := -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG
SANITIZED := -DGRADKIT_ISAS=avx2 -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="-O1 -g1 "
FLAGS_asan := $(SANITIZED)"-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
FLAGS_tsan := $(SANITIZED)"-fsanitize=thread"

RUNNER_arm := qemu-aarch64 -L /usr/aarch64-linux-gnu
HAS_AVX512 = $(shell grep -qsw avx512vl /proc/cpuinfo && echo yes)
TOOLS := PATH="$(CURDIR)/$(SMALL)/bin:$$PATH"

.PHONY: check-isas check-clang sanitize FORCE
.PRECIOUS: build/check-%/build.ninja build/check-%/tests/native/kernel_hashes \
  build/check-%.hashes
.SECONDEXPANSION:

check-isas: same-gcc-avx2 same-emulated-avx512 same-arm-neon $(if $(HAS_AVX512),same-gcc-avx512) ## Compare the bits of generic, AVX2, AVX-512 and NEON
	@$(SMALL)/bin/python scripts/check_weak_symbols.py build/check-gcc build/check-arm

check-clang: same-clang-avx2 ## Build with Clang, and compare its bits with GCC's
	@$(SMALL)/bin/python scripts/check_weak_symbols.py build/check-clang

sanitize: same-asan-avx2 same-tsan-avx2 ## Run the C++ tests under ASan, UBSan and TSan

build/check-%/build.ninja: tests/native/checks.mk | $(SMALL)/.requirements
	@$(TOOLS) cmake --fresh -S . -B $(@D) -G Ninja --log-level=WARNING -DGRADKIT_WERROR=ON \
	  -DGRADKIT_PYTHON=OFF -DGRADKIT_NATIVE_TESTS=ON $(FLAGS_$*) > /dev/null

build/check-%/tests/native/kernel_hashes: build/check-%/build.ninja FORCE
	@$(TOOLS) ninja --quiet -C build/check-$* kernel_hashes

# build/check-NAME-ISA.hashes has a line for each case.
configuration = $(firstword $(subst -, ,$*))
build/check-%.hashes: build/check-$$(configuration)/tests/native/kernel_hashes
	@OMP_WAIT_POLICY=passive $(RUNNER_$(configuration)) $< $(lastword $(subst -, ,$*)) > $@.part \
	  || { echo "$* failed; the last case that it began:"; tail -n 1 $@.part; exit 1; }
	@mv $@.part $@

same-%: build/check-gcc-generic.hashes build/check-%.hashes
	@cmp --quiet $^ || { diff $^ | head -n 40; echo "$* differs from gcc-generic"; exit 1; }
	@echo "$*: the same bits as gcc-generic in $$(wc -l < $<) cases"
