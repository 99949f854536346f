// Calls, plans and layers.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support.h"

struct Convolution {
  ranvier_op* op;
  DLTensor x, w, b, y, expected;
};

static struct Convolution some_convolution(void) {
  struct Convolution c = {.op = op_named("conv2d"),
                          .x = random_tensor(INTS(2, 5, 7, 9)),
                          .w = random_tensor(INTS(6, 5, 3, 3)),
                          .b = random_tensor(INTS(6)),
                          .y = random_tensor(INTS(2, 6, 7, 9))};
  OK(ranvier_op_set_ints(c.op, "padding", INTS(1, 1)));
  OK(ranvier_op_set_name(c.op, "activation", "relu"));
  c.expected = plain_convolution(&c.x, &c.w, &c.b, NULL);
  return c;
}

static void the_manual_runs(void) {
  const struct Convolution c = some_convolution();
  const DLTensor x = c.x;
  const DLTensor w = c.w;
  const DLTensor b = c.b;
  const DLTensor y = c.y;
#include "manual.inc"
  CHECK(equal(&y, &c.expected));
}

static void a_call_reads_the_weights_as_they_are_and_a_layer_keeps_its_own(void) {
  const struct Convolution c = some_convolution();
  ranvier_function* call;
  ranvier_function* layer;
  OK(ranvier_call_create(c.op, &call));
  OK(ranvier_layer_create(c.op, TENSORS(&c.w, &c.b), &layer));
  OK(ranvier_op_set_int(c.op, "stride", 2));  // Neither may notice.
  OK(ranvier_run(call, TENSORS(&c.x, &c.w, &c.b), TENSORS(&c.y), NULL));
  CHECK(equal(&c.y, &c.expected));

  *at(&c.w, 4) += 9;
  const DLTensor changed = plain_convolution(&c.x, &c.w, &c.b, NULL);
  CHECK(!equal(&changed, &c.expected));
  OK(ranvier_run(call, TENSORS(&c.x, &c.w, &c.b), TENSORS(&c.y), NULL));
  CHECK(equal(&c.y, &changed));
  OK(ranvier_run(layer, TENSORS(&c.x), TENSORS(&c.y), NULL));
  CHECK(equal(&c.y, &c.expected));
  ranvier_function_destroy(call);
  ranvier_function_destroy(layer);
}

static void strides_and_offsets_are_followed(void) {
  struct Convolution c = some_convolution();
  // Channels-last, with the batch reversed.
  c.x.strides = (int64_t[]){-315, 1, 45, 5};
  c.x.byte_offset = 315 * sizeof(float);
  c.y.strides = (int64_t[]){378, 1, 54, 6};
  const DLTensor expected = plain_convolution(&c.x, &c.w, &c.b, NULL);
  const char* const candidates[] = {NULL, "reference"};
  for (int i = 0; i < 2; ++i) {
    ranvier_function* plan;
    OK(ranvier_plan_create(c.op, TENSORS(&c.x, &c.w, &c.b), TENSORS(&c.y), candidates[i], &plan));
    *at(&c.y, 0) = -1;
    OK(ranvier_run(plan, TENSORS(&c.x, &c.w, &c.b), TENSORS(&c.y), NULL));
    CHECK(equal(&c.y, &expected));
    FAILS(ranvier_run(plan, TENSORS(&c.x, &c.w, &c.b), TENSORS(&c.expected), NULL),
          RANVIER_BAD_VALUE, "the plan was made for");
    ranvier_function_destroy(plan);
  }
}

static void steps_take_operands_and_parameters(void) {
  const struct Convolution c = some_convolution();
  const DLTensor residual = random_tensor(INTS(2, 6, 7, 9));
  const DLTensor expected = plain_convolution(&c.x, &c.w, &c.b, &residual);
  OK(ranvier_op_add_step(c.op, "add"));
  OK(ranvier_op_add_step(c.op, "linear"));
  OK(ranvier_op_set_float(c.op, "epilogue.1.activation.alpha", 0.5));
  for (int64_t i = 0; i < count_of(&expected); ++i) *at(&expected, i) /= 2;

  ranvier_function* layer;
  DLManagedTensorVersioned* y;
  OK(ranvier_layer_create(c.op, TENSORS(&c.w, &c.b), &layer));
  OK(ranvier_apply(layer, TENSORS(&c.x, &residual), &y, 1, NULL));
  ranvier_function_destroy(layer);
  CHECK(y->version.major == DLPACK_MAJOR_VERSION && y->flags == 0);
  CHECK(equal(&y->dl_tensor, &expected));
  y->deleter(y);
}

