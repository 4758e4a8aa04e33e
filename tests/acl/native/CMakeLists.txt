# The C++ tests of the aclnn interface: one ctest test, acl.GROUP.NAME, for each CASE(GROUP, NAME).

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})

add_executable(gradkit_acl_tests ${sources})
target_link_libraries(gradkit_acl_tests PRIVATE gradkit_acl gradkit_flags Threads::Threads)
target_compile_options(gradkit_acl_tests PRIVATE ${GRADKIT_FLAGS_host} -O0)
set_target_properties(gradkit_acl_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

foreach(source IN LISTS sources)
  file(STRINGS ${source} lines REGEX "^CASE\\(")
  foreach(line IN LISTS lines)
    string(REGEX REPLACE "^CASE\\(([a-z_]+), ([a-z0-9_]+)\\).*" "\\1.\\2" case "${line}")
    add_test(NAME acl.${case} COMMAND gradkit_acl_tests ${case})
    set_tests_properties(acl.${case} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
  endforeach()
endforeach()
