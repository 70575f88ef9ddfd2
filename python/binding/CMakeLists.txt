find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
  ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(flash flash/call.cpp flash/functions.cpp flash/prepared.cpp flash/shapes.cpp)
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS
  arguments.cpp attention.cpp borrowed.cpp cache.cpp dlpack.cpp errors.cpp held_tensor.cpp layer.cpp
  module.cpp packed.cpp prefix.cpp replay.cpp ring.cpp saved.cpp sizing.cpp torch.cpp
  torch_allocator.cpp torch_tensor.cpp transfers.cpp with_step.cpp ${flash})
_sinkwell_join_folders(_core)
target_include_directories(_core PRIVATE .)
# nanobind optimises for size, but these run in every layer of every token.
set_source_files_properties(dlpack.cpp torch_tensor.cpp ${flash} PROPERTIES COMPILE_OPTIONS -O2)
target_link_libraries(_core PRIVATE sinkwell::sinkwell)
_sinkwell_export_only(_core PyInit__core)
if(TARGET nanobind-static)
  target_compile_options(nanobind-static PRIVATE -w)  # its warnings are not ours to fix
endif()
if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION sinkwell)
  include(licences.cmake)
endif()
