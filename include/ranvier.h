#ifndef RANVIER_H
#define RANVIER_H

// Ranvier's C API, in C99. docs/c.md is its manual.
//
// An `op` describes an operator. From it, or from a model, you make a `function`, which takes
// DLPack tensors. A call that fails returns a status, has a message in `ranvier_last_error`, and
// writes to no tensor. A `destroy` takes null. In a list of tensors, null is an optional input
// that is left out.

// NOLINTBEGIN(modernize-*, readability-identifier-naming, cppcoreguidelines-macro-usage): this is
// C.
#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#include "ranvier/export.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum ranvier_status {
  RANVIER_OK = 0,
  RANVIER_BAD_VALUE = 1,     ///< A pointer, shape, size, layout or option is wrong.
  RANVIER_BAD_TYPE = 2,      ///< The type of a tensor or an option is wrong.
  RANVIER_DEVICE_ERROR = 3,  ///< CUDA is missing, or has reported a failure.
  RANVIER_OUT_OF_MEMORY = 4,
  RANVIER_OTHER_ERROR = 5  ///< Such as a thread that cannot start.
} ranvier_status;

/// Why this thread's last failed call failed. The next failure overwrites the text.
RANVIER_API const char* ranvier_last_error(void);

// ---- Operators

/// An operator with its options. Whatever is made from it keeps a copy.
typedef struct ranvier_op ranvier_op;

/// The names of the operators, such as "conv2d". Null past the last.
RANVIER_API const char* ranvier_operator_name(size_t index);

/// The options start with their defaults.
RANVIER_API ranvier_status ranvier_op_create(const char* name, ranvier_op** op);
RANVIER_API void ranvier_op_destroy(ranvier_op* op);

/// The names of its inputs, in order, and of its options. Null past the last.
RANVIER_API const char* ranvier_op_input_name(const ranvier_op* op, size_t index);
RANVIER_API const char* ranvier_op_option_name(const ranvier_op* op, size_t index);

// `option` is a name, or a path to a part: "stride", "activation.alpha", "epilogue.0.scale".
// A truth value is the integer 0 or 1. Values are checked against each other when they are used.

RANVIER_API ranvier_status ranvier_op_set_int(ranvier_op* op, const char* option, int64_t value);
RANVIER_API ranvier_status ranvier_op_set_ints(ranvier_op* op, const char* option,
                                               const int64_t* values, size_t count);
RANVIER_API ranvier_status ranvier_op_set_float(ranvier_op* op, const char* option, double value);
RANVIER_API ranvier_status ranvier_op_set_floats(ranvier_op* op, const char* option,
                                                 const double* values, size_t count);
/// For a choice, such as the "activation" "relu" or the "padding" "same".
RANVIER_API ranvier_status ranvier_op_set_name(ranvier_op* op, const char* option,
                                               const char* value);
/// Appends to the epilogue "add", "mul", "accumulate", "quantize", "dequantize" or an activation.
/// Each "add" and "mul" takes one more input, after the operator's own.
RANVIER_API ranvier_status ranvier_op_add_step(ranvier_op* op, const char* step);

// ---- Threads and settings

/// A host's threads, for Ranvier to run on instead of its own.
typedef struct ranvier_pool ranvier_pool;

typedef void (*ranvier_task)(void* work, int index);
/// Calls `task(work, i)` once for each i below `count`, in any order on any threads, and returns
/// when all have returned.
typedef void (*ranvier_parallel_for)(void* context, int count, ranvier_task task, void* work);

/// `size` is how many tasks can run at once, or 0 if that is not known.
RANVIER_API ranvier_status ranvier_pool_create(int size, ranvier_parallel_for parallel_for,
                                               void* context, ranvier_pool** pool);
RANVIER_API void ranvier_pool_destroy(ranvier_pool* pool);

// These are process-wide. Each takes what its environment variable does.

