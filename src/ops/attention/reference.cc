// Attention and its gradients in plain float64, a query at a time.

#include "ops/reference.h"

#include <cmath>
#include <limits>

#include "ops/attention/attention.h"
#include "runtime/scratch.h"

namespace ranvier::ops::attention {
namespace {

constexpr double hidden = -std::numeric_limits<double>::infinity();

Dims index_of(Dims batch, Index row, Index column) {
  batch.push_back(row);
  batch.push_back(column);
  return batch;
}

/// Reads the inputs, and weighs the keys.
class Softmax : public Computation {
 protected:
  /// A call has the inputs of `forward` from `first_input` on.
  Softmax(const Problem& forward, int first_input) : geometry_(forward), first_input_(first_input) {
    const Geometry& g = geometry_;
    for (std::size_t i = 0; i < inputs_.size(); ++i)
      inputs_[i] = Layout::broadcast(forward.inputs[i], g.rank());
    needs_.cycles = 20 * static_cast<double>(product(g.batch) * g.queries) *
                    static_cast<double>(g.keys) * static_cast<double>(g.head_size + g.value_size);
  }

  /// Where the element is, in a tensor with the shape of `input`.
  Index offset(const Layout& layout, Input input, Dims batch, Index row, Index column) const {
    if (input == key_input) batch.back() /= geometry_.heads_per_key;
    if (input == value_input) batch.back() /= geometry_.heads_per_value;
    return layout.offset(index_of(batch, row, column));
  }

  double element(const Call& call, Input input, const Dims& batch, Index row, Index column) const {
    const Layout& layout = inputs_[input];
    return load_element(call.input(first_input_ + input), layout.type,
                        offset(layout, input, batch, row, column));
  }

  /// Visits each key that the query sees, with its weight. The weights add up to 1.
  void for_each_weight(const Call& call, const Dims& batch, Index query,
                       FunctionRef<void(Index, double)> visit) const {
    double maximum = std::numeric_limits<double>::lowest();
    for_each_score(call, batch, query,
                   [&](Index, double score) { maximum = std::max(maximum, score); });
    double sum = 0;
    for_each_score(call, batch, query,
                   [&](Index, double score) { sum += std::exp(score - maximum); });
    for_each_score(call, batch, query, [&](Index key, double score) {
      visit(key, sum == 0 ? 0 : std::exp(score - maximum) / sum);
    });
  }

  Geometry geometry_;

 private:
  /// What the mask adds to a score.
  double bias(const Call& call, const Dims& batch, Index query, Index key) const {
    const DataType type = inputs_[mask_input].type;
    if (type == DataType::none) return 0;
    const double value = element(call, mask_input, batch, query, key);
    return type != DataType::boolean ? value : value != 0 ? 0 : hidden;
  }

  void for_each_score(const Call& call, const Dims& batch, Index query,
                      FunctionRef<void(Index, double)> visit) const {
    const Geometry& g = geometry_;
    for (Index key = 0; key < g.key_end(query); ++key) {
      const double added = bias(call, batch, query, key);
      if (added == hidden) continue;
      double sum = 0;
      for (Index i = 0; i < g.head_size; ++i)
        sum +=
            element(call, query_input, batch, query, i) * element(call, key_input, batch, key, i);
      visit(key, sum * g.scale + added);
    }
  }

  int first_input_;
  std::array<Layout, 4> inputs_;
};

class Reference final : public Softmax {
 public:
  explicit Reference(const Problem& problem)
      : Softmax(problem, 0), output_(Layout::broadcast(problem.outputs[0], geometry_.rank())) {
    needs_.worker_bytes = checked_product(geometry_.value_size, sizeof(double));
  }

  void run(const Call& call) const override {
    const Geometry& g = geometry_;
    call.team.for_each(product(g.batch) * g.queries, [&](Index task, runtime::Worker& worker) {
      attend(call, index_at(g.batch, task / g.queries), task % g.queries,
             reinterpret_cast<double*>(worker.scratch));
    });
  }

 private:
  void attend(const Call& call, const Dims& batch, Index query, double* values) const {
    const Geometry& g = geometry_;
    std::fill_n(values, g.value_size, 0);
    for_each_weight(call, batch, query, [&](Index key, double weight) {
      for (Index i = 0; i < g.value_size; ++i)
        values[i] += weight * element(call, value_input, batch, key, i);
    });
    for (Index i = 0; i < g.value_size; ++i) {
      store_element(call.output(), output_.type, output_.offset(index_of(batch, query, i)),
                    values[i]);
    }
  }

  Layout output_;
};

class BackwardReference final : public Softmax {
 public:
  explicit BackwardReference(const Problem& problem)
      : Softmax(forward_of(problem), backward_place(query_input)),
        problem_(problem),
        grad_output_(Layout::broadcast(problem.inputs[grad_output_input], geometry_.rank())) {
    runtime::ScratchLayout shared;
    for (std::size_t i = 0; i < totals_.size(); ++i) {
      const TensorDesc dense(DataType::float32, problem.outputs[i].shape());
      totals_[i] = shared.reserve<double>(dense.element_count());
      dense_[i] = Layout::broadcast(dense, geometry_.rank());
    }
    needs_.shared_bytes = shared.bytes();
  }

  void run(const Call& call) const override {
    std::fill_n(call.shared, needs_.shared_bytes, std::byte{0});
    for_each_index(geometry_.batch, [&](const Dims& batch) {
      for (Index query = 0; query < geometry_.queries; ++query) add_query(call, batch, query);
    });
    for (int i = 0; const TensorDesc& output : problem_.outputs) {
      const double* total = totals_[i].in(call.shared);
      for_each_index(output.shape(), [&](const Dims& index) {
        store_element(call.output(i), output.type(), output.offset(index), *total++);
      });
      ++i;
    }
  }

 private:
  void add_query(const Call& call, const Dims& batch, Index query) const {
    const Geometry& g = geometry_;
    const auto add = [&](Input input, Index row, Index column, double term) {
      totals_[input].in(call.shared)[offset(dense_[input], input, batch, row, column)] += term;
    };
    const auto grad_output = [&](Index i) {
      return load_element(call.input(grad_output_input), grad_output_.type,
                          grad_output_.offset(index_of(batch, query, i)));
    };
    const auto grad_weight = [&](Index key) {
      double sum = 0;
      for (Index i = 0; i < g.value_size; ++i)
        sum += grad_output(i) * element(call, value_input, batch, key, i);
      return sum;
    };
    double mean = 0;
    for_each_weight(call, batch, query,
                    [&](Index key, double weight) { mean += weight * grad_weight(key); });
    for_each_weight(call, batch, query, [&](Index key, double weight) {
      for (Index i = 0; i < g.value_size; ++i) add(value_input, key, i, weight * grad_output(i));
      const double grad_score = g.scale * weight * (grad_weight(key) - mean);
      for (Index i = 0; i < g.head_size; ++i) {
        add(query_input, query, i, grad_score * element(call, key_input, batch, key, i));
        add(key_input, key, i, grad_score * element(call, query_input, batch, query, i));
      }
    });
  }

  const Problem& problem_;
  Layout grad_output_;
  std::array<runtime::Slot<double>, 3> totals_;
  std::array<Layout, 3> dense_;
};

}  // namespace

Offer plan_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<Reference>(problem);
}

Offer plan_backward_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<BackwardReference>(problem);
}

}  // namespace ranvier::ops::attention
