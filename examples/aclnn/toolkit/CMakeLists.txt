# Knows only where the toolkit is, as a build file written for a device does.
#   gradkit sdk ~/ascend && . ~/ascend/set_env.sh
#   cmake -B build && cmake --build build && build/linked

cmake_minimum_required(VERSION 3.16)
project(toolkit_example LANGUAGES C)

set(toolkit "$ENV{ASCEND_HOME_PATH}")
add_executable(linked linked.c)
target_include_directories(linked PRIVATE "${toolkit}/include")
target_link_directories(linked PRIVATE "${toolkit}/lib64")
target_link_libraries(linked PRIVATE ascendcl nnopbase opapi)
