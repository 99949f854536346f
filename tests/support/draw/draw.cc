#include "support/draw/draw.h"

#include <algorithm>
#include <bit>

#include "core/integer.h"

namespace ranvier::test {

Draw::Draw(std::uint64_t seed, Reach reach) : Random(seed), reach_(reach) {
  if (reach == Reach::common) return;
  const Index luck = between(0, 999);
  budget_ = luck < 750 ? 12'000 : luck < 965 ? 50'000 : luck < 997 ? 400'000 : 5'000'000;
  edge_chance_ = luck < 965 ? 0.15 : 0.6;
}

Dims Draw::sizes(const Dims& usual, Index cost) {
  const Index room = std::max<Index>(budget_ / cost, 1);
  const auto most_bits = static_cast<Index>(std::bit_width(static_cast<std::uint64_t>(room)));
  Dims drawn;
  for (const Index most : usual) {
    if (sometimes(0.004)) {
      drew_zero_ = true;
      drawn.push_back(0);
    } else if (sometimes(edge_chance_)) {
      const Index bits = between(0, std::min(most_bits, pick<Index>({5, 7, 16})));
      drawn.push_back((pick<Index>({2, 2, 3}) << bits) + between(-1, 1));
    } else {
      drawn.push_back(between(1, chance(0.25) ? std::min<Index>(most, 4) : most));
    }
  }
  const auto volume = [&] {
    double all = 1;
    for (const Index size : drawn) all *= static_cast<double>(std::max<Index>(size, 1));
    return all;
  };
  while (volume() > static_cast<double>(room)) {
    Index& size = drawn[static_cast<int>(between(0, drawn.size() - 1))];
    size = ceil_div(size, 2);
  }
  return drawn;
}

Dims Draw::shape(int lowest_rank, Index cost) {
  Dims usual;
  for (Index rank = between(lowest_rank, sometimes(0.05) ? 7 : 4); rank > 0; --rank)
    usual.push_back(pick({3, 7, 20, 70}));
  return sizes(usual, cost);
}

Dims Draw::broadcastable(const Dims& shape) {
  Dims own(shape.begin() + between(0, std::min(shape.size(), 1)), shape.end());
  for (Index& size : own) size = chance(0.4) ? 1 : size;
  return own;
}

DataType Draw::any_type() {
  return chance(0.7) ? float_type(0.4) : pick({DataType::int64, DataType::boolean});
}

Array Draw::tensor(DataType type, const Dims& shape, const std::function<double(double)>& change) {
  const Array result = tensor(type, shape);
  std::vector<double> values = result.values();
  std::ranges::transform(values, values.begin(), change);
  result.assign(values);
  return result;
}

Array Draw::integers(const TensorDesc& desc, Index lowest, Index end) {
  std::vector<double> values(desc.element_count());
  for (double& value : values)
    value = static_cast<double>(between(lowest, std::max(lowest, end - 1)));
  const Array result(desc, pick({Array::Guard::after, Array::Guard::before}));
  result.assign(values);
  return result;
}

void for_each_drawn(int usual, Generator* generate, List<Operator> operators,
                    const std::function<void(const Case&)>& check) {
  for (int seed = 0; seed < case_count(usual) && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Draw draw(seed);
    Case given = generate(draw, operators[seed % operators.size()]);
    if (!given.output.desc().present() && draw.chance(0.4)) {
      const TensorDesc inferred = given.inferred_output();
      given.output = Array(draw.layout(inferred.type(), inferred.shape()));
    }
    check(given);
  }
}

std::vector<Operator> operators(Operator first, Operator last) {
  std::vector<Operator> all;
  for (auto op = static_cast<int>(first); op <= static_cast<int>(last); ++op)
    all.push_back(static_cast<Operator>(op));
  return all;
}

}  // namespace ranvier::test
