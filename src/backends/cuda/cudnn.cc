#include "backends/cuda/cudnn.h"

#include <cudnn.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>

#include "backends/cuda/kernels/addressing.h"

namespace ranvier::backends::cuda {
namespace {

void check_cudnn(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  fail_device("cuDNN failed: ", cudnnGetErrorString(status), ": ", detail.data());
}

/// A handle holds its stream, so only one thread may use it at a time.
struct CudnnHandle {
  cudnnHandle_t handle = nullptr;
  std::mutex mutex;

  CudnnHandle() { check_cudnn(cudnnCreate(&handle)); }
};

/// One of cuDNN's objects: a bag of attributes, which is then made final.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    check_cudnn(cudnnBackendCreateDescriptor(type, &made));
    object_.reset(made, cudnnBackendDestroyDescriptor);
  }

  cudnnBackendDescriptor_t get() const { return object_.get(); }

  template <class T>
  Descriptor& set_all(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                      const T& values) {
    check_cudnn(cudnnBackendSetAttribute(get(), name, type, std::ssize(values),
                                         static_cast<const void*>(values.data())));
    return *this;
  }
  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return set_all(name, type, std::span(&value, 1));
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Dims& values) {
    return set_all(name, CUDNN_TYPE_INT64, values);
  }
  Descriptor& set(cudnnBackendAttributeName_t name, float value) {
    return set(name, CUDNN_TYPE_FLOAT, value);
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& part) {
    parts_.push_back(part);
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, part.get());
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& parts) {
    parts_.insert(parts_.end(), parts.begin(), parts.end());
    return set_all(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, objects_of(parts));
  }

  /// Fills `values`, and returns how many there are.
  template <class T>
  Index read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
             std::span<T> values) const {
    Index count = 0;
    check_cudnn(cudnnBackendGetAttribute(get(), name, type, std::ssize(values), &count,
                                         static_cast<void*>(values.data())));
    return std::min(count, std::ssize(values));
  }
  /// At most `most` descriptors of this type.
  std::vector<Descriptor> read(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                               int most) const {
    std::vector<Descriptor> result;
    result.reserve(most);
    for (int i = 0; i < most; ++i) result.emplace_back(type);
    std::vector objects = objects_of(result);
    result.erase(result.begin() + read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::span(objects)),
                 result.end());
    return result;
  }

  Descriptor& finalize() {
    check_cudnn(cudnnBackendFinalize(get()));
    return *this;
  }
  /// False where cuDNN does not support it.
  bool try_finalize() const { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }

 private:
  static std::vector<cudnnBackendDescriptor_t> objects_of(const std::vector<Descriptor>& some) {
    std::vector<cudnnBackendDescriptor_t> objects(some.size());
    std::ranges::transform(some, objects.begin(), &Descriptor::get);
    return objects;
  }

  std::vector<Descriptor> parts_;
  std::shared_ptr<std::remove_pointer_t<cudnnBackendDescriptor_t>> object_;
};

cudnnDataType_t cudnn_type(DataType type) {
  if (type == DataType::float32) return CUDNN_DATA_FLOAT;
  return type == DataType::float16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

/// The operations of a `Convolution`, and where their tensors will be.
class OperationGraph {
 public:
  explicit OperationGraph(const Convolution& convolution) : output_(convolution.output) {
    const Fusion& fusion = convolution.fusion;
    steps_left_ = (fusion.residual.present() ? 1 : 0) + (convolution.bias.present() ? 1 : 0) +
                  (fusion.relu ? 1 : 0);
    Descriptor value = convolve(convolution);
    if (fusion.residual.present())
      value = step(CUDNN_POINTWISE_ADD, value, {fusion.residual.place, output_.desc}, fusion.scale);
    if (convolution.bias.present()) value = step(CUDNN_POINTWISE_ADD, value, convolution.bias);
    if (fusion.relu) step(CUDNN_POINTWISE_RELU_FWD, value);
  }

  std::vector<Descriptor> operations;
  /// A tensor's number is its index here.
  std::vector<Place> places;

 private:
  Descriptor tensor(const Operand& operand) {
    places.push_back(operand.place);
    return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type(operand.type()))
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, operand.shape())
        .set(CUDNN_ATTR_TENSOR_STRIDES, operand.desc.strides())
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Dims{std::ssize(places) - 1})
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Dims{vector_bytes})
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN,
             operand.place.among == Place::Among::nothing)
        .finalize();
  }

  /// The output, or before the last operation a value in float32 that is never stored.
  Descriptor result() {
    if (steps_left_-- == 0) return tensor(output_);
    return tensor({{}, {DataType::float32, output_.shape(), output_.desc.strides()}});
  }

  Descriptor convolve(const Convolution& given) {
    const Descriptor window =
        Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
            .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
            .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
                 CUDNN_CROSS_CORRELATION)
            .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Dims{given.stride.size()})
            .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, given.padding)
            .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, given.padding)
            .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, given.stride)
            .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, given.dilation)
            .finalize();
    const Descriptor sums = result();
    if (given.transposed) {
      operations.push_back(
          Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
              .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, window)
              .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, tensor(given.input))
              .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, tensor(given.weights))
              .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, sums)
              .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, 1.0F)
              .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, 0.0F)
              .finalize());
    } else {
      operations.push_back(
          Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
              .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window)
              .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, tensor(given.input))
              .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, tensor(given.weights))
              .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, sums)
              .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1.0F)
              .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0.0F)
              .finalize());
    }
    return sums;
  }

  Descriptor step(cudnnPointwiseMode_t mode, const Descriptor& value, const Operand& other = {},
                  float scale = 1) {
    const Descriptor after = result();
    Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation
        .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
             Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                 .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
                 .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                 .finalize())
        .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, value)
        .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, after);
    if (other.present()) {
      operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, tensor(other))
          .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, scale);
    }
    operations.push_back(operation.finalize());
    return after;
  }

  Operand output_;
  int steps_left_;
};

