cmake_minimum_required(VERSION 3.24)
project(gradkit LANGUAGES CXX)

option(GRADKIT_PYTHON "Build the Python extension" ON)
option(GRADKIT_WERROR "Treat compiler warnings as errors" OFF)
option(GRADKIT_NATIVE_TESTS "Build the C++ test programs" OFF)
option(GRADKIT_EMULATE_AVX512 "For tests: run the AVX-512 kernels on AVX2, through SIMDe" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(Threads REQUIRED)

# What all of the project's own C++ is compiled with. Fusing a * b + c unasked would make the bits
# depend on the instruction set. The hot loops are vectorised and unrolled by hand, so -O3 would only
# lengthen the build.
add_library(gradkit_flags INTERFACE)
target_include_directories(gradkit_flags INTERFACE csrc)
target_compile_options(gradkit_flags INTERFACE -ffp-contract=off -fno-math-errno -Wall -Wextra
                                               $<$<BOOL:${GRADKIT_WERROR}>:-Werror>)
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

include(cmake/Linking.cmake)
include(cmake/Core.cmake)
include(cmake/Acl.cmake)
if(GRADKIT_PYTHON)
  include(cmake/Python.cmake)
endif()
if(GRADKIT_NATIVE_TESTS)
  enable_testing()
  add_subdirectory(tests/native)
  add_subdirectory(tests/acl/native)
endif()