/// The pool must outlive the calls that follow. Null restores Ranvier's own threads.
RANVIER_API ranvier_status ranvier_set_thread_pool(ranvier_pool* pool);
RANVIER_API ranvier_status ranvier_set_num_threads(int count);
RANVIER_API ranvier_status ranvier_set_max_isa(const char* name);
RANVIER_API ranvier_status ranvier_set_backend(const char* name);
RANVIER_API ranvier_status ranvier_set_algorithm(const char* name);
RANVIER_API ranvier_status ranvier_set_tuning(const char* name);
RANVIER_API ranvier_status ranvier_set_cache_bytes(size_t bytes);
RANVIER_API ranvier_status ranvier_set_verbose(int level);

RANVIER_API ranvier_status ranvier_get_num_threads(int* count);
/// The instruction set in use.
RANVIER_API ranvier_status ranvier_get_isa(const char** name);
RANVIER_API const char* ranvier_version(void);

// ---- Functions

/// Computes outputs from inputs. It never changes, and can run on many threads at once.
typedef struct ranvier_function ranvier_function;

/// Takes all of the operator's inputs, at any sizes, and reads the weights as they are then.
RANVIER_API ranvier_status ranvier_call_create(const ranvier_op* op, ranvier_function** function);

/// The same for these types, shapes and strides alone, whose tensors need no data. With no
/// `outputs`, they are dense. `candidate` names the way to compute it, or is null for the fastest.
RANVIER_API ranvier_status ranvier_plan_create(const ranvier_op* op, const DLTensor* const* inputs,
                                               size_t input_count, const DLTensor* const* outputs,
                                               size_t output_count, const char* candidate,
                                               ranvier_function** function);

/// Keeps a packed copy of `weights`: the inputs of a convolution or a product after its first, or a
/// recurrent network's parameters. It takes the remaining inputs, at any sizes.
RANVIER_API ranvier_status ranvier_layer_create(const ranvier_op* op,
                                                const DLTensor* const* weights, size_t weight_count,
                                                ranvier_function** function);

RANVIER_API void ranvier_function_destroy(ranvier_function* function);

/// What a run may be given beside its tensors. Null, or a zero in any field, is the default.
typedef struct ranvier_resources {
  void* scratch;  ///< Aligned to 64 bytes. With it, a run of known sizes allocates nothing.
  size_t scratch_bytes;
  ranvier_pool* pool;
  void* stream;               ///< The `cudaStream_t` for tensors on a GPU.
  const int64_t* parameters;  ///< For a graph's `ranvier_build_parameter`.
  size_t parameter_count;
} ranvier_resources;

/// Writes into your outputs, which may have any strides.
RANVIER_API ranvier_status ranvier_run(const ranvier_function* function,
                                       const DLTensor* const* inputs, size_t input_count,
                                       const DLTensor* const* outputs, size_t output_count,
                                       const ranvier_resources* resources);

/// The same into new tensors. Free each with its `deleter`, or hand it to a framework.
RANVIER_API ranvier_status ranvier_apply(const ranvier_function* function,
                                         const DLTensor* const* inputs, size_t input_count,
                                         DLManagedTensorVersioned** outputs, size_t output_count,
                                         const ranvier_resources* resources);

#define RANVIER_MAX_RANK 12

typedef struct ranvier_desc {
  DLDataType dtype;
  int32_t ndim;
  int64_t shape[RANVIER_MAX_RANK];
  int64_t strides[RANVIER_MAX_RANK];
} ranvier_desc;

/// What `ranvier_apply` would give. The inputs need no data. It fills as many `outputs` as there is
/// `room` for, and sets `count`, unless that is null, to how many there are.
RANVIER_API ranvier_status ranvier_describe_outputs(const ranvier_function* function,
                                                    const DLTensor* const* inputs,
                                                    size_t input_count, ranvier_desc* outputs,
                                                    size_t room, size_t* count,
                                                    const ranvier_resources* resources);

/// The scratch memory that this run would need. The tensors need no data, except to show a graph
/// that an output is an input.
RANVIER_API ranvier_status ranvier_scratch_bytes(const ranvier_function* function,
                                                 const DLTensor* const* inputs, size_t input_count,
                                                 const DLTensor* const* outputs,
                                                 size_t output_count, size_t* bytes,
                                                 const ranvier_resources* resources);

