#include "graph/lowering.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "core/overlap.h"
#include "dispatch/cached.h"
#include "dispatch/catalog.h"
#include "graph/arena.h"
#include "graph/layouts.h"
#include "graph/match.h"
#include "graph/updates.h"
#include "graph/views.h"
#include "ops/checks.h"
#include "ops/recurrent/geometry.h"
#include "ops/recurrent/matrix.h"

namespace ranvier::graph {
namespace {

/// Where a value is. It has none yet if its description is absent.
struct Place {
  TensorDesc desc;
  Address address;

  Place within(const Region& region) const {
    Place part{region.desc, address};
    part.address.offset += region.offset;
    return part;
  }
  bool is(const Place& other) const {
    return address.shares_memory_with(other.address) && address.offset == other.address.offset &&
           same_arrangement(desc, other.desc);
  }
};

int cat_dim(const Node& node) {
  return ops::checked_dim("dim", std::get<DimOptions>(node.options).dim, node.rank());
}

class Lowering {
 public:
  Lowering(const Model& model, Folder& folder)
      : model_(model),
        folder_(folder),
        order_(model.schedule()),
        places_(static_cast<std::size_t>(model.size())) {}

  Executable run(List<ConstView> inputs, List<View> outputs) && {
    innermost_ = foresee_innermost(model_, order_, inputs);
    const std::vector<Place> results = place_outputs(inputs, outputs);
    in_place_ = find_updates_in_place(model_, order_, result_.updated_inputs);
    place_concatenated();
    for (const Id id : order_) {
      const Node& node = model_[id];
      if (node.fixed) {
        folder_.describe(id);
      } else if (node.kind == Kind::input) {
        const auto index = static_cast<int>(node.numbers[0]);
        places_[id] = {inputs[index].desc, {Address::Base::input, index}};
      } else if (node.is_view() && node.kind != Kind::reshape) {
        places_[id] = view_place(id);
      } else if (is_strided_cat(node)) {
        add_cat(id);
      } else if (node.kind == Kind::call) {
        add_call(id);
      } else if (node.kind == Kind::extra) {
        places_[id] = extras_[node.inputs[0]][static_cast<std::size_t>(node.numbers[0] - 1)];
      }
    }
    add_results(results);
    lay_out_arena(result_, block_bytes_);
    return std::move(result_);
  }

 private:
  /// Whether a stage writes it, and so can write it anywhere.
  bool is_free(Id id) const {
    return model_[id].kind == Kind::call && !model_[id].fixed && !places_[id].desc.present();
  }

  bool is_strided_cat(const Node& node) const {
    // An empty vector may stand beside tensors of any rank.
    return node.is(Operator::cat) && !node.fixed && std::ranges::all_of(node.inputs, [&](Id id) {
             return model_[id].rank() == node.rank();
           });
  }

  Place new_block(const TensorDesc& desc) {
    block_bytes_.push_back(desc.byte_count());
    return {desc, {Address::Base::arena, static_cast<int>(block_bytes_.size()) - 1}};
  }

  Place hold(Held held) {
    result_.held.push_back(std::move(held.owner));
    return {held.view.desc, {.memory = held.view.data}};
  }

  /// A fixed value is computed, and a reshape copied, only when a stage reads it as it is.
  const Place& place_of(Id id) {
    if (!places_[id].desc.present())
      places_[id] = is_unplaced_reshape(id) ? view_place(id) : hold(folder_.value(id));
    return places_[id];
  }

  /// Has the value written straight into `place`, if it can be. Through views, that is only in the
  /// layout that its operator would choose.
  void offer(Id id, Place place) {
    const bool is_direct = !model_[id].is_view();
    while (model_[id].is_view()) {
      const auto region = source_of({place.desc}, model_[id], model_[model_[id].inputs[0]].shape);
      if (!region) return;
      place = place.within(*region);
      id = model_[id].inputs[0];
    }
    if (is_free(id) && (is_direct || has_innermost(place.desc, innermost_[id])))
      places_[id] = place;
  }

  std::vector<Place> place_outputs(List<ConstView> inputs, List<View> given) {
    const std::vector<Id>& ids = model_.outputs();
    if (!given.empty() && given.size() != ids.size())
      fail("graph: there are ", given.size(), " outputs, but the model has ", ids.size());
    std::vector<Place> places;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const Node& node = model_[ids[i]];
      const TensorDesc dense(node.type, node.shape);
      const TensorDesc& desc = given.empty() ? dense : given[i].desc;
      if (desc.type() != node.type || desc.shape() != node.shape || may_overlap_itself(desc)) {
        fail("graph: output ", i, " is ", desc, ", but must be ", node.type, node.shape,
             " with no elements that share memory");
      }
      result_.outputs.push_back(desc);
      const int input = given.empty() ? absent : input_that_is(given[i], inputs);
      result_.updated_inputs.push_back(input);
      places.push_back({desc, input == absent ? Address{Address::Base::output, static_cast<int>(i)}
                                              : Address{Address::Base::input, input}});
      if (input == absent && !desc.blocked()) offer(ids[i], places.back());
      if (input == absent && node.kind == Kind::extra)
        extra_results_.try_emplace({node.inputs[0], node.numbers[0]}, places.back());
    }
    return places;
  }

