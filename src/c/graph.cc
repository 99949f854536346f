// Graphs, and the builder that a model in C calls.

#include "ranvier/graph.h"

#include <algorithm>
#include <exception>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "handles.h"
#include "status.h"
#include "tensors.h"

// NOLINTNEXTLINE(readability-identifier-naming): C's name.
struct ranvier_builder {
  ranvier::GraphBuilder& graph;
  std::vector<ranvier::Value> outputs{};
  /// It cannot pass through the model's frames, so it waits here until the model returns.
  std::exception_ptr failure{};
};

namespace ranvier::c {
namespace {

// C counts values from 1, so that its zero is the value that is left out.
Value from_c(ranvier_value value) { return {static_cast<int>(value - 1)}; }
ranvier_value to_c(Value value) { return static_cast<ranvier_value>(value.id) + 1; }

std::vector<Value> from_c(const ranvier_value* inputs, std::size_t count) {
  std::vector<Value> values;
  for (const ranvier_value input : list_of(inputs, count, "inputs"))
    values.push_back(from_c(input));
  return values;
}

/// Gives `step(graph)`, or zeros if this step or an earlier one fails.
template <class Step, class Result = std::invoke_result_t<Step, GraphBuilder&>>
Result build(ranvier_builder* builder, const Step& step) noexcept {
  if (builder == nullptr || builder->failure) return Result();
  try {
    return step(builder->graph);
  } catch (...) {
    builder->failure = std::current_exception();
    return Result();
  }
}

ranvier_value build_view(ranvier_builder* builder, Value (GraphBuilder::*view)(Value, const Dims&),
                         ranvier_value value, const std::int64_t* dims, std::size_t rank,
                         std::string_view argument) {
  return build(builder, [&](GraphBuilder& graph) {
    return to_c((graph.*view)(from_c(value), dims_of(list_of(dims, rank, argument), argument)));
  });
}

class GraphFunction final : public ranvier_function {
 public:
  GraphFunction(ranvier_model model, void* context)
      : graph_([=](GraphBuilder& graph, std::span<const Value> inputs) {
          std::vector<ranvier_value> values;
          for (const Value input : inputs) values.push_back(to_c(input));
          ranvier_builder builder{graph};
          model(context, &builder, values.data(), values.size());
          if (builder.failure) std::rethrow_exception(builder.failure);
          return std::move(builder.outputs);
        }) {}

  void run(Inputs inputs, Outputs outputs, const Context& context) const override {
    graph_.run(inputs, outputs, extras_of(context));
  }
  std::vector<Tensor> apply(Inputs inputs, const Context& context) const override {
    return graph_.apply(inputs, extras_of(context));
  }
  std::vector<TensorDesc> describe(Inputs inputs, const Context& context) const override {
    return graph_.describe_outputs(inputs, extras_of(context));
  }
  std::size_t scratch_bytes(Inputs inputs, Outputs outputs, const Context& context) const override {
    return graph_.scratch_bytes(inputs, outputs, extras_of(context));
  }

 private:
  static Graph::Extras extras_of(const Context& context) {
    return {context.parameters, context.resources.scratch, context.resources.pool};
  }

