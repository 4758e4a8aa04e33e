# libgradkit_acl, the aclnn interface: the library, its headers and its find_package files.

include(CMakePackageConfigHelpers)

file(GLOB acl_sources CONFIGURE_DEPENDS csrc/acl/*.cpp)

add_library(gradkit_acl SHARED ${acl_sources})
target_include_directories(gradkit_acl PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                              $<INSTALL_INTERFACE:gradkit/include>)
target_link_libraries(gradkit_acl PRIVATE gradkit_core)
export_only(gradkit_acl "acl*" "Acl*")
set_target_properties(gradkit_acl PROPERTIES EXPORT_NAME gradkit INSTALL_RPATH "${own_folder}"
                                             UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

file(STRINGS src/gradkit/__init__.py version_line REGEX "^__version__")
string(REGEX MATCH "[0-9]+(\\.[0-9]+)*" package_version "${version_line}")
write_basic_package_version_file(gradkitConfigVersion.cmake VERSION ${package_version}
                                 COMPATIBILITY SameMajorVersion)

install(TARGETS gradkit_acl gradkit_core EXPORT gradkit LIBRARY DESTINATION gradkit/lib)
install(DIRECTORY include/ DESTINATION gradkit/include)
install(EXPORT gradkit NAMESPACE gradkit:: FILE gradkitConfig.cmake
        DESTINATION gradkit/lib/cmake/gradkit)
install(FILES "${PROJECT_BINARY_DIR}/gradkitConfigVersion.cmake"
        DESTINATION gradkit/lib/cmake/gradkit)
