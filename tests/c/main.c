#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support.h"

static int64_t arena[1 << 17];
static size_t arena_used;
static ranvier_op* ops[256];
static size_t op_count;

void check(int passed, const char* text, const char* file, int line) {
  if (passed) return;
  fprintf(stderr, "%s:%d: failed: %s\nlast error: %s\n", file, line, text, ranvier_last_error());
  abort();
}

int failed_with(ranvier_status status, ranvier_status expected, const char* text) {
  return status == expected && strstr(ranvier_last_error(), text) != NULL;
}

static void* allocate(size_t words) {
  arena_used += words;
  CHECK(arena_used <= sizeof arena / sizeof *arena);
  return arena + arena_used - words;
}

DLTensor random_tensor(const int64_t* shape, size_t rank) {
  static uint32_t seed = 1;
  DLTensor tensor = {NULL, {kDLCPU, 0}, (int32_t)rank, {kDLFloat, 32, 1}, allocate(rank), NULL, 0};
  for (size_t dim = 0; dim < rank; ++dim) tensor.shape[dim] = shape[dim];
  tensor.data = allocate((size_t)count_of(&tensor) / 2 + 1);
  for (int64_t i = 0; i < count_of(&tensor); ++i) {
    seed = seed * 1664525U + 1013904223U;
    *at(&tensor, i) = (float)(seed >> 29U) - 4;
  }
  return tensor;
}

ranvier_op* op_named(const char* name) {
  CHECK(op_count < sizeof ops / sizeof *ops);
  OK(ranvier_op_create(name, &ops[op_count]));
  return ops[op_count++];
}

int64_t count_of(const DLTensor* tensor) {
  int64_t count = 1;
  for (int dim = 0; dim < tensor->ndim; ++dim) count *= tensor->shape[dim];
  return count;
}

float* at(const DLTensor* tensor, int64_t position) {
  float* element = (void*)((char*)tensor->data + tensor->byte_offset);
  if (tensor->strides == NULL) return element + position;
  for (int dim = tensor->ndim - 1; dim >= 0; --dim) {
    element += position % tensor->shape[dim] * tensor->strides[dim];
    position /= tensor->shape[dim];
  }
  return element;
}

int equal(const DLTensor* a, const DLTensor* b) {
  if (a->ndim != b->ndim) return 0;
  for (int dim = 0; dim < a->ndim; ++dim) {
    if (a->shape[dim] != b->shape[dim]) return 0;
  }
  for (int64_t i = 0; i < count_of(a); ++i) {
    if (*at(a, i) != *at(b, i)) return 0;
  }
  return 1;
}

DLTensor plain_convolution(const DLTensor* x, const DLTensor* w, const DLTensor* b,
                           const DLTensor* residual) {
  const int64_t channels = x->shape[1];
  const int64_t height = x->shape[2];
  const int64_t width = x->shape[3];
  const int64_t filters = w->shape[0];
  const DLTensor y = random_tensor(INTS(x->shape[0], filters, height, width));
  for (int64_t i = 0; i < count_of(&y); ++i) {
    const int64_t filter = i / (height * width) % filters;
    const int64_t image = i / (height * width) / filters;
    float sum = *at(b, filter) + (residual ? *at(residual, i) : 0);
    for (int64_t tap = 0; tap < channels * 9; ++tap) {
      const int64_t row = i / width % height + tap / 3 % 3 - 1;
      const int64_t column = i % width + tap % 3 - 1;
      if (row < 0 || row >= height || column < 0 || column >= width) continue;
      sum += *at(x, ((image * channels + tap / 9) * height + row) * width + column) *
             *at(w, filter * channels * 9 + tap);
    }
    *at(&y, i) = sum > 0 ? sum : 0;
  }
  return y;
}

int main(void) {
  OK(ranvier_set_algorithm("direct"));  // Small integers then stay exact.
  test_functions();
  test_graphs();
  test_errors();
  while (op_count > 0) ranvier_op_destroy(ops[--op_count]);
  return 0;
}
