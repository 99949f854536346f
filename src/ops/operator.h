#pragma once

// What an operator gives the dispatcher.

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "core/integer.h"
#include "ranvier/plan.h"
#include "ranvier/settings.h"
#include "runtime/call.h"
#include "runtime/cpu.h"

namespace ranvier::ops {

using runtime::Call;

/// Where the weights are among the inputs of an operator that has them.
inline constexpr int weights_input = 1;

struct Needs {
  /// The expected time on one core. The cheapest candidate wins, and threads follow from it.
  double cycles = 0;
  Index worker_bytes = 0;  ///< Scratch memory for each worker.

  /// The size of a form derived from the weights. For weights that are not constant, the
  /// dispatcher packs it anew on each run.
  Index packed_bytes = 0;
  /// Computations on the same weights with the same value here can share that form.
  std::uint64_t packed_form = 0;
  Index heap_bytes = 0;    ///< What the computation itself holds beyond its own object.
  Index shared_bytes = 0;  ///< Scratch memory that all workers see.
  /// For work on two inputs that is too short for threads and needs no memory: a faster way to call
  /// `run`. Its first argument is the `Computation`.
  detail::BareRun* shortcut = nullptr;
};

/// One candidate's way to compute one problem. It is immutable, and may refer to the problem.
/// The problem has an output that is not empty, and on the CPU running never allocates or throws.
class Computation {
 public:
  Computation() = default;
  Computation(const Computation&) = delete;
  Computation& operator=(const Computation&) = delete;
  virtual ~Computation() = default;

  const Needs& needs() const { return needs_; }

  /// Throws `Error` for a value in an input that cannot be used, such as an index out of range. It
  /// comes before every run, and writes nothing.
  virtual void check_values(const Call& /*call*/) const {}
  virtual void run(const Call& call) const = 0;
  /// Writes the derived form. The team's workers have no scratch memory.
  virtual void pack(const std::byte* /*weights*/, std::byte* /*packed*/,
                    const runtime::Team& /*team*/) const {}

 protected:
  Needs needs_;
};

/// A candidate's answer: a computation, or the reason why it has none.
struct Offer {
  std::unique_ptr<Computation> computation{};
  std::size_t object_bytes = 0;
  std::string_view refusal{};
};

template <class Type, class... Arguments>
Offer offer(Arguments&&... arguments) {
  return {std::make_unique<Type>(std::forward<Arguments>(arguments)...), sizeof(Type)};
}

/// `reason` is a literal, so that refusing costs nothing.
inline Offer refuse(std::string_view reason) { return {.refusal = reason}; }

using Planner = Offer(const Problem& problem, const runtime::Cpu& cpu);

/// One way to compute a family's problems.
struct Candidate {
  std::string_view name;
  Planner* plan;
  /// Which choice of algorithm it serves, where there is a choice.
  Algorithm algorithm = Algorithm::automatic;
  Backend backend = Backend::native;
  /// For another library's candidate: whether it has been measured to win on such a problem. Only
  /// then is it chosen by default.
  bool (*wins)(const Problem& problem, const runtime::Cpu& cpu) = nullptr;
};

inline constexpr std::string_view output_and_indices[] = {"output", "indices"};

constexpr bool over_first_input(std::size_t input, std::size_t output) {
  return input == 0 && output == 0;
}

/// The checks, the shape rule and the algorithms of a family of operators.
struct Family {
  /// The inputs, as errors call them. An epilogue's operands follow.
  std::span<const std::string_view> input_names;
  std::span<const std::string_view> output_names = output_and_indices;
  int required_inputs = 1;
  /// The last input stands for any number of tensors.
  bool variadic = false;
  /// Whether an output may be the very same tensor as one of these inputs. Null means never.
  bool (*in_place)(std::size_t input, std::size_t output) = nullptr;
  /// The first output may have any floating-point type, whichever the shape rule gives.
  bool converts_output = true;
  /// It checks int8, uint8 and int32 inputs itself. The dispatcher refuses them for any other
  /// family.
  bool takes_8_bits = false;
  /// Its steps may have a quantization. The dispatcher refuses one for any other family.
  bool quantized_steps = false;
  /// The later outputs are sums over the first one's rows, and so are due even if it is empty.
  bool sums_over_batch = false;
  /// Checks the options and the inputs, and describes the outputs.
  std::vector<TensorDesc> (*infer_outputs)(const Problem& problem) = nullptr;
  /// For operators with weights: checks the options, the weights and the bias, and gives the
  /// layout that runs fastest. The problem's first input is left out.
  TensorDesc (*preferred_weights)(const Problem& problem, const runtime::Cpu& cpu) = nullptr;
  /// Among equal costs the earlier wins.
  std::span<const Candidate> candidates;
  /// Plain float64 loops. They run when asked for, or when every candidate refuses.
  Planner* reference = nullptr;
};

#define RANVIER_DECLARE(name, options, family) extern const Family family##_family;
RANVIER_OPERATORS(RANVIER_DECLARE)  // NOLINT(readability-redundant-declaration)
#undef RANVIER_DECLARE

}  // namespace ranvier::ops