bool keeps_contracts(const Descriptor& configuration, const Convolution& convolution) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t filled = engine.get();
  configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                     std::span(&filled, 1));
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(
      engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, std::span(notes)));
  std::vector<cudnnBackendBehaviorNote_t> habits(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  habits.resize(
      engine.read(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, std::span(habits)));
  const auto has = [&](cudnnBackendNumericalNote_t note) {
    return std::ranges::count(notes, note) > 0;
  };

  const bool rounds_operands =
      convolution.input.type() == DataType::float32 && has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  // The two transforms would spread a NaN or an outlier to outputs that do not depend on it.
  return !has(CUDNN_NUMERICAL_NOTE_FFT) && !has(CUDNN_NUMERICAL_NOTE_WINOGRAD) &&
         !has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) &&
         !has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) &&
         !has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) &&
         (!rounds_operands || convolution.precision != Precision::full) &&
         (!convolution.fusion.relu || has(CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP)) &&
         // That takes about a second for each new size.
         std::ranges::count(habits, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

/// The plan of the first engine that cuDNN recommends and we can use.
std::optional<Descriptor> choose_engine(cudnnHandle_t handle, const OperationGraph& operations,
                                        const Convolution& convolution) {
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations.operations)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
  if (!graph.try_finalize()) return std::nullopt;
  // A fusion is worth having only on a fast engine.
  const bool is_fused = operations.operations.size() > 1;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    if (is_fused && mode == CUDNN_HEUR_MODE_FALLBACK) break;
    Descriptor advice(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    advice.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!advice.try_finalize()) continue;
    constexpr int most_engines = 64;
    for (const Descriptor& configuration : advice.read(
             CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, most_engines)) {
      if (!keeps_contracts(configuration, convolution)) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
          .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
      if (plan.try_finalize()) return plan;
    }
  }
  return std::nullopt;
}

}  // namespace

bool Convolution::add_to(Pipeline& pipeline) const {
  auto& shared = handle_for<CudnnHandle>(pipeline.problem().device);
  const OperationGraph graph(*this);
  const std::scoped_lock planning(shared.mutex);
  // The stream of the last run may be gone.
  check_cudnn(cudnnSetStream(shared.handle, nullptr));
  const std::optional<Descriptor> plan = choose_engine(shared.handle, graph, *this);
  if (!plan) return false;
  Index workspace_bytes = 0;
  plan->read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64,
             std::span(&workspace_bytes, 1));

  constexpr Index plan_bytes = 64 << 10;  // A guess: cuDNN does not say.
  pipeline.add(
      [&shared, plan = *plan, places = graph.places,
       workspace = pipeline.scratch(workspace_bytes)](const Frame& frame) {
        Dims numbers;
        InlineVector<void*, max_rank> pointers;
        for (Index number = 0; number < std::ssize(places); ++number) {
          if (places[number].among == Place::Among::nothing) continue;
          numbers.push_back(number);
          pointers.push_back(frame[places[number]]);
        }
        Descriptor tensors(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
        tensors.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, numbers)
            .set_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers)
            .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, frame[workspace])
            .finalize();
        const std::scoped_lock running(shared.mutex);
        check_cudnn(cudnnSetStream(shared.handle, frame.stream()));
        check_cudnn(cudnnBackendExecute(shared.handle, plan.get(), tensors.get()));
      },
      plan_bytes);
  return true;
}

}  // namespace ranvier::backends::cuda
