#include "backends/xsmm/code.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <new>
#include <utility>

#include "backends/xsmm/library.h"

namespace ranvier::backends::xsmm {
namespace {

/// The most that LIBXSMM allows one kernel of its own.
constexpr unsigned max_kernel_bytes = 128 << 10;
/// Constants follow a kernel's instructions, aligned from its start.
constexpr Index kernel_alignment = 64;
constexpr unsigned machine_code = 2;

bool has_usable_strides(const Product& p) {
  const auto usable = [](Index stride, Index rows, Index columns, bool transposed) {
    if (transposed) std::swap(rows, columns);
    return is_usable_stride(stride, rows, columns);
  };
  return usable(p.a_stride, p.rows, p.depth, p.a_transposed) &&
         usable(p.b_stride, p.depth, p.columns, p.b_transposed) &&
         usable(p.c_stride, p.rows, p.columns, false);
}

const libxsmm_gemm_descriptor* describe(const Product& product, libxsmm_descriptor_blob& memory) {
  const auto narrow = [](Index size) { return static_cast<libxsmm_blasint>(size); };
  const bool pairs = product.type == DataType::bfloat16;
  const libxsmm_datatype type = pairs ? LIBXSMM_DATATYPE_BF16 : LIBXSMM_DATATYPE_F32;
  const libxsmm_gemm_shape shape{.m = narrow(product.columns),
                                 .n = narrow(product.rows),
                                 .k = narrow(product.depth),
                                 .lda = narrow(product.b_stride),
                                 .ldb = narrow(product.a_stride),
                                 .ldc = narrow(product.c_stride),
                                 .a_in_type = type,
                                 .b_in_type = type,
                                 .out_type = LIBXSMM_DATATYPE_F32,
                                 .comp_type = LIBXSMM_DATATYPE_F32};
  libxsmm_bitfield flags = LIBXSMM_GEMM_FLAG_BETA_0;
  if (pairs) flags |= LIBXSMM_GEMM_FLAG_VNNI_A;
  if (product.b_transposed) flags |= LIBXSMM_GEMM_FLAG_TRANS_A;
  if (product.a_transposed) flags |= LIBXSMM_GEMM_FLAG_TRANS_B;
  libxsmm_gemm_batch_reduce_config batch{};
  batch.br_type =
      product.batch_reduce ? LIBXSMM_GEMM_BATCH_REDUCE_OFFSET : LIBXSMM_GEMM_BATCH_REDUCE_NONE;
  return library().describe(&memory, shape, flags, LIBXSMM_GEMM_PREFETCH_NONE, batch);
}

}  // namespace

Code::Code(Isa isa) : target_(library().target(isa)) {
  if (library().generate == nullptr) {
    refusal_ = "LIBXSMM cannot be loaded from " RANVIER_XSMM_PATH;
  } else if (target_ == 0) {
    refusal_ = "it needs AVX2, which the CPU, RANVIER_MAX_ISA or LIBXSMM_TARGET rules out";
  }
}

Code::~Code() {
  if (pages_ != nullptr) munmap(pages_, page_bytes_);
}

Index Code::bytes() const {
  return static_cast<Index>(page_bytes_ + entries_.capacity() * sizeof(Entry));
}

std::vector<Code::Entry>::const_iterator Code::place_of(const Product& product) const {
  return std::ranges::lower_bound(entries_, product, {}, &Entry::product);
}

void Code::add(const Product& product) {
  const auto place = place_of(product);
  if (!refusal_.empty() || (place != entries_.end() && place->product == product)) return;
  if (!has_usable_strides(product)) {
    refusal_ = "an operand's rows overlap, run backwards or are too far apart";
    return;
  }
  // NOLINTNEXTLINE(*-avoid-c-arrays): clearing it would take longer than generating the kernel.
  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(max_kernel_bytes);
  libxsmm_generated_code made{};
  made.generated_code = buffer.get();
  made.buffer_size = max_kernel_bytes;
  made.code_type = machine_code;
  made.arch = static_cast<unsigned>(target_);
  libxsmm_descriptor_blob memory{};
  if (const auto* description = describe(product, memory)) library().generate(&made, description);
  if (made.last_error != 0 || made.code_size == 0) {
    refusal_ = "LIBXSMM has no kernel for this shape";
    return;
  }
  draft_.resize(static_cast<std::size_t>(round_up(std::ssize(draft_), kernel_alignment)));
  entries_.insert(place, {product, draft_.size()});
  draft_.insert(draft_.end(), buffer.get(), buffer.get() + made.code_size + made.data_size);
}

void Code::seal() {
  const std::vector<std::byte> draft = std::move(draft_);
  if (!refusal_.empty() || draft.empty()) return;
  page_bytes_ = static_cast<std::size_t>(round_up(std::ssize(draft), sysconf(_SC_PAGESIZE)));
  void* const pages =
      mmap(nullptr, page_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  // A refusal would leave another candidate in the cache, with other bits.
  if (pages == MAP_FAILED) throw std::bad_alloc();
  pages_ = static_cast<std::byte*>(pages);
  std::ranges::copy(draft, pages_);
  if (mprotect(pages_, page_bytes_, PROT_READ | PROT_EXEC) == 0) return;
  if (errno == ENOMEM) throw std::bad_alloc();
  refusal_ = "this process may not map executable pages";
}

libxsmm_gemmfunction Code::kernel(const Product& product) const {
  return reinterpret_cast<libxsmm_gemmfunction>(pages_ + place_of(product)->offset);
}

}  // namespace ranvier::backends::xsmm
