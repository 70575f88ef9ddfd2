# Installs the library, its headers, the plug-ins' sources and a package for find_package(sinkwell).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/sinkwell)
set(integrations_dir ${CMAKE_INSTALL_DATADIR}/sinkwell/integrations)
install(TARGETS sinkwell EXPORT sinkwell-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/sinkwell TYPE INCLUDE PATTERN detail EXCLUDE)
install(DIRECTORY integrations/ DESTINATION ${integrations_dir} OPTIONAL)
if(TARGET ggml-sinkwell)
  install(TARGETS ggml-sinkwell LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(EXPORT sinkwell-targets NAMESPACE sinkwell:: DESTINATION ${package_dir})

configure_package_config_file(cmake/sinkwell-config.cmake.in sinkwell-config.cmake
  INSTALL_DESTINATION ${package_dir} PATH_VARS integrations_dir)
write_basic_package_version_file(sinkwell-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/sinkwell-config.cmake
              ${PROJECT_BINARY_DIR}/sinkwell-config-version.cmake
              cmake/exports.cmake
        DESTINATION ${package_dir})
