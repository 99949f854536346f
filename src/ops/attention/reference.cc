// Attention in plain float64, a query at a time.

#include "ops/reference.h"

#include <cmath>
#include <limits>

#include "ops/attention/attention.h"

namespace ranvier::ops::attention {
namespace {

constexpr double hidden = -std::numeric_limits<double>::infinity();

class Reference final : public Computation {
 public:
  explicit Reference(const Problem& problem)
      : geometry_(problem), output_(Layout::broadcast(problem.outputs[0], geometry_.rank())) {
    const Geometry& g = geometry_;
    for (std::size_t i = 0; i < inputs_.size(); ++i)
      inputs_[i] = Layout::broadcast(problem.inputs[i], g.rank());
    needs_.cycles = 20 * static_cast<double>(product(g.batch) * g.queries) *
                    static_cast<double>(g.keys) * static_cast<double>(g.head_size + g.value_size);
    needs_.worker_bytes = checked_product(g.value_size, sizeof(double));
  }

  void run(const Call& call) const override {
    const Geometry& g = geometry_;
    call.team.for_each(product(g.batch) * g.queries, [&](Index task, runtime::Worker& worker) {
      Dims batch = g.batch;
      Index rest = task / g.queries;
      for (int dim = batch.size() - 1; dim >= 0; rest /= g.batch[dim--])
        batch[dim] = rest % g.batch[dim];
      attend(call, batch, task % g.queries, reinterpret_cast<double*>(worker.scratch));
    });
  }

 private:
  static Dims index_of(Dims batch, Index row, Index column) {
    batch.push_back(row);
    batch.push_back(column);
    return batch;
  }

  double element(const Call& call, Input input, Dims batch, Index row, Index column) const {
    if (input == key_input) batch.back() /= geometry_.heads_per_key;
    if (input == value_input) batch.back() /= geometry_.heads_per_value;
    const Layout& layout = inputs_[input];
    return load_element(call.input(input), layout.type,
                        layout.offset(index_of(batch, row, column)));
  }

  /// What the mask adds to a score.
  double bias(const Call& call, const Dims& batch, Index query, Index key) const {
    const DataType type = inputs_[mask_input].type;
    if (type == DataType::none) return 0;
    const double value = element(call, mask_input, batch, query, key);
    return type != DataType::boolean ? value : value != 0 ? 0 : hidden;
  }

  void attend(const Call& call, const Dims& batch, Index query, double* values) const {
    const Geometry& g = geometry_;
    const auto for_each_score = [&](const auto& visit) {
      for (Index key = 0; key < g.key_end(query); ++key) {
        const double added = bias(call, batch, query, key);
        if (added == hidden) continue;
        double sum = 0;
        for (Index i = 0; i < g.head_size; ++i)
          sum +=
              element(call, query_input, batch, query, i) * element(call, key_input, batch, key, i);
        visit(key, sum * g.scale + added);
      }
    };
    double maximum = std::numeric_limits<double>::lowest();
    for_each_score([&](Index, double score) { maximum = std::max(maximum, score); });
    double sum = 0;
    std::fill_n(values, g.value_size, 0);
    for_each_score([&](Index key, double score) {
      const double weight = std::exp(score - maximum);
      sum += weight;
      for (Index i = 0; i < g.value_size; ++i)
        values[i] += weight * element(call, value_input, batch, key, i);
    });
    for (Index i = 0; i < g.value_size; ++i) {
      store_element(call.output(), output_.type, output_.offset(index_of(batch, query, i)),
                    values[i] * (sum == 0 ? 0 : 1 / sum));
    }
  }

  Geometry geometry_;
  std::array<Layout, 4> inputs_;
  Layout output_;
};

}  // namespace

Offer plan_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<Reference>(problem);
}

}  // namespace ranvier::ops::attention
