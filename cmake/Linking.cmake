# What differs between the linkers of Linux and macOS.

# In a run path, the folder of the library that is being loaded.
if(APPLE)
  set(own_folder "@loader_path")
else()
  set(own_folder "$ORIGIN")
endif()

# Makes a shared library export only the symbols that match the patterns after `target`, and keeps it
# mapped for good, as threads run its code. macOS needs neither: its C++ library hides its own
# templates, and it never unmaps a library that has thread-local variables.
function(export_only target)
  if(APPLE)
    return()
  endif()
  set(list_file "${PROJECT_BINARY_DIR}/${target}.exports")
  file(CONFIGURE OUTPUT "${list_file}" CONTENT "{ global: ${ARGN}; local: *; };\n")
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  target_link_options(${target} PRIVATE "LINKER:--version-script=${list_file}"
                      LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES LINK_DEPENDS "${list_file}")
endfunction()
