# The C++ test programs. checks.mk builds them in each configuration.

add_executable(kernel_hashes cases.cpp evaluate.cpp main.cpp placed.cpp values.cpp)
target_link_libraries(kernel_hashes PRIVATE gradkit_core)
set_target_properties(kernel_hashes PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# The sanitizers are there for the library. Instrumented, making the cases would take most of the time.
target_compile_options(kernel_hashes PRIVATE -O1 -fno-sanitize=all)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=address")
  target_compile_definitions(kernel_hashes PRIVATE GRADKIT_UNDER_ASAN)
endif()

if(CMAKE_EXE_LINKER_FLAGS MATCHES "-fsanitize=thread")
  add_library(openmp_on_threads SHARED openmp_on_threads.cpp)
  target_link_libraries(openmp_on_threads PRIVATE gradkit_flags Threads::Threads)
  target_compile_options(openmp_on_threads PRIVATE ${GRADKIT_FLAGS_host})
  set_target_properties(openmp_on_threads PROPERTIES CXX_VISIBILITY_PRESET default)
  set_target_properties(OpenMP::OpenMP_CXX PROPERTIES INTERFACE_LINK_LIBRARIES openmp_on_threads)
endif()
