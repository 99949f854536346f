#pragma once

#include <stdexcept>
#include <string>

#include "ranvier/export.h"

namespace ranvier {

/// Thrown for every bad argument, before anything is written, and when a GPU fails.
class RANVIER_API Error : public std::runtime_error {
 public:
  enum class Kind {
    value,   ///< A shape, size, layout or option is wrong.
    type,    ///< A data type is wrong.
    device,  ///< CUDA is missing, or has reported a failure.
  };

  explicit Error(const std::string& message, Kind kind = Kind::value);

  Kind kind() const noexcept { return kind_; }

 private:
  Kind kind_;
};

}  // namespace ranvier
