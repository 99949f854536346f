// Attention as one operator: the standard one, and com.microsoft's two.

#include <cmath>
#include <limits>

#include "rules.h"

namespace ranvier::onnx {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float lowest = std::numeric_limits<float>::lowest();

/// Queries, keys and values, each (batch, heads, length, head size).
struct Heads {
  Value query;
  Value key;
  Value value;
  Index past = 0;  ///< How many of the keys are from earlier runs.

  void continue_from(Emitter& e, Value past_key, Value past_value) {
    if (is_given(past_key) != is_given(past_value)) fail("past_key and past_value go together");
    if (!is_given(past_key)) return;
    past = e.size(past_key, 2);
    key = e.cat({past_key, key}, 2);
    value = e.cat({past_value, value}, 2);
  }

  Value attend(Emitter& e, std::optional<double> scale, Value mask, bool causal) const {
    const AttentionOptions options{.is_causal = causal,
                                   .scale = scale,
                                   .enable_gqa = e.size(key, 1) != e.size(query, 1),
                                   .causal_offset = causal ? past : 0};
    return e.call(Operator::scaled_dot_product_attention, options, {query, key, value, mask});
  }
};

Value heads_first(Emitter& e, Value x, Index heads) {
  return e.rank(x) == 4 ? x : e.permute(e.split_heads(x, heads), {0, 2, 1, 3});
}

Value merge_heads(Emitter& e, Value x) {
  const Dims shape = e.shape(x);
  return e.reshape(e.permute(x, {0, 2, 1, 3}), {shape[0], shape[2], shape[1] * shape[3]});
}

Value places_of_queries(Emitter& e, const Heads& heads) {
  return e.unsqueeze(e.arange(0, e.size(heads.query, 2)), 1);
}

/// Whether each key is at most `ahead` places after each query.
Value within_reach(Emitter& e, const Heads& heads, Value ahead) {
  return e.map(Operator::le,
               {e.arange(0, e.size(heads.key, 2)), e.add(places_of_queries(e, heads), ahead)});
}

/// What com.microsoft's operators have in common.
class Vendor {
 public:
  explicit Vendor(Source& source)
      : heads_(source.integer("num_heads", 0)),
        filter_(source.real("mask_filter_value", -10000)),
        unidirectional_(source.integer("unidirectional", 0) == 1) {
    source.require(heads_ > 0, "its num_heads is ", heads_);
    if (const float scale = source.real("scale", 0); scale != 0) scale_ = scale;
  }

  Index heads() const { return heads_; }

  Value attend(Emitter& e, const Heads& heads, Value padding, Value bias) const {
    Value mask;
    if (is_given(padding)) {
      mask = e.where(unpadded(e, padding, e.size(heads.query, 0), e.size(heads.key, 2)),
                     e.number(0), e.number(filter_));
    }
    const Index queries = e.size(heads.query, 2);
    const Index keys = e.size(heads.key, 2);
    bool causal = unidirectional_ && queries > 1;
    // The runtime gives later keys the lowest float, so they show where the others are as low. And
    // it hides none from the last query.
    if (causal && (is_given(bias) || (is_given(mask) && filter_ < lowest / 2) ||
                   keys > heads.past + queries)) {
      const Value is_last =
          e.map(Operator::eq, {places_of_queries(e, heads), e.integer(queries - 1)});
      const Value ahead = e.where(is_last, e.integer(keys), e.integer(heads.past));
      mask = e.where(within_reach(e, heads, ahead), is_given(mask) ? mask : e.number(0),
                     e.number(lowest));
      causal = false;
    }
    mask = is_given(mask) ? e.plus(mask, bias) : bias;
    return merge_heads(e, heads.attend(e, scale_, mask, causal));
  }

 private:
  /// `padding` has a flag for each key or each score, or where each sequence ends and may start.
  static Value unpadded(Emitter& e, Value padding, Index batch, Index keys) {
    const int rank = e.rank(padding);
    if (rank < 1 || rank > 3) fail("the mask has the shape ", e.shape(padding));
    if (rank == 2 && e.size(padding, 1) == 1) return e.expand(e.truth(true), {1, 1});
    if (rank > 1) {
      const Value flags = e.unsqueeze(e.map(Operator::gt, {padding, e.integer(0)}), 1);
      return rank == 2 ? e.unsqueeze(flags, 1) : flags;
    }
    const auto compare = [&](Operator op, Index first) {
      const Value bounds = e.reshape(e.slice(padding, 0, first, batch), {batch, 1, 1, 1});
      return e.map(op, {e.arange(0, keys), bounds});
    };
    const Value before_end = compare(Operator::lt, 0);
    if (e.size(padding, 0) != 2 * batch) return before_end;
    return e.map(Operator::logical_and, {before_end, compare(Operator::ge, batch)});
  }

