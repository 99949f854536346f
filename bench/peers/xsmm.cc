#include "peers/xsmm.h"

#include <libxsmm.h>

#include <algorithm>
#include <array>

#include "kinds/kind.h"
#include "measure/timer.h"
#include "text.h"

namespace ranvier::bench {
namespace {

/// Its kernels do no cache blocking, so they are not meant for more than this.
constexpr std::int64_t max_multiplications = std::int64_t{128} * 128 * 128;

bool is_transposed(const TensorDesc& matrix) {
  return matrix.size(-1) > 1 && matrix.stride(-1) != 1;
}

libxsmm_blasint leading_dimension(const TensorDesc& matrix) {
  const auto [outer, inner] = is_transposed(matrix) ? std::pair(-1, -2) : std::pair(-2, -1);
  return static_cast<libxsmm_blasint>(std::max(matrix.stride(outer), matrix.size(inner)));
}

bool is_plain_matrix(const TensorDesc& matrix) {
  return matrix.type() == DataType::float32 && !matrix.blocked() &&
         (!is_transposed(matrix) || matrix.stride(-2) == 1);
}

/// LIBXSMM is column-major, so it is given the operands the other way round.
libxsmm_gemmfunction dispatch(const Case& c) {
  const TensorDesc& a = c.problem.inputs.front();
  const TensorDesc& b = c.problem.inputs[weights_input];
  const auto shape = libxsmm_create_gemm_shape(
      static_cast<libxsmm_blasint>(b.size(-1)), static_cast<libxsmm_blasint>(a.size(-2)),
      static_cast<libxsmm_blasint>(c.depth), leading_dimension(b), leading_dimension(a),
      leading_dimension(c.output()), LIBXSMM_DATATYPE_F32, LIBXSMM_DATATYPE_F32,
      LIBXSMM_DATATYPE_F32, LIBXSMM_DATATYPE_F32);
  libxsmm_bitfield flags = LIBXSMM_GEMM_FLAG_BETA_0;
  if (is_transposed(b)) flags |= LIBXSMM_GEMM_FLAG_TRANS_A;
  if (is_transposed(a)) flags |= LIBXSMM_GEMM_FLAG_TRANS_B;
  return libxsmm_dispatch_gemm(shape, flags, LIBXSMM_GEMM_PREFETCH_NONE);
}

/// One call of a kernel for each matrix, on the operands where they lie.
class Products final : public Contender {
 public:
  Products(const Case& c, const Data& data, Cache cache, libxsmm_gemmfunction kernel)
      : data_(data), kernel_(kernel), output_(c.output()) {
    const Tensor& a = data.inputs.front();
    const Tensor& b = data.inputs[weights_input];
    if (cache == Cache::cold) rotation_.emplace(b, cache);
    // LIBXSMM has no read-only pointers, and does not write to its inputs.
    a_ = static_cast<float*>(const_cast<void*>(a.data()));
    b_ = static_cast<float*>(const_cast<void*>(b.data()));
    c_ = static_cast<float*>(output_.data());

    const TensorDesc& output = c.output();
    const std::int64_t count = output.element_count() / (output.size(-2) * output.size(-1));
    for (std::int64_t matrix = 0; matrix < count; ++matrix) {
      Dims index = Dims::filled(output.rank(), 0);
      std::int64_t rest = matrix;
      for (int dim = output.rank() - 3; dim >= 0; --dim) {
        index[dim] = rest % output.size(dim);
        rest /= output.size(dim);
      }
      offsets_.push_back({broadcast_offset(a.desc(), index), broadcast_offset(b.desc(), index),
                          output.offset(index)});
    }
  }

  std::string method() const override { return "gemm"; }

  void run() override {
    if (rotation_) b_ = reinterpret_cast<float*>(rotation_->next().data());
    for (const auto& [a, b, c] : offsets_) {
      operands_.a.primary = b_ + b;
      operands_.b.primary = a_ + a;
      operands_.c.primary = c_ + c;
      kernel_(&operands_);
    }
  }

  void repeat(std::int64_t calls) override {
    run();
    if (offsets_.size() == 1 && !rotation_) {
      while (--calls > 0) kernel_(&operands_);
    } else {
      while (--calls > 0) run();
    }
  }

  const Tensor& result() override {
    data_.reset(output_);
    run();
    return output_;
  }

 private:
  const Data& data_;
  libxsmm_gemmfunction kernel_;
  Tensor output_;
  std::optional<Rotation> rotation_;
  float* a_;
  float* b_;
  float* c_;
  std::vector<std::array<std::int64_t, 3>> offsets_;
  libxsmm_gemm_param operands_{};
};

int to_target(Isa cap) {
  switch (base_of(cap)) {
    case Isa::baseline: return LIBXSMM_X86_GENERIC;
    case Isa::avx2: return LIBXSMM_X86_AVX2;
    case Isa::avx512: return LIBXSMM_X86_AVX512_SKX;
    case Isa::avx512_bf16: return LIBXSMM_X86_AVX512_CPX;
    default: fail("--isa: LIBXSMM cannot be held to ", name(cap));
  }
}

class Library final : public Peer {
 public:
  explicit Library(int threads) : threads_(threads) {}

  std::string name() const override { return "LIBXSMM"; }
  std::string version() const override { return RANVIER_BENCH_XSMM_VERSION; }

  /// It has no threads of its own.
  bool covers(const Case& c) const override {
    if (threads_ > 1 || c.kind != &matmul_kind || c.multiplies_integers()) return false;
    const auto& inputs = c.problem.inputs;
    const TensorDesc& output = c.output();
    return !inputs[bias_input].present() && c.epilogue.empty() && is_plain_matrix(inputs.front()) &&
           is_plain_matrix(inputs[weights_input]) && is_plain_matrix(output) &&
           !is_transposed(output) &&
           output.size(-2) * output.size(-1) * c.depth <= max_multiplications;
  }

  Contenders setups(const Case& c, const Data& data, Cache cache) const override {
    Contenders contenders;
    if (const auto kernel = dispatch(c))
      contenders.push_back(std::make_unique<Products>(c, data, cache, kernel));
    return contenders;
  }

  std::optional<double> time_planning(const Case& c) const override {
    const Stopwatch watch;
    return dispatch(c) != nullptr ? std::optional(watch.seconds()) : std::nullopt;
  }

 private:
  int threads_;
};

}  // namespace

std::unique_ptr<Peer> make_xsmm(const Restrictions& restrictions) {
  libxsmm_init();
  if (const auto cap = restrictions.max_isa) libxsmm_set_target_archid(to_target(*cap));
  return std::make_unique<Library>(restrictions.threads);
}

}  // namespace ranvier::bench
