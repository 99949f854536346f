#include <limits>

#include "support/check.h"

namespace ranvier::test::acl_binary_test {
namespace {

TEST(AclBinary, RoundsCorrectlyWithBroadcastsAndSpecialValues) {
  Random random(1);
  for (const Operator op : {Operator::add, Operator::sub, Operator::mul, Operator::div}) {
    for (const Dims& other : {Dims{2, 19, 5, 3}, Dims{19, 1, 1}, Dims{}}) {
      const Array image = random.channels_last({2, 19, 5, 3});
      image.set({1, 18, 4, 2}, std::numeric_limits<double>::quiet_NaN());
      image.set({0, 0, 0, 0}, std::numeric_limits<double>::infinity());
      const Case given{op, MapOptions{.activation = Activation::abs}, {random.array(other), image}};
      EXPECT_TRUE(are_equal(given.run("acl").values(), given.run("reference").values()))
          << to_string(given.problem());
    }
  }
}

TEST(AclBinary, RefusalsGiveTheirReasons) {
  const Array floats({5}, {1});
  const auto refuses = [](Operator op, const MapOptions& options, const Array& x,
                          std::string_view words) {
    EXPECT_TRUE(fails_with([&] { Case{op, options, {x, x}}.run("acl"); }, {"refuses", words}));
  };
  refuses(Operator::maximum, {}, floats, "NaN");
  refuses(Operator::fmod, {}, floats, "only add");
  refuses(Operator::add, {.alpha = 2}, floats, "alpha");
  refuses(Operator::div, {.rounding_mode = RoundingMode::floor}, floats, "rounding");
  const Array integers = floats.converted({DataType::int64, {5}});
  refuses(Operator::add, {}, integers, "no float");
  const Case abs{
      Operator::elementwise, ElementwiseOptions{.activation = Activation::abs}, {integers}};
  EXPECT_TRUE(fails_with([&] { abs.run("acl"); }, {"refuses", "no float"}));
}

}  // namespace
}  // namespace ranvier::test::acl_binary_test
