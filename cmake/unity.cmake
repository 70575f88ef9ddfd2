# CMAKE_UNITY_BUILD joins only what is named here. The kernels are one source for several instruction
# sets, and tests replace some objects of the library with their own, so neither can be joined.
set(SINKWELL_JOINS_SOURCES ${CMAKE_UNITY_BUILD})
set(CMAKE_UNITY_BUILD OFF)

# In a unity build, the .cpp files that these targets have so far become one for each folder.
function(_sinkwell_join_folders)
  if(NOT SINKWELL_JOINS_SOURCES)
    return()
  endif()
  foreach(target IN LISTS ARGN)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    get_target_property(sources ${target} SOURCES)
    list(FILTER sources INCLUDE REGEX [[\.cpp$]])
    foreach(source IN LISTS sources)
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(GET folder FILENAME name)
      # Clang's static analysis follows included sources only from a file with this in its name.
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP UnifiedSource_${name})
    endforeach()
  endforeach()
endfunction()
