#include "subgraph.h"

#include <algorithm>
#include <cstring>
#include <memory_resource>

#include "rules.h"

namespace ranvier::onnx {
namespace {

/// The runtime lends its threads only during a run, and a second pool would compete with them.
class CallingThread final : public ThreadPool {
 public:
  int size() const override { return 1; }
  void run(int count, Task task, void* context) override {
    for (int index = 0; index < count; ++index) task(context, index);
  }
};

Index words_of(const TensorDesc& desc) { return (desc.byte_count() + 7) / 8; }

}  // namespace

/// What builds the graph for any sizes.
class Subgraph::Recipe {
 public:
  Recipe(const Model& model, std::vector<int> inputs, std::vector<int> outputs, Precision precision)
      : inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        precision_(precision),
        decides_(model.edges.size()) {
    std::vector<Translation> translations;
    translations.reserve(model.nodes.size());
    for (const Node& node : model.nodes) {
      Translation& translation = translations.emplace_back(translate(model, node));
      steps_.push_back({kept(std::string_view(node.name)), kept(std::string_view(node.op)),
                        kept(std::span(node.inputs)), kept(std::span(node.outputs)),
                        kept(std::span<const int>(translation.narrow_inputs)),
                        std::move(translation.emit)});
    }
    for (const int edge : outputs_) output_types_.push_back(model.edges[edge].type);
    find_deciding_edges(translations);
    copy_constants(model, translations);
  }

  /// The runtime also hands over nodes whose results nothing reads.
  bool is_dead() const { return outputs_.empty(); }
  Type output_type(std::size_t position) const { return output_types_[position]; }

  /// The bytes of the inputs that decide sizes, since the graph is specialized to its parameters.
  Integers parameters_of(std::span<const ConstView> inputs) const {
    Integers words;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const TensorDesc& desc = inputs[i].desc;
      if (!decides_[inputs_[i]] || desc.element_count() == 0) continue;
      words.resize(words.size() + words_of(desc));
      std::memcpy(&words.end()[-words_of(desc)], inputs[i].data, desc.byte_count());
    }
    return words;
  }

