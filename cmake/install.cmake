# What `cmake --install` copies, for find_package(ranvier).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ranvier)

install(TARGETS ranvier EXPORT ranvier-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(RANVIER_HAS_CUDA)
  install(TARGETS ranvier_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY include/ranvier TYPE INCLUDE)
install(EXPORT ranvier-targets NAMESPACE ranvier:: DESTINATION ${package_folder})

write_basic_package_version_file(ranvier-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/ranvier-config.cmake ${PROJECT_BINARY_DIR}/ranvier-config-version.cmake
  DESTINATION ${package_folder})
