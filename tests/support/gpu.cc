#include "support/gpu.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <map>
#include <stdexcept>

#include "core/integer.h"
#include "core/message.h"
#include "support/gpu_memory.h"

namespace ranvier::test {
namespace {

constexpr Index vector_bytes = 16;
constexpr std::byte unwritten{0xFF};

std::string_view tested_device() {
  const char* const given = std::getenv("RANVIER_TEST_DEVICE");  // NOLINT(concurrency-mt-unsafe)
  return given == nullptr ? "" : given;
}

/// Such a span is almost all gaps, which neither side has the memory to copy.
bool is_sparse(const TensorDesc& desc) { return desc.byte_count() >= Index{1} << 30; }

void copy_span(const TensorDesc& desc, std::byte* to, const std::byte* from) {
  if (!is_sparse(desc)) {
    gpu_memory::copy(to, from, desc.byte_count());
    return;
  }
  const Index size = size_of(desc.type());
  for_each_index(desc.shape(), [&](const Dims& index) {
    const Index place = desc.offset(index) * size - desc.first_byte();
    gpu_memory::copy(to + place, from + place, size);
  });
}

bool is_promised(Operator op) {
  using enum Operator;
  const auto among = [&](Operator first, Operator last) { return first <= op && op <= last; };
  return among(conv1d, linear) || among(max_pool1d, cast) || among(softmax, log_softmax) ||
         among(add, scaled_sum) || among(sum, rms_norm_backward);
}

bool updates_statistics(const Problem& problem) {
  const auto* const batch = std::get_if<BatchNormOptions>(&problem.options);
  const auto* const instance = std::get_if<InstanceNormOptions>(&problem.options);
  if (batch != nullptr && batch->return_statistics) return true;
  const bool computes =
      (batch != nullptr && batch->training) || (instance != nullptr && instance->use_input_stats);
  return computes && problem.inputs.size() > 1 && problem.inputs[1].present();
}

bool holds_integers(const TensorDesc& desc) {
  const DataType type = desc.type();
  return type == DataType::int64 || type == DataType::int32 || type == DataType::int8 ||
         type == DataType::uint8;
}

bool has_huge_padding(const Problem& problem) {
  const auto* const options = std::get_if<ConvTransposeOptions>(&problem.options);
  return options != nullptr && options->padding.before[0] > 4096;
}

bool is_promised(const Problem& problem) {
  const bool converts = problem.op == Operator::reorder || problem.op == Operator::cast;
  for (bool first = true; const TensorDesc& input : problem.inputs) {
    const bool may_be_bool = converts || (first && problem.op == Operator::where);
    if (input.blocked() || holds_integers(input)) return false;
    if (input.type() == DataType::boolean && !may_be_bool) return false;
    first = false;
  }
  const auto is_plain = [&](const TensorDesc& output) {
    return !output.blocked() && (!converts || !holds_integers(output));
  };
  return is_promised(problem.op) && !updates_statistics(problem) && !has_huge_padding(problem) &&
         std::ranges::all_of(problem.outputs.empty()
                                 ? infer_outputs(problem.op, problem.options, problem.inputs)
                                 : problem.outputs,
                             is_plain);
}

/// Shows what ran, so that a suite which never reached the GPU cannot pass for one that did.
class GpuTally final : public testing::Environment {
 public:
  static inline std::map<Operator, int> plans;

  void SetUp() override {
    const std::string_view device = tested_device();
    // GoogleTest reports success for the tests that a failed environment skips.
    if (!device.empty() && device != "cpu" && device != "cuda")
      throw std::runtime_error("RANVIER_TEST_DEVICE must be cpu or cuda");
    if (device == "cuda" && !tests_gpu())
      throw std::runtime_error("RANVIER_TEST_DEVICE is cuda, but there is no GPU");
  }

  void TearDown() override {
    if (tested_device() != "cuda") return;
    for (std::size_t each = 0; each < std::size(Names<Operator>::values); ++each) {
      const auto op = static_cast<Operator>(each);
      if (is_promised(op)) std::cout << "GPU plans of " << name(op) << ": " << plans[op] << '\n';
    }
  }
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): there is no `main` to do it in.
const auto* const gpu_tally = testing::AddGlobalTestEnvironment(new GpuTally);

}  // namespace

bool tests_cpu() { return tested_device() != "cuda"; }

bool tests_gpu() {
  static const bool present = tested_device() != "cpu" && available_devices().size() > 1;
  return present;
}

GpuArray::GpuArray(const Array& array, std::optional<Index> shift) : desc_(array.desc()) {
  if (desc_.byte_count() == 0) return;
  const auto address = reinterpret_cast<std::uintptr_t>(array.bytes().data());
  const Index skipped = shift ? *shift * size_of(desc_.type()) % vector_bytes
                              : static_cast<Index>(address % vector_bytes);
  allocation_ = gpu_memory::allocate(skipped + desc_.byte_count());
  span_ = {allocation_.get() + skipped, array.bytes().size()};
  gpu_memory::copy(allocation_.get(), std::vector(skipped, unwritten).data(), skipped);
  assign(array);
}

void GpuArray::assign(const Array& array) const {
  copy_span(desc_, span_.data(), array.bytes().data());
}

Array GpuArray::to_host() const {
  gpu_memory::wait();
  std::vector<std::byte> skipped(span_.data() - allocation_.get());
  gpu_memory::copy(skipped.data(), allocation_.get(), std::ssize(skipped));
  EXPECT_EQ(std::ranges::count(skipped, unwritten), std::ssize(skipped))
      << "the bytes before a tensor were written";
  Array array(desc_);
  copy_span(desc_, array.bytes().data(), span_.data());
  return array;
}

GpuCall::GpuCall(const Case& given, Plan planned, std::optional<Index> shift)
    : plan(std::move(planned)), scratch(scratch_memory(plan.scratch_bytes()), 0) {
  for (const Array& input : given.inputs) inputs.emplace_back(input, shift);
  for (const TensorDesc& desc : plan.problem().outputs)
    outputs.emplace_back(outputs.empty() ? given.fresh_output(desc) : Array(desc), shift);
}

void GpuCall::queue(Stream stream) const {
  plan.run(input_views(), output_views(), {.scratch = scratch.bytes(), .stream = stream});
}

std::vector<Array> GpuCall::results() const {
  std::vector<Array> arrays;
  for (const GpuArray& output : outputs) {
    arrays.push_back(output.to_host());
    EXPECT_TRUE(arrays.back().gaps_are_intact());
  }
  return arrays;
}

std::vector<Array> GpuCall::run() const {
  queue();
  return results();
}

Problem on_gpu(Problem problem) {
  problem.device = gpu;
  return problem;
}

void for_each_gpu_plan(const Problem& problem, const std::function<void(const Plan&)>& visit) {
  if (!tests_gpu()) return;
  std::vector<Candidate> all;
  try {
    all = candidates(on_gpu(problem));
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::device || is_promised(problem.op)) throw;
  }
  std::string refusals;
  bool accepted = false;
  for (const auto& [candidate, refusal] : all) {
    if (!refusal.empty()) {
      refusals += concatenate('\n', candidate, ": ", refusal);
      continue;
    }
    SCOPED_TRACE(concatenate("on the GPU, ", candidate));
    visit(Plan(on_gpu(problem), candidate));
    ++GpuTally::plans[problem.op];
    accepted = true;
  }
  EXPECT_TRUE(accepted || !is_promised(problem)) << "the GPU refuses it" << refusals;
}

}  // namespace ranvier::test
