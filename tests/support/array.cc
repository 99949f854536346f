#include "support/array.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string>

#include "core/layout.h"
#include "ops/reference.h"

namespace ranvier::test {
namespace {

constexpr int filler = 0xFF;

/// Each element's offset within `shape`, in logical order. The tensor broadcasts to that.
std::vector<Index> offsets_of(const TensorDesc& desc, const Dims& shape, bool padded = false) {
  std::vector<Index> offsets{0};
  for (int dim = 0; dim < shape.size(); ++dim) {
    const int own = dim - (shape.size() - desc.rank());
    const bool moves = own >= 0 && (desc.size(own) > 1 || padded);
    std::vector<Index> longer;
    longer.reserve(offsets.size() * shape[dim]);
    for (const Index outer : offsets) {
      for (Index i = 0; i < shape[dim]; ++i)
        longer.push_back(outer + (moves ? desc.offset(own, i) : 0));
    }
    offsets = std::move(longer);
  }
  return offsets;
}

}  // namespace

Array::Array(const TensorDesc& desc, Guard guard) : desc_(desc) {
  const Index page = sysconf(_SC_PAGESIZE);
  const Index room = round_up(desc.byte_count(), page);
  const auto size = static_cast<std::size_t>(room + 2 * page);
  void* const mapped =
      mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  mapping_.reset(static_cast<std::byte*>(mapped),
                 [size](std::byte* memory) { munmap(memory, size); });
  std::byte* const usable = mapping_.get() + page;
  mprotect(usable, room, PROT_READ | PROT_WRITE);
  // A sparse tensor's pages are left unmapped until they are used.
  if (room < Index{1} << 30) std::memset(usable, filler, room);
  data_ = usable + (guard == Guard::after ? room - desc.byte_count() : 0) - desc.first_byte();
}

Array::Array(const Dims& shape, const std::vector<double>& values)
    : Array(TensorDesc(DataType::float32, shape)) {
  assign(values.size() == 1 ? std::vector(product(shape), values[0]) : values);
}

double Array::get(const Dims& index) const {
  return ops::load_element(data_, desc_.type(), desc_.offset(index));
}

void Array::set(const Dims& index, double value) const {
  ops::store_element(data_, desc_.type(), desc_.offset(index), value);
}

std::vector<double> Array::values() const { return values_broadcast_to(shape()); }

std::vector<double> Array::values_broadcast_to(const Dims& wider) const {
  std::vector<double> result;
  result.reserve(product(wider));
  for (const Index offset : offsets_of(desc_, wider))
    result.push_back(ops::load_element(data_, desc_.type(), offset));
  return result;
}

void Array::assign(const std::vector<double>& values) const {
  std::size_t next = 0;
  for (const Index offset : offsets_of(desc_, shape()))
    ops::store_element(data_, desc_.type(), offset, values.at(next++));
}

Array Array::converted(const TensorDesc& desc, const std::function<double(double)>& change) const {
  if (!desc.present()) return {};
  std::vector<double> changed = values();
  if (change) std::ranges::transform(changed, changed.begin(), change);
  const Array result(desc);
  result.assign(changed);
  return result;
}

bool Array::gaps_are_intact() const {
  const Index size = size_of(desc_.type());
  const std::byte* const first = data_ + desc_.first_byte();
  std::vector<std::byte> expected(desc_.byte_count(), std::byte{filler});
  const auto place = [&](Index offset) { return offset * size - desc_.first_byte(); };
  if (desc_.blocked()) {
    for (const Index offset : offsets_of(desc_, desc_.padded_shape(), true))
      std::memset(&expected[place(offset)], 0, size);
  }
  for (const Index offset : offsets_of(desc_, shape()))
    std::memcpy(&expected[place(offset)], first + place(offset), size);
  return expected.empty() || std::memcmp(expected.data(), first, expected.size()) == 0;
}

double largest_finite(std::span<const double> values) {
  double largest = 0;
  for (const double value : values)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return largest;
}

void spread_largest(std::vector<double>& values, Index run) {
  for (auto first = values.begin(); first != values.end(); first += run)
    std::fill_n(first, run, largest_finite({first, first + run}));
}

int case_count(int usual) {
  const char* const percent = std::getenv("RANVIER_TEST_PERCENT");  // NOLINT(concurrency-mt-unsafe)
  return percent == nullptr ? usual : std::max(usual * std::stoi(percent) / 100, 1);
}

Index Random::between(Index lowest, Index highest) {
  return std::uniform_int_distribution(lowest, highest)(engine_);
}

bool Random::chance(double probability) {
  return std::bernoulli_distribution(probability)(engine_);
}

DataType Random::float_type(double narrow_chance) {
  return chance(narrow_chance) ? pick({DataType::bfloat16, DataType::float16}) : DataType::float32;
}

TensorDesc Random::layout(DataType type, const Dims& shape) {
  const int rank = shape.size();
  if (rank == 0 || chance(0.25)) return {type, shape};
  if (chance(0.45)) return TensorDesc::channels_last(type, shape);
  Dims order = all_dims(rank);
  if (chance(0.3)) {
    const Block block{std::min(1, rank - 1), pick({3, 8, 16})};
    return TensorDesc::ordered(type, shape, order, {block});
  }
  std::ranges::shuffle(order, engine_);
  Dims strides = shape;
  Index stride = pick({1, 1, 1, 2, 3});
  for (const Index dim : order) {
    strides[static_cast<int>(dim)] = chance(0.15) ? -stride : stride;
    stride *= std::max<Index>(shape[static_cast<int>(dim)], 1) + pick({0, 0, 1, 5});
  }
  return {type, shape, strides};
}

Array Random::array(const TensorDesc& desc) {
  std::normal_distribution<float> normal;
  std::vector<double> values(desc.element_count());
  for (double& value : values)
    value = desc.type() == DataType::int64     ? static_cast<double>(between(-99, 99))
            : desc.type() == DataType::boolean ? static_cast<double>(between(0, 1))
            : size_of(desc.type()) == 1 ? static_cast<double>(between(0, 255))  // An int8 wraps.
                                        : normal(engine_);
  const Array result(desc, chance(0.7) ? Array::Guard::after : Array::Guard::before);
  result.assign(values);
  return result;
}

}  // namespace ranvier::test
