#include "ops/reference.h"

#include <cmath>
#include <type_traits>

#include "ops/reduce/reduce.h"

namespace ranvier::ops {
namespace {

/// Reduces the elements behind one output, as float64 or as int64.
template <class T>
class Running {
 public:
  Running(Operator op, double ord) : op_(op), ord_(ord) {
    if (op == Operator::prod || op == Operator::all) value_ = 1;
  }

  void add(T x) {
    // Integers wrap around.
    using Ring = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
    switch (op_) {
      case Operator::prod: value_ = static_cast<T>(static_cast<Ring>(value_) * x); break;
      case Operator::any: value_ = x != 0 ? 1 : value_; break;
      case Operator::all: value_ = x == 0 ? 0 : value_; break;
      case Operator::amin:
      case Operator::argmin: keep_extreme(x, x < value_); break;
      case Operator::amax:
      case Operator::argmax: keep_extreme(x, x > value_); break;
      case Operator::vector_norm: add_to_norm(std::abs(x)); break;
      default: value_ = static_cast<T>(static_cast<Ring>(value_) + x);
    }
    ++count_;
  }

  T value() const {
    if constexpr (std::is_floating_point_v<T>) {
      if (op_ == Operator::mean) return value_ / static_cast<T>(count_);
      if (op_ == Operator::vector_norm && ord_ != 0 && !std::isinf(ord_))
        return std::pow(value_, 1 / ord_);
    }
    return value_;
  }
  Index position() const { return position_; }

 private:
  void keep_extreme(T x, bool beyond) {
    if (count_ > 0 && !beyond && (std::isnan(value_) || !std::isnan(x))) return;
    value_ = x;
    position_ = count_;
  }

  void add_to_norm(T size) {
    if (std::isinf(ord_)) {
      keep_extreme(size, ord_ > 0 ? size > value_ : size < value_);
      return;
    }
    value_ += ord_ == 0 ? T(size != 0) : static_cast<T>(std::pow(size, ord_));
  }

  Operator op_;
  double ord_;
  T value_ = 0;
  Index position_ = 0;
  Index count_ = 0;
};

class Reference final : public Computation {
 public:
  explicit Reference(const Problem& problem) : problem_(problem), reduction_(problem) {
    kept_ = reduced_ = problem.inputs[0].shape();
    for (int dim = 0; dim < kept_.size(); ++dim)
      (reduction_.reduces[dim] != 0 ? kept_ : reduced_)[dim] = 1;
    needs_.cycles = 50 * static_cast<double>(problem.inputs[0].element_count());
  }

  void run(const Call& call) const override {
    const TensorDesc& input = problem_.inputs[0];
    for_each_index(kept_, [&](const Dims& index) {
      if (input.type() == DataType::int64) {
        reduce(call, index, [&](Index offset) { return call.input<Index>(0)[offset]; });
      } else {
        reduce(call, index,
               [&](Index offset) { return load_element(call.input(0), input.type(), offset); });
      }
    });
  }

 private:
  void reduce(const Call& call, const Dims& index, const auto& load) const {
    const TensorDesc& input = problem_.inputs[0];
    Running<decltype(load(0))> running(problem_.op, reduction_.options.ord);
    for_each_index(reduced_, [&](const Dims& within) {
      running.add(load(input.offset(index) + input.offset(within)));
    });
    store(call, reduction_.values_output, index, running.value());
    store(call, reduction_.indices_output, index, running.position());
  }

  void store(const Call& call, int which, const Dims& index, auto value) const {
    if (which < 0) return;
    const Layout output = reduction_.spread(problem_.outputs[which]);
    if (output.type == DataType::int64) {
      call.output<Index>(which)[output.offset(index)] = static_cast<Index>(value);
    } else {
      store_element(call.output(which), output.type, output.offset(index),
                    static_cast<double>(value));
    }
  }

  const Problem& problem_;
  Reduction reduction_;
  Dims kept_;
  Dims reduced_;
};

}  // namespace

Offer plan_reduction_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<Reference>(problem);
}

}  // namespace ranvier::ops
