// Attention as the graph that oneDNN fuses: a product, a scale, a mask, a softmax and a product.

#include <cmath>
#include <limits>
#include <map>
#include <oneapi/dnnl/dnnl_graph.hpp>

#include "peers/onednn_sequence.h"

namespace ranvier::bench::onednn {
namespace {

namespace graph = dnnl::graph;
using Logical = graph::logical_tensor;
using Op = graph::op;

enum Input : std::uint8_t { query, key, value, mask };

/// A causal or boolean mask as terms to add, which is the form that its fused CPU kernel takes.
Tensor additive_mask(const Case& c, const Data& data) {
  constexpr float hidden = -std::numeric_limits<float>::infinity();
  if (c.input(mask).type() == DataType::boolean) {
    Tensor terms(c.input(mask).shape());
    std::ranges::transform(data.inputs[mask].values<bool>(), terms.values().begin(),
                           [](bool sees) { return sees ? 0 : hidden; });
    return terms;
  }
  const auto& options = c.options<AttentionOptions>();
  const std::int64_t keys = c.input(key).size(2);
  if (!options.is_causal || options.causal_offset >= keys - 1) return {};
  Tensor terms(Dims{1, 1, c.input(query).size(2), keys});
  for (std::int64_t i = 0; float& term : terms.values()) {
    term = i % keys <= i / keys + options.causal_offset ? 0 : hidden;
    ++i;
  }
  return terms;
}

class Attention final : public Contender {
 public:
  Attention(const Case& c, const Data& data, const dnnl::engine& engine)
      : data_(data),
        stream_(engine),
        group_(c.input(query).size(1) / c.input(key).size(1)),
        key_heads_(c.input(key).size(1)),
        scale_(Dims{1}),
        mask_(additive_mask(c, data)),
        output_(c.output()) {
    scale_.values().front() = 1 / std::sqrt(static_cast<float>(c.input(query).size(3)));
    const std::vector<graph::partition> partitions = describe(c).get_partitions();
    if (partitions.size() != 1 || !partitions.front().is_supported()) refuse("it is not fused");

    const graph::partition& partition = partitions.front();
    const std::vector<Logical> inputs = partition.get_input_ports();
    const std::vector<Logical> outputs = partition.get_output_ports();
    compiled_ = partition.compile(inputs, outputs, engine);
    for (const Logical& port : inputs)
      inputs_.emplace_back(port, engine, memory_.at(port.get_id()));
    outputs_.emplace_back(outputs.front(), engine, output_.data());
    const Logical scratch = compiled_.get_scratchpad_logical_tensor();
    scratch_memory_ = Buffer(scratch.get_mem_size());
    scratch_ = graph::tensor(scratch, engine, scratch_memory_.data());
  }

  std::string method() const override { return "graph"; }

  void run() override {
    compiled_.execute(stream_, inputs_, outputs_, scratch_);
    stream_.wait();
  }

  const Tensor& result() override {
    data_.reset(output_);
    run();
    return output_;
  }

 private:
  /// With grouped queries, the heads become two dimensions: the key's head, and the place in its
  /// group.
  Logical logical(const TensorDesc& desc) {
    Logical::dims shape(desc.shape().begin(), desc.shape().end());
    Logical::dims strides(desc.strides().begin(), desc.strides().end());
    if (group_ > 1 && desc.rank() > 1) {
      const std::int64_t inner = shape[1] > key_heads_ ? group_ : 1;
      shape[1] /= inner;
      shape.insert(shape.begin() + 2, inner);
      strides.insert(strides.begin() + 1, strides[1] * inner);
    }
    const auto type = desc.type() == DataType::bfloat16  ? Logical::data_type::bf16
                      : desc.type() == DataType::float16 ? Logical::data_type::f16
                                                         : Logical::data_type::f32;
    return {next_id_++, type, shape, strides};
  }

  Logical given(const Tensor& tensor) {
    memory_[next_id_] = const_cast<void*>(tensor.data());
    return logical(tensor.desc());
  }

  graph::graph describe(const Case& c) {
    graph::graph result(dnnl::engine::kind::cpu);
    Dims scores_shape = c.input(query).shape();
    scores_shape.back() = c.input(key).size(2);
    Logical last = given(data_.inputs[query]);
    const auto then = [&](Op::kind kind, const std::vector<Logical>& others,
                          const TensorDesc& desc) {
      Op op(next_id_++, kind);
      op.add_input(last);
      op.add_inputs(others);
      op.add_output(last = logical(desc));
      return op;
    };

    const TensorDesc scores(DataType::float32, scores_shape);
    result.add_op(then(Op::kind::MatMul, {given(data_.inputs[key])}, scores)
                      .set_attr(Op::attr::transpose_b, true));
    result.add_op(then(Op::kind::Multiply, {given(scale_)}, scores));
    const Tensor& terms = mask_.desc().present() ? mask_ : data_.inputs[mask];
    if (terms.desc().present()) result.add_op(then(Op::kind::Add, {given(terms)}, scores));
    result.add_op(then(Op::kind::SoftMax, {}, TensorDesc(c.output().type(), scores_shape))
                      .set_attr(Op::attr::axis, std::int64_t{-1})
                      .set_attr(Op::attr::mode, std::string("inf_as_zero")));
    result.add_op(then(Op::kind::MatMul, {given(data_.inputs[value])}, c.output()));
    result.finalize();
    return result;
  }

  const Data& data_;
  dnnl::stream stream_;
  std::int64_t group_;
  std::int64_t key_heads_;
  Tensor scale_;
  Tensor mask_;
  Tensor output_;
  std::size_t next_id_ = 0;
  std::map<std::size_t, void*> memory_;  ///< Of each input, by its number.
  graph::compiled_partition compiled_;
  std::vector<graph::tensor> inputs_;
  std::vector<graph::tensor> outputs_;
  Buffer scratch_memory_;
  graph::tensor scratch_;
};

}  // namespace

std::unique_ptr<Contender> make_attention(const Case& c, const Data& data,
                                          const dnnl::engine& engine) {
  if (c.output().blocked() || std::ranges::any_of(c.problem.inputs, &TensorDesc::blocked))
    refuse("it takes strides");
  return std::make_unique<Attention>(c, data, engine);
}

}  // namespace ranvier::bench::onednn