  std::vector<Value> build(GraphBuilder& builder, std::span<const Value> inputs) const {
    std::vector<Value> values(decides_.size());
    const Index* words = builder.parameters().data();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      values[inputs_[i]] = inputs[i];
      if (!decides_[inputs_[i]]) continue;
      const TensorDesc desc(builder.type(inputs[i]), builder.shape(inputs[i]));
      values[inputs_[i]] = builder.table({static_cast<const void*>(words), desc});
      words += words_of(desc);
    }
    for (const auto& [constant, edges] : constants_) {
      const Value value = builder.constant(constant);
      for (const int edge : edges) values[edge] = value;
    }
    std::vector<Value> operands;
    for (const Step& step : steps_) {
      try {
        add_step(builder, step, values, operands);
      } catch (const Error& error) {
        throw Error(text(step.op, " node '", step.name, "': ", error.what()), error.kind());
      }
    }
    std::vector<Value> results;
    results.reserve(outputs_.size());
    for (const int edge : outputs_) {
      const DataType type = held_as(output_types_[results.size()]);
      results.push_back(Emitter(builder, {}).cast(values[edge], type));
    }
    return results;
  }

 private:
  struct Step {
    std::string_view name;
    std::string_view op;
    std::span<const int> inputs;
    std::span<const int> outputs;
    std::span<const int> narrow_inputs;
    Emit emit;
  };

  struct Shared {
    Constant constant;
    std::vector<int> edges;
  };

  /// A decoder reads all the steps for every token, from memory, so their parts lie side by side.
  template <class Kept, class T = Kept::value_type>
  Kept kept(Kept values) {
    T* const copy = std::pmr::polymorphic_allocator<T>(&memory_).allocate(values.size());
    return Kept(copy, std::ranges::copy(values, copy).out);
  }

  void find_deciding_edges(std::span<const Translation> translations) {
    const auto decides = [&](int edge) { return edge != absent && decides_[edge]; };
    for (std::size_t place = steps_.size(); place-- > 0;) {
      const Step& step = steps_[place];
      const Translation& translation = translations[place];
      for (const int input : translation.deciding_inputs) decides_[step.inputs[input]] = true;
      if (!translation.reads_values || std::ranges::none_of(step.outputs, decides)) continue;
      for (const int edge : step.inputs) {
        if (edge != absent) decides_[edge] = true;
      }
    }
  }

  /// Weights take the layout that their readers agree on, so that there is one copy of them.
  void copy_constants(const Model& model, std::span<const Translation> translations) {
    std::map<int, TensorDesc> layouts;
    for (std::size_t place = 0; const Step& step : steps_) {
      const std::optional<TensorDesc>& preferred = translations[place++].weights_layout;
      for (std::size_t i = 0; i < step.inputs.size(); ++i) {
        const int edge = step.inputs[i];
        if (edge == absent) continue;
        const std::optional<Foreign>& tensor = model.edges[edge].constant;
        if (!tensor) continue;
        const TensorDesc dense(held_as(tensor->type), tensor->shape);
        const TensorDesc wanted = i == 1 ? preferred.value_or(dense) : dense;
        if (layouts.emplace(edge, wanted).first->second != wanted) layouts[edge] = dense;
      }
    }
    CallingThread pool;
    // Exporters give each layer its own axes and shapes. Once those are one, so is what follows.
    std::map<Integers, std::size_t> places;
    for (const auto& [edge, layout] : layouts) {
      Tensor storage;
      const ConstView view = readable(model.edges[edge].constant.value_or(Foreign()), storage);
      std::size_t place = constants_.size();
      if (layout.type() == DataType::int64 && layout.rank() == 1 && layout.size(0) <= max_rank)
        place = places.emplace(elements_of<Index>(view), place).first->second;
      if (place == constants_.size()) constants_.push_back({Constant(view, layout, &pool), {}});
      constants_[place].edges.push_back(edge);
    }
  }

  /// As in the runtime's own kernels, what passes between the nodes of a 16-bit model is float32.
  void add_step(GraphBuilder& builder, const Step& step, std::vector<Value>& values,
                std::vector<Value>& inputs) const {
    inputs.assign(step.inputs.size(), Value());
    builder.label(step.name);
    Emitter emitter(builder, inputs, precision_);
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (step.inputs[i] == absent) continue;
      const Value value = values[step.inputs[i]];
      inputs[i] = std::ranges::count(step.narrow_inputs, i) > 0 ? value : emitter.widened(value);
    }
    const std::vector<Value> results = step.emit(emitter).values;
    for (std::size_t i = 0; i < std::min(results.size(), step.outputs.size()); ++i) {
      if (step.outputs[i] != absent) values[step.outputs[i]] = settled(builder, results[i]);
    }
  }

  /// A number that follows from sizes, such as attention's scale, fuses only once it is computed.
  static Value settled(GraphBuilder& builder, Value value) {
    if (builder.type(value) != DataType::float32 || product(builder.shape(value)) != 1)
      return value;
    const std::optional<Tensor> number = builder.evaluate(value);
    return number ? builder.table(*number) : value;
  }

  std::vector<int> inputs_;
  std::vector<int> outputs_;
  Precision precision_;
  std::vector<Type> output_types_;
  std::pmr::monotonic_buffer_resource memory_;
  std::vector<Step> steps_;
  std::vector<Shared> constants_;
  std::vector<bool> decides_;  // By edge: whether its values decide sizes.
};

Subgraph::Subgraph(const Model& model, std::vector<int> inputs, std::vector<int> outputs,
                   Precision precision)
    : Subgraph(std::make_shared<const Recipe>(model, std::move(inputs), std::move(outputs),
                                              precision)) {}

Subgraph::Subgraph(const std::shared_ptr<const Recipe>& recipe)
    : recipe_(recipe), graph_([recipe](GraphBuilder& builder, std::span<const Value> inputs) {
        return recipe->build(builder, inputs);
      }) {}

void Subgraph::run(std::span<const Foreign> inputs, const Allocate& allocate, ThreadPool& pool,
                   std::vector<NodeProfile>* profile) const {
  if (recipe_->is_dead()) return;
  std::vector<Tensor> copies(inputs.size());
  std::vector<ConstView> views;
  views.reserve(inputs.size());
  for (const Foreign& input : inputs) views.push_back(readable(input, copies[views.size()]));
  const Integers parameters = recipe_->parameters_of(views);
  const Graph::Extras extras{.parameters = parameters, .pool = &pool};

  std::vector<View> outputs;
  std::vector<std::pair<Tensor, void*>> to_narrow;
  for (const TensorDesc& desc : graph_.describe_outputs(views, extras)) {
    void* memory = allocate(outputs.size(), desc.shape());
    if (recipe_->output_type(outputs.size()) == Type::int32)
      memory = to_narrow.emplace_back(Tensor(desc), memory).first.data();
    outputs.emplace_back(memory, desc);
  }
  if (profile == nullptr) {
    graph_.run(views, outputs, extras);
  } else {
    *profile = graph_.profile(views, outputs, extras);
  }
  for (const auto& [wide, memory] : to_narrow) {
    std::ranges::transform(
        wide.values<Index>(), static_cast<std::int32_t*>(memory), [](Index value) {
          return static_cast<std::int32_t>(std::clamp<Index>(value, INT32_MIN, INT32_MAX));
        });
  }
}

}  // namespace ranvier::onnx
