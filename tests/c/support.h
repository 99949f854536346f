#pragma once

#include <ranvier.h>

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define OK(call) CHECK((call) == RANVIER_OK)
/// The call fails with this status, and its message has this text.
#define FAILS(call, status, text) CHECK(failed_with(call, status, text))

// Each of these stands for two arguments: a list and its length.
#define LIST(type, ...) (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define TENSORS(...) LIST(const DLTensor*, __VA_ARGS__)
#define INTS(...) LIST(int64_t, __VA_ARGS__)
#define VALUES(...) LIST(ranvier_value, __VA_ARGS__)

void check(int passed, const char* text, const char* file, int line);
int failed_with(ranvier_status status, ranvier_status expected, const char* text);

// Tensors and operators last until the program ends.

/// Row-major float32, of small random integers, so that sums of their products are exact.
DLTensor random_tensor(const int64_t* shape, size_t rank);
ranvier_op* op_named(const char* name);

int64_t count_of(const DLTensor* tensor);
/// The element with this row-major position, whatever the strides.
float* at(const DLTensor* tensor, int64_t position);
int equal(const DLTensor* a, const DLTensor* b);

/// relu(conv2d(x, w, b) + residual) with a padding of 1, in plain loops. `residual` may be null.
DLTensor plain_convolution(const DLTensor* x, const DLTensor* w, const DLTensor* b,
                           const DLTensor* residual);

void test_functions(void);
void test_graphs(void);
void test_errors(void);
