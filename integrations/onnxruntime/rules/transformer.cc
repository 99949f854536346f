// What lies around a transformer's attention: embeddings, norms with a skip, and Einsum.

#include <algorithm>
#include <array>
#include <cctype>

#include "rules.h"

namespace ranvier::onnx {
namespace {

LayerNormOptions norm_options(Source& source) {
  const float epsilon = source.real("epsilon", 1e-12F);
  source.require(epsilon >= 0, "its epsilon is ", epsilon);
  return {.eps = epsilon};
}

template <Operator Op>
Emit skip_norm(Source& source) {
  source.require(!source.has_output(1) && !source.has_output(2), "its statistics are used");
  return [options = norm_options(source)](Emitter& e) -> Outputs {
    constexpr bool has_beta = Op == Operator::layer_norm;
    // As plain sums, the bias and the skip go into the product before, or else into the norm.
    const Value sum = e.reshape(e.add(e.plus(e.input(0), e.input(has_beta ? 4 : 3)), e.input(1)),
                                e.shape(e.input(0)));
    const Value y = e.call(Op, options, {sum, e.input(2), has_beta ? e.input(3) : Value()});
    return std::vector{y, Value(), Value(), sum};
  };
}

Value rows_of(Emitter& e, Value table, Value indices) {
  return e.widened(e.call(Operator::index_select, IndexOptions{}, {table, indices}));
}

Emit embed_norm(Source& source) {
  source.require(is_floating(source.input(2).type), "its embeddings are not floats");
  source.ignore({"mask_index_type"});
  for (const int table : {2, 3, 4}) source.takes_narrow(table);
  return [options = norm_options(source)](Emitter& e) -> Outputs {
    const Value ids = e.input(0);
    const Value positions = is_given(e.input(8))
                                ? rows_of(e, e.input(3), e.input(8))
                                : rows_of(e, e.input(3), e.arange(0, e.size(ids, 1)));
    Value sum = e.add(rows_of(e, e.input(2), ids), positions);
    if (is_given(e.input(1))) sum = e.add(sum, rows_of(e, e.input(4), e.input(1)));
    const Value lengths = is_given(e.input(7))
                              ? e.call(Operator::sum, ReduceOptions{.dim = 1},
                                       {e.map(Operator::eq, {e.input(7), e.integer(1)})})
                              : e.expand(e.integer(0), {e.size(ids, 0)});
    const Value y = e.call(Operator::layer_norm, options, {sum, e.input(5), e.input(6)});
    return std::vector{y, lengths, sum};
  };
}

/// Turns pairs of each head's first features by an angle that depends on the position.
class Rotation {
 public:
  explicit Rotation(Source& source)
      : heads_(source.integer("num_heads", 0)),
        features_(source.integer("rotary_embedding_dim", 0)),
        interleaved_(source.integer("interleaved", 0) == 1) {
    source.require(features_ >= 0 && features_ % 2 == 0, "its rotary_embedding_dim is ", features_);
  }

  /// The cosines and sines are (batch, length, pairs), or broadcast to that.
  Value apply(Emitter& e, Value input, Value cosines, Value sines) const {
    const Dims shape = e.shape(input);
    if (product(shape) == 0) return input;
    const bool split = shape.size() == 4;
    const Index pairs = features_ > 0 ? features_ / 2 : e.size(cosines, -1);
    const Index heads = heads_ > 0 ? heads_ : shape.back() / std::max<Index>(2 * pairs, 1);
    const Value x = split ? e.permute(input, {0, 2, 1, 3}) : e.split_heads(input, heads);
    const Dims sizes = e.shape(x);

    const Index partner = interleaved_ ? -1 : -2;
    const auto for_pairs = [&](Value angles) {
      return e.unsqueeze(e.unsqueeze(e.slice(angles, -1, 0, pairs), -2), partner);
    };
    const Value sign = e.cat({e.reshape(e.number(-1), {1}), e.reshape(e.number(1), {1})}, 0);
    const Value signed_sines = e.mul(for_pairs(sines), interleaved_ ? sign : e.unsqueeze(sign, 1));
    const Value paired = e.reshape(
        e.slice(x, 3, 0, 2 * pairs),
        {sizes[0], sizes[1], sizes[2], interleaved_ ? pairs : 2, interleaved_ ? 2 : pairs});
    Value y =
        e.add(e.mul(paired, for_pairs(cosines)), e.mul(e.flip(paired, partner), signed_sines));
    y = e.reshape(y, {sizes[0], sizes[1], sizes[2], 2 * pairs});
    if (2 * pairs < sizes[3]) y = e.cat({y, e.slice(x, 3, 2 * pairs, sizes[3] - 2 * pairs)}, 3);
    return split ? e.permute(y, {0, 2, 1, 3}) : e.reshape(y, shape);
  }

