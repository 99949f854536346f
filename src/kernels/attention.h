#pragma once

// What attention needs beside the product tile.

#include <cstddef>

#include "core/integer.h"
#include "kernels/plane.h"
#include "ranvier/data_type.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// A mask over a block of scores, contiguous along the keys. False and -infinity hide a key.
struct MaskRows {
  DataType type = DataType::none;  ///< Bool, float32 or none.
  const std::byte* data = nullptr;
  const Index* rows = nullptr;  ///< Each row's offset from `data`, in bytes.
};

/// Some queries' scores for some keys, and what those queries have gathered from earlier keys.
struct ScoreBlock {
  float* scores;
  Index stride;  ///< Of the scores, in whole vectors.
  Index rows;
  Index first_key;
  Index keys;
  const Index* key_ends;  ///< Each row sees no key from its own end on.
  MaskRows mask;

  float* maxima;       ///< Each row's largest score, from `least_maximum` up.
  float* sums;         ///< Of its weights, exp(score - maximum).
  float* values;       ///< Its weighted sum of values.
  Index value_stride;  ///< In whole vectors.
};

/// Some queries' scores for all the keys that they see.
struct GradientBlock {
  float* scores;     ///< They become the weights, which add up to 1.
  float* gradients;  ///< Of the weights. They become those of the scores, times `scale`.
  Index stride;      ///< Of both, in whole vectors.
  Index rows;
  Index keys;
  Index first_key_end;  ///< Row i sees no key from i + this on.
  MaskRows mask;
  float scale;
  float* sums;  ///< Receives each row's sum of exponentials, which is zero if it sees no key.
};

struct Attention {
  /// Turns scores into weights, and brings the maxima, the sums and the scale of the values up to
  /// date. A hidden key gets the weight zero, whatever its score.
  void (*weigh)(const ScoreBlock& block);
  /// Softmax and its derivative. A hidden key's score and gradient have no effect.
  void (*differentiate)(const GradientBlock& block);
  /// Narrows [first, end) to the vectors of keys, counted from 0, in which some row sees a key.
  void (*trim)(const MaskRows& mask, Index rows, Index& first, Index& end);
  /// destination = source times its row's factor, in float32 with contiguous rows.
  void (*scale_rows)(const Plane& plane, const float* factors, Index factor_stride);
  bool (*all_finite)(const float* values, Index count);
};

Attention attention_kernel(Isa isa);

/// scores[row][key] = queries[row] · keys[key]. The queries are dense, and each row of scores is
/// written up to a multiple of 4. Each lane's sum is one chain.
struct DirectScores {
  const float* queries;
  Index rows;
  Index depth;
  const float* keys;
  Index key_stride;
  Index key_count;
  float* scores;
  Index score_stride;
};

using DirectScoresKernel = void (*)(const DirectScores& block);

DirectScoresKernel direct_scores_kernel(Isa isa);

}  // namespace ranvier::kernels
