# These use the shared library, linked here from the static one's objects.
enable_language(C)
add_library(sinkwell_shared SHARED $<TARGET_OBJECTS:sinkwell>)
target_link_libraries(sinkwell_shared PRIVATE sinkwell)  # for what that links to
target_compile_features(sinkwell_shared PUBLIC cxx_std_20)
target_include_directories(sinkwell_shared PUBLIC ${PROJECT_SOURCE_DIR}/include)
_sinkwell_version_shared(sinkwell_shared)

foreach(name IN ITEMS arguments attention cache)
  add_executable(c_${name}_test ${name}_test.c)
  target_compile_options(c_${name}_test PRIVATE -std=c99 -pedantic -Wall -Wextra -Werror -O0)
  target_link_libraries(c_${name}_test PRIVATE sinkwell_shared Threads::Threads m)
  # With CMAKE_CXX_FLAGS, which may bring a sanitizer's runtime.
  set_target_properties(c_${name}_test PROPERTIES LINKER_LANGUAGE CXX)
  add_test(NAME c_${name} COMMAND c_${name}_test)
endforeach()
target_compile_definitions(c_attention_test PRIVATE EXPECTED_VERSION="${PROJECT_VERSION}"
  EXPECTED_THREADING="$<IF:$<BOOL:${SINKWELL_USES_OPENMP}>,openmp,threads>")

add_executable(sinkwell_surface surface.cpp)
target_compile_options(sinkwell_surface PRIVATE -O0 -fno-sanitize=all -Wno-invalid-offsetof)
target_link_libraries(sinkwell_surface PRIVATE sinkwell_shared)
if(NOT APPLE)
  add_test(NAME exports COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM}
    -DLIBRARY=$<TARGET_FILE:sinkwell_shared> -DSURFACE=$<TARGET_FILE:sinkwell_surface>
    -P ${CMAKE_CURRENT_SOURCE_DIR}/exports.cmake)
endif()
