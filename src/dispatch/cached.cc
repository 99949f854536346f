#include "dispatch/cached.h"

#include <algorithm>
#include <utility>

#include "dispatch/key.h"
#include "runtime/cache.h"

namespace ranvier::dispatch {

std::shared_ptr<const Program> cached_program(Operator op, const Options& options,
                                              List<ConstView> inputs, List<View> outputs,
                                              bool constant_weights) {
  const Preferences preferences;
  const auto& [isa, backend, algorithm, tuning] = preferences;
  const auto first = std::ranges::find_if(inputs, &TensorDesc::present, &ConstView::desc);
  const Device device = first == inputs.end() ? Device() : first->device;
  Key key;
  key.add(isa, backend, algorithm, tuning, op, options, inputs, outputs, constant_weights,
          device.kind, device.index);
  if (key.whole()) {
    if (auto found = runtime::plan_cache().find(key.bytes())) {
      return std::static_pointer_cast<const Program>(std::move(found));
    }
  }

  Problem problem{
      .op = op, .options = options, .constant_weights = constant_weights, .device = device};
  problem.inputs.reserve(inputs.size());
  for (const ConstView& input : inputs) problem.inputs.push_back(input.desc);
  for (const View& output : outputs) problem.outputs.push_back(output.desc);
  auto program = std::make_shared<const Program>(std::move(problem), "", preferences);
  if (key.whole()) {
    runtime::plan_cache().insert(key.bytes(), program, program->bytes(), cache_bytes());
  }
  return program;
}

}  // namespace ranvier::dispatch
