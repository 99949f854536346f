// Runs a model that takes and gives float32 in ONNX Runtime, with and without Ranvier's provider.
// It neither includes nor links Ranvier.

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace {

constexpr const char* provider = "RanvierExecutionProvider";
constexpr int threads = 2;

Ort::SessionOptions options_with_ranvier(Ort::Env& env) {
  std::vector<Ort::ConstEpDevice> devices = env.GetEpDevices();
  std::erase_if(devices, [](auto device) { return std::string_view(device.EpName()) != provider; });

  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(threads);
  // The runtime does not tell a plugin how many threads it has.
  const std::unordered_map<std::string, std::string> settings{{"threads", std::to_string(threads)}};
  options.AppendExecutionProvider_V2(env, devices, settings);
  return options;
}

/// The first output, for a made-up first input. Dynamic sizes are 1.
std::vector<float> run(Ort::Session session) {
  std::vector<std::int64_t> shape =
      session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  std::ranges::replace(shape, -1, 1);
  Ort::Value input = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(),
                                                     shape.data(), shape.size());
  std::generate_n(input.GetTensorMutableData<float>(),
                  input.GetTensorTypeAndShapeInfo().GetElementCount(),
                  [angle = 0.0F]() mutable { return std::sin(++angle); });

  const std::vector<std::string> inputs = session.GetInputNames();
  const std::vector<std::string> outputs = session.GetOutputNames();
  const char* const input_name = inputs.front().c_str();
  const char* const output_name = outputs.front().c_str();
  const auto results = session.Run(Ort::RunOptions(), &input_name, &input, 1, &output_name, 1);
  const auto* const data = results.front().GetTensorData<float>();
  return {data, data + results.front().GetTensorTypeAndShapeInfo().GetElementCount()};
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::fputs("usage: onnxruntime_client libranvier_onnxruntime.so model.onnx\n", stderr);
    return 2;
  }
  Ort::Env env;
  // Once for each process. The runtime looks for a relative path in its own folder.
  env.RegisterExecutionProviderLibrary(provider, std::filesystem::absolute(argv[1]));

  const std::vector<float> actual = run({env, argv[2], options_with_ranvier(env)});
  const std::vector<float> expected = run({env, argv[2], Ort::SessionOptions()});
  const bool same = std::ranges::equal(actual, expected, [](float a, float b) {
    return std::abs(a - b) <= 1e-4F * std::max(1.0F, std::abs(b));
  });
  std::printf("The %zu results %s the runtime's own\n", actual.size(),
              same ? "match" : "differ from");
  return same ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
