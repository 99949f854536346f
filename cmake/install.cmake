# What `cmake --install` copies, for find_package(ranvier) and pkg-config.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS ranvier EXPORT ranvier-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ranvier TYPE INCLUDE)
if(RANVIER_HAS_CUDA)
  install(TARGETS ranvier_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
set(pc_cflags [[-I${includedir}]])
set(pc_libraries -lranvier)

# A C compiler does not link the C++ runtime, which the static library needs.
set(cxx_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER cxx_runtime INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|c\\+\\+abi|m)$")

if(TARGET ranvier_c)
  # In a folder of our own, where it cannot replace another DLPack in the prefix.
  set(dlpack_folder ranvier/third_party)
  install(FILES ${RANVIER_DLPACK_INCLUDE_DIR}/dlpack/dlpack.h
    DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/${dlpack_folder}/dlpack)
  install(FILES include/ranvier.h TYPE INCLUDE)
  install(TARGETS ranvier_c EXPORT ranvier-targets
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} ${CMAKE_INSTALL_INCLUDEDIR}/${dlpack_folder})
  if(NOT BUILD_SHARED_LIBS)
    target_link_libraries(ranvier INTERFACE "$<$<LINK_LANGUAGE:C>:${cxx_runtime}>")
  endif()
  string(APPEND pc_cflags [[ -I${includedir}/]] ${dlpack_folder})
  list(PREPEND pc_libraries -lranvier_c)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ranvier)
install(EXPORT ranvier-targets NAMESPACE ranvier:: DESTINATION ${package_folder})
# A request is about source code, which later minor versions keep compiling. The soname is about
# binaries, and changes with each.
write_basic_package_version_file(ranvier-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/ranvier-config.cmake ${PROJECT_BINARY_DIR}/ranvier-config-version.cmake
  DESTINATION ${package_folder})

# Paths start from the file's own folder, so that the prefix can be moved.
file(RELATIVE_PATH way_up ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pc_prefix "\${pcfiledir}/${way_up}")
cmake_path(APPEND pc_includedir [[${prefix}]] ${CMAKE_INSTALL_INCLUDEDIR})
cmake_path(APPEND pc_libdir [[${prefix}]] ${CMAKE_INSTALL_LIBDIR})
if(NOT BUILD_SHARED_LIBS)
  # There is no shared library to choose, so these are needed with or without --static.
  set(system_libraries ${cxx_runtime} ${CMAKE_DL_LIBS})
  list(TRANSFORM system_libraries PREPEND -l)
  list(APPEND pc_libraries ${ACL_LIBRARY} ${system_libraries} -pthread)
endif()
list(JOIN pc_libraries " " pc_libraries)
configure_file(cmake/ranvier.pc.in ranvier.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ranvier.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
