// Finds the vertical edge in a small image from C: first with a layer, then with a whole model.

#include <ranvier.h>
#include <stdio.h>
#include <stdlib.h>

static void check(ranvier_status status) {
  if (status == RANVIER_OK) return;
  fprintf(stderr, "%s\n", ranvier_last_error());
  abort();
}

// NOLINTNEXTLINE(readability-non-const-parameter): DLPack has no const.
static DLTensor floats(float* data, int32_t rank, int64_t* shape) {
  const DLTensor tensor = {data, {kDLCPU, 0}, rank, {kDLFloat, 32, 1}, shape, NULL, 0};
  return tensor;
}

struct Parts {
  ranvier_op* conv;
  ranvier_op* sum;
  ranvier_constant* filter;
};

/// The graph calls this once for each size of image.
static void total_edge(void* context, ranvier_builder* builder, const ranvier_value* inputs,
                       size_t input_count) {
  const struct Parts* parts = context;
  if (input_count != 1) {
    ranvier_build_fail(builder, "this model takes one image");
    return;
  }
  const ranvier_value operands[] = {inputs[0], ranvier_build_constant(builder, parts->filter)};
  const ranvier_value edges = ranvier_build_call(builder, parts->conv, operands, 2);
  ranvier_build_output(builder, ranvier_build_call(builder, parts->sum, &edges, 1));
}

int main(void) {
  float pixels[] = {0, 0, 0, 1, 1, 1,  //
                    0, 0, 0, 1, 1, 1,  //
                    0, 0, 0, 1, 1, 1};
  float sobel[] = {-1, 0, 1,  //
                   -2, 0, 2,  //
                   -1, 0, 1};
  float row[4];
  const DLTensor image = floats(pixels, 4, (int64_t[]){1, 1, 3, 6});
  const DLTensor filter = floats(sobel, 4, (int64_t[]){1, 1, 3, 3});
  const DLTensor edges = floats(row, 4, (int64_t[]){1, 1, 1, 4});

  struct Parts parts;
  check(ranvier_op_create("conv2d", &parts.conv));
  check(ranvier_op_set_name(parts.conv, "activation", "relu"));

  ranvier_function* layer;
  check(ranvier_layer_create(parts.conv, (const DLTensor*[]){&filter}, 1, &layer));
  check(ranvier_run(layer, (const DLTensor*[]){&image}, 1, (const DLTensor*[]){&edges}, 1, NULL));
  printf("edges: %g %g %g %g\n", row[0], row[1], row[2], row[3]);

  ranvier_function* model;
  DLManagedTensorVersioned* result;
  check(ranvier_op_create("sum", &parts.sum));
  check(ranvier_constant_create(&filter, &parts.filter));
  check(ranvier_graph_create(total_edge, &parts, &model));
  check(ranvier_apply(model, (const DLTensor*[]){&image}, 1, &result, 1, NULL));
  const float total = *(const float*)result->dl_tensor.data;
  printf("total: %g\n", total);

  result->deleter(result);
  ranvier_function_destroy(model);
  ranvier_function_destroy(layer);
  ranvier_constant_destroy(parts.filter);
  ranvier_op_destroy(parts.sum);
  ranvier_op_destroy(parts.conv);
  return row[0] == 0 && row[1] == 4 && row[2] == 4 && row[3] == 0 && total == 8 ? 0 : 1;
}
