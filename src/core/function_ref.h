#pragma once

#include <concepts>
#include <utility>

namespace ranvier {

template <class Signature>
class FunctionRef;

/// A callable parameter that neither copies nor allocates.
template <class Result, class... Arguments>
class FunctionRef<Result(Arguments...)> {
 public:
  template <std::invocable<Arguments...> Function>
  FunctionRef(const Function& function)
      : function_(static_cast<const void*>(&function)),
        call_([](const void* erased, Arguments... arguments) -> Result {
          return (*static_cast<const Function*>(erased))(std::forward<Arguments>(arguments)...);
        }) {}

  Result operator()(Arguments... arguments) const {
    return call_(function_, std::forward<Arguments>(arguments)...);
  }

 private:
  const void* function_;
  Result (*call_)(const void*, Arguments...);
};

}  // namespace ranvier
