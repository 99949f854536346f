#pragma once

#include <cstdint>
#include <optional>

#include "ranvier/epilogue.h"
#include "ranvier/options/per_axis.h"

namespace ranvier {

// A norm gives `activation(epilogue(norm(input + skip) * weight + bias))`.

/// For layer_norm and rms_norm.
struct LayerNormOptions {
  PerAxis normalized_shape{};   ///< The last sizes of the input. If left out, its last alone.
  std::optional<double> eps{};  ///< If left out, 1e-5 for layer_norm and 2^-23 for rms_norm.
  bool return_sum = false;      ///< Adds an output: input + skip.
  Epilogue epilogue{};
  ActivationFn activation{};

  static void fields(auto& self, auto&& visit) {
    auto& [normalized_shape, eps, return_sum, epilogue, activation] = self;
    visit("normalized_shape", normalized_shape);
    visit("eps", eps);
    visit("return_sum", return_sum);
    visit("epilogue", epilogue);
    visit("activation", activation);
  }
};

/// For the gradients of layer_norm and rms_norm. The statistics are computed again, from
/// `input + skip`. `grad_sum` is the gradient of that sum as an output, and adds to `grad_input`,
/// which is the skip's gradient too.
struct NormBackwardOptions {
  PerAxis normalized_shape{};
  std::optional<double> eps{};
  /// Adds two outputs, in the weight's type or else the input's: `grad_weight` and `grad_bias`.
  bool parameter_gradients = true;

  static void fields(auto& self, auto&& visit) {
    auto& [normalized_shape, eps, parameter_gradients] = self;
    visit("normalized_shape", normalized_shape);
    visit("eps", eps);
    visit("parameter_gradients", parameter_gradients);
  }
};

struct GroupNormOptions {
  std::int64_t num_groups = 1;
  double eps = 1e-5;
  bool return_sum = false;  ///< Adds an output: input + skip.
  Epilogue epilogue{};
  ActivationFn activation{};

  static void fields(auto& self, auto&& visit) {
    auto& [num_groups, eps, return_sum, epilogue, activation] = self;
    visit("num_groups", num_groups);
    visit("eps", eps);
    visit("return_sum", return_sum);
    visit("epilogue", epilogue);
    visit("activation", activation);
  }
};

/// If statistics are computed and running ones are given, their new values are two more outputs.
struct BatchNormOptions {
  bool training = false;  ///< Compute the statistics from the input.
  double momentum = 0.1;
  double eps = 1e-5;
  bool return_sum = false;  ///< Adds an output: input + skip.
  Epilogue epilogue{};
  ActivationFn activation{};
  /// In training, adds two last outputs for the backward pass: the float32 mean and biased
  /// variance.
  bool return_statistics = false;

  static void fields(auto& self, auto&& visit) {
    auto& [training, momentum, eps, return_sum, epilogue, activation, return_statistics] = self;
    visit("training", training);
    visit("momentum", momentum);
    visit("eps", eps);
    visit("return_sum", return_sum);
    visit("epilogue", epilogue);
    visit("activation", activation);
    visit("return_statistics", return_statistics);
  }
};

/// Running statistics are as in `BatchNormOptions`.
struct InstanceNormOptions {
  bool use_input_stats = true;
  double momentum = 0.1;
  double eps = 1e-5;
  bool return_sum = false;  ///< Adds an output: input + skip.
  Epilogue epilogue{};
  ActivationFn activation{};

  static void fields(auto& self, auto&& visit) {
    auto& [use_input_stats, momentum, eps, return_sum, epilogue, activation] = self;
    visit("use_input_stats", use_input_stats);
    visit("momentum", momentum);
    visit("eps", eps);
    visit("return_sum", return_sum);
    visit("epilogue", epilogue);
    visit("activation", activation);
  }
};

struct LocalResponseNormOptions {
  std::int64_t size = 5;
  double alpha = 1e-4;
  double beta = 0.75;
  double k = 1;
  bool return_sum = false;  ///< Adds an output: input + skip.
  Epilogue epilogue{};
  ActivationFn activation{};

  static void fields(auto& self, auto&& visit) {
    auto& [size, alpha, beta, k, return_sum, epilogue, activation] = self;
    visit("size", size);
    visit("alpha", alpha);
    visit("beta", beta);
    visit("k", k);
    visit("return_sum", return_sum);
    visit("epilogue", epilogue);
    visit("activation", activation);
  }
};

}  // namespace ranvier
