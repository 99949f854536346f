#include "peers/onednn.h"

#include <omp.h>

#include <algorithm>
#include <array>

#include "kinds/kind.h"
#include "measure/timer.h"
#include "peers/onednn_sequence.h"
#include "text.h"

namespace ranvier::bench {
namespace onednn {
namespace {

using Description = dnnl::primitive_desc_base;

Desc argument_desc(const Description& description, int argument) {
  return description.query_md(dnnl::query::exec_arg_md, argument);
}

class Primitive final : public Contender {
 public:
  Primitive(const Case& c, const Data& data, Cache cache, const Description& description)
      : data_(data),
        engine_(description.get_engine()),
        stream_(engine_),
        primitive_(description.get()),
        method_(description.impl_info_str()),
        output_(c.output()),
        output_memory_(output_desc(c), engine_, output_.data()) {
    const std::vector<int> arguments = input_arguments(c);
    for (std::size_t input = 0; input < arguments.size(); ++input) {
      const Tensor& tensor = data.inputs[input];
      if (!tensor.desc().present() || arguments[input] == 0) continue;
      // oneDNN has no read-only memory, and does not write to its inputs.
      const dnnl::memory given(input_desc(c, input), engine_, const_cast<void*>(tensor.data()));
      const dnnl::memory used = bind(arguments[input], description, given);
      if (arguments[input] == DNNL_ARG_WEIGHTS) {
        // In training, its weights can stay in its own layout.
        rotate_weights(c.call == Call::layer || c.pass == Pass::data ? used : given, used, cache);
      }
    }
    for (const Parameter& parameter : parameters(c, &data)) bind(parameter);
    data.reset(output_);
    destination_ = bind(output_argument(c), description, output_memory_);
    if (c.pass == Pass::weights_and_bias) {
      bind(DNNL_ARG_DIFF_BIAS, description, {to_desc(c.problem.outputs[1]), engine_});
    }
  }

  std::string method() const override { return method_; }

  void run() override {
    if (rotates_) weights_.set_data_handle(rotation_.next().data());
    if (pack_) execute(pack_, stream_, pack_arguments_);
    execute(primitive_, stream_, arguments_);
    stream_.wait();
  }

  const Tensor& result() override {
    data_.reset(output_);
    copy(output_memory_, destination_);
    run();
    copy(destination_, output_memory_);
    return output_;
  }

 private:
  void copy(dnnl::memory from, dnnl::memory to) {
    if (from == to) return;
    dnnl::reorder(from, to).execute(stream_, from, to);
    stream_.wait();
  }

  /// Passes `given` to the primitive, or a copy of it if the primitive wants another layout.
  dnnl::memory bind(int argument, const Description& description, const dnnl::memory& given) {
    const Desc wanted = argument_desc(description, argument);
    dnnl::memory used = given;
    if (wanted != given.get_desc()) {
      used = dnnl::memory(wanted, engine_, buffers_.emplace_back(wanted.get_size()).data());
      copy(given, used);
    }
    memories_.push_back(used);
    arguments_.push_back({argument, used.get()});
    return used;
  }

  void bind(const Parameter& parameter) {
    const auto& [tensor, is_scale, mask, values] = parameter;
    const DataType type = is_scale ? DataType::float32 : DataType::int32;
    const auto& memory = memories_.emplace_back(to_desc({type, {std::ssize(values)}}), engine_);
    if (is_scale) {
      std::ranges::copy(values, static_cast<float*>(memory.get_data_handle()));
    } else {
      std::ranges::transform(values, static_cast<std::int32_t*>(memory.get_data_handle()),
                             [](float value) { return static_cast<std::int32_t>(value); });
    }
    const int role = is_scale ? DNNL_ARG_ATTR_SCALES : DNNL_ARG_ATTR_ZERO_POINTS;
    arguments_.push_back({role | tensor, memory.get()});
  }

  /// `kept` is the form that lasts from run to run. If the primitive uses another, each run packs.
  void rotate_weights(const dnnl::memory& kept, const dnnl::memory& used, Cache cache) {
    weights_ = kept;
    if (kept != used) {
      pack_ = dnnl::reorder(kept, used);
      pack_arguments_ = {{DNNL_ARG_FROM, kept.get()}, {DNNL_ARG_TO, used.get()}};
    }
    rotates_ = cache == Cache::cold;
    if (!rotates_) return;
    const auto* bytes = static_cast<const std::byte*>(kept.get_data_handle());
    rotation_ = Rotation({bytes, kept.get_desc().get_size()}, cache);
  }