  /// Copies the results that no stage wrote where they belong. An input is replaced only once
  /// nothing more is read from it.
  void add_results(const std::vector<Place>& results) {
    std::vector<Place> sources;
    sources.reserve(results.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Id id = model_.outputs()[i];
      Place source = result_.updated_inputs[i] == absent ? results[i] : place_of(id);
      if (source.address.base == Address::Base::input && !source.is(results[i]))
        source = new_block({source.desc.type(), source.desc.shape()});
      add_copy(id, source);
      sources.push_back(source);
    }
    for (std::size_t i = 0; i < results.size(); ++i)
      add_copy(model_.outputs()[i], sources[i], results[i]);
  }

  /// Calls `visit(input, place)` with the part of a concatenation that each input fills.
  template <class Visit>
  void for_each_part(const Node& cat, const Place& whole, const Visit& visit) const {
    const int dim = cat_dim(cat);
    Index start = 0;
    for (const Id input : cat.inputs) {
      const Index count = model_[input].shape[dim];
      visit(input, whole.within(slice_of({whole.desc}, dim, start, count)));
      start += count;
    }
  }

  /// The concatenation of inputs that already lie side by side, if they do.
  std::optional<Place> joined(const Node& cat) const {
    const Place& first = places_[cat.inputs[0]];
    if (!first.desc.present()) return {};
    const Place whole{{cat.type, cat.shape, first.desc.strides()}, first.address};
    bool fits = true;
    for_each_part(cat, whole,
                  [&](Id input, const Place& part) { fits &= places_[input].is(part); });
    return fits ? std::optional(whole) : std::nullopt;
  }

  /// Has the inputs of each concatenation written straight into it. The last comes first, so that
  /// one within another, or of the same first inputs, needs no copy either.
  void place_concatenated() {
    for (const Id id : std::views::reverse(order_)) {
      const Node& cat = model_[id];
      if (!is_strided_cat(cat)) continue;
      if (is_free(id)) {
        const auto whole = joined(cat);
        places_[id] = whole ? *whole : new_block(with_innermost(cat, innermost_[id]));
      }
      for_each_part(cat, places_[id], [&](Id input, const Place& part) {
        if (model_[input].type == cat.type) offer(input, part);
      });
    }
  }

  void add_cat(Id id) {
    for_each_part(model_[id], places_[id],
                  [&](Id input, const Place& part) { add_copy(input, part); });
  }

  /// A reshape may itself need a copy, which is saved if `to` can be seen in its input's shape.
  void add_copy(Id id, const Place& to) {
    if (is_unplaced_reshape(id) && model_[id].uses == 1) {
      const Id input = model_[id].inputs[0];
      if (const auto region = source_of({to.desc}, model_[id], model_[input].shape)) {
        add_copy(input, to.within(*region));
        return;
      }
    }
    add_copy(id, place_of(id), to);
  }

  void add_copy(Id id, const Place& from, const Place& to) {
    if (from.is(to)) return;
    const Options options = CastOptions{to.desc.type()};
    result_.stages.push_back(
        {.program = dispatch::cached_program(Operator::cast, options, {{nullptr, from.desc}},
                                             {{nullptr, to.desc}}, false),
         .inputs = {from.address},
         .outputs = {to.address},
         .label = std::string(model_.label_of(id))});
  }

  bool is_unplaced_reshape(Id id) const {
    return model_[id].kind == Kind::reshape && !model_[id].fixed && !places_[id].desc.present();
  }

  Place view_place(Id id) {
    Id input = model_[id].inputs[0];
    // A pass may have put one reshape before another, and only the second may be free.
    while (model_[id].kind == Kind::reshape && is_unplaced_reshape(input))
      input = model_[input].inputs[0];
    Place source = place_of(input);
    auto region = view_of({source.desc}, model_[id]);
    if (!region && innermost_[id] != absent) {
      // A copy that keeps the innermost dimension moves whole runs, and suits the next convolution.
      const TensorDesc kept = with_innermost(model_[id], innermost_[id]);
      if (const auto seen = source_of({kept}, model_[id], source.desc.shape())) {
        const Place place = new_block(kept);
        add_copy(input, place.within(*seen));
        return place;
      }
    }
    while (!region) {  // Once at most: strides can express any view of a row-major copy.
      source = new_block({source.desc.type(), source.desc.shape()});
      add_copy(input, source);
      region = view_of({source.desc}, model_[id]);
    }
    return source.within(*region);
  }

