# The amx kernel's own source, over a model of the tile unit. The linker takes these objects before
# it looks in the library, and so never needs the library's kernel or its request to the system.
if(NOT amx IN_LIST SINKWELL_KERNELS)
  return()
endif()

add_library(sinkwell_tile_model OBJECT model/tile_model.cpp)
target_compile_options(sinkwell_tile_model PRIVATE -O2 -ffp-contract=off)
target_include_directories(sinkwell_tile_model PUBLIC model PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_features(sinkwell_tile_model PUBLIC cxx_std_20)

add_library(sinkwell_tile_cases OBJECT tiles_test.cpp)
target_link_libraries(sinkwell_tile_cases PRIVATE sinkwell_tile_model sinkwell_driver)
add_library(sinkwell_digest_main OBJECT digest.cpp ../cpp/cpu_backend.cpp)
target_link_libraries(sinkwell_digest_main PRIVATE sinkwell_driver)

# `avx512` differs from the real kernel in the tiles alone. `avx2` also has narrower vectors, for a
# machine that cannot run the other.
file(STRINGS /proc/cpuinfo has_bf16 REGEX " avx512_bf16" LIMIT_COUNT 1)
set(vectors $<IF:$<BOOL:${has_bf16}>,avx512,avx2>)
add_library(sinkwell_amx_model OBJECT ${PROJECT_SOURCE_DIR}/src/backends/cpu/isa/amx.cpp permission.cpp)
target_include_directories(sinkwell_amx_model PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/${vectors}
  model ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_compile_features(sinkwell_amx_model PRIVATE cxx_std_20)
target_compile_options(sinkwell_amx_model PRIVATE -ffp-contract=off)

add_executable(sinkwell_amx_model_tests)
target_link_libraries(sinkwell_amx_model_tests PRIVATE
  sinkwell_amx_model sinkwell_tile_model sinkwell_tile_cases ${cpu_test_objects})
add_test(NAME amx_model COMMAND sinkwell_amx_model_tests --gtest_brief=1)
set_tests_properties(amx_model PROPERTIES
  ENVIRONMENT "SINKWELL_ISA=amx;OMP_WAIT_POLICY=passive" SKIP_RETURN_CODE 77 TIMEOUT 900)

add_executable(sinkwell_amx_model_digest)
target_link_libraries(sinkwell_amx_model_digest PRIVATE
  sinkwell_amx_model sinkwell_tile_model sinkwell_digest_main sinkwell_driver)

add_executable(sinkwell_digest)
target_link_libraries(sinkwell_digest PRIVATE sinkwell_digest_main sinkwell_driver)
add_test(NAME amx_has_the_bits_of_its_model COMMAND ${CMAKE_COMMAND}
  -DHARDWARE=$<TARGET_FILE:sinkwell_digest> -DMODEL=$<TARGET_FILE:sinkwell_amx_model_digest>
  -P ${CMAKE_CURRENT_SOURCE_DIR}/same_digests.cmake)
set_tests_properties(amx_has_the_bits_of_its_model PROPERTIES
  SKIP_REGULAR_EXPRESSION "this machine runs only")

# What is chosen, and what is said, when the system refuses the tiles or they multiply wrongly.
function(add_fallback_test name expected)
  add_test(NAME amx_${name} COMMAND ${CMAKE_COMMAND} -E env --unset=SINKWELL_ISA ${ARGN}
    $<TARGET_FILE:sinkwell_amx_model_digest>)
  set_tests_properties(amx_${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}")
endfunction()
set(fault "the amx kernel disagrees with avx[a-z0-9]+ on a small problem on this machine")
add_fallback_test(is_chosen "^kernel: amx\n")
add_fallback_test(gives_way_if_refused "^kernel: avx" SINKWELL_TILE_FAULT=refused)
foreach(kind IN ITEMS bf16 bytes order)
  add_fallback_test(gives_way_if_wrong_in_${kind}
    "^sinkwell: ${fault}, so avx[a-z0-9]+ is used.\nkernel: avx" SINKWELL_TILE_FAULT=${kind})
endforeach()
add_fallback_test(is_refused_by_name_if_wrong "^SINKWELL_ISA is \"amx\", but ${fault}"
  SINKWELL_TILE_FAULT=bf16 SINKWELL_ISA=amx)
