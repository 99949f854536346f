#include "kinds/entries.h"
#include "kinds/kind.h"
#include "text.h"

namespace ranvier::bench {
namespace {

Case parse_resampling(std::string_view text, const Modifiers& modifiers) {
  using enum Interpolation;
  constexpr Choice<Interpolation> algorithms[] = {{"nearest", nearest},
                                                  {"nearest_exact", nearest_exact},
                                                  {"linear", linear},
                                                  {"cubic", bicubic}};
  auto [algorithm, mode] = parse_choice(modifiers.alg, algorithms, "--alg");
  const Entries entries(text, "mb ic id ih iw od oh ow");
  const Dims from = entries.image_shape(modifiers, 'i');
  const Dims to = entries.image_shape(modifiers, 'o');
  if (from.size() < 3 || from.size() != to.size()) {
    fail("give an input and an output size for each axis, as in ih20oh40");
  }
  if (mode == linear && from.size() > 3) mode = from.size() == 4 ? bilinear : trilinear;

  const Dims size(to.begin() + 2, to.end());
  Case c;
  c.problem = {.op = Operator::interpolate,
               .options = InterpolateOptions{.size = PerAxis(size), .mode = mode},
               .inputs = {tagged(parse_type(modifiers.dt), from, modifiers.stag)}};
  const Dims channels_and_sizes(from.begin() + 1, from.end());
  finish_case(modifiers,
              concat(algorithm.substr(0, 3), " ", dims_text(channels_and_sizes), ">", size[0]), c);
  c.exact = c.epilogue.empty() && (mode == nearest || mode == nearest_exact);
  return c;
}

std::string draw_resampling(Random& random, Modifiers& modifiers) {
  modifiers.alg = random.pick({"nearest", "nearest", "linear", "linear", "linear", "cubic"});
  const Dims shape = draw_images(random, modifiers);
  const std::int64_t side = random.one_in(4) ? random.side() : shape[2] * random.pick({2, 2, 2, 4});
  return concat(image_entries(shape), "oh", side);
}

}  // namespace

const Kind resampling_kind{
    .name = "resampling",
    .help = "Resizing, such as mb1ic256ih20oh40",
    .modifiers = "dir alg mb dt stag dtag attr-post-ops",
    .parse = parse_resampling,
    .draw = draw_resampling,
};

}  // namespace ranvier::bench
