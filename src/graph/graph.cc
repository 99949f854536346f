// The public graph: it finds or makes the executable for a run's sizes.

#include "ranvier/graph.h"

#include <algorithm>
#include <list>
#include <ranges>
#include <utility>

#include "core/overlap.h"
#include "dispatch/arguments.h"
#include "graph/limits.h"
#include "graph/lock.h"
#include "graph/lowering.h"
#include "graph/passes.h"
#include "graph/updates.h"
#include "runtime/float_mode.h"

namespace ranvier {
namespace {

/// Making another takes a few microseconds a node, and each holds a plan for every node.
constexpr std::size_t max_executables = 32;

/// An executable with all that it depends on.
struct Specialized {
  dispatch::Preferences preferences;
  std::vector<Index> parameters;
  std::vector<TensorDesc> inputs;
  bool outputs_given;
  graph::Executable executable;

  bool fits(const dispatch::Preferences& now, List<Index> numbers, List<ConstView> views,
            List<View> outputs) const {
    const auto same = [](const TensorDesc& desc, const auto& view) {
      return same_arrangement(desc, view.desc);
    };
    return std::ranges::equal(parameters, numbers) && preferences == now &&
           (outputs.empty() ? !outputs_given
                            : std::ranges::equal(executable.outputs, outputs, same)) &&
           std::ranges::equal(inputs, views, same) &&
           std::ranges::equal(
               executable.updated_inputs | std::views::take(outputs.size()), outputs, {}, {},
               [&](const View& output) { return graph::input_that_is(output, views); });
  }
};

void check_views(List<ConstView> inputs, List<View> outputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i)
    dispatch::check_data("graph: input", i, inputs[i]);
  for (std::size_t o = 0; o < outputs.size(); ++o) {
    dispatch::check_data("graph: output", o, outputs[o]);
    const auto check_apart = [&](std::string_view kind, const auto& others, Index except) {
      for (Index i = 0; i < std::ssize(others); ++i) {
        if (i != except &&
            may_overlap(others[i].data, others[i].desc, outputs[o].data, outputs[o].desc))
          fail("graph: output ", o, " overlaps ", kind, " ", i, " in memory");
      }
    };
    check_apart("input", inputs, graph::input_that_is(outputs[o], inputs));
    check_apart("output", outputs.first(o), graph::absent);
  }
}

}  // namespace

class Graph::State {
 public:
  explicit State(Function function) : function_(std::move(function)) {
    if (!function_) fail("graph: function is empty");
  }

  std::shared_ptr<const Specialized> specialized(List<ConstView> inputs, List<View> outputs,
                                                 const Extras& extras) {
    const dispatch::Preferences preferences;
    {
      const auto lock = graph::lock_tables();
      const auto found = std::ranges::find_if(recent_, [&](const auto& each) {
        return each->fits(preferences, extras.parameters, inputs, outputs);
      });
      if (found != recent_.end()) {
        recent_.splice(recent_.begin(), recent_, found);
        return recent_.front();
      }
    }
    auto made = std::make_shared<Specialized>(
        Specialized{preferences,
                    {extras.parameters.begin(), extras.parameters.end()},
                    {},
                    !outputs.empty(),
                    compile(inputs, outputs, extras)});
    made->inputs.reserve(inputs.size());
    for (const ConstView& input : inputs) made->inputs.push_back(input.desc);

    // Whatever is in this list when it ends is freed without the lock.
    std::list<std::shared_ptr<const Specialized>> spare{made};
    const auto lock = graph::lock_tables();
    recent_.splice(recent_.begin(), spare);
    if (recent_.size() > max_executables)
      spare.splice(spare.begin(), recent_, std::prev(recent_.end()));
    return made;
  }

  /// The same, for a run into these outputs.
  std::shared_ptr<const Specialized> checked(List<ConstView> inputs, List<View> outputs,
                                             const Extras& extras) {
    check_views(inputs, outputs);
    if (outputs.empty()) fail("graph: there are no outputs");
    return specialized(inputs, outputs, extras);
  }

 private:
  graph::Executable compile(List<ConstView> inputs, List<View> outputs, const Extras& extras) {
    // Folded values outlive this call, so they must not follow the caller's mode.
    const runtime::BorrowedMode standard(FE_DFL_MODE);
    graph::Model model(extras.pool);
    std::vector<Value> values;
    values.reserve(inputs.size());
    for (const ConstView& input : inputs) {
      values.push_back(!input.desc.present() ? Value()
                                             : Value{model.add({.kind = graph::Kind::input,
                                                                .type = input.desc.type(),
                                                                .shape = input.desc.shape(),
                                                                .numbers = {std::ssize(values)}})});
    }
    GraphBuilder builder(model, extras.parameters);
    std::vector<graph::Id> results;
    for (const Value result : function_(builder, values)) {
      builder.type(result);  // Checks it.
      results.push_back(result.id);
    }
    model.set_outputs(std::move(results));
    graph::fuse(model);
    graph::Folder folder(model, folded_);
    return graph::lower(model, inputs, outputs, folder);
  }

  Function function_;
  graph::FoldedValues folded_;
  std::list<std::shared_ptr<const Specialized>> recent_;  // Most recently used first.
};

Graph::Graph(Function function) : state_(std::make_shared<State>(std::move(function))) {}

void Graph::run(List<ConstView> inputs, List<View> outputs, const Extras& extras) const {
  state_->checked(inputs, outputs, extras)->executable.run(inputs, outputs, extras);
}

void Graph::run(List<ConstView> inputs, List<View> outputs) const { run(inputs, outputs, {}); }

std::vector<Tensor> Graph::apply(List<ConstView> inputs, const Extras& extras) const {
  check_views(inputs, {});
  const auto found = state_->specialized(inputs, {}, extras);
  std::vector<Tensor> tensors(found->executable.outputs.begin(), found->executable.outputs.end());
  found->executable.run(inputs, std::vector<View>(tensors.begin(), tensors.end()), extras);
  return tensors;
}

std::vector<Tensor> Graph::apply(List<ConstView> inputs) const { return apply(inputs, {}); }

std::vector<NodeProfile> Graph::profile(List<ConstView> inputs, List<View> outputs,
                                        const Extras& extras) const {
  const auto found = state_->checked(inputs, outputs, extras);
  std::vector<NodeProfile> nodes;
  nodes.reserve(found->executable.stages.size());
  found->executable.run(inputs, outputs, extras, &nodes);
  graph::measure_limits(nodes, extras.pool);
  return nodes;
}

std::vector<TensorDesc> Graph::describe_outputs(List<ConstView> inputs,
                                                const Extras& extras) const {
  return state_->specialized(inputs, {}, extras)->executable.outputs;
}

std::size_t Graph::scratch_bytes(List<ConstView> inputs, List<View> outputs,
                                 const Extras& extras) const {
  return static_cast<std::size_t>(
      state_->specialized(inputs, outputs, extras)->executable.scratch_bytes(extras.pool));
}

}  // namespace ranvier
