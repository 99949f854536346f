#pragma once

// One session's provider.

#include <exception>
#include <new>

#include "report.h"
#include "runtime.h"

namespace ranvier::onnx {

inline constexpr const char* provider_name = "RanvierExecutionProvider";

/// The oldest runtime's interface, whatever the headers are.
inline constexpr std::uint32_t api_version = 24;

/// Runs `body`, and returns what it throws as the runtime's status.
template <class Body>
OrtStatus* status_of(const Body& body) noexcept {
  const auto create = Ort::GetApi().CreateStatus;
  try {
    body();
    return nullptr;
  } catch (const Error& error) {
    return create(ORT_INVALID_ARGUMENT, error.what());
  } catch (const std::bad_alloc&) {
    return create(ORT_FAIL, "Ranvier is out of memory");
  } catch (const std::exception& error) {
    return create(ORT_FAIL, error.what());
  }
}

class Provider : public OrtEp {
 public:
  Provider(Ort::ConstSessionOptions options, const OrtLogger* logger);

 private:
  class Kernel;

  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims);
  std::unique_ptr<Kernel> compile(Ort::ConstGraph graph, Ort::ConstNode fused);

  Ort::Logger logger_;
  int threads_;
  bool takes_all_;
  bool profiles_;
  Precision precision_;
  Report report_;
};

}  // namespace ranvier::onnx