static void several_outputs_are_described_and_made(void) {
  ranvier_op* op = op_named("max_pool1d");
  OK(ranvier_op_set_int(op, "kernel_size", 2));
  OK(ranvier_op_set_int(op, "return_indices", 1));
  ranvier_function* pool;
  OK(ranvier_call_create(op, &pool));

  DLTensor x = random_tensor(INTS(1, 1, 4));
  x.data = NULL;
  size_t count = 0;
  ranvier_desc descs[2];
  OK(ranvier_describe_outputs(pool, TENSORS(&x), NULL, 0, &count, NULL));
  CHECK(count == 2);
  OK(ranvier_describe_outputs(pool, TENSORS(&x), descs, 2, NULL, NULL));
  CHECK(descs[1].dtype.code == kDLInt && descs[1].dtype.bits == 64 && descs[1].ndim == 3);
  CHECK(descs[1].shape[2] == 2 && descs[1].strides[2] == 1);

  x.data = (float[]){1, 5, 7, 2};
  DLManagedTensorVersioned* made[2];
  FAILS(ranvier_apply(pool, TENSORS(&x), made, 1, NULL), RANVIER_BAD_VALUE,
        "output_count is 1, not 2");
  CHECK(made[0] == NULL);
  OK(ranvier_apply(pool, TENSORS(&x), made, 2, NULL));
  const int64_t* indices = made[1]->dl_tensor.data;
  CHECK(*at(&made[0]->dl_tensor, 0) == 5 && *at(&made[0]->dl_tensor, 1) == 7);
  CHECK(indices[0] == 1 && indices[1] == 2);
  for (int i = 0; i < 2; ++i) made[i]->deleter(made[i]);
  ranvier_function_destroy(pool);
}

static void a_recurrent_layer_keeps_its_parameters(void) {
  ranvier_op* op = op_named("rnn");
  OK(ranvier_op_set_int(op, "has_biases", 0));
  OK(ranvier_op_set_name(op, "nonlinearity", "relu"));
  DLTensor weight = random_tensor(INTS(1, 1));
  DLTensor x = random_tensor(INTS(3, 1, 1));
  const DLTensor y = random_tensor(INTS(3, 1, 1));
  const DLTensor state = random_tensor(INTS(1, 1, 1));
  weight.data = (float[]){2};
  x.data = (float[]){1, 3, -9};
  ranvier_function* layer;
  OK(ranvier_layer_create(op, TENSORS(&weight, &weight), &layer));
  *at(&weight, 0) = 0;

  *at(&state, 0) = 1;
  OK(ranvier_run(layer, TENSORS(&x, &state), TENSORS(&y, &state), NULL));
  CHECK(*at(&y, 0) == 4 && *at(&y, 1) == 14 && *at(&y, 2) == 10 && *at(&state, 0) == 10);
  DLManagedTensorVersioned* made[2];
  OK(ranvier_apply(layer, TENSORS(&x, NULL), made, 2, NULL));
  CHECK(*at(&made[0]->dl_tensor, 1) == 10 && *at(&made[1]->dl_tensor, 0) == 2);
  for (int i = 0; i < 2; ++i) made[i]->deleter(made[i]);
  FAILS(ranvier_run(layer, TENSORS(&x, NULL, NULL, &x), TENSORS(&y, &state), NULL),
        RANVIER_BAD_VALUE, "input_count is 4");
  ranvier_function_destroy(layer);
}

static void a_quantized_layer_gives_bytes(void) {
  ranvier_op* op = op_named("quantized_linear");
  OK(ranvier_op_add_step(op, "quantize"));
  OK(ranvier_op_set_name(op, "epilogue.0.quantization.dtype", "uint8"));
  OK(ranvier_op_set_float(op, "epilogue.0.quantization.scale", 0.5));
  OK(ranvier_op_set_int(op, "epilogue.0.quantization.zero_point", 100));
  DLTensor x = random_tensor(INTS(1, 2));
  DLTensor w = x;
  DLTensor scale = random_tensor(INTS(1));
  x.data = (uint8_t[]){200, 8};
  x.dtype = (DLDataType){kDLUInt, 8, 1};
  w.data = (int8_t[]){1, -5};
  w.dtype = (DLDataType){kDLInt, 8, 1};
  scale.data = (float[]){0.25F};
  ranvier_function* layer;
  DLManagedTensorVersioned* y;
  OK(ranvier_layer_create(op, TENSORS(&w, NULL, &scale, NULL, &scale), &layer));
  OK(ranvier_apply(layer, TENSORS(&x), &y, 1, NULL));
  CHECK(y->dl_tensor.dtype.code == kDLUInt && *(const uint8_t*)y->dl_tensor.data == 120);
  y->deleter(y);
  ranvier_function_destroy(layer);
}