  const Data& data_;
  dnnl::engine engine_;
  dnnl::stream stream_;
  dnnl::primitive primitive_;
  std::string method_;
  Tensor output_;
  dnnl::memory output_memory_;
  dnnl::memory destination_;
  std::vector<Buffer> buffers_;  ///< From the same allocator as Ranvier's tensors.
  std::vector<dnnl::memory> memories_;
  Arguments arguments_;

  dnnl::memory weights_;
  bool rotates_ = false;
  Rotation rotation_;
  dnnl::primitive pack_;
  Arguments pack_arguments_;
};

/// A deconvolution's name ends in that of the convolution which it runs.
bool is_reference(const Description& description) {
  const std::string_view method = description.impl_info_str();
  return method.starts_with("ref") || method.find("+ref") != std::string_view::npos;
}

bool same_setup(const Description& a, const Description& b) {
  return std::ranges::all_of(
      std::array{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_DIFF_SRC,
                 DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST},
      [&](int at) { return argument_desc(a, at) == argument_desc(b, at); });
}

dnnl::cpu_isa to_cpu_isa(Isa cap) {
  switch (cap) {
    case Isa::baseline: return dnnl::cpu_isa::sse41;  // Its lowest.
    case Isa::avx2: return dnnl::cpu_isa::avx2;
    case Isa::avx2_vnni: return dnnl::cpu_isa::avx2_vnni;
    case Isa::avx512_vnni: return dnnl::cpu_isa::avx512_core_vnni;
    case Isa::amx: return dnnl::cpu_isa::avx512_core_amx;
    case Isa::avx512: return dnnl::cpu_isa::avx512_core;
    case Isa::avx512_bf16: return dnnl::cpu_isa::avx512_core_bf16;
    default: fail("--isa: oneDNN cannot be held to ", name(cap));
  }
}

class Library final : public Peer {
 public:
  std::string name() const override { return "oneDNN"; }

  std::string version() const override {
    const dnnl::version_t& number = *dnnl::version();
    return concat(number.major, ".", number.minor, ".", number.patch);
  }

  bool covers(const Case& c) const override {
    return c.kind != &op_kind && c.kind != &weight_only_kind;
  }

  Contenders setups(const Case& c, const Data& data, Cache cache) const override {
    Contenders contenders;
    if (c.kind == &attention_kind) {
      if_implemented([&] { contenders.push_back(make_attention(c, data, engine_)); });
      return contenders;
    }
    if (recipe_for(c.kind) != nullptr &&
        (c.kind != &binary_kind || !has_8_bits(c.input(0).type()))) {
      for (const bool fused : {true, false}) {
        if_implemented([&] { contenders.push_back(make_sequence(c, data, engine_, fused)); });
        if (c.epilogue.empty()) break;
      }
      return contenders;
    }
    for (const Description& description : descriptions(c)) {
      contenders.push_back(std::make_unique<Primitive>(c, data, cache, description));
    }
    return contenders;
  }

  std::optional<double> time_planning(const Case& c) const override {
    std::optional<double> seconds;
    if_implemented([&] {
      const Layouts layouts = layouts_to_try(c).front();
      const Stopwatch watch;
      const dnnl::primitive primitive(describe_primitive(c, layouts, engine_).get());
      seconds = watch.seconds();
    });
    return seconds;
  }

 private:
  /// oneDNN says no by throwing.
  static void if_implemented(const std::function<void()>& action) {
    try {
      action();
    } catch (const dnnl::error& error) {
      if (error.status != dnnl_unimplemented && error.status != dnnl_invalid_arguments) throw;
    }
  }

  std::vector<Description> descriptions(const Case& c) const {
    std::vector<Layouts> choices;
    if_implemented([&] { choices = layouts_to_try(c); });
    std::vector<Description> found;
    for (const Layouts& layouts : choices) {
      if_implemented([&] {
        const Description next = describe_primitive(c, layouts, engine_);
        const auto is_same = [&](const Description& other) { return same_setup(next, other); };
        if (std::ranges::none_of(found, is_same)) found.push_back(next);
      });
    }
    // Its reference loops take seconds, so they run only when it has nothing else.
    if (!std::ranges::all_of(found, is_reference)) {
      std::erase_if(found, is_reference);
    } else if (!found.empty()) {
      found.resize(1);
    }
    return found;
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
};

}  // namespace
}  // namespace onednn

std::unique_ptr<Peer> make_onednn(const Restrictions& restrictions) {
  static_assert(DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP,
                "The thread count is set through OpenMP");
  omp_set_num_threads(restrictions.threads);
  if (const auto cap = restrictions.max_isa) {
    if (dnnl::set_max_cpu_isa(onednn::to_cpu_isa(*cap)) != dnnl::status::success) {
      fail("--isa: this build of oneDNN cannot be held to ", name(*cap));
    }
  }
  return std::make_unique<onednn::Library>();
}

}  // namespace ranvier::bench
