# What differs between the linkers of Linux and macOS.

# In a run path, the folder of the library that is being loaded.
if(APPLE)
  set(own_folder "@loader_path")
else()
  set(own_folder "$ORIGIN")
endif()

# Makes a shared library export only the symbols that match the patterns after `target`. It is never
# unmapped, as its threads run its code. On macOS its thread-local variables already see to that.
function(export_only target)
  set(list_file "${PROJECT_BINARY_DIR}/${target}.exports")
  if(APPLE)
    list(JOIN ARGN "\n_" patterns)
    file(CONFIGURE OUTPUT "${list_file}" CONTENT "_${patterns}\n")
    target_link_options(${target} PRIVATE "LINKER:-exported_symbols_list,${list_file}")
  else()
    file(CONFIGURE OUTPUT "${list_file}" CONTENT "{ global: ${ARGN}; local: *; };\n")
    target_compile_options(${target} PRIVATE -fno-semantic-interposition)
    target_link_options(${target} PRIVATE "LINKER:--version-script=${list_file}"
                        LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
  endif()
  set_target_properties(${target} PROPERTIES LINK_DEPENDS "${list_file}")
endfunction()