 private:
  Index heads_;
  Index features_;
  bool interleaved_;
};

Emit standard_rotary(Source& source) {
  return [rotation = Rotation(source)](Emitter& e) {
    const auto angles = [&](Value cache) {
      return is_given(e.input(3)) ? rows_of(e, cache, e.input(3)) : cache;
    };
    return rotation.apply(e, e.input(0), angles(e.input(1)), angles(e.input(2)));
  };
}

Emit vendor_rotary(Source& source) {
  source.require(!source.flag("is_packed_batching"), "its batch is packed");
  source.ignore({"scale"});  // It is for angles past the caches, which the runtime refuses.
  return [rotation = Rotation(source)](Emitter& e) {
    Value positions = e.input(1);
    if (product(e.shape(positions)) == 1)
      positions = e.add(e.reshape(positions, {}), e.arange(0, e.size(e.input(0), -2)));
    return rotation.apply(e, e.input(0), rows_of(e, e.input(2), positions),
                          rows_of(e, e.input(3), positions));
  };
}

/// Einsum's equation, with one label for each dimension.
struct Equation {
  std::vector<std::string> operands;
  std::string result;

  explicit Equation(Source& source) {
    std::string text = source.word("equation", "");
    std::erase(text, ' ');
    const std::size_t arrow = text.find("->");
    const std::string left = text.substr(0, arrow) + ',';
    for (std::size_t start = 0; start < left.size(); start = left.find(',', start) + 1)
      read_operand(source, left.substr(start, left.find(',', start) - start));
    source.require(std::ssize(operands) == source.input_count(), "its equation is ", text);

    std::string all;
    for (const std::string& operand : operands) all += operand;
    std::ranges::sort(all);
    const auto count = [&](char label) { return std::ranges::count(all, label); };
    if (arrow == std::string::npos) {
      result = dots(widest_);
      std::ranges::copy_if(all, std::back_inserter(result),
                           [&](char label) { return is_letter(label) && count(label) == 1; });
    } else {
      result = labels_of(source, text.substr(arrow + 2), widest_);
      source.require(std::ranges::all_of(result, count), "its equation is ", text);
      source.require(widest_ == 0 || !std::ranges::all_of(result, is_letter),
                     "it sums over an ellipsis");
    }
    // A product adds two dimensions at most.
    source.require(std::ranges::unique(all).begin() - all.begin() <= max_rank - 2,
                   "it has too many dimensions");
  }

 private:
  static bool is_letter(char label) { return label >= 'A'; }

  /// The dimensions of an ellipsis broadcast, so their labels count from the last.
  static std::string dots(int count) {
    std::string labels;
    for (; count > 0; --count) labels += static_cast<char>(count);
    return labels;
  }

  static std::string labels_of(const Source& source, std::string term, int ellipsis) {
    const std::size_t place = term.find("...");
    if (place != std::string::npos) term.erase(place, 3);
    for (const char label : term) {
      source.require(std::isalpha(static_cast<unsigned char>(label)) != 0 && is_letter(label),
                     "its equation has the term ", term);
      source.require(std::ranges::count(term, label) == 1, "it takes a diagonal");
    }
    return place == std::string::npos ? term : term.insert(place, dots(ellipsis));
  }

  void read_operand(const Source& source, const std::string& term) {
    int ellipsis = 0;
    if (term.find("...") != std::string::npos) {
      const std::optional<int> rank = source.rank(static_cast<int>(operands.size()));
      source.require(rank.has_value(), "it has an ellipsis of unknown rank");
      ellipsis = rank.value_or(0) - static_cast<int>(term.size() - 3);
    }
    widest_ = std::max(widest_, ellipsis);
    operands.push_back(labels_of(source, term, ellipsis));
  }

