find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
# Each optional back end adds its own, and the C API is another library.
file(GLOB_RECURSE other_sources backends/*/*.cc c/*.cc)
list(REMOVE_ITEM sources ${other_sources})
file(GLOB kernel_sources kernels/*.cc)
if(RANVIER_KERNELS_FROM)
  list(REMOVE_ITEM sources ${kernel_sources})
  list(TRANSFORM kernel_sources REPLACE "^.*/(kernels/[^/]+)$"
    "${RANVIER_KERNELS_FROM}/src/CMakeFiles/ranvier_objects.dir/\\1.o" OUTPUT_VARIABLE borrowed_kernels)
endif()

# The tests of internals link these objects, since the library hides their symbols.
add_library(ranvier_objects OBJECT ${sources})
target_include_directories(ranvier_objects PUBLIC . ../include)
target_include_directories(ranvier_objects SYSTEM PRIVATE ${RANVIER_HIGHWAY_INCLUDE_DIR})
target_compile_definitions(ranvier_objects PRIVATE RANVIER_VERSION="${PROJECT_VERSION}")
# A fused multiply-add happens only where the code asks for one, so that an element's bits do not
# depend on which copy of a loop the compiler gave it to.
target_compile_options(ranvier_objects PRIVATE -ffp-contract=off $<$<CONFIG:Release>:-O2>)
target_compile_options(ranvier_objects PRIVATE ${RANVIER_SHORT_COPY_OPTIONS})
# Loops stay aligned. Other padding, and the unwinding tables of functions' cold parts, would pass the
# size limit.
target_compile_options(ranvier_objects PRIVATE
  "$<$<CXX_COMPILER_ID:GNU>:-falign-jumps=1;-falign-functions=1;-fno-reorder-blocks-and-partition>")
# So that the CUDA back end can link the shape rules and leave the rest.
target_compile_options(ranvier_objects PRIVATE -ffunction-sections -fdata-sections)
target_precompile_headers(ranvier_objects PRIVATE ${RANVIER_COMMON_HEADERS})
if(RANVIER_SHORT_COPY_OPTIONS)
  set(kernel_tuning -mtune=generic)
endif()
list(APPEND kernel_tuning ${RANVIER_KERNEL_OPTIONS})
set_source_files_properties(${kernel_sources} PROPERTIES
  COMPILE_OPTIONS "${kernel_tuning}" SKIP_PRECOMPILE_HEADERS ON)
target_link_libraries(ranvier_objects PUBLIC Threads::Threads ${CMAKE_DL_LIBS} ${borrowed_kernels})
set_target_properties(ranvier_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

add_library(ranvier $<TARGET_OBJECTS:ranvier_objects>)
add_library(ranvier::ranvier ALIAS ranvier)
target_compile_features(ranvier PUBLIC cxx_std_20)
target_include_directories(ranvier PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(ranvier PRIVATE Threads::Threads ${CMAKE_DL_LIBS} ${borrowed_kernels})
set_target_properties(ranvier PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
# Its workers and each thread's scratch memory need its code, so dlclose must leave it in place.
target_link_options(ranvier PRIVATE LINKER:--gc-sections,-z,nodelete)
# Functions, qualified members, and type information. These are mangled, since the readable name of
# a template in std starts with its return type, which may be ours.
ranvier_export_only(ranvier _ZN7ranvier* _ZN[KRO]7ranvier* _ZNK[RO]7ranvier* _ZT[ISV]N7ranvier*)
# The CUDA back end is loaded from beside it.
set_property(TARGET ranvier APPEND PROPERTY BUILD_RPATH $ORIGIN)
set_property(TARGET ranvier APPEND PROPERTY INSTALL_RPATH $ORIGIN)

# Plain loops over offsets and sums, which -O2 alone would leave scalar.
set_property(SOURCE loops/byte_product.cc loops/grid.cc loops/product.cc ops/conv_backward/accumulation.cc ops/conv_backward/lanewise.cc ops/requantizer.cc APPEND PROPERTY COMPILE_OPTIONS -ftree-vectorize)

# These give their parts the same names as another operator in their folder does.
set_source_files_properties(ops/movement/indexing.cc ops/movement/rearrange.cc
  ops/movement/rearrange_reference.cc ops/reduce/cumsum.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
