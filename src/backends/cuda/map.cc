#include "backends/cuda/map.h"

#include "backends/cuda/launches.h"
#include "core/layout.h"
#include "core/steps.h"
#include "ops/checks.h"

namespace ranvier::backends::cuda {

Map::Map(const Operand& first, float scale, DataType rounding)
    : lines_{{{.action = Action::load, .rounding = rounding, .scale = scale}, first}} {}

Map& Map::then(Action action, const Operand& operand, DataType rounding) {
  if (operand.present()) lines_.push_back({{.action = action, .rounding = rounding}, operand});
  return *this;
}

Map& Map::add(const Operand& operand, float scale, float keep) {
  if (operand.present())
    lines_.push_back({{.action = Action::add, .scale = scale, .keep = keep}, operand});
  return *this;
}

Map& Map::then(Action action) {
  lines_.push_back({{.action = action}, {}});
  return *this;
}

Map& Map::activate(const ActivationFn& function) {
  lines_.push_back({{.action = Action::activate, .activation = function}, {}});
  return *this;
}

Map& Map::apply_steps(const Pipeline& pipeline, const std::optional<Dims>& dims) {
  const Operand output = pipeline.output();
  const auto arranged = [&](const Operand& operand) {
    if (!dims) return operand;
    return operand.seen_as(output.shape(), operand.strides_at_rank(output.desc.rank()))
        .select(*dims);
  };
  const Steps steps(pipeline.problem().options);
  steps.for_each(steps.first_operand(pipeline.problem().inputs), [&](const Step& step, int input) {
    switch (step.kind) {
      case StepKind::activation: activate(step.activation); break;
      case StepKind::add: add(arranged(pipeline.input(input))); break;
      case StepKind::mul: mul(arranged(pipeline.input(input))); break;
      case StepKind::accumulate: add(arranged(output), step.scale); break;
      case StepKind::quantize:
      case StepKind::dequantize: break;  // The dispatcher refuses them on a GPU.
    }
  });
  return *this;
}

void Map::store(Pipeline& pipeline, const Operand& output) {
  if (output.desc.element_count() == 0) return;
  // A program that one launch cannot hold goes on from a temporary.
  std::vector<Line> launch;
  Operand carried;
  int operands = 0;
  for (const Line& line : lines_) {
    const bool full = std::ssize(launch) + 1 == MapArguments::max_instructions ||
                      (line.operand.present() && operands + 1 == MapArguments::max_operands);
    if (full) {
      if (!carried.present())
        carried = pipeline.temporary(dense_of(DataType::float32, output.desc));
      launch.push_back({{.action = Action::store}, carried});
      add_launch(pipeline, launch);
      launch = Map(carried).lines_;
      operands = 1;
    }
    launch.push_back(line);
    operands += line.operand.present() ? 1 : 0;
  }
  launch.push_back({{.action = Action::store}, output});
  add_launch(pipeline, launch);
}

Operand Map::store(Pipeline& pipeline, const TensorDesc& desc) {
  const Operand output = pipeline.temporary(desc);
  store(pipeline, output);
  return output;
}

void Map::add_launch(Pipeline& pipeline, const std::vector<Line>& lines) {
  const TensorDesc& output = lines.back().operand.desc;
  const Dims order = storage_order(output);
  MapArguments arguments{.count = output.element_count()};
  arguments.turns = choose_map_turns(arguments.count, pipeline.gpu());
  arguments.narrow = std::ranges::all_of(lines, [](const Line& line) {
    return line.instruction.action != Action::store || size_of(line.operand.type()) <= 2;
  });
  InlineVector<Place, MapArguments::max_operands> places;
  for (const auto& [instruction, operand] : lines) {
    Instruction& placed = arguments.instructions[arguments.instruction_count++] = instruction;
    if (!operand.present()) continue;
    placed.operand = static_cast<std::int8_t>(places.size());
    arguments.operands[places.size()] = {
        .type = operand.type(),
        .at = {output.shape(), operand.strides_at_rank(output.rank()), order, arguments.pack()}};
    places.push_back(operand.place);
  }
  pipeline.add_kernel(arguments, [places](MapArguments& copy, const Frame& frame) {
    for (int i = 0; i < places.size(); ++i) copy.operands[i].point_at(frame[places[i]]);
  });
}

Operand zeros(Pipeline& pipeline, const TensorDesc& desc) {
  const Operand result = pipeline.temporary(desc);
  if (desc.element_count() == 0) return result;
  pipeline.add([place = result.place, bytes = desc.byte_count()](const Frame& frame) {
    check(cudaMemsetAsync(frame[place], 0, bytes, frame.stream()), "clearing scratch memory");
  });
  return result;
}

TensorDesc dense_of(DataType type, const TensorDesc& desc) {
  return {type, desc.shape(), ops::dense_like(desc).strides()};
}

}  // namespace ranvier::backends::cuda
