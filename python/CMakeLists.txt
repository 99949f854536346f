find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)
# DLPack's C exchange API took its present form in 1.3.
ranvier_find_headers(RANVIER_DLPACK_INCLUDE_DIR
  PACKAGE dlpack VERSION 1.3
  HEADERS dlpack/dlpack.h MACROS DLPACK_MAJOR_VERSION DLPACK_MINOR_VERSION)

file(GLOB sources CONFIGURE_DEPENDS src/*.cc)
# Clang would need a linker plugin for this, which not every installation has.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(whole_program LTO)
endif()
nanobind_add_module(ranvier_python NOMINSIZE ${whole_program} NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(ranvier_python SYSTEM PRIVATE ${RANVIER_DLPACK_INCLUDE_DIR})
target_link_libraries(ranvier_python PRIVATE ranvier::ranvier ${CMAKE_DL_LIBS})
target_compile_options(ranvier_python PRIVATE ${RANVIER_SHORT_COPY_OPTIONS})
ranvier_export_only(ranvier_python PyInit__core)
# Our warnings are for our code.
target_compile_options(nanobind-static PRIVATE -w)
set_target_properties(ranvier_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/ranvier)

# With these links the package can be imported from the build folder.
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ranvier/*.py)
foreach(module IN LISTS modules)
  cmake_path(GET module PARENT_PATH folder)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${CMAKE_CURRENT_BINARY_DIR}/${module}
    SYMBOLIC)
endforeach()

# And with this, PyTorch finds the back end there as it does after an installation.
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/ranvier.dist-info/METADATA "Name: ranvier\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/ranvier.dist-info/entry_points.txt
  "[torch_dynamo_backends]\nranvier = ranvier.torch:backend\n")

install(TARGETS ranvier_python LIBRARY DESTINATION ranvier COMPONENT python EXCLUDE_FROM_ALL)
if(RANVIER_HAS_CUDA)
  add_dependencies(ranvier_python ranvier_cuda)
endif()
if(SKBUILD)
  # The extension and the provider share one library, and so its settings. A wheel cannot hold
  # links, so the file itself has the name that they ask for.
  set_property(TARGET ranvier PROPERTY VERSION)
  set_target_properties(ranvier_python PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS ranvier LIBRARY DESTINATION ranvier COMPONENT python NAMELINK_SKIP)
  if(RANVIER_HAS_CUDA)
    install(TARGETS ranvier_cuda LIBRARY DESTINATION ranvier COMPONENT python)
  endif()
endif()
