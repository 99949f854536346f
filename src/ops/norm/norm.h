#pragma once

#include "ops/operator.h"

namespace ranvier::ops::norm {

/// What a problem asks for, in the terms that all the norms share.
struct Norm {
  /// Stands for an input or output that the problem does not have.
  static constexpr int none = -1;

  Norm() = default;
  explicit Norm(const Problem& problem);

  /// The elements that share a mean and a variance.
  enum class Over : std::uint8_t { last_dims, group, batch, window };
  Over over = Over::group;
  int first_normalized = 0;        ///< For `last_dims`, the first of them.
  int last_normalized = max_rank;  ///< A softmax's lines end earlier.
  Index group_size = 1;            ///< For `group`, its channels. An instance is a group of one.
  bool centered = true;
  bool computes_statistics = true;
  double eps = 0;
  double momentum = 0;

  int weight = none;
  int bias = none;
  int skip = none;
  int running_mean = none;
  int running_var = none;

  int sum = none;
  int new_mean = none;    ///< The new running variance follows it.
  int statistics = none;  ///< The mean, and then the biased variance.
};

Planner plan_standardize;
Planner plan_streamed;
Planner plan_local_response;
Planner plan_reference;

}  // namespace ranvier::ops::norm
