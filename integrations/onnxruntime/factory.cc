// What the runtime looks for when it loads the library.

#include <algorithm>
#include <memory>
#include <span>

#include "provider.h"
#include "ranvier/settings.h"

namespace ranvier::onnx {
namespace {

template <class Made>
OrtStatus* make_none(Made** made) noexcept {
  *made = nullptr;
  return nullptr;
}

class Factory : public OrtEpFactory {
 public:
  Factory() : OrtEpFactory{} {
    ort_version_supported = api_version;
    GetName = [](const OrtEpFactory*) noexcept { return provider_name; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "Ranvier"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return std::uint32_t{0}; };
    GetVersion = [](const OrtEpFactory* self) noexcept {
      return static_cast<const Factory*>(self)->version_.c_str();
    };
    GetSupportedDevices = offer_the_cpu;
    CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*,
                  std::size_t, const OrtSessionOptions* options, const OrtLogger* logger,
                  OrtEp** made) noexcept {
      return status_of([&] {
        *made = std::make_unique<Provider>(Ort::ConstSessionOptions(options), logger).release();
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
      delete static_cast<Provider*>(provider);
    };

    // The runtime's own memory serves, so there is no allocator, transfer or stream.
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                         OrtAllocator** made) noexcept { return make_none(made); };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** made) noexcept {
      return make_none(made);
    };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  }

 private:
  static OrtStatus* offer_the_cpu(OrtEpFactory* self, const OrtHardwareDevice* const* devices,
                                  std::size_t count, OrtEpDevice** offers, std::size_t room,
                                  std::size_t* offered) noexcept {
    *offered = 0;
    return status_of([&] {
      for (const OrtHardwareDevice* device : std::span(devices, count)) {
        if (Ort::ConstHardwareDevice(device).Type() != OrtHardwareDeviceType_CPU) continue;
        if (*offered == std::min<std::size_t>(room, 1)) return;
        Ort::ThrowOnError(Ort::GetEpApi().CreateEpDevice(self, device, nullptr, nullptr, offers));
        *offered = 1;
      }
    });
  }

  std::string version_{version()};
};

}  // namespace
}  // namespace ranvier::onnx

// NOLINTBEGIN(readability-identifier-naming): the runtime chooses these names.
extern "C" {

RANVIER_API OrtStatus* CreateEpFactories(const char* /*registration_name*/, const OrtApiBase* base,
                                         const OrtLogger* /*logger*/, OrtEpFactory** factories,
                                         std::size_t room, std::size_t* count) noexcept {
  using namespace ranvier::onnx;
  *count = 0;
  const OrtApi* const api = base->GetApi(api_version);
  if (api == nullptr)
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "Ranvier needs ONNX Runtime 1.24 or later");
  Ort::InitApi(api);
  return status_of([&] {
    if (room > 0) factories[0] = std::make_unique<Factory>().release();
    *count = std::min<std::size_t>(room, 1);
  });
}

RANVIER_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) noexcept {
  delete static_cast<ranvier::onnx::Factory*>(factory);
  return nullptr;
}
}
// NOLINTEND(readability-identifier-naming)
