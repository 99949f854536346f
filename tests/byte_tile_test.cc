// Every shape of every tile of bytes, which a small share of the random cases would miss.

#include "support/quantized.h"

namespace ranvier::test::byte_tile_test {
namespace {

TEST(ByteTiles, EveryHeightAndWidthIsExact) {
  Random random(1);
  // Blocks of four steps and pairs of steps both leave some over.
  constexpr Index depth = 44;
  for (const DataType type : {DataType::int8, DataType::uint8}) {
    for (const Index columns : {3, 8, 11, 16}) {
      for (Index rows = 1; rows <= 17; ++rows) {
        const Case given{Operator::quantized_linear,
                         MatmulOptions{},
                         {random.array({type, {rows, depth}}),
                          random.array({DataType::int8, {columns, depth}})}};
        SCOPED_TRACE(to_string(given.problem()));
        const std::vector<double> expected = given.run("reference").values();
        for_each_isa([&] { EXPECT_TRUE(are_equal(given.run("tiled").values(), expected)); },
                     Levels::all);
      }
    }
  }
}

}  // namespace
}  // namespace ranvier::test::byte_tile_test
