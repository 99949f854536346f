include(CMakeFindDependencyMacro)
find_dependency(Threads)

include("${CMAKE_CURRENT_LIST_DIR}/ranvier-targets.cmake")

foreach(component IN LISTS ranvier_FIND_COMPONENTS)
  if(TARGET ranvier::${component})
    set(ranvier_${component}_FOUND TRUE)
  elseif(ranvier_FIND_REQUIRED_${component})
    set(ranvier_FOUND FALSE)
    set(ranvier_NOT_FOUND_MESSAGE "This Ranvier was built without ranvier::${component}.")
  endif()
endforeach()
