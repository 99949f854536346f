#include "kinds/entries.h"
#include "kinds/kind.h"
#include "text.h"

namespace ranvier::bench {
namespace {

constexpr Range around_one{1, 0.5F};

/// Builds a norm's inputs in their order.
class NormBuilder {
 public:
  /// `letters` are the flags that this kind takes.
  NormBuilder(const TensorDesc& input, int channel_dim, const Modifiers& modifiers,
              std::string_view letters)
      : modifiers_(modifiers),
        flags_(modifiers.flags.empty() ? "CH" : modifiers.flags),
        skip_(parse_choice(modifiers.skip, {"none", "add", "keep"}, "--skip")),
        vector_(DataType::float32, {input.size(channel_dim)}) {
    if (flags_ == "none") flags_.clear();
    if (flags_.find_first_not_of(letters) != std::string::npos) {
      fail("--flags must be none or letters of ", letters, ", not '", flags_, "'");
    }
    add(input, {0.5F, 2});
  }

  bool has(char flag) const { return flags_.find(flag) != std::string::npos; }
  bool keeps_sum() const { return skip_ == 2; }

  void add_statistics() {
    add(has('G') ? vector_ : TensorDesc(), {});
    add(has('G') ? vector_ : TensorDesc(), around_one);
  }
  void add_scale_and_shift() {
    add(has('C') ? vector_ : TensorDesc(), around_one);
    add(has('H') ? vector_ : TensorDesc(), {});
  }

  Case finish(Operator op, const Options& options, std::string_view detail) {
    const TensorDesc input = case_.input(0);
    add(skip_ != 0 ? input : TensorDesc(), {});
    case_.problem.op = op;
    case_.problem.options = options;
    finish_case(modifiers_, concat(skip_ != 0 ? "+" : "", dims_text(input.shape()), detail), case_);
    return case_;
  }

 private:
  void add(const TensorDesc& desc, Range range) {
    case_.ranges[case_.problem.inputs.size()] = range;
    case_.problem.inputs.push_back(desc);
  }

  const Modifiers& modifiers_;
  std::string flags_;
  std::size_t skip_;
  TensorDesc vector_;
  Case case_;
};

TensorDesc image_input(const Entries& entries, const Modifiers& modifiers) {
  return tagged(parse_type(modifiers.dt), entries.image_shape(modifiers), modifiers.stag);
}

Case parse_lnorm(std::string_view text, const Modifiers& modifiers) {
  NormBuilder norm(parse_tensors(text, modifiers, 1).front(), -1, modifiers, "CHM");
  norm.add_scale_and_shift();
  return norm.finish(norm.has('M') ? Operator::rms_norm : Operator::layer_norm,
                     LayerNormOptions{.eps = 1e-5, .return_sum = norm.keeps_sum()},
                     norm.has('M') ? " rms" : "");
}

Case parse_gnorm(std::string_view text, const Modifiers& modifiers) {
  const Entries entries(text, "g mb ic id ih iw eps");
  const TensorDesc input = image_input(entries, modifiers);
  const std::int64_t groups = entries.find("g").value_or(1);
  const double eps = entries.real("eps", 1e-5);
  NormBuilder norm(input, 1, modifiers, "CH");
  const bool is_instance = groups == input.size(1);
  if (is_instance) norm.add_statistics();
  norm.add_scale_and_shift();
  if (is_instance) {
    return norm.finish(Operator::instance_norm,
                       InstanceNormOptions{.eps = eps, .return_sum = norm.keeps_sum()}, " inst");
  }
  return norm.finish(
      Operator::group_norm,
      GroupNormOptions{.num_groups = groups, .eps = eps, .return_sum = norm.keeps_sum()},
      concat(" g", groups));
}

Case parse_bnorm(std::string_view text, const Modifiers& modifiers) {
  const Entries entries(text, "mb ic id ih iw eps");
  NormBuilder norm(image_input(entries, modifiers), 1, modifiers, "GCH");
  norm.add_statistics();
  norm.add_scale_and_shift();
  const BatchNormOptions options{
      .training = !norm.has('G'), .eps = entries.real("eps", 1e-5), .return_sum = norm.keeps_sum()};
  return norm.finish(Operator::batch_norm, options, options.training ? " stats" : "");
}

Case parse_lrn(std::string_view text, const Modifiers& modifiers) {
  const Entries entries(text, "mb ic id ih iw ls alpha beta k");
  NormBuilder norm(image_input(entries, modifiers), 1, modifiers, "CH");
  LocalResponseNormOptions options{.return_sum = norm.keeps_sum()};
  options.size = entries.find("ls").value_or(options.size);
  options.alpha = entries.real("alpha", options.alpha);
  options.beta = entries.real("beta", options.beta);
  options.k = entries.real("k", options.k);
  Case c = norm.finish(Operator::local_response_norm, options, concat(" k", options.size));
  c.ranges[0] = {0, 100};  // With the usual alpha, small values would pass through unchanged.
  return c;
}

std::string draw_lnorm(Random& random, Modifiers& modifiers) {
  modifiers.flags = random.pick({"CH", "CH", "CM"});
  modifiers.skip = random.pick({"", "", "add"});
  return dims_text(draw_tokens(random));
}

std::string draw_gnorm(Random& random, Modifiers& modifiers) {
  Dims shape = draw_images(random, modifiers);
  const std::int64_t groups = random.one_in(4) ? shape[1] : random.pick({8, 16, 32, 32});
  shape[1] = (shape[1] + groups - 1) / groups * groups;
  return concat("g", groups, image_entries(shape));
}

std::string draw_bnorm(Random& random, Modifiers& modifiers) {
  modifiers.flags = random.pick({"GCH", "GCH", "CH"});
  modifiers.post_ops = random.pick({"", "relu"});
  return image_entries(draw_images(random, modifiers));
}

std::string draw_lrn(Random& random, Modifiers& modifiers) {
  const Dims shape = draw_images(random, modifiers);
  return concat(image_entries(shape), "ls", random.pick({3, 5, 5}));
}

}  // namespace

const Kind lnorm_kind{
    .name = "lnorm",
    .help = "Layer norms and RMS norms over the last dimension, such as 128x768",
    .modifiers = "dir flags skip dt stag dtag attr-post-ops",
    .parse = parse_lnorm,
    .draw = draw_lnorm,
};

const Kind gnorm_kind{
    .name = "gnorm",
    .help = "Group norms, such as g32mb1ic320ih64, and instance norms, where g is ic",
    .modifiers = "dir flags skip mb dt stag dtag attr-post-ops",
    .parse = parse_gnorm,
    .draw = draw_gnorm,
};

const Kind bnorm_kind{
    .name = "bnorm",
    .help = "Batch norms, such as mb1ic64ih56",
    .modifiers = "dir flags skip mb dt stag dtag attr-post-ops",
    .parse = parse_bnorm,
    .draw = draw_bnorm,
};

const Kind lrn_kind{
    .name = "lrn",
    .help = "Local response norms across channels, such as mb1ic96ih55ls5",
    .modifiers = "dir skip mb dt stag dtag attr-post-ops",
    .parse = parse_lrn,
    .draw = draw_lrn,
};

}  // namespace ranvier::bench