// ---- Graphs

/// A copy of some weights. Make it once, outside the model.
typedef struct ranvier_constant ranvier_constant;

RANVIER_API ranvier_status ranvier_constant_create(const DLTensor* values,
                                                   ranvier_constant** constant);
RANVIER_API void ranvier_constant_destroy(ranvier_constant* constant);

/// Records a model. Its functions return no status: after one fails the rest do nothing and give
/// zeros, and the run that called the model reports that first failure.
typedef struct ranvier_builder ranvier_builder;
/// A tensor within one call of a model. Zero is an input that is left out.
typedef uint32_t ranvier_value;

/// Describes a model for inputs of these sizes, and depends on nothing else but the parameters. It
/// is called for each new set of them, on the thread that runs the graph.
typedef void (*ranvier_model)(void* context, ranvier_builder* builder, const ranvier_value* inputs,
                              size_t input_count);

/// A whole model, fused, for the CPU. `context`, and all that the model uses, must outlive it.
RANVIER_API ranvier_status ranvier_graph_create(ranvier_model model, void* context,
                                                ranvier_function** function);

/// Makes `value` the model's next output.
RANVIER_API void ranvier_build_output(ranvier_builder* builder, ranvier_value value);
/// Refuses the inputs. The run returns RANVIER_BAD_VALUE with this message.
RANVIER_API void ranvier_build_fail(ranvier_builder* builder, const char* message);
/// What an error calls the operators that follow.
RANVIER_API void ranvier_build_label(ranvier_builder* builder, const char* text);

/// A value's type and shape. The graph chooses its layout, so the strides are zeros.
RANVIER_API ranvier_desc ranvier_build_describe(ranvier_builder* builder, ranvier_value value);
RANVIER_API int64_t ranvier_build_parameter(ranvier_builder* builder, size_t index);

RANVIER_API ranvier_value ranvier_build_constant(ranvier_builder* builder,
                                                 const ranvier_constant* constant);
/// A copy of values that were computed for these sizes.
RANVIER_API ranvier_value ranvier_build_table(ranvier_builder* builder, const DLTensor* values);
/// Tensors of rank 0: float32 and int64.
RANVIER_API ranvier_value ranvier_build_number(ranvier_builder* builder, float value);
RANVIER_API ranvier_value ranvier_build_integer(ranvier_builder* builder, int64_t value);
/// `count` int64 values: start, start + step, ...
RANVIER_API ranvier_value ranvier_build_arange(ranvier_builder* builder, int64_t start,
                                               int64_t count, int64_t step);

/// Any operator. This gives its first output.
RANVIER_API ranvier_value ranvier_build_call(ranvier_builder* builder, const ranvier_op* op,
                                             const ranvier_value* inputs, size_t input_count);
RANVIER_API void ranvier_build_call_all(ranvier_builder* builder, const ranvier_op* op,
                                        const ranvier_value* inputs, size_t input_count,
                                        ranvier_value* outputs, size_t output_count);

/// One size may be -1.
RANVIER_API ranvier_value ranvier_build_reshape(ranvier_builder* builder, ranvier_value value,
                                                const int64_t* shape, size_t rank);
RANVIER_API ranvier_value ranvier_build_permute(ranvier_builder* builder, ranvier_value value,
                                                const int64_t* order, size_t rank);
/// Broadcasts to `shape`.
RANVIER_API ranvier_value ranvier_build_expand(ranvier_builder* builder, ranvier_value value,
                                               const int64_t* shape, size_t rank);
/// `count` indices of `dim`: start, start + step, ...
RANVIER_API ranvier_value ranvier_build_slice(ranvier_builder* builder, ranvier_value value,
                                              int64_t dim, int64_t start, int64_t count,
                                              int64_t step);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*, readability-identifier-naming, cppcoreguidelines-macro-usage)

#endif  // RANVIER_H