static void run_backwards(void* context, int count, ranvier_task task, void* work) {
  *(int*)context += count;
  while (count > 0) task(work, --count);
}

static void a_host_supplies_threads_and_scratch(void) {
  struct Convolution c = some_convolution();
  c.x = random_tensor(INTS(1, 24, 20, 20));
  c.w = random_tensor(INTS(48, 24, 3, 3));
  c.b = random_tensor(INTS(48));
  c.y = random_tensor(INTS(1, 48, 20, 20));
  c.expected = plain_convolution(&c.x, &c.w, &c.b, NULL);
  int tasks = 0;
  ranvier_resources resources = {0};
  ranvier_function* layer;
  OK(ranvier_pool_create(4, run_backwards, &tasks, &resources.pool));
  OK(ranvier_layer_create(c.op, TENSORS(&c.w, &c.b), &layer));
  OK(ranvier_scratch_bytes(layer, TENSORS(&c.x), TENSORS(&c.y), &resources.scratch_bytes,
                           &resources));
  CHECK(resources.scratch_bytes > 0);
  char* memory = malloc(resources.scratch_bytes + 64);
  resources.scratch = memory + (64 - (uintptr_t)memory % 64);
  OK(ranvier_run(layer, TENSORS(&c.x), TENSORS(&c.y), &resources));
  CHECK(equal(&c.y, &c.expected) && tasks > 1);

  tasks = 0;
  OK(ranvier_set_thread_pool(resources.pool));
  OK(ranvier_run(layer, TENSORS(&c.x), TENSORS(&c.y), NULL));
  OK(ranvier_set_thread_pool(NULL));
  CHECK(tasks > 1);
  resources.scratch_bytes = 1;
  FAILS(ranvier_run(layer, TENSORS(&c.x), TENSORS(&c.y), &resources), RANVIER_BAD_VALUE, "scratch");
  free(memory);
  ranvier_function_destroy(layer);
  ranvier_pool_destroy(resources.pool);
}

/// Each option takes one of the kinds of value, or says that it has parts.
static void every_operator_and_option_is_there(void) {
  size_t count = 0;
  for (; ranvier_operator_name(count) != NULL; ++count) {
    ranvier_op* op = op_named(ranvier_operator_name(count));
    CHECK(strlen(ranvier_op_input_name(op, 0)) < 20 && ranvier_op_input_name(op, 99) == NULL);
    for (size_t i = 0; ranvier_op_option_name(op, i) != NULL; ++i) {
      const char* option = ranvier_op_option_name(op, i);
      if (ranvier_op_set_int(op, option, 1) == RANVIER_OK) continue;
      CHECK(strcmp(option, "epilogue") == 0 || strcmp(option, "forward") == 0 ||
            failed_with(ranvier_op_set_name(op, option, "?"), RANVIER_BAD_VALUE, "not one of"));
    }
  }
  CHECK(count > 100);
}

static void a_gradient_takes_its_forward_options(void) {
  ranvier_op* op = op_named("avg_pool_backward");
  OK(ranvier_op_set_int(op, "forward.kernel_size", 2));
  OK(ranvier_op_set_int(op, "input_size", 4));
  DLTensor gradient = random_tensor(INTS(1, 1, 2));
  const DLTensor result = random_tensor(INTS(1, 1, 4));
  gradient.data = (float[]){2, 6};
  ranvier_function* call;
  OK(ranvier_call_create(op, &call));
  OK(ranvier_run(call, TENSORS(&gradient), TENSORS(&result), NULL));
  CHECK(*at(&result, 1) == 1 && *at(&result, 2) == 3);
  ranvier_function_destroy(call);
}

static void settings_are_kept(void) {
  int threads = 0;
  const char* best = NULL;
  const char* capped = NULL;
  OK(ranvier_set_num_threads(3));
  OK(ranvier_get_num_threads(&threads));
  CHECK(threads == 3);
  OK(ranvier_get_isa(&best));
  OK(ranvier_set_max_isa("baseline"));
  OK(ranvier_get_isa(&capped));
  CHECK(strcmp(capped, "baseline") == 0 || strcmp(capped, "neon") == 0);
  OK(ranvier_set_max_isa(best));
  CHECK(strtod(ranvier_version(), NULL) >= 0.4);
}

void test_functions(void) {
  the_manual_runs();
  a_call_reads_the_weights_as_they_are_and_a_layer_keeps_its_own();
  strides_and_offsets_are_followed();
  steps_take_operands_and_parameters();
  several_outputs_are_described_and_made();
  a_recurrent_layer_keeps_its_parameters();
  a_quantized_layer_gives_bytes();
  a_host_supplies_threads_and_scratch();
  every_operator_and_option_is_there();
  a_gradient_takes_its_forward_options();
  settings_are_kept();
}
