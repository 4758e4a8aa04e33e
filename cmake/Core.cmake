# gradkit_core: the plans, compiled once, and the kernels, compiled once for each instruction set.
# A source under csrc/ops is a kernel if its name ends in kernel.cpp.

file(GLOB plan_sources CONFIGURE_DEPENDS csrc/core/*.cpp csrc/ops/*.cpp csrc/ops/*/*.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS csrc/simd/*.cpp csrc/ops/*/*kernel.cpp)
list(REMOVE_ITEM plan_sources ${kernel_sources})

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(default_isas generic avx2)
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

add_library(gradkit_core STATIC ${plan_sources})
target_link_libraries(gradkit_core PUBLIC gradkit_flags Threads::Threads PRIVATE OpenMP::OpenMP_CXX)

foreach(isa IN LISTS GRADKIT_ISAS)
  set(flags ${isa_${isa}})
  list(POP_FRONT flags enumerator vector_bytes)
  list(APPEND enumerators "Isa::${enumerator}")
  add_library(gradkit_${isa} OBJECT ${kernel_sources})
  target_link_libraries(gradkit_${isa} PRIVATE gradkit_flags)
  # The kernels are vectorised and unrolled by hand, so -O3 would only lengthen the build.
  target_compile_options(gradkit_${isa} PRIVATE ${flags} $<$<CONFIG:Release>:-O2>)
  target_compile_definitions(gradkit_${isa} PRIVATE GRADKIT_ISA=${isa}
    GRADKIT_ISA_HEADER="simd/isa/${isa}.h" GRADKIT_VECTOR_BYTES=${vector_bytes})
  target_sources(gradkit_core PRIVATE $<TARGET_OBJECTS:gradkit_${isa}>)
endforeach()

list(JOIN enumerators "," enumerators)
target_compile_definitions(gradkit_core PUBLIC "GRADKIT_BUILT_ISAS=${enumerators}")
