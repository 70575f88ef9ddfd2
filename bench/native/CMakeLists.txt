# sinkwell.bench._native: the parts of `sinkwell bench` that Python is too slow for.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
  ${SKBUILD_SABI_COMPONENT})
nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE
  bandwidth.cpp history.cpp module.cpp peaks.cpp ready_batch.cpp)
target_include_directories(_native PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_native PRIVATE sinkwell::sinkwell)
_sinkwell_export_only(_native PyInit__native)
if(SKBUILD)
  install(TARGETS _native LIBRARY DESTINATION sinkwell/bench)
endif()
