# nanobind, and the robin-map inside it, are compiled into the modules. Their licences ask that a
# binary carry their text, so the wheel takes it from the nanobind that it is built with.
execute_process(COMMAND ${Python_EXECUTABLE} -c "
from importlib.metadata import files
print(next(file.locate() for file in files('nanobind') if file.name == 'LICENSE'))"
  OUTPUT_VARIABLE nanobind_licence OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
set(robin_map ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h)
if(NOT EXISTS "${nanobind_licence}" OR NOT EXISTS "${robin_map}")
  message(WARNING "This nanobind is not PyPI's, so the wheel lacks its licence and robin-map's.")
  return()
endif()

file(READ ${robin_map} header)
string(FIND "${header}" "#ifndef" comment_length)
string(SUBSTRING "${header}" 0 ${comment_length} comment)
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/robin-map "${comment}")
install(FILES ${nanobind_licence} DESTINATION ${SKBUILD_METADATA_DIR}/licenses RENAME nanobind)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/robin-map DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
