#pragma once

// What the opaque types are.

#include <cstddef>
#include <vector>

#include "ranvier.h"
#include "ranvier/graph.h"
#include "ranvier/plan.h"

namespace ranvier::c {

/// All of `ranvier_resources`.
struct Context {
  Resources resources;
  List<std::int64_t> parameters;
};

}  // namespace ranvier::c

// NOLINTBEGIN(readability-identifier-naming): C's names.

struct ranvier_op {
  ranvier::Operator op;
  ranvier::Options options;
};

struct ranvier_pool final : ranvier::ThreadPool {
  ranvier_pool(int size, ranvier_parallel_for parallel_for, void* context)
      : size_(size), parallel_for_(parallel_for), context_(context) {}

  int size() const override { return size_; }
  void run(int count, Task task, void* work) override {
    parallel_for_(context_, count, task, work);
  }

 private:
  int size_;
  ranvier_parallel_for parallel_for_;
  void* context_;
};

struct ranvier_function {
  using Inputs = ranvier::List<ranvier::ConstView>;
  using Outputs = ranvier::List<ranvier::View>;
  using Context = ranvier::c::Context;

  virtual ~ranvier_function() = default;

  virtual void run(Inputs inputs, Outputs outputs, const Context& context) const = 0;
  virtual std::vector<ranvier::Tensor> apply(Inputs inputs, const Context& context) const = 0;
  virtual std::vector<ranvier::TensorDesc> describe(Inputs inputs,
                                                    const Context& context) const = 0;
  virtual std::size_t scratch_bytes(Inputs inputs, Outputs outputs,
                                    const Context& context) const = 0;
};

struct ranvier_constant {
  ranvier::Constant values;
};

// NOLINTEND(readability-identifier-naming)
