# The Arm Compute Library back end. See docs/acl.md.
option(RANVIER_WITH_ACL "Add Arm Compute Library's operators as candidates" OFF)
file(GLOB acl_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backends/acl/*.cc)
# Each has its own operator's names in scope.
set(acl_operators ${acl_sources})
list(FILTER acl_operators INCLUDE REGEX "/(conv|matmul|pool)\\.cc$")
set_source_files_properties(${acl_operators} DIRECTORY . src PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(NOT RANVIER_WITH_ACL)
  # Never built: it puts these sources in the compile database, for clang-tidy.
  if(CMAKE_EXPORT_COMPILE_COMMANDS AND RANVIER_BUILD_TESTS)
    file(GLOB acl_tests CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/acl_*.cc)
    add_library(ranvier_acl_lint OBJECT EXCLUDE_FROM_ALL ${acl_sources} ${acl_tests})
    target_include_directories(ranvier_acl_lint PRIVATE src include tests)
  endif()
  return()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/find_acl.cmake)
ranvier_find_acl()
if(NOT ACL_LIBRARY)
  set(RANVIER_WITH_ACL OFF)
  return()
endif()

target_sources(ranvier_objects PRIVATE ${acl_sources})
target_compile_definitions(ranvier_objects PUBLIC RANVIER_WITH_ACL)
target_include_directories(ranvier_objects SYSTEM PUBLIC ${ACL_INCLUDE_DIRS})
target_link_libraries(ranvier_objects PUBLIC ${ACL_LIBRARY} ${CMAKE_DL_LIBS})
# By its path, so that the installed package need not find it again.
target_link_libraries(ranvier PRIVATE ${ACL_LIBRARY} ${CMAKE_DL_LIBS})
set_target_properties(ranvier PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