  Graph graph_;
};

}  // namespace

extern "C" {

ranvier_status ranvier_constant_create(const DLTensor* values, ranvier_constant** constant) {
  return create(__func__, constant, [&] {
    const Constant copy(from_dlpack(required(values, "values"), "values"));
    return std::make_unique<ranvier_constant>(ranvier_constant{copy});
  });
}

void ranvier_constant_destroy(ranvier_constant* constant) { delete constant; }

ranvier_status ranvier_graph_create(ranvier_model model, void* context,
                                    ranvier_function** function) {
  return create(__func__, function,
                [&] { return std::make_unique<GraphFunction>(required(model, "model"), context); });
}

void ranvier_build_output(ranvier_builder* builder, ranvier_value value) {
  build(builder, [&](GraphBuilder&) { builder->outputs.push_back(from_c(value)); });
}

void ranvier_build_fail(ranvier_builder* builder, const char* message) {
  build(builder, [&](GraphBuilder&) { throw Error(std::string(text_of(message, "message"))); });
}

void ranvier_build_label(ranvier_builder* builder, const char* text) {
  build(builder, [&](GraphBuilder& graph) { graph.label(text_of(text, "label: text")); });
}

ranvier_desc ranvier_build_describe(ranvier_builder* builder, ranvier_value value) {
  return build(builder, [&](GraphBuilder& graph) {
    return to_c(graph.type(from_c(value)), graph.shape(from_c(value)));
  });
}

int64_t ranvier_build_parameter(ranvier_builder* builder, size_t index) {
  return build(builder, [&](GraphBuilder& graph) {
    if (index >= graph.parameters().size()) {
      refuse("parameter: index", "is " + std::to_string(index) + ", but the run has " +
                                     std::to_string(graph.parameters().size()) + " parameters");
    }
    return graph.parameters()[index];
  });
}

ranvier_value ranvier_build_constant(ranvier_builder* builder, const ranvier_constant* constant) {
  return build(builder, [&](GraphBuilder& graph) {
    return to_c(graph.constant(required(constant, "constant").values));
  });
}

ranvier_value ranvier_build_table(ranvier_builder* builder, const DLTensor* values) {
  return build(builder, [&](GraphBuilder& graph) {
    constexpr std::string_view argument = "table: values";
    return to_c(graph.table(from_dlpack(required(values, argument), argument)));
  });
}

ranvier_value ranvier_build_number(ranvier_builder* builder, float value) {
  return build(builder, [&](GraphBuilder& graph) { return to_c(graph.number(value)); });
}

ranvier_value ranvier_build_integer(ranvier_builder* builder, int64_t value) {
  return build(builder, [&](GraphBuilder& graph) { return to_c(graph.integer(value)); });
}

ranvier_value ranvier_build_arange(ranvier_builder* builder, int64_t start, int64_t count,
                                   int64_t step) {
  return build(builder,
               [&](GraphBuilder& graph) { return to_c(graph.arange(start, count, step)); });
}

ranvier_value ranvier_build_call(ranvier_builder* builder, const ranvier_op* op,
                                 const ranvier_value* inputs, size_t input_count) {
  return build(builder, [&](GraphBuilder& graph) {
    const auto& [which, options] = required(op, "call: op");
    return to_c(graph.call(which, options, from_c(inputs, input_count)));
  });
}

void ranvier_build_call_all(ranvier_builder* builder, const ranvier_op* op,
                            const ranvier_value* inputs, size_t input_count, ranvier_value* outputs,
                            size_t output_count) {
  const bool built = build(builder, [&](GraphBuilder& graph) {
    const auto& [which, options] = required(op, "call_all: op");
    const std::vector<Value> results = graph.call_all(which, options, from_c(inputs, input_count));
    check_output_count(output_count, results.size());
    std::ranges::transform(results, &required(outputs, "call_all: outputs"),
                           [](Value value) { return to_c(value); });
    return true;
  });
  if (!built && outputs != nullptr) std::fill_n(outputs, output_count, 0);
}

ranvier_value ranvier_build_reshape(ranvier_builder* builder, ranvier_value value,
                                    const int64_t* shape, size_t rank) {
  return build_view(builder, &GraphBuilder::reshape, value, shape, rank, "reshape: shape");
}

ranvier_value ranvier_build_permute(ranvier_builder* builder, ranvier_value value,
                                    const int64_t* order, size_t rank) {
  return build_view(builder, &GraphBuilder::permute, value, order, rank, "permute: order");
}

ranvier_value ranvier_build_expand(ranvier_builder* builder, ranvier_value value,
                                   const int64_t* shape, size_t rank) {
  return build_view(builder, &GraphBuilder::expand, value, shape, rank, "expand: shape");
}

ranvier_value ranvier_build_slice(ranvier_builder* builder, ranvier_value value, int64_t dim,
                                  int64_t start, int64_t count, int64_t step) {
  return build(builder, [&](GraphBuilder& graph) {
    return to_c(graph.slice(from_c(value), dim, start, count, step));
  });
}

}  // extern "C"
}  // namespace ranvier::c
