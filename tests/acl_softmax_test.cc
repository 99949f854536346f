// Softmax's own tests also run this candidate, wherever it accepts them.

#include <cmath>
#include <limits>

#include "support/check.h"

namespace ranvier::test::acl_softmax_test {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

TEST(AclSoftmax, SpecialValuesStayInTheirLines) {
  for (const Operator op : {Operator::softmax, Operator::log_softmax}) {
    for (const Index length : {1, 3, 4, 7, 128}) {
      Random random(length);
      const Array x = random.array({length, 9});
      for (Index at = 0; at < length; ++at) x.set({at, 1}, -infinity);
      x.set({0, 3}, NAN);
      x.set({length - 1, 4}, NAN);
      x.set({0, 6}, infinity);
      x.set({0, 8}, -infinity);
      const Case given{op, SoftmaxOptions{0}, {x}};
      const std::vector<double> expected = given.run("reference").values();
      EXPECT_TRUE(are_close(given.run("acl").values(), expected, [&](std::size_t i) {
        return op == Operator::softmax ? 5e-6 * expected[i] : 3e-6 - 2e-7 * expected[i];
      })) << to_string(given.problem());
    }
  }
}

TEST(AclSoftmax, LongLinesAreRefused) {
  const Case given{Operator::softmax, SoftmaxOptions{}, {Array({129}, {1})}};
  EXPECT_TRUE(fails_with([&] { given.run("acl"); }, {"over 128 elements"}));
}

}  // namespace
}  // namespace ranvier::test::acl_softmax_test