  bool has_fixed_weights(const Node& node) const {
    if (dispatch::family_of(node.op).preferred_weights == nullptr) return false;
    const Node& weights = model_[node.inputs[ops::weights_input]];
    return weights.fixed && (float_operator(node.op) != Operator::matmul || weights.rank() == 2) &&
           product(weights.shape) > 0;
  }

  /// Fixed weights are kept in the layout that their operator reads fastest.
  Place place_to_read(const Node& node, Index position) {
    const Id id = node.inputs[static_cast<std::size_t>(position)];
    const Node& input = model_[id];
    if (position == ops::weights_input && has_fixed_weights(node)) {
      return hold(folder_.value_as(
          id, preferred_weights(node.op, node.options, {input.type, input.shape})));
    }
    if (std::holds_alternative<RecurrentOptions>(node.options) && node.op <= Operator::lstm &&
        position >= ops::recurrent::first_param && input.fixed && input.rank() == 3) {
      return hold(folder_.value_as(id, ops::recurrent::preferred_matrix(isa(), input.shape)));
    }
    return place_of(id);
  }

  /// A call's later output goes straight into a result of the graph that has its layout.
  Place place_to_write(Id id, Index output, const TensorDesc& desc) {
    const auto found = extra_results_.find({id, output});
    const bool fits = found != extra_results_.end() && same_arrangement(found->second.desc, desc);
    return fits ? found->second : new_block(desc);
  }

  void add_call(Id id) {
    const Node& node = model_[id];
    Stage stage{
        .program = {}, .inputs = {}, .outputs = {}, .label = std::string(model_.label_of(id))};
    stage.inputs.reserve(node.inputs.size());
    views_.clear();
    for (const Id input : node.inputs) {
      const Place place = input == absent ? Place() : place_to_read(node, std::ssize(views_));
      views_.emplace_back(place.address.memory, place.desc);
      stage.inputs.push_back(place.address);
    }
    if (in_place_[id] && is_free(id) && stage.inputs[0].base == Address::Base::input)
      places_[id] = places_[node.inputs[0]];
    stage.program = plan(id, has_fixed_weights(node));
    for (const TensorDesc& desc : stage.program->problem().outputs) {
      const bool first = stage.outputs.empty();
      const Place place =
          first && !is_free(id) ? places_[id] : place_to_write(id, std::ssize(stage.outputs), desc);
      if (first) places_[id] = place;
      if (!first) extras_[id].push_back(place);
      stage.outputs.push_back(place.address);
    }
    if (stage.program->packed_bytes() > 0) {
      const Place form = hold(folder_.packed(node.inputs[ops::weights_input],
                                             views_[ops::weights_input], *stage.program));
      stage.packed = {static_cast<const std::byte*>(form.address.memory),
                      static_cast<std::size_t>(form.desc.byte_count())};
    }
    result_.stages.push_back(std::move(stage));
  }

  /// For the inputs in `views_`. An output that has no place yet takes the operator's own layout.
  std::shared_ptr<const dispatch::Program> plan(Id id, bool fixed_weights) const {
    const Node& node = model_[id];
    const auto plan_for = [&](List<View> outputs) {
      return dispatch::cached_program(node.op, node.options, views_, outputs, fixed_weights);
    };
    if (is_free(id) ? is_batched_conv(model_, node) : float_operator(node.op) <= Operator::linear) {
      return plan_for({{nullptr, is_free(id) ? TensorDesc::channels_last(node.type, node.shape)
                                             : places_[id].desc}});
    }
    auto natural = plan_for({});
    const TensorDesc& first = natural->problem().outputs[0];
    if (is_free(id) && first.type() == node.type) return natural;
    std::vector<View> outputs;
    for (const TensorDesc& desc : natural->problem().outputs) outputs.emplace_back(nullptr, desc);
    outputs[0].desc = is_free(id)
                          ? TensorDesc(node.type, node.shape, first.strides(), first.blocks())
                          : places_[id].desc;
    return plan_for(outputs);
  }

  const Model& model_;
  Folder& folder_;
  std::vector<Id> order_;
  std::vector<Place> places_;                            // By node.
  std::vector<int> innermost_;                           // By node.
  std::vector<bool> in_place_;                           // By node.
  std::unordered_map<Id, std::vector<Place>> extras_;    // Each call's other outputs.
  std::map<std::pair<Id, Index>, Place> extra_results_;  // By the call and its output.
  std::vector<Index> block_bytes_;
  std::vector<ConstView> views_;
  Executable result_;
};

}  // namespace

Executable lower(const Model& model, List<ConstView> inputs, List<View> outputs, Folder& folder) {
  return Lowering(model, folder).run(inputs, outputs);
}

}  // namespace ranvier::graph
