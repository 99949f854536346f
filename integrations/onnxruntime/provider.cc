#include "provider.h"

#include <algorithm>
#include <charconv>

#include "partition.h"
#include "ranvier/settings.h"
#include "subgraph.h"

namespace ranvier::onnx {
namespace {

constexpr int max_threads = 4096;

std::string option(Ort::ConstSessionOptions options, const std::string& name,
                   const std::string& fallback) {
  return options.GetConfigEntryOrDefault(("ep.ranvierexecutionprovider." + name).c_str(), fallback);
}

/// Whether an option that has two values is not the first.
bool is_switched(Ort::ConstSessionOptions options, const std::string& name, const std::string& off,
                 const std::string& on) {
  const std::string value = option(options, name, off);
  if (value != off && value != on)
    throw Error(text("the option ", name, " is '", value, "', but must be ", off, " or ", on));
  return value == on;
}

int threads_option(Ort::ConstSessionOptions options) {
  const std::string value = option(options, "threads", "0");
  const char* const end = value.data() + value.size();
  int count = -1;
  if (std::from_chars(value.data(), end, count).ptr != end || count < 0 || count > max_threads)
    throw Error(text("the option threads is '", value, "', but must be from 0 to ", max_threads));
  return count;
}

/// Subgraphs often share a name, so this adds the nodes that hold them.
std::string path_of(Ort::ConstGraph graph) {
  const Ort::ConstNode parent = graph.GetParentNode();
  if (parent == nullptr) return {};
  const auto outputs = graph.GetOutputs();
  return text(parent.GetName(), '/', parent.GetId(), '/', graph.GetName(), '/',
              outputs.empty() ? "" : outputs[0].GetName());
}

/// The runtime copies the subgraphs of a function such as SequenceMap when it inlines that, and
/// cannot copy a partition.
bool stays_in_place(Ort::ConstGraph graph) {
  const Ort::ConstNode parent = graph.GetParentNode();
  return parent == nullptr || parent.GetOperatorType() != "SequenceMap";
}

/// The session's threads, during one run.
class SessionPool final : public ThreadPool {
 public:
  SessionPool(Ort::KernelContext context, int threads) : context_(context), threads_(threads) {}

  int size() const override { return threads_; }

  void run(int count, Task task, void* context) override {
    std::pair job(task, context);
    const auto run_one = [](void* data, std::size_t index) {
      const auto& [body, argument] = *static_cast<decltype(job)*>(data);
      body(argument, static_cast<int>(index));
    };
    context_.ParallelFor(run_one, static_cast<std::size_t>(count), 0, &job);
  }

 private:
  Ort::KernelContext context_;
  int threads_;
};

}  // namespace

/// The node that stands for a partition.
class Provider::Kernel : public OrtNodeComputeInfo {
 public:
  Kernel(Provider& provider, Subgraph subgraph, std::vector<std::size_t> inputs, std::size_t number)
      : OrtNodeComputeInfo{},
        provider_(provider),
        subgraph_(std::move(subgraph)),
        inputs_(std::move(inputs)),
        number_(number) {
    ort_version_supported = api_version;
    CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = self;
      return nullptr;
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
      return status_of([&] { static_cast<Kernel*>(self)->run(Ort::KernelContext(context)); });
    };
  }

 private:
  void run(Ort::KernelContext context) const {
    std::vector<Foreign> inputs;
    inputs.reserve(inputs_.size());
    for (const std::size_t position : inputs_)
      inputs.push_back(read_tensor(context.GetInput(position)));
    const auto allocate = [&](std::size_t position, const Dims& shape) {
      return context.GetOutput(position, shape.data(), shape.size()).GetTensorMutableRawData();
    };
    SessionPool pool(context, provider_.threads_);
    std::vector<NodeProfile> profile;
    subgraph_.run(inputs, allocate, pool, provider_.profiles_ ? &profile : nullptr);
    if (provider_.profiles_) provider_.report_.set_profile(number_, std::move(profile));
  }

