# The C++ test programs. checks.mk builds them in each configuration.

add_executable(kernel_hashes cases.cpp evaluate.cpp main.cpp placed.cpp values.cpp)
target_link_libraries(kernel_hashes PRIVATE gradkit_core)
set_target_properties(kernel_hashes PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# The sanitizers are there for the library. Instrumented, making the cases would take most of the time.
target_compile_options(kernel_hashes PRIVATE -O1 -fno-sanitize=all)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=address")
  target_compile_definitions(kernel_hashes PRIVATE GRADKIT_UNDER_ASAN)
endif()

add_executable(work_loop work_loop.cpp)
target_link_libraries(work_loop PRIVATE gradkit_core ${CMAKE_DL_LIBS})
target_compile_options(work_loop PRIVATE -O0)

# `dynamic` is what becomes of OMP_DYNAMIC.
function(add_loop_test case source dynamic)
  add_test(NAME loop.${case}.${source} COMMAND work_loop ${case} ${source})
  set_tests_properties(loop.${case}.${source} PROPERTIES TIMEOUT 60
                       ENVIRONMENT_MODIFICATION OMP_DYNAMIC=${dynamic})
endfunction()

add_loop_test(absent_thread pool set:false)
set(thread_sources pool openmp)
# ThreadSanitizer cannot see libgomp's barriers.
if(CMAKE_EXE_LINKER_FLAGS MATCHES "-fsanitize=thread")
  set(thread_sources pool)
endif()
foreach(source IN LISTS thread_sources)
  add_loop_test(many_callers ${source} set:false)
  add_loop_test(loop_within_loop ${source} set:false)
  add_loop_test(interrupt_while_waiting ${source} set:false)
  add_loop_test(stalled_team ${source} unset:)
endforeach()