  int widest_ = 0;
};

/// Multiplies an equation's operands from the left, each pair as a batch of matrices.
class Contraction {
 public:
  Contraction(Emitter& e, const Equation& equation) : e_(e) {
    sizes_.fill(1);
    for (int index = 0; const std::string& labels : equation.operands) {
      const Term& term = terms_.emplace_back(Term{e.input(index++), labels});
      const Dims shape = e.shape(term.value);
      if (shape.size() != std::ssize(labels))
        fail("input ", index - 1, " has the shape ", shape, ", which does not fit the equation");
      for (int axis = 0; axis < shape.size(); ++axis) {
        Index& size = size_of(labels[axis]);
        if (size != 1 && shape[axis] != 1 && shape[axis] != size)
          fail("input ", index - 1, " has the shape ", shape, ", but axis ", axis, " must be ",
               size);
        if (shape[axis] != 1) size = shape[axis];
      }
    }
  }

  Value into(const std::string& result) {
    for (Term& term : terms_) drop_broadcast(term);
    Term total = terms_[0];
    for (std::size_t next = 1; next < terms_.size(); ++next) {
      std::string needed = result;
      for (const Term& later : std::span(terms_).subspan(next + 1)) needed += later.labels;
      total = multiply(summed(total, needed + terms_[next].labels),
                       summed(terms_[next], needed + total.labels), needed);
    }
    return arranged(summed(total, result), result);
  }

 private:
  struct Term {
    Value value;
    std::string labels;
  };

  static std::string among(std::string labels, const std::string& others, bool wanted = true) {
    std::erase_if(labels,
                  [&](char label) { return (others.find(label) != std::string::npos) != wanted; });
    return labels;
  }

  Index& size_of(char label) { return sizes_[static_cast<unsigned char>(label)]; }

  Dims shape_of(const std::string& labels) {
    Dims shape;
    for (const char label : labels) shape.push_back(size_of(label));
    return shape;
  }

  static Dims axes_of(const Term& term, const std::string& labels) {
    Dims axes;
    for (const char label : labels) axes.push_back(static_cast<Index>(term.labels.find(label)));
    return axes;
  }

  void drop_broadcast(Term& term) {
    std::string kept;
    for (Index axis = 0; const char label : term.labels) {
      if (e_.size(term.value, axis++) == size_of(label)) kept += label;
    }
    term = {e_.reshape(term.value, shape_of(kept)), kept};
  }

  Value arranged(const Term& term, const std::string& labels) {
    return e_.permute(term.value, axes_of(term, labels));
  }

  /// Sums over the labels that are not `needed`.
  Term summed(const Term& term, const std::string& needed) {
    const Dims axes = axes_of(term, among(term.labels, needed, false));
    if (axes.empty()) return term;
    return {e_.call(Operator::sum, ReduceOptions{.dim = PerAxis(axes)}, {term.value}),
            among(term.labels, needed)};
  }

  Term multiply(const Term& a, const Term& b, const std::string& needed) {
    const std::string shared = among(a.labels, b.labels);
    const std::string batch = among(shared, needed);
    const std::string depth = among(shared, needed, false);
    const std::string rows = among(a.labels, shared, false);
    const std::string columns = among(b.labels, shared, false);
    const auto matrices = [&](const Term& term, const std::string& down,
                              const std::string& across) {
      Dims shape = shape_of(batch);
      shape.push_back(product(shape_of(down)));
      shape.push_back(product(shape_of(across)));
      return e_.reshape(arranged(term, batch + down + across), shape);
    };
    const Value left = matrices(a, rows, depth);
    const Value right = matrices(b, depth, columns);
    const Value y = depth.empty() ? e_.mul(left, right)
                                  : e_.call(Operator::matmul, MatmulOptions{}, {left, right});
    const std::string labels = batch + rows + columns;
    return {e_.reshape(y, shape_of(labels)), labels};
  }

  Emitter& e_;
  std::vector<Term> terms_;
  std::array<Index, 256> sizes_{};  // By label.
};

Emit einsum(Source& source) {
  return [equation = Equation(source)](Emitter& e) {
    return Contraction(e, equation).into(equation.result);
  };
}

using enum Work;

constexpr Rule rules[] = {
    {"Einsum", multiplies, einsum},
    {"RotaryEmbedding", floats, standard_rotary},
    {"com.microsoft.EmbedLayerNormalization", any_type, embed_norm},
    {"com.microsoft.RotaryEmbedding", floats, vendor_rotary},
    {"com.microsoft.SkipLayerNormalization", floats, skip_norm<Operator::layer_norm>},
    {"com.microsoft.SkipSimplifiedLayerNormalization", floats, skip_norm<Operator::rms_norm>},
};

}  // namespace

Rules transformer_rules() { return rules; }

}  // namespace ranvier::onnx
