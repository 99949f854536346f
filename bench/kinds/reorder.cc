#include "input/quantization.h"
#include "kinds/kind.h"
#include "text.h"

namespace ranvier::bench {
namespace {

Case parse_reorder(std::string_view text, const Modifiers& modifiers) {
  const Dims shape = parse_dims(text);
  const DataType type = parse_type(modifiers.dt);
  Case c;
  c.problem = {.op = Operator::reorder,
               .options = ReorderOptions{},
               .inputs = {tagged(parse_type(modifiers.sdt, type), shape, modifiers.stag)},
               .outputs = {tagged(parse_type(modifiers.ddt, type), shape, modifiers.dtag)}};
  const Quantization from = parse_quantization(modifiers, "src", c.input(0).type());
  const Quantization to = parse_quantization(modifiers, "dst", c.output().type());
  if (from != to) {
    if (from.present()) c.epilogue.push_back(Step::dequantize(from));
    if (to.present()) c.epilogue.push_back(Step::quantize(to));
    c.problem.op = Operator::elementwise;
    c.problem.options = ElementwiseOptions{.epilogue = c.epilogue};
  }
  c.shape = concat(text, describe_formats(modifiers));
  return c;
}

std::string draw_reorder(Random& random, Modifiers& modifiers) {
  do {
    for (auto* tag : {&modifiers.stag, &modifiers.dtag}) {
      *tag = random.pick({"nchw", "nchw", "nhwc", "nhwc", "nChw8c", "nChw16c"});
    }
  } while (modifiers.stag == modifiers.dtag);
  return draw_feature_maps(random);
}

}  // namespace

const Kind reorder_kind{
    .name = "reorder",
    .help = "Copies of a tensor, such as 1x64x56x56, from --stag to --dtag",
    .modifiers = "dt sdt ddt stag dtag attr-scales attr-zero-points",
    .parse = parse_reorder,
    .expect = same_element,
    .draw = draw_reorder,
};

}  // namespace ranvier::bench