  Provider& provider_;
  Subgraph subgraph_;
  std::vector<std::size_t> inputs_;  // The positions of those that the subgraph has no copy of.
  std::size_t number_;
};

Provider::Provider(Ort::ConstSessionOptions options, const OrtLogger* logger)
    : OrtEp{},
      logger_(logger),
      threads_(threads_option(options)),
      takes_all_(is_switched(options, "partitions", "worthwhile", "all")),
      profiles_(is_switched(options, "profile", "0", "1")),
      precision_(is_switched(options, "precision", "full", "bfloat16") ? Precision::bfloat16
                                                                       : Precision::full),
      report_(option(options, "report", "")) {
  // A bad environment variable must fail here, or it would pass for a reason to decline nodes.
  isa();
  ort_version_supported = api_version;
  GetName = [](const OrtEp*) noexcept { return provider_name; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return status_of([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, std::size_t count,
               OrtNodeComputeInfo** results, OrtNode**) noexcept {
    return status_of([&] {
      std::vector<std::unique_ptr<Kernel>> kernels(count);
      for (std::size_t i = 0; i < count; ++i)
        kernels[i] = static_cast<Provider*>(self)->compile(Ort::ConstGraph(graphs[i]),
                                                           Ort::ConstNode(fused[i]));
      for (std::size_t i = 0; i < count; ++i) results[i] = kernels[i].release();
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** kernels, std::size_t count) noexcept {
    for (OrtNodeComputeInfo* kernel : std::span(kernels, count))
      delete static_cast<Kernel*>(kernel);
  };
}

void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims) {
  if (!stays_in_place(graph)) return;
  const Model model = read_model(graph);
  const std::string path = path_of(graph);
  const auto [groups, reasons] = partition(model, takes_all_     ? Appetite::all
                                                  : path.empty() ? Appetite::worthwhile_or_whole
                                                                 : Appetite::worthwhile);
  std::vector<Report::Left> left;
  for (std::size_t i = 0; i < reasons.size(); ++i) {
    const Node& node = model.nodes[i];
    if (reasons[i].empty() || node.provider == provider_name) continue;
    left.push_back({node.name, node.op, reasons[i]});
    ORT_CXX_LOGF(logger_, ORT_LOGGING_LEVEL_INFO, "Ranvier leaves the %s node '%s': %s",
                 node.op.c_str(), node.name.c_str(), reasons[i].c_str());
  }
  report_.set_left(path, std::move(left));

  const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
  const OrtNodeFusionOptions options{.ort_version_supported = api_version,
                                     .drop_constant_initializers = true};
  for (const std::vector<int>& group : groups) {
    std::vector<const OrtNode*> members;
    members.reserve(group.size());
    for (const int node : group) members.push_back(nodes[node]);
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, members.data(),
                                                                        members.size(), &options));
  }
}

std::unique_ptr<Provider::Kernel> Provider::compile(Ort::ConstGraph graph, Ort::ConstNode fused) {
  Model model = read_model(graph);
  for (Node& node : model.nodes) node.provider.clear();
  std::vector<int> inputs;
  std::vector<std::size_t> positions;
  const std::vector<Ort::ConstValueInfo> given = fused.GetInputs();
  for (std::size_t position = 0; position < given.size(); ++position) {
    const int edge = model.edges_by_name.at(given[position].GetName());
    if (model.edges[edge].constant) continue;
    inputs.push_back(edge);
    positions.push_back(position);
  }
  std::vector<int> outputs;
  for (const Ort::ConstValueInfo& output : fused.GetOutputs())
    outputs.push_back(model.edges_by_name.at(output.GetName()));
  return std::make_unique<Kernel>(
      *this, Subgraph(model, std::move(inputs), std::move(outputs), precision_),
      std::move(positions), report_.add_partition(fused.GetName(), model.nodes.size()));
}

}  // namespace ranvier::onnx
