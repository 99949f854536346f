#include <stdio.h>

#include "support.h"

static void bad_descriptions_are_refused(void) {
  ranvier_op* op = op_named("conv2d");
  ranvier_op* none = op;
  FAILS(ranvier_op_create("conv4d", &none), RANVIER_BAD_VALUE, "lstm_backward");
  CHECK(none == NULL);
  FAILS(ranvier_op_set_int(op, "strides", 1), RANVIER_BAD_VALUE,
        "conv2d: there is no option 'strides'; it has stride, padding,");
  FAILS(ranvier_op_set_int(op, "stride.x", 1), RANVIER_BAD_VALUE, "no option 'stride.x'");
  FAILS(ranvier_op_set_float(op, "epilogue.0.scale", 1), RANVIER_BAD_VALUE, "no option");
  FAILS(ranvier_op_set_float(op, "groups", 1.5), RANVIER_BAD_TYPE,
        "conv2d: groups takes an integer, not floats");
  FAILS(ranvier_op_set_ints(op, "groups", INTS(1, 2)), RANVIER_BAD_VALUE, "one value, not 2");
  FAILS(ranvier_op_set_ints(op, "stride", INTS(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13)),
        RANVIER_BAD_VALUE, "stride has 13 values");
  FAILS(ranvier_op_set_name(op, "activation", "ReLU"), RANVIER_BAD_VALUE, "ReLU");
  FAILS(ranvier_op_add_step(op, "sub"), RANVIER_BAD_VALUE, "sub");
  FAILS(ranvier_op_add_step(op_named("cat"), "add"), RANVIER_BAD_VALUE, "cat: there is no epi");
  FAILS(ranvier_op_set_int(op_named("sum"), "keepdim", 2), RANVIER_BAD_VALUE, "keepdim is 2");
  FAILS(ranvier_set_backend("fast"), RANVIER_BAD_VALUE, "native");
  FAILS(ranvier_set_tuning("yes"), RANVIER_BAD_VALUE, "off");
  FAILS(ranvier_set_verbose(7), RANVIER_BAD_VALUE, "level");
}

static void null_pointers_are_refused(void) {
  ranvier_op* op = op_named("softmax");
  ranvier_function* function;
  ranvier_constant* constant;
  ranvier_pool* pool;
  FAILS(ranvier_op_create("softmax", NULL), RANVIER_BAD_VALUE, "is null");
  FAILS(ranvier_op_set_int(NULL, "dim", 1), RANVIER_BAD_VALUE, "ranvier_op_set_int: op is null");
  FAILS(ranvier_op_set_int(op, NULL, 1), RANVIER_BAD_VALUE, "option is null");
  FAILS(ranvier_op_set_floats(op, "dim", NULL, 1), RANVIER_BAD_VALUE, "values is null");
  FAILS(ranvier_call_create(NULL, &function), RANVIER_BAD_VALUE, "op is null");
  FAILS(ranvier_layer_create(op, NULL, 1, &function), RANVIER_BAD_VALUE, "weights is null");
  FAILS(ranvier_graph_create(NULL, NULL, &function), RANVIER_BAD_VALUE, "model is null");
  FAILS(ranvier_constant_create(NULL, &constant), RANVIER_BAD_VALUE, "values is null");
  FAILS(ranvier_pool_create(1, NULL, NULL, &pool), RANVIER_BAD_VALUE, "parallel_for is null");
  FAILS(ranvier_run(NULL, NULL, 0, NULL, 0, NULL), RANVIER_BAD_VALUE, "function is null");
  CHECK(ranvier_op_option_name(NULL, 0) == NULL && ranvier_build_number(NULL, 1) == 0);
  ranvier_function_destroy(function);
  ranvier_constant_destroy(constant);
  ranvier_pool_destroy(pool);
}

static void bad_tensors_are_refused_and_nothing_is_written(void) {
  const DLTensor good = random_tensor(INTS(2, 3));
  const DLTensor y = random_tensor(INTS(2, 3));
  for (int i = 0; i < 6; ++i) *at(&y, i) = 99;
  ranvier_function* add;
  OK(ranvier_call_create(op_named("add"), &add));
  DLTensor x;
#define REFUSED(change, status, text) \
  x = good;                           \
  change;                             \
  FAILS(ranvier_run(add, TENSORS(&good, &x), TENSORS(&y), NULL), status, text)
  REFUSED(x.dtype.bits = 64, RANVIER_BAD_TYPE, "inputs[1]: the tensor has the unsupported type");
  REFUSED(x.dtype.lanes = 4, RANVIER_BAD_TYPE, "float32x4");
  REFUSED(x.dtype = (DLDataType){0}, RANVIER_BAD_TYPE, "unsupported type");
  REFUSED(x.ndim = -1, RANVIER_BAD_VALUE, "has -1 dimensions");
  REFUSED(x.ndim = 13, RANVIER_BAD_VALUE, "has 13 dimensions");
  REFUSED(x.shape = NULL, RANVIER_BAD_VALUE, "null shape");
  REFUSED(x.shape = ((int64_t[]){2, -3}), RANVIER_BAD_VALUE, "-3");
  REFUSED(x.shape = ((int64_t[]){INT64_MAX, 3}), RANVIER_BAD_VALUE, "inputs[1]");
  REFUSED(x.shape = ((int64_t[]){3, 2}), RANVIER_BAD_VALUE, "add:");
  REFUSED(x.data = NULL, RANVIER_BAD_VALUE, "add: other has a null data pointer");
  REFUSED(x.byte_offset = 1, RANVIER_BAD_VALUE, "not aligned");
  REFUSED(x.device.device_type = kDLVulkan, RANVIER_BAD_VALUE, "device type is 7");
  FAILS(ranvier_run(add, TENSORS(&good, NULL), TENSORS(&y), NULL), RANVIER_BAD_VALUE, "other");
  FAILS(ranvier_run(add, TENSORS(&good, &good), NULL, 0, NULL), RANVIER_BAD_VALUE, "outputs");
  for (int i = 0; i < 6; ++i) CHECK(*at(&y, i) == 99);

  OK(ranvier_run(add, TENSORS(&good, &good), TENSORS(&y), NULL));
  CHECK(*at(&y, 5) == 2 * *at(&good, 5));
  ranvier_function_destroy(add);
}

static void a_lack_of_memory_is_a_status(void) {
  if (RANVIER_SANITIZED) {
    puts("Skipped the lack of memory: a sanitizer's operator new aborts instead of throwing");
    return;
  }
  DLTensor everywhere = random_tensor(INTS(1));
  everywhere.shape[0] = (int64_t)1 << 52;
  everywhere.strides = (int64_t[]){0};
  ranvier_constant* constant;
  CHECK(ranvier_constant_create(&everywhere, &constant) == RANVIER_OUT_OF_MEMORY);
}

void test_errors(void) {
  bad_descriptions_are_refused();
  null_pointers_are_refused();
  bad_tensors_are_refused_and_nothing_is_written();
  a_lack_of_memory_is_a_status();
}