  Index heads_;
  float filter_;
  bool unidirectional_;
  std::optional<double> scale_;
};

Emit projecting_attention(Source& source) {
  source.no_inputs_from(6);
  source.require(!source.flag("do_rotary"), "it has do_rotary");
  source.require(!source.flag("past_present_share_buffer"), "its past and present share a buffer");
  source.ignore({"rotary_embedding_dim"});
  source.has_weights_for(Operator::matmul, MatmulOptions{});
  const Integers given = source.integers("qkv_hidden_sizes");
  source.require(given.empty() || given.size() == 3, "its qkv_hidden_sizes is ", given);
  const bool keeps_present = source.has_input(4) || source.has_output(1);
  source.require(!keeps_present || given.empty() || given[1] == given[2],
                 "its keys and values differ in size, but share a cache");
  return [=, vendor = Vendor(source)](Emitter& e) -> Outputs {
    const Value all =
        e.plus(e.multiply(Operator::matmul, MatmulOptions{}, e.input(0), e.input(1)), e.input(2));
    const Integers widths = given.empty() ? Integers(3, e.size(all, -1) / 3) : given;
    const auto part = [&](Index start, Index width, Index count) {
      return heads_first(e, e.slice(all, 2, start, width * count), vendor.heads() * count);
    };
    Heads heads{.query = part(0, widths[0], 1),
                .key = part(widths[0], widths[1], 1),
                .value = part(widths[0] + widths[1], widths[2], 1)};
    Value present;
    if (keeps_present) {
      const Dims one = e.shape(heads.key);
      const Value both =
          e.reshape(part(widths[0], widths[1], 2), {one[0], 2, one[1], one[2], one[3]});
      present = e.permute(both, {1, 0, 2, 3, 4});
    }
    if (is_given(e.input(4))) {
      present = e.cat({e.input(4), present}, 3);
      heads = {heads.query, e.select(present, 0, 0), e.select(present, 0, 1),
               e.size(e.input(4), 3)};
    }
    return std::vector{vendor.attend(e, heads, e.input(3), e.input(5)), present};
  };
}

Emit multi_head_attention(Source& source) {
  source.no_inputs_from(8);
  source.no_outputs_from(3);
  source.require(source.has_input(1) && source.has_input(2), "its keys and values are packed");
  // Without those outputs the runtime does not read the past.
  source.require(!source.has_input(6) || (source.has_output(1) && source.has_output(2)),
                 "it has a past but no present");
  return [vendor = Vendor(source)](Emitter& e) -> Outputs {
    Index start = 0;
    // Keys and values that come split into heads have their bias already.
    const auto part = [&](int index) {
      Value x = e.input(index);
      if (is_given(e.input(3)) && e.rank(x) == 3) {
        x = e.add(x, e.slice(e.input(3), 0, start, e.size(x, 2)));
        start += e.size(x, 2);
      }
      return heads_first(e, x, vendor.heads());
    };
    Heads heads{part(0), part(1), part(2)};
    heads.continue_from(e, e.input(6), e.input(7));
    return std::vector{vendor.attend(e, heads, e.input(4), e.input(5)), heads.key, heads.value};
  };
}

/// The standard operator's mask, for all of `keys`. The lowest float hides a key, as false does.
Value standard_mask(Emitter& e, Value mask, Index keys) {
  if (!is_given(mask)) return mask;
  const bool additive = e.type(mask) != DataType::boolean;
  if (additive)
    mask = e.where(e.map(Operator::eq, {mask, e.number(lowest)}), e.number(-infinity), mask);
  const Index missing = keys - e.size(mask, -1);
  if (missing <= 0) return mask;
  return e.call(Operator::pad, PadOptions{.pad = {0, missing}, .value = additive ? -HUGE_VAL : 0},
                {mask});
}

/// `mask` with the keys hidden that are not `visible`.
Value narrowed(Emitter& e, Value mask, Value visible) {
  if (!is_given(mask)) return visible;
  return e.where(visible, mask,
                 e.type(mask) == DataType::boolean ? e.truth(false) : e.number(-infinity));
}

Emit standard_attention(Source& source) {
  source.no_outputs_from(3);
  source.ignore({"qk_matmul_output_mode", "softmax_precision"});
  source.require(source.real("softcap", 0) == 0, "it has a softcap");
  source.require(
      source.integer("left_window_size", -1) < 0 && source.integer("right_window_size", -1) < 0,
      "it has a sliding window");
  source.require(!source.has_input(3) || is_floating(source.input(3).type) ||
                     source.input(3).type == Type::boolean,
                 "its mask is of integers");
  return [query_heads = source.integer("q_num_heads", 0),
          key_heads = source.integer("kv_num_heads", 0), scale = source.attribute<float>("scale"),
          is_causal = source.integer("is_causal", 0) == 1](Emitter& e) -> Outputs {
    Heads heads{heads_first(e, e.input(0), query_heads), heads_first(e, e.input(1), key_heads),
                heads_first(e, e.input(2), key_heads)};
    heads.continue_from(e, e.input(4), e.input(5));
    const Index queries = e.size(heads.query, 2);
    const Index keys = e.size(heads.key, 2);
    Value mask = standard_mask(e, e.input(3), keys);
    bool causal = is_causal && (queries > 1 || heads.past == 0);
    if (is_given(e.input(6))) {
      const Value ends = e.reshape(e.input(6), {e.size(heads.query, 0), 1, 1, 1});
      mask = narrowed(e, mask,
                      causal ? within_reach(e, heads, e.sub(ends, e.integer(queries)))
                             : e.map(Operator::lt, {e.arange(0, keys), ends}));
      causal = false;
    }
    const Value y = heads.attend(e, scale, mask, causal);
    return std::vector{e.rank(e.input(0)) == 4 ? y : merge_heads(e, y), heads.key, heads.value};
  };
}

using enum Work;

constexpr Rule rules[] = {
    {"Attention", multiplies, standard_attention},
    {"com.microsoft.Attention", multiplies, projecting_attention},
    {"com.microsoft.MultiHeadAttention", multiplies, multi_head_attention},
};

}  // namespace

Rules attention_rules() { return rules; }

}  // namespace ranvier::onnx
