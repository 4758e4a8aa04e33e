# gradkit._native, the extension module.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy
             ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB python_sources CONFIGURE_DEPENDS csrc/python/*.cpp csrc/xla/*.cpp)
# nanobind ignores STABLE_ABI unless scikit-build-core asks for that component, from Python 3.12.
nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN gradkit
                    ${python_sources})
get_target_property(nanobind_library _native LINK_LIBRARIES)
set_target_properties(_native ${nanobind_library} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_target_properties(_native PROPERTIES INSTALL_RPATH "${own_folder}/lib")
target_link_libraries(_native PRIVATE gradkit_core Python::NumPy)
install(TARGETS _native LIBRARY DESTINATION gradkit)

# The extension holds code of nanobind and of its hash map, whose licences must travel with it.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import importlib.metadata as m
print(*(file.read_text() for file in m.files('nanobind') if file.name == 'LICENSE'))"
  OUTPUT_VARIABLE nanobind_licence COMMAND_ERROR_IS_FATAL ANY)
file(READ "${NB_DIR}/ext/robin_map/include/tsl/robin_map.h" robin_map_header)
string(FIND "${robin_map_header}" "*/" licence_end)
string(SUBSTRING "${robin_map_header}" 0 ${licence_end} robin_map_licence)
file(WRITE "${PROJECT_BINARY_DIR}/THIRD_PARTY_LICENSES"
     "nanobind\n\n${nanobind_licence}\nrobin_map\n\n${robin_map_licence}*/\n")
install(FILES "${PROJECT_BINARY_DIR}/THIRD_PARTY_LICENSES" DESTINATION gradkit)
