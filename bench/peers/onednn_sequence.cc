#include "peers/onednn_sequence.h"

#include "text.h"

namespace ranvier::bench::onednn {
namespace {

void append_epilogue(Sequence& sequence, const Case& c) {
  const dnnl::memory& output = sequence.output();
  const Desc desc = output.get_desc();
  std::size_t operand = c.first_operand;
  for (const Step& step : c.epilogue) {
    if (step.kind == StepKind::accumulate) refuse("the output's old values are gone");
    if (step.takes_operand()) {
      const dnnl::memory other = sequence.input(operand++);
      sequence.append(dnnl::binary::primitive_desc(sequence.engine(), to_binary(step), desc,
                                                   other.get_desc(), desc),
                      {{DNNL_ARG_SRC_0, output}, {DNNL_ARG_SRC_1, other}, {DNNL_ARG_DST, output}});
    } else {
      const auto [algorithm, alpha, beta] = to_eltwise(step.activation);
      sequence.append(dnnl::eltwise_forward::primitive_desc(sequence.engine(), inference, algorithm,
                                                            desc, desc, alpha, beta),
                      {{DNNL_ARG_SRC, output}, {DNNL_ARG_DST, output}});
    }
  }
}

}  // namespace

void execute(const dnnl::primitive& primitive, const dnnl::stream& stream,
             const Arguments& arguments) {
  dnnl::error::wrap_c_api(
      dnnl_primitive_execute(primitive.get(), stream.get(), static_cast<int>(arguments.size()),
                             arguments.data()),
      "oneDNN could not run a primitive");
}

Sequence::Sequence(const Case& c, const Data& data, const dnnl::engine& engine)
    : data_(data),
      engine_(engine),
      stream_(engine),
      output_(c.output()),
      output_memory_(to_desc(c.output()), engine, output_.data()) {
  data.reset(output_);
}

void Sequence::run() {
  for (const Stage& stage : stages_) execute(stage.primitive, stream_, stage.arguments);
  stream_.wait();
}

const Tensor& Sequence::result() {
  data_.reset(output_);
  run();
  return output_;
}

dnnl::memory Sequence::input(std::size_t position) const {
  const Tensor& given = tensor(position);
  return given.desc().present() ? wrap(to_desc(given.desc()), given.data()) : dnnl::memory();
}

dnnl::memory Sequence::wrap(const Desc& desc, const void* data) const {
  return {desc, engine_, const_cast<void*>(data)};
}

dnnl::memory Sequence::allocate(const Desc& desc) {
  return {desc, engine_, buffers_.emplace_back(desc.get_size()).data()};
}

dnnl::memory Sequence::packed(dnnl::memory from, const Desc& wanted) {
  dnnl::memory to = allocate(wanted);
  dnnl::reorder(from, to).execute(stream_, from, to);
  stream_.wait();
  return to;
}

void Sequence::append(const dnnl::primitive_desc_base& description,
                      const std::vector<std::pair<int, dnnl::memory>>& arguments) {
  method_ += concat(stages_.empty() ? "" : " + ", description.impl_info_str());
  stages_.push_back({dnnl::primitive(description.get()), {}});
  for (const auto& [argument, memory] : arguments) {
    if (memory) bind(argument, memory);
  }
}

void Sequence::bind(int argument, const dnnl::memory& memory) {
  memories_.push_back(memory);
  stages_.back().arguments.push_back({argument, memory.get()});
}

std::unique_ptr<Contender> make_sequence(const Case& c, const Data& data,
                                         const dnnl::engine& engine, bool fused) {
  auto sequence = std::make_unique<Sequence>(c, data, engine);
  recipe_for(c.kind)(*sequence, c, fused ? attributes(c) : dnnl::primitive_attr());
  if (fused) {
    std::size_t operand = c.first_operand;
    for (const int argument : operand_arguments(c))
      sequence->bind(argument, sequence->input(operand++));
  } else {
    append_epilogue(*sequence, c);
  }
  return sequence;
}

}  // namespace ranvier::bench::onednn
