# libgradkit_core, the private library behind every entrance: the plans, compiled once, and the
# kernels, compiled once for each instruction set.
# A source under csrc/ops is a kernel if its name ends in kernel.cpp.

file(GLOB_RECURSE plan_sources CONFIGURE_DEPENDS csrc/core/*.cpp csrc/ops/*.cpp csrc/threads/*.cpp
     csrc/os/posix.cpp)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS csrc/simd/*.cpp csrc/ops/*kernel.cpp)
list(REMOVE_ITEM plan_sources ${kernel_sources})

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(default_isas generic avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(default_isas generic neon)
else()
  set(default_isas generic)
endif()
set(GRADKIT_ISAS "${default_isas}" CACHE STRING "Instruction sets to build, plainest first")

# For each instruction set: its enumerator, its register width in bytes, and its compiler flags.
set(isa_generic kGeneric 16)
set(isa_neon kNeon 16)
set(isa_avx2 kAvx2 32 -mavx2 -mfma -mf16c)
set(isa_avx512 kAvx512 64 -mavx2 -mfma -mf16c -mavx512f -mavx512bw -mavx512dq -mavx512vl)

# Otherwise GCC moves each value down to its one use, which undoes the kernels' interleaving.
list(APPEND isa_avx512 $<$<CXX_COMPILER_ID:GNU>:-fno-tree-ter>)

if(GRADKIT_EMULATE_AVX512)
  # GCC's note on passing 64-byte vectors without AVX-512 concerns no call between builds.
  set(isa_avx512 kAvx512 64 -mavx2 -mfma -mf16c -Wno-psabi)
  set(header_avx512 "${PROJECT_SOURCE_DIR}/tests/native/emulated_avx512.h")
  set_source_files_properties(csrc/core/isa.cpp
                              PROPERTIES COMPILE_DEFINITIONS GRADKIT_EMULATE_AVX512)
endif()

add_library(gradkit_core SHARED ${plan_sources})
# Parsing the standard headers is most of a plan's build, so the core and each family of
# operators are compiled as one file.
set_target_properties(gradkit_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS plan_sources)
  cmake_path(RELATIVE_PATH source BASE_DIRECTORY "${PROJECT_SOURCE_DIR}/csrc" OUTPUT_VARIABLE path)
  set(group core)
  if(path MATCHES "^ops/([^/]+)/")
    set(group ${CMAKE_MATCH_1})
  endif()
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()
# So are the kernels' shared routines, which are small beside the header of intrinsics.
file(GLOB simd_sources CONFIGURE_DEPENDS csrc/simd/*.cpp)
set_source_files_properties(${simd_sources} PROPERTIES UNITY_GROUP simd)
target_compile_options(gradkit_core PUBLIC ${GRADKIT_FLAGS_host})
target_link_libraries(gradkit_core PUBLIC "$<BUILD_INTERFACE:gradkit_flags;Threads::Threads>"
                                   PRIVATE ${CMAKE_DL_LIBS})
# The entrances may call any function of the plans, and none of the kernels.
set_target_properties(gradkit_core PROPERTIES CXX_VISIBILITY_PRESET default)
export_only(gradkit_core "_ZN7gradkit*" "_ZNK7gradkit*" "_ZT?N7gradkit*")

foreach(isa IN LISTS GRADKIT_ISAS)
  if(NOT isa_${isa})
    message(FATAL_ERROR "GRADKIT_ISAS has '${isa}'; expected generic, avx2, avx512 or neon")
  endif()
  set(flags ${isa_${isa}} ${GRADKIT_FLAGS_${isa}})
  list(POP_FRONT flags enumerator vector_bytes)
  list(APPEND enumerators "Isa::${enumerator}")
  if(NOT header_${isa})
    set(header_${isa} "simd/isa/${isa}.h")
  endif()
  add_library(gradkit_${isa} OBJECT ${kernel_sources})
  set_target_properties(gradkit_${isa} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_link_libraries(gradkit_${isa} PRIVATE gradkit_flags)
  target_compile_options(gradkit_${isa} PRIVATE ${flags})
  target_compile_definitions(gradkit_${isa} PRIVATE GRADKIT_ISA=${isa}
    GRADKIT_ISA_HEADER="${header_${isa}}" GRADKIT_VECTOR_BYTES=${vector_bytes})
  # This header takes longer to parse than a small kernel to compile. ccache would cache nothing
  # that uses a precompiled one.
  if(header_${isa} MATCHES "^simd/isa/avx" AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    target_precompile_headers(gradkit_${isa} PRIVATE <immintrin.h>)
  endif()
  target_sources(gradkit_core PRIVATE $<TARGET_OBJECTS:gradkit_${isa}>)
endforeach()

list(JOIN enumerators "," enumerators)
target_compile_definitions(gradkit_core PUBLIC "GRADKIT_BUILT_ISAS=${enumerators}")
