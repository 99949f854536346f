// The one symbol that Highway's headers need from its library. Only its debug assertions call it.

#include <hwy/base.h>

#include <cstdio>
#include <cstdlib>

// NOLINTNEXTLINE: Highway fixes the signature.
void hwy::Abort(const char* file, int line, const char* format, ...) {
  static_cast<void>(std::fprintf(stderr, "ranvier: %s:%d: %s\n", file, line, format));
  std::abort();
}
