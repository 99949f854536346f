#include "peers/pytorch.h"

#include <concepts>
#include <iostream>
#include <nlohmann/json.hpp>
#include <utility>

#include "kinds/kind.h"
#include "peers/process.h"
#include "pytorch_scripts.h"
#include "text.h"

namespace ranvier::bench {
namespace {

using Json = nlohmann::json;

/// Options, or one of their fields.
template <class T>
Json describe(const T& value) {
  if constexpr (std::same_as<T, PerAxis>) {
    return describe(value.values);
  } else if constexpr (std::same_as<T, std::optional<double>>) {
    return value ? Json(*value) : Json();
  } else if constexpr (NamedEnum<T>) {
    return std::string(name(value));
  } else if constexpr (std::floating_point<T>) {
    // JSON has no infinity, and Python reads this as one.
    return std::isinf(value) ? Json(concat(value)) : Json(value);
  } else if constexpr (requires { value.begin(); }) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(describe(item));
    return list;
  } else if constexpr (std::is_class_v<T>) {
    Json object = Json::object();
    T::fields(value,
              [&](const char* label, const auto& field) { object[label] = describe(field); });
    return object;
  } else {
    return value;
  }
}

std::size_t size_of(const Tensor& tensor) {
  return static_cast<std::size_t>(tensor.desc().byte_count());
}

/// Writes a tensor into the shared memory at `offset`, which it advances, and describes it.
Json share(const Tensor& tensor, const Coprocess& python, std::size_t& offset) {
  const TensorDesc& desc = tensor.desc();
  if (!desc.present()) return {};
  python.write(offset, {static_cast<const std::byte*>(tensor.data()), size_of(tensor)});
  const std::size_t start = offset;
  offset += (size_of(tensor) / memory_alignment + 1) * memory_alignment;
  return {{"type", describe(desc.type())},
          {"shape", describe(desc.shape())},
          {"strides", describe(desc.strides())},
          {"offset", start}};
}

Json ask(Coprocess& python, const Json& request) {
  const std::string line = python.ask(request.dump());
  Json answer = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!answer.is_object()) fail("PyTorch's process gave an answer that is not a JSON object");
  if (answer.contains("error"))
    fail("PyTorch's process failed: ", answer["error"].get<std::string>());
  return answer;
}

/// One of the ways in which the process has made ready to compute the latest problem.
class Way final : public Contender {
 public:
  Way(Coprocess& python, std::string method, const TensorDesc& output, bool threaded)
      : python_(python), method_(std::move(method)), output_(output), threaded_(threaded) {}

  std::string method() const override { return method_; }
  void run() override { time({}); }

  double time(Turn turn) override {
    const Json answer =
        ask(python_,
            {{"do", "time"}, {"way", method_}, {"calls", turn.calls}, {"warm_up", turn.warm_up}});
    if (threaded_) wait_for_threads(concat(python_.id()), 0);
    return answer.at("seconds");
  }

  const Tensor& result() override {
    ask(python_, {{"do", "result"}, {"way", method_}});
    python_.read(0, {static_cast<std::byte*>(output_.data()), size_of(output_)});
    return output_;
  }

 private:
  Coprocess& python_;
  std::string method_;
  Tensor output_;
  bool threaded_;
};

class Library final : public Peer {
 public:
  explicit Library(Restrictions restrictions) : restrictions_(std::move(restrictions)) {}

  bool start(const std::vector<Suite>& suites) override {
    const auto is_covered = [&](const Suite& suite) {
      return std::ranges::any_of(suite.cases, [&](const Case& c) { return covers(c); });
    };
    if (std::ranges::none_of(suites, is_covered)) return false;
    const std::string path = restrictions_.python.empty() ? default_python : restrictions_.python;
    try {
      constexpr int patience = 300;
      python_ = std::make_unique<Coprocess>(
          concat("PyTorch's process (", path, ")"),
          std::vector<std::string>{path, "-c", pytorch_server, pytorch_calls}, patience);
      const auto cap = restrictions_.max_isa;
      const Json greeting = {{"threads", restrictions_.threads},
                             {"isa", cap ? describe(*cap) : Json()}};
      version_ = ask(*python_, greeting).value("version", "");
    } catch (const Error& error) {
      std::cerr << "ranvier-bench: going on without PyTorch: " << error.what() << "\n";
      return false;
    }
    return true;
  }

  std::string name() const override { return "PyTorch"; }
  std::string version() const override { return version_; }

  /// Convolutions, products, pooling, activations and reorders are compared with oneDNN alone.
  bool covers(const Case& c) const override {
    const bool is_deconv = c.kind == &deconv_kind && c.pass == Pass::forward;
    return (c.kind->expect == nullptr || is_deconv || c.kind == &attention_kind) &&
           !has_8_bits(c.input(0).type()) && !c.output().blocked() &&
           std::ranges::none_of(c.problem.inputs, &TensorDesc::blocked);
  }

  Contenders setups(const Case& c, const Data& data, Cache cache) const override {
    if (cache == Cache::cold && c.has_weights) return {};
    std::size_t offset = 0;
    const Json output = share(data.initial_output, *python_, offset);
    // A gradient is asked for as its forward problem, with the gradient of that one's output.
    const Case& layer = c.forward ? *c.forward : c;
    Json inputs = Json::array();
    for (const Tensor& input : (c.forward ? *data.forward : data).inputs)
      inputs.push_back(share(input, *python_, offset));
    const Json grad_output = c.forward ? share(data.inputs.front(), *python_, offset) : Json();
    const Json options =
        std::visit([](const auto& each) { return describe(each); }, layer.problem.options);
    const Json answer = ask(*python_, {{"do", "prepare"},
                                       {"operator", describe(layer.problem.op)},
                                       {"options", options},
                                       {"inputs", inputs},
                                       {"first_operand", layer.first_operand},
                                       {"output", output},
                                       {"grad_output", grad_output},
                                       {"of_parameters", c.problem.outputs.size() > 1}});
    Contenders contenders;
    for (const Json& way : answer.at("ways")) {
      contenders.push_back(
          std::make_unique<Way>(*python_, way, c.output(), restrictions_.threads > 1));
    }
    return contenders;
  }

  std::optional<double> time_planning(const Case& /*c*/) const override { return {}; }

 private:
  Restrictions restrictions_;
  std::unique_ptr<Coprocess> python_;
  std::string version_;
};

}  // namespace

std::unique_ptr<Peer> make_pytorch(const Restrictions& restrictions) {
  return std::make_unique<Library>(restrictions);
}

}  // namespace ranvier::bench
