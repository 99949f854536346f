# Ranvier uses Highway's headers alone and does not link its library.
find_path(RANVIER_HIGHWAY_INCLUDE_DIR hwy/highway.h REQUIRED)
