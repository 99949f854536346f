// The norms in plain float64. All that is read is first copied, since any output may be an input.

#include "ops/reference.h"

#include <algorithm>
#include <cmath>

#include "ops/checks.h"
#include "ops/norm/norm.h"

namespace ranvier::ops::norm {
namespace {

/// Gives the values that were left in shared memory to the epilogue.
class Results final : public ElementReference {
 public:
  explicit Results(const Problem& problem)
      : ElementReference(problem, 10),
        row_major_(TensorDesc(DataType::float32, problem.inputs[0].shape()).strides()) {}

  using ElementReference::broadcast_input;
  Index position(const Dims& index) const { return dot(index, row_major_); }

 private:
  double element(const Call& call, const Dims& index) const override {
    return reinterpret_cast<const double*>(call.shared)[position(index)];
  }

  Dims row_major_;
};

class Reference final : public Computation {
 public:
  explicit Reference(const Problem& problem)
      : problem_(problem),
        norm_(problem),
        results_(problem),
        shape_(problem.inputs[0].shape()),
        count_(product(shape_)) {
    needs_ = results_.needs();
    needs_.shared_bytes = checked_product(count_, 4 * sizeof(double));
  }

  void run(const Call& call) const override {
    auto* const y = reinterpret_cast<double*>(call.shared);
    double* const x = y + count_;
    for_each_index(shape_, [&](const Dims& index) {
      // The sum is a float32 tensor, whether it is returned or not.
      x[results_.position(index)] = static_cast<float>(
          results_.broadcast_input(call, 0, index) +
          (norm_.skip == Norm::none ? 0 : results_.broadcast_input(call, norm_.skip, index)));
    });
    if (norm_.over == Norm::Over::window) {
      respond(x, y);
    } else {
      standardize(call, x, y);
    }
    results_.run(call);
    if (norm_.sum == Norm::none) return;
    for_each_index(shape_, [&](const Dims& index) {
      store(call, norm_.sum, index, x[results_.position(index)]);
    });
  }

 private:
  void store(const Call& call, int output, const Dims& index, double value) const {
    const TensorDesc& desc = problem_.outputs[output];
    store_element(call.output(output), desc.type(), desc.offset(index), value);
  }

  void respond(const double* x, double* y) const {
    const auto& options = options_of<LocalResponseNormOptions>(problem_);
    const Index plane = count_ / shape_[0] / shape_[1];
    for (Index at = 0; at < count_; ++at) {
      const Index channel = at / plane % shape_[1];
      const Index last = std::min(channel + (options.size - 1) / 2, shape_[1] - 1);
      double squares = 0;
      for (Index other = std::max<Index>(channel - options.size / 2, 0); other <= last; ++other)
        squares += std::pow(x[at + (other - channel) * plane], 2);
      const double mean_square = squares / static_cast<double>(options.size);
      y[at] = x[at] / std::pow(options.k + options.alpha * mean_square, options.beta);
    }
  }

  void standardize(const Call& call, const double* x, double* y) const {
    const bool by_rows = norm_.over == Norm::Over::last_dims;
    const Index run = by_rows ? product({shape_.begin() + norm_.first_normalized, shape_.end()})
                              : count_ / shape_[0] / shape_[1] * norm_.group_size;
    const Index sets = norm_.over == Norm::Over::batch ? shape_[1] : count_ / run;
    const auto set_of = [&](Index at) { return at / run % sets; };
    const double size = static_cast<double>(count_) / static_cast<double>(sets);
    double* const mean = y + 2 * count_;
    double* const variance = mean + sets;
    std::fill_n(mean, 2 * sets, 0);
    for (Index at = 0; norm_.centered && at < count_; ++at) mean[set_of(at)] += x[at];
    for (Index set = 0; set < sets; ++set) mean[set] /= size;
    for (Index at = 0; at < count_; ++at)
      variance[set_of(at)] += std::pow(x[at] - mean[set_of(at)], 2) / size;

    for_each_index(shape_, [&](const Dims& index) {
      const auto parameter = [&](int input, double otherwise) {
        if (input == Norm::none) return otherwise;
        return results_.broadcast_input(call, input, by_rows ? index : Dims{index[1]});
      };
      const Index at = results_.position(index);
      const bool computed = norm_.computes_statistics;
      const double centre = computed ? mean[set_of(at)] : parameter(norm_.running_mean, 0);
      const double spread = computed ? variance[set_of(at)] : parameter(norm_.running_var, 1);
      y[at] = (x[at] - centre) / std::sqrt(spread + norm_.eps) * parameter(norm_.weight, 1) +
              parameter(norm_.bias, 0);
    });

    for (Index channel = 0; norm_.new_mean != Norm::none && channel < shape_[1]; ++channel) {
      const auto moved = [&](int input, const double* values, double factor) {
        double sum = 0;
        for (Index set = channel; set < sets; set += shape_[1]) sum += values[set];
        const double average = sum * static_cast<double>(shape_[1]) / static_cast<double>(sets);
        return (1 - norm_.momentum) * results_.broadcast_input(call, input, {channel}) +
               norm_.momentum * factor * average;
      };
      const double new_mean = moved(norm_.running_mean, mean, 1);
      const double new_variance = moved(norm_.running_var, variance, size / (size - 1));
      store(call, norm_.new_mean, {channel}, new_mean);
      store(call, norm_.new_mean + 1, {channel}, new_variance);
    }
    for (Index channel = 0; norm_.statistics != Norm::none && channel < shape_[1]; ++channel) {
      store(call, norm_.statistics, {channel}, mean[channel]);
      store(call, norm_.statistics + 1, {channel}, variance[channel]);
    }
  }

  const Problem& problem_;
  Norm norm_;
  Results results_;
  Dims shape_;
  Index count_;
};

}  // namespace

Offer plan_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<Reference>(problem);
}

}  // namespace ranvier::ops::norm
