# conda-forge's LIBXSMM 2.0 needs glibc 2.38, which is newer than many systems have.
include_guard()

set(RANVIER_NEWER_GLIBC "" CACHE PATH
  "A glibc's library folder, for the tests and ranvier-bench if LIBXSMM cannot load on the system's")

# Sets `variable` to the link options with which a program can load libxsmm::libxsmm, or to NOTFOUND
# if no glibc at hand will do.
function(ranvier_xsmm_link_options variable)
  get_target_property(library libxsmm::libxsmm LOCATION)
  execute_process(COMMAND ldd ${library} OUTPUT_VARIABLE report ERROR_VARIABLE report)
  file(GLOB loader "${RANVIER_NEWER_GLIBC}/ld-linux-*.so.*")
  if(NOT report MATCHES "GLIBC_[0-9.]+' not found")
    # The compiler's own glibc can be older than the system's.
    set(${variable} LINKER:--allow-shlib-undefined PARENT_SCOPE)
  elseif(RANVIER_NEWER_GLIBC AND loader)
    set(${variable} LINKER:--allow-shlib-undefined,--disable-new-dtags
      LINKER:--dynamic-linker=${loader},-rpath,${RANVIER_NEWER_GLIBC} PARENT_SCOPE)
  else()
    message(STATUS "${library} needs a newer glibc than this system's: see docs/xsmm.md")
    set(${variable} NOTFOUND PARENT_SCOPE)
  endif()
endfunction()
