#include "core/steps.h"

#include <variant>

namespace ranvier {

Steps::Steps(const Options& options) {
  std::visit(
      [&](const auto& each) {
        if constexpr (requires { each.epilogue; }) {
          epilogue = &each.epilogue;
          activation = each.activation;
        }
      },
      options);
}

}  // namespace ranvier
