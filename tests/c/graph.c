#include "support.h"

struct Block {
  ranvier_op* conv;
  ranvier_op* add;
  ranvier_constant* w;
  ranvier_constant* b;
  int builds;
};

/// relu(conv2d(x) + x), as one row for each image.
static void residual_block(void* context, ranvier_builder* builder, const ranvier_value* inputs,
                           size_t input_count) {
  struct Block* block = context;
  ++block->builds;
  CHECK(input_count == 1);
  ranvier_build_label(builder, "first block");
  ranvier_value y = ranvier_build_call(builder, block->conv,
                                       VALUES(inputs[0], ranvier_build_constant(builder, block->w),
                                              ranvier_build_constant(builder, block->b)));
  y = ranvier_build_call(builder, block->add, VALUES(y, inputs[0]));
  const int64_t images = ranvier_build_describe(builder, y).shape[0];
  ranvier_build_output(builder, ranvier_build_reshape(builder, y, INTS(images, -1)));
}

static void a_model_is_built_once_for_each_size(void) {
  const DLTensor w = random_tensor(INTS(4, 4, 3, 3));
  const DLTensor b = random_tensor(INTS(4));
  struct Block block = {.conv = op_named("conv2d"), .add = op_named("add")};
  ranvier_function* graph;
  OK(ranvier_op_set_name(block.conv, "padding", "same"));
  OK(ranvier_op_set_name(block.add, "activation", "relu"));
  OK(ranvier_constant_create(&w, &block.w));
  OK(ranvier_constant_create(&b, &block.b));
  OK(ranvier_graph_create(residual_block, &block, &graph));

  for (int64_t round = 0; round < 4; ++round) {
    const int64_t images = 1 + round % 2;
    const DLTensor x = random_tensor(INTS(images, 4, 5, 6));
    const DLTensor y = random_tensor(INTS(images, 120));
    DLTensor expected = y;
    expected.data = plain_convolution(&x, &w, &b, &x).data;
    OK(ranvier_run(graph, TENSORS(&x), TENSORS(&y), NULL));
    CHECK(equal(&y, &expected));
  }
  CHECK(block.builds == 2);

  // The model goes on after the convolution is refused, and the first failure is the one reported.
  const DLTensor wrong = random_tensor(INTS(1, 3, 5, 6));
  DLManagedTensorVersioned* y;
  FAILS(ranvier_apply(graph, TENSORS(&wrong), &y, 1, NULL), RANVIER_BAD_VALUE, "conv2d");
  CHECK(y == NULL);
  ranvier_function_destroy(graph);
  ranvier_constant_destroy(block.w);
  ranvier_constant_destroy(block.b);
}

/// Every kind of value that needs no input.
static void values_and_views(void* context, ranvier_builder* builder, const ranvier_value* inputs,
                             size_t input_count) {
  (void)inputs;
  if (input_count > 0) ranvier_build_fail(builder, "this model takes no input");
  ranvier_value y = ranvier_build_arange(builder, ranvier_build_parameter(builder, 0), 6, 2);
  y = ranvier_build_call(builder, op_named("sub"), VALUES(y, ranvier_build_integer(builder, 1)));
  y = ranvier_build_call(builder, op_named("mul"), VALUES(y, ranvier_build_number(builder, 0.5F)));
  y = ranvier_build_permute(builder, ranvier_build_reshape(builder, y, INTS(2, 3)), INTS(1, 0));
  y = ranvier_build_slice(builder, y, 0, 2, 2, -1);
  const ranvier_value table = ranvier_build_table(builder, context);
  y = ranvier_build_call(builder, op_named("add"),
                         VALUES(y, ranvier_build_expand(builder, table, INTS(2, 2))));

  ranvier_op* largest = op_named("amax");
  OK(ranvier_op_set_int(largest, "dim", 1));
  OK(ranvier_op_set_int(largest, "return_indices", 1));
  ranvier_value results[2];
  ranvier_build_call_all(builder, largest, &y, 1, results, 2);
  ranvier_build_output(builder, results[0]);
  ranvier_build_output(builder, results[1]);
}

static void a_model_has_parameters_views_and_several_outputs(void) {
  DLTensor table = random_tensor(INTS(2));
  table.data = (float[]){10, 0};
  ranvier_function* graph;
  DLManagedTensorVersioned* made[2];
  const ranvier_resources resources = {.parameters = (int64_t[]){5}, .parameter_count = 1};
  OK(ranvier_graph_create(values_and_views, &table, &graph));
  // 2 3 4 5 6 7 becomes the rows (4, 7) and (3, 6), and then (14, 7) and (13, 6).
  OK(ranvier_apply(graph, NULL, 0, made, 2, &resources));
  CHECK(*at(&made[0]->dl_tensor, 0) == 14 && *at(&made[0]->dl_tensor, 1) == 13);
  CHECK(*(const int64_t*)made[1]->dl_tensor.data == 0);
  for (int i = 0; i < 2; ++i) made[i]->deleter(made[i]);

  ranvier_desc desc;
  OK(ranvier_describe_outputs(graph, NULL, 0, &desc, 1, NULL, &resources));
  CHECK(desc.ndim == 1 && desc.shape[0] == 2 && desc.dtype.code == kDLFloat);
  FAILS(ranvier_apply(graph, NULL, 0, made, 2, NULL), RANVIER_BAD_VALUE, "has 0 parameters");
  FAILS(ranvier_apply(graph, TENSORS(&table), made, 2, &resources), RANVIER_BAD_VALUE,
        "ranvier_apply: this model takes no input");
  ranvier_function_destroy(graph);
}

void test_graphs(void) {
  a_model_is_built_once_for_each_size();
  a_model_has_parameters_views_and_several_outputs();
}
