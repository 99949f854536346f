# With CMAKE_UNITY_BUILD, each folder of a target compiles as one unit, since most of a small file's
# time goes to its headers. CMake leaves out the files that have options of their own.
function(ranvier_unite_folders directory)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
    # GCC takes an included source file for a header.
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
    get_target_property(sources ${target} SOURCES)
    list(FILTER sources INCLUDE REGEX "\\.cc$")
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${directory})
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(GET folder FILENAME folder)
      # Clang's analyzer looks into included source files only under this name.
      set_property(SOURCE ${source} DIRECTORY ${directory} PROPERTY UNITY_GROUP UnifiedSource_${folder})
    endforeach()
  endforeach()
  get_directory_property(children DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    ranvier_unite_folders(${child})
  endforeach()
endfunction()
