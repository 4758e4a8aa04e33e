# cmake -S . -B build -Dgradkit_DIR="$(gradkit config --cmake-dir)"
# cmake --build build && build/aclnn_example

cmake_minimum_required(VERSION 3.16)
project(aclnn_example LANGUAGES CXX)

find_package(gradkit 0.1 REQUIRED)

add_executable(aclnn_example main.cpp)
target_compile_features(aclnn_example PRIVATE cxx_std_11)
target_link_libraries(aclnn_example PRIVATE gradkit::gradkit)
