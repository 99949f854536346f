#pragma once

// The border of the C API: pointers are checked on the way in, and exceptions stop here.

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "ranvier.h"
#include "ranvier/error.h"
#include "ranvier/inline_vector.h"

namespace ranvier::c {

/// Keeps the message of the exception that is being handled, and gives its status.
ranvier_status report_failure(const char* function) noexcept;

ranvier_status guarded(const char* function, const auto& body) noexcept {
  try {
    body();
    return RANVIER_OK;
  } catch (...) {
    return report_failure(function);
  }
}

[[noreturn]] void refuse(std::string_view argument, std::string_view reason,
                         Error::Kind kind = Error::Kind::value);

template <class T>
T& required(T* pointer, std::string_view argument) {
  if (pointer == nullptr) refuse(argument, "is null");
  return *pointer;
}

inline std::string_view text_of(const char* text, std::string_view argument) {
  return &required(text, argument);
}

/// An empty list may be null.
template <class T>
std::span<T> list_of(T* items, std::size_t count, std::string_view argument) {
  return count == 0 ? std::span<T>() : std::span<T>(&required(items, argument), count);
}

Dims dims_of(std::span<const std::int64_t> values, std::string_view argument);

/// Refuses room for `given` outputs where there are `actual`.
void check_output_count(std::size_t given, std::size_t actual);

/// Sets `*handle` to what `make` gives, or to null if that fails, so that it is safe to destroy.
template <class Handle>
ranvier_status create(const char* function, Handle** handle, const auto& make) noexcept {
  return guarded(function, [&] {
    required(handle, "the place for the result") = nullptr;
    *handle = make().release();
  });
}

}  // namespace ranvier::c
