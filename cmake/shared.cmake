# Makes a shared library of sinkwell's objects into libsinkwell.so.
function(_sinkwell_version_shared target)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME sinkwell VERSION ${PROJECT_VERSION} SOVERSION 0
    DEFINE_SYMBOL "")  # The objects are then those of the static library, which ccache may have.
  if(APPLE)
    return()
  endif()
  set(map ${CMAKE_CURRENT_BINARY_DIR}/libsinkwell.map)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/libsinkwell.map.in ${map} @ONLY)
  # It is never unloaded, because its threads and their scratch last as long as the process.
  target_link_options(${target} PRIVATE LINKER:--version-script=${map} LINKER:-z,nodelete)
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${map})
endfunction()
