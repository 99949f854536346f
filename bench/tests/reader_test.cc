#include <gtest/gtest.h>

#include <filesystem>
#include <utility>

#include "cases.h"
#include "kinds/kind.h"
#include "ranvier/error.h"

namespace ranvier::bench {
namespace {

TEST(Descriptor, DefaultsAndSquareForm) {
  const Case c = read_case("ic3ih224oc64oh112kh7sh2ph3");
  const Axis axis{.input = 224, .output = 112, .kernel = 7, .stride = 2, .before = 3, .after = 2};
  EXPECT_EQ(c.window, Window(2, axis));
  EXPECT_EQ(c.problem.op, Operator::conv2d);
  EXPECT_EQ(c.problem.inputs[0], TensorDesc::channels_last(DataType::float32, {2, 3, 224, 224}));
  EXPECT_EQ(c.problem.inputs[1].shape(), (Dims{64, 3, 7, 7}));
  EXPECT_EQ(c.problem.inputs[2].shape(), Dims{64});
  EXPECT_EQ(c.call, Call::layer);
}

TEST(Descriptor, DeducesOutputOrPadding) {
  const auto axis = [](const std::string& text) { return read_case("ic1oc1" + text).window.at(0); };
  EXPECT_EQ(axis("iw10kw3").output, 8);
  EXPECT_EQ(axis("iw10kw3sw2pw1").output, 5);
  EXPECT_EQ(axis("iw10kw3dw2").output, 4);  // dw counts from zero, so the kernel spans 7.
  EXPECT_EQ(axis("iw10ow10kw5").before, 2);
  EXPECT_EQ(axis("iw10ow10kw4").before, 1);
  EXPECT_EQ(axis("iw10ow10kw4").after, 2);
  EXPECT_EQ(axis("iw10ow12kw3pw0").after, 4);
  EXPECT_EQ(axis("iw56ow28kw1sw2").after, 0);
}

TEST(Descriptor, RankFollowsTheAxesGiven) {
  EXPECT_EQ(read_case("ic1oc2iw5kw3").output().shape(), (Dims{2, 2, 3}));
  EXPECT_EQ(read_case("ic1oc2id5kd3").output().shape(), (Dims{2, 2, 3, 3, 3}));
  EXPECT_EQ(read_case("g2mb1_ic4oc2_ih5kh3_iw9kw1").output().shape(), (Dims{1, 2, 3, 9}));
  EXPECT_EQ(read_case("--pool --mb=7 --alg=avg_p mb1ic3id4kd2").problem.op, Operator::avg_pool3d);
  EXPECT_EQ(read_case("--pool --mb=7 mb1ic3iw4kw2").output().shape(), (Dims{7, 3, 3}));
}

TEST(Descriptor, Products) {
  const Case batched = read_case("2x1x3x5:1x4x5x7:2x4x3x7");
  EXPECT_EQ(batched.output().shape(), (Dims{2, 4, 3, 7}));
  EXPECT_EQ(batched.call, Call::plan);
  EXPECT_EQ(flops(batched), 2 * 2 * 4 * 3 * 7 * 5);
  EXPECT_EQ(read_case("3x5:5x7").call, Call::layer);
  EXPECT_EQ(read_case("--weights=raw 3x5:5x7").call, Call::one_call);
  EXPECT_EQ(read_case("--wtag=ba 3x5:5x7").problem.inputs[1].strides(), (Dims{1, 5}));
}

TEST(Descriptor, FlopsLeaveOutPadding) {
  EXPECT_EQ(flops(read_case("g2mb1ic4oc6ih3kh3ph1")), 2 * 6 * 2 * 7 * 7);
}

TEST(Descriptor, TransposedConvolutionsTakeOutputPadding) {
  EXPECT_EQ(read_case("--deconv ic2oc3iw5kw4sw2pw1").output().shape(), (Dims{2, 3, 10}));
  const Case c = read_case("--deconv g2mb1ic4oc6iw5ow10kw3sw2pw1");
  EXPECT_EQ(c.input(weights_input).shape(), (Dims{4, 3, 3}));
  EXPECT_EQ(c.options<ConvTransposeOptions>().padding.after[0], 1);
  EXPECT_EQ(c.options<ConvTransposeOptions>().output_padding[0], 1);
  EXPECT_EQ(flops(c), 2 * 4 * 3 * (5 * 3 - 1));
}

TEST(Descriptor, Norms) {
  EXPECT_EQ(read_case("--lnorm --flags=CM 2x8").problem.op, Operator::rms_norm);
  EXPECT_EQ(read_case("--lnorm --skip=keep 2x8").problem.outputs.size(), 2U);
  EXPECT_EQ(read_case("--gnorm g4ic4ih3").problem.op, Operator::instance_norm);
  const Case c = read_case("--gnorm g2mb1ic4ih3eps1e-3iw5");
  EXPECT_EQ(c.output().shape(), (Dims{1, 4, 3, 5}));
  EXPECT_EQ(c.options<GroupNormOptions>().eps, 1e-3F);
  EXPECT_FALSE(read_case("--bnorm --flags=GC ic4").options<BatchNormOptions>().training);
  Modifiers lrn;
  lrn.kind = &lrn_kind;
  EXPECT_EQ(read_arguments({"ic4ih3alpha0.5"}, lrn).size(), 1U);  // No file, for all its dot.
}

TEST(Descriptor, AttentionCountsUnmaskedWork) {
  EXPECT_EQ(flops(read_case("--attention 2x3x4x8")), 4 * 2 * 3 * 8 * 16);
  const Case c = read_case("--attention --mask=causal 1x4x2x8:1x2x5x8");
  EXPECT_EQ(c.options<AttentionOptions>().causal_offset, 3);
  EXPECT_EQ(flops(c), 4 * 4 * 8 * (4 + 5));
}

TEST(Descriptor, AnyOperatorTakesOptionsByName) {
  const Case c = read_case("--op --alg=pad --set=pad:1:-2+mode:reflect 2x3x5");
  EXPECT_EQ(c.options<PadOptions>().mode, PadMode::reflect);
  EXPECT_EQ(c.output().shape(), (Dims{2, 3, 4}));
  EXPECT_EQ(bytes_moved(read_case("--op --alg=embedding 2:1000x4")), 2 * 8 + 2 * 2 * 4 * 4);
}

TEST(Descriptor, Names) {
  for (const std::string name : {"n\"net:1*12\"", "nnet:1*12", "_n\"net:1*12\""}) {
    const Case c = read_case("2x2:2x2" + name);
    EXPECT_EQ(c.name, "net:1");
    EXPECT_EQ(c.repeats, 12);
    EXPECT_EQ(c.text, "2x2:2x2");
  }
  EXPECT_EQ(read_case("2x2:2x2n\"a_b #1\" # comment").name, "a_b #1");
}

TEST(Options, PostOps) {
  const Case c =
      read_case("--attr-post-ops=sum:0.5+add:f32:per_tensor+relu:0.25+mul:f32:per_oc ic1oc4ih3kh1");
  ASSERT_EQ(c.epilogue.size(), 4U);
  EXPECT_EQ(c.epilogue[0].scale, 0.5F);
  EXPECT_EQ(c.epilogue[2].activation.kind, Activation::leaky_relu);
  EXPECT_EQ(c.epilogue[2].activation.alpha, 0.25F);
  ASSERT_EQ(c.problem.inputs.size(), 5U);
  EXPECT_EQ(c.problem.inputs[3], c.output());
  EXPECT_EQ(c.problem.inputs[4].shape(), (Dims{1, 4, 1, 1}));
}

TEST(Options, HoldUntilResetAndListsMultiply) {
  const auto cases = read_cases("--eltwise --alg=relu,tanh --tag=abx,axb\n2x3x4\n--reset 5\n");
  ASSERT_EQ(cases.size(), 5U);
  EXPECT_EQ(cases[3].text, "--eltwise --alg=tanh --stag=axb 2x3x4");
  EXPECT_EQ(cases[3].output().strides(), (Dims{12, 1, 3}));
  EXPECT_EQ(cases[4].text, "--eltwise 5");
}

TEST(File, TakesWhatEditorsWrite) {
  const auto cases = read_cases("\xEF\xBB\xBF# Title\r\n\r\n\t2x2:2x2n\"a\"  \r\n3x3:3x3 # Last");
  ASSERT_EQ(cases.size(), 2U);
  EXPECT_EQ(cases[0].name, "a");
  EXPECT_EQ(cases[1].text, "3x3:3x3");
}

TEST(File, BadLinesGetTheirPlaceAndCause) {
  const std::pair<std::string, std::string> lines[] = {
      {"ic3ih8oc4", "kh is missing"},
      {"ih8oc4kh1", "ic is missing"},
      {"ic3oc4", "no spatial size"},
      {"ic3ic3oc4ih8kh1", "ic is given twice"},
      {"ic3oc4ih8kh1zz3", "unknown key 'zz'"},
      {"ic3oc4ih8kh", "kh must be a whole number"},
      {"ic3oc4ih8kh1sh0", "sh must be a whole number from 1"},
      {"ic3oc4ih8kh1ph-1", "not '-1'"},
      {"ic99999999999999999999oc4ih8kh1", "not '99999999999999999999'"},
      {"ic3oc4ih2kh3", "kh spans 3"},
      {"ic3oc4ih8oh2kh3ph0", "negative padding"},
      {"ic3oc4id4kd1ih4kh1", "both ih and iw"},
      {"g2ic3oc4ih8kh1", "g2 must divide"},
      {"mb100000ic1000oc1000ih1000kh1", "too large"},
      {"--pool ic3oc3ih8kh2", "unknown key 'oc'"},
      {"--pool --alg=min ic3ih8kh2", "not 'min'"},
      {"2x3x4:4x5", "same number of dimensions"},
      {"2x3x4:3x4x5", "do not broadcast"},
      {"3x4:4x5:3x4", "the product is 3x5"},
      {"3x4", "--eltwise or --reorder"},
      {"3x4:4x5n\"open", "quote is not closed"},
      {"3x4:4x5n\"a*0\"", "the count after *"},
      {"--mb=4 3x4:4x5", "--mb does not apply to matmul"},
      {"--dt=f64 3x4:4x5", "not 'f64'"},
      {"--stag=abc 3x4:4x5", "abc"},
      {"--engine=gpu", "unknown option"},
      {"--attr-post-ops=swish:2 3x4:4x5", "only with alpha 1"},
      {"--attr-post-ops=add:f32:per_dim_2 3x4:4x5", "goes past"},
      {"--attr-post-ops=frobnicate 3x4:4x5", "frobnicate"},
      {"--deconv ic1oc1iw2kw2pw2", "pw2 leaves no output"},
      {"--lnorm --flags=G 2x3", "letters of CHM, not 'G'"},
      {"--binary 2x3", "2 shapes, joined by colons, not 1"},
      {"--binary --stag=ab:ba:ab 2x3:2x3", "3 values for 2 tensors"},
      {"--reduction 4x6:2x6", "reduced to 1"},
      {"--resampling ic3ih4", "an input and an output size"},
      {"--shuffle --group=4 2x6x3", "must divide"},
      {"--attention 4x8", "BATCHxHEADSxTOKENSxSIZE"},
      {"--attention --mask=window 1x1x4x8", "none, causal, padding, bias or bool, not 'window'"},
      {"--rnn t5slc4", "sic is missing"},
      {"--op --alg=roll --set=shift:1 4", "'shift' is unknown; the options are: shifts dims"},
      {std::string("2\0x\0", 4), "not UTF-8"},
  };
  for (const auto& [line, cause] : lines) {
    try {
      read_cases("2x2:2x2\n" + line);
      ADD_FAILURE() << line << " was accepted";
    } catch (const Error& error) {
      const std::string message = error.what();
      EXPECT_TRUE(message.starts_with("file:2: ") && message.find(cause) != std::string::npos)
          << message;
    }
  }
}

TEST(File, EverySuiteReads) {
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(RANVIER_SUITES)) {
    if (entry.is_regular_file()) paths.push_back(entry.path());
  }
  ASSERT_FALSE(paths.empty());
  EXPECT_EQ(read_arguments(paths, {}).size(), paths.size());
}

TEST(RandomProblems, FollowTheSeedAndReadBack) {
  for (const Kind* kind : kind_list()) {
    Modifiers modifiers;
    modifiers.kind = kind;
    const auto texts = [&](std::uint64_t seed) {
      std::string all;
      for (const Case& c : draw_suite(40, seed, modifiers).cases) {
        EXPECT_EQ(to_string(read_case(c.text).problem), to_string(c.problem));
        all += c.text;
      }
      return all;
    };
    const std::string first = texts(1);
    EXPECT_EQ(first, texts(1));
    EXPECT_NE(first, texts(2));
  }
}

TEST(RandomProblems, GradientsOfNormsHaveNoFusedSteps) {
  for (const Kind* kind : {&lnorm_kind, &bnorm_kind}) {
    Modifiers modifiers;
    modifiers.kind = kind;
    modifiers.dir = "BWD_DW";
    EXPECT_EQ(draw_suite(20, 1, modifiers).cases.size(), 20U);
  }
}

}  // namespace
}  // namespace ranvier::bench
