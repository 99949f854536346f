#include "backends/acl/method.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "backends/acl/free_list.h"
#include "backends/acl/locks.h"
#include "backends/acl/scheduler.h"
#include "core/steps.h"
#include "loops/copy.h"
#include "runtime/float_mode.h"
#include "runtime/scratch.h"

namespace ranvier::backends::acl {
namespace {

using loops::Box;

/// Our own passes over a box are cut into tasks of this many floats.
constexpr Index task_floats = 8192;
/// Past this a piece is not worth staging.
constexpr Index max_staged_floats = 16 * box_floats;
/// The packed form is only a stamp, so every plan of this back end can share it.
constexpr std::uint64_t stamp_form = ~std::uint64_t{0};

Layout dense(const Dims& extent) {
  return Layout::dense(DataType::float32, extent, extent.size() - 1);
}

Dims moved(Dims origin, const Dims& by) {
  for (int dim = 0; dim < origin.size(); ++dim) origin[dim] += by[dim];
  return origin;
}

/// Calls `body` on the team with parts of `extent`, each of which is one run of a dense box.
void for_each_part(const runtime::Team& team, const Dims& extent,
                   FunctionRef<void(const Box&)> body) {
  const loops::Grid parts(extent, loops::trailing_block(extent, task_floats));
  team.for_each(parts.count(), [&](Index task, runtime::Worker&) { body(parts.box(task)); });
}

bool reads_in_place(const Outline& outline, const Layout& layout, const Dims& extent) {
  if (layout.type != DataType::float32) return false;
  if (outline.images) return is_dense(layout, extent);
  const auto info = tensor_info(layout, extent, 1);
  return info && info->num_dimensions() <= 2;
}

void describe(const Outline& outline, const Piece& piece, Ports& ports) {
  const auto set = [&](Port& port, const Dims& extent, const Layout* layout) {
    const bool in_place = layout != nullptr && reads_in_place(outline, *layout, extent);
    // NOLINTNEXTLINE(*-unchecked-optional-access): both kinds of box have a description.
    port.description = *tensor_info(in_place ? *layout : dense(extent), extent,
                                    outline.images ? extent.size() : 1);
    if (outline.images) port.description.set_data_layout(arm::DataLayout::NHWC);
  };
  set(ports.input, piece.input.extent, &outline.input);
  set(ports.output, piece.output, nullptr);
  if (outline.second.type == DataType::none) return;
  set(ports.second, piece.second.extent, outline.keeps_second ? nullptr : &outline.second);
  ports.second.description.set_are_values_constant(outline.keeps_second);
}

/// What is left for our own epilogue.
loops::Finisher make_finisher(const Problem& problem, Isa isa, const Outline& outline) {
  loops::Finisher::Frame frame = outline.frame;
  frame.kernel_finishes = false;
  if (!outline.applies_steps) return {problem, isa, frame};
  Problem plain = problem;
  plain.options = ElementwiseOptions{};
  return {plain, isa, frame};
}

class Boxed final : public ops::Computation {
 public:
  Boxed(const Problem& problem, const runtime::Cpu& cpu, std::unique_ptr<const Method> method)
      : method_(std::move(method)),
        outline_(method_->outline()),
        isa_(cpu.isa),
        finisher_(make_finisher(problem, isa_, outline_)),
        holds_raw_weights_(outline_.keeps_second && !problem.constant_weights) {
    // Boxes are cut evenly, so their sizes wander. Rounding up gives every large problem one size.
    const Index least = outline_.boxes.count() > 1 ? box_floats : 0;
    const Index outputs = std::max(product(outline_.boxes.largest()), least);
    runtime::ScratchLayout scratch;
    input_ = scratch.reserve<float>(std::max(outline_.input_floats, least));
    second_ = scratch.reserve<float>(outline_.keeps_second ? 0 : outline_.second_floats);
    values_ = scratch.reserve<float>(outputs);
    sums_ = scratch.reserve<double>(outline_.slices > 1 ? outputs : 0);
    workspace_ = scratch.reserve<float>(outline_.workspace_floats);
    const auto elements = static_cast<double>(problem.outputs[0].element_count());
    needs_ = {.cycles = outline_.cycles + finisher_.cycles(elements) +
                        elements * static_cast<double>(outline_.slices),
              .worker_bytes = scratch.bytes(),
              .packed_bytes = outline_.keeps_second ? Index{sizeof(std::uint64_t)} : 0,
              .packed_form = stamp_form,
              .heap_bytes = finisher_.heap_bytes() + 2 * Index{sizeof(Outline)}};
  }
  ~Boxed() override { forget_plan(stamp_); }

  /// ACL's own form of the weights is tied to the operator that derived it. So ours is a new stamp,
  /// by which a run knows the operators that were prepared from these very weights.
  void pack(const std::byte* /*weights*/, std::byte* packed,
            const runtime::Team& /*team*/) const override {
    const std::uint64_t stamp = new_stamp();
    std::memcpy(packed, &stamp, sizeof(stamp));
  }

  void run(const ops::Call& call) const override {
    Purpose purpose{.plan = stamp_};
    if (outline_.keeps_second) std::memcpy(&purpose.weights, call.packed, sizeof(purpose.weights));
    {
      const OnTeam on_team(&call.team);
      purpose.threads = scheduler_threads();
    }
    Run run{call, borrow(purpose)};
    // The boxes go one by one, in the first worker's memory, and the team shares each.
    call.team.for_each(1, [&](Index, runtime::Worker& worker) { run.scratch = worker.scratch; });
    for (Index box = 0; box < outline_.boxes.count(); ++box) compute(run, outline_.boxes.box(box));
    if (!holds_raw_weights_) give_back(purpose, std::move(run.functions));
  }

 private:
  struct Run {
    const ops::Call& call;
    Functions functions;
    std::byte* scratch = nullptr;
  };

  void compute(Run& run, const Box& box) const {
    const ops::Call& call = run.call;
    const bool direct =
        outline_.slices == 1 && !finisher_.buffered() && is_dense(finisher_.output(), box.extent);
    float* const values = finisher_.target(call, box.origin, values_.in(run.scratch)).values;
    float* const result = direct ? values : values_.in(run.scratch);
    const Layout layout = dense(box.extent);
    for (Index slice = 0; slice < outline_.slices; ++slice) {
      compute(run, method_->piece(box, slice), result);
      if (outline_.slices > 1) add_slice(run, box.extent, slice);
    }
    if (direct && finisher_.passes() == 0) return;
    for_each_part(call.team, box.extent, [&](const Box& part) {
      const Box whole{moved(box.origin, part.origin), part.extent};
      float* const first = result + layout.offset(part.origin);
      if (result == values) {
        finisher_.finish(call, whole, first, layout);
      } else {
        finisher_.finish(call, whole, {first, layout},
                         values + finisher_.output().offset(part.origin), finisher_.output());
      }
    });
  }

  /// Adds the latest values to the sums, and after the last slice replaces them with the sums.
  void add_slice(const Run& run, const Dims& extent, Index slice) const {
    for_each_part(run.call.team, {product(extent)}, [&](const Box& part) {
      float* const values = values_.in(run.scratch) + part.origin[0];
      double* const sums = sums_.in(run.scratch) + part.origin[0];
      const Index count = part.extent[0];
      if (slice == 0) {
        std::copy_n(values, count, sums);
      } else if (slice + 1 < outline_.slices) {
        for (Index i = 0; i < count; ++i) sums[i] += values[i];
      } else {
        for (Index i = 0; i < count; ++i) values[i] = static_cast<float>(sums[i] + values[i]);
      }
    });
  }

  void compute(Run& run, const Piece& piece, float* output) const {
    Layout layout;
    const float* const input =
        stage(run, 0, outline_.input, piece.input, input_.in(run.scratch), layout);
    method_->compute(piece, {{input, layout}, output}, [&](const Piece& chosen) {
      const bool has_second = outline_.second.type != DataType::none && !outline_.keeps_second;
      Layout unused;
      const float* const second = has_second ? stage(run, 1, outline_.second, chosen.second,
                                                     second_.in(run.scratch), unused)
                                             : nullptr;
      const auto [entry, is_new] = run.functions.try_emplace(key_of(chosen));
      Function& function = entry->second;
      function.ports.input.point_at(input);
      function.ports.output.point_at(output);
      if (has_second) function.ports.second.point_at(second);
      const OnTeam on_team(&run.call.team);
      if (is_new) set_up(run, chosen, function);
      function.run(workspace(run));
    });
  }

  /// A box of an input where ACL can read it: in place, or else copied to `buffer`.
  const float* stage(const Run& run, int input, const Layout& layout, const Box& box, float* buffer,
                     Layout& staged) const {
    if (reads_in_place(outline_, layout, box.extent)) {
      staged = layout;
      return run.call.input<float>(input) + layout.offset(box.origin);
    }
    staged = dense(box.extent);
    for_each_part(run.call.team, box.extent, [&](const Box& part) {
      loops::copy(isa_, part.extent,
                  {run.call.input(input), layout, moved(box.origin, part.origin)},
                  {buffer, staged, part.origin});
    });
    return buffer;
  }

  std::vector<Index> key_of(const Piece& piece) const {
    std::vector<Index> key;
    const auto add = [&](const Dims& dims) { key.insert(key.end(), dims.begin(), dims.end()); };
    add(piece.input.extent);
    add(piece.output);
    add(piece.parameters);
    if (outline_.keeps_second) add(piece.second.origin);
    return key;
  }

  void set_up(const Run& run, const Piece& piece, Function& function) const {
    const runtime::BorrowedMode standard(FE_DFL_MODE);  // The function outlives this caller.
    describe(outline_, piece, function.ports);
    TensorDesc weights(DataType::float32, piece.second.extent);
    {
      const std::scoped_lock lock(locks().configuring);
      const arm::WeightFormat format = method_->weight_format(piece, function.ports);
      if (arm::is_fixed_format(format)) {
        weights = fixed_format_desc(format, weights.type(), weights.shape(), outline_.filter_dim,
                                    outline_.depth_dim);
        set_fixed_format(function.ports.second.description, weights, outline_.filter_dim);
      }
      function.adopt(method_->configure(piece, function.ports, format),
                     outline_.workspace_floats * Index{sizeof(float)});
    }
    if (!outline_.keeps_second) return;
    Tensor copy(weights);
    loops::copy(isa_, weights.shape(),
                {run.call.input(ops::weights_input), outline_.second, piece.second.origin},
                {copy.data(), Layout(weights)});
    if (weights.blocked()) loops::zero_block_padding(isa_, copy);
    function.prepare(std::move(copy), workspace(run));
  }

  std::byte* workspace(const Run& run) const { return run.scratch + workspace_.offset; }

  std::unique_ptr<const Method> method_;
  const Outline& outline_;
  Isa isa_;
  loops::Finisher finisher_;
  bool holds_raw_weights_;  // They may change, so its functions serve one run.
  std::uint64_t stamp_ = new_stamp();
  runtime::Slot<float> input_;
  runtime::Slot<float> second_;
  runtime::Slot<float> values_;
  runtime::Slot<double> sums_;
  runtime::Slot<float> workspace_;
};

bool validates(const Method& method) {
  const Outline& outline = method.outline();
  const runtime::Team alone(nullptr, 1, nullptr, 0);
  const OnTeam on_team(&alone);
  const std::scoped_lock lock(locks().configuring);
  // Pieces differ only at the edges.
  const auto accepts = [&](Index box, Index slice) {
    const Piece piece = method.piece(outline.boxes.box(box), slice);
    Ports ports;
    describe(outline, piece, ports);
    return static_cast<bool>(method.validate(piece, ports));
  };
  return accepts(0, 0) && accepts(outline.boxes.count() - 1, outline.slices - 1);
}

}  // namespace

ops::Offer offer_method(const Problem& problem, const runtime::Cpu& cpu,
                        std::unique_ptr<const Method> method) {
  if (Steps(problem.options).quantized()) return ops::refuse("it takes no quantized steps");
  const Outline& outline = method->outline();
  if (std::max({outline.input_floats, outline.second_floats, product(outline.boxes.largest())}) >
      max_staged_floats) {
    return ops::refuse("the smallest part that ACL could be given is too large");
  }
  if (!validates(*method)) return ops::refuse("ACL does not validate it");
  return ops::offer<Boxed>(problem, cpu, std::move(method));
}

bool has_nan(const Dims& extent, const loops::Source& input) {
  int found = 0;
  const loops::Destination same(const_cast<void*>(input.data), *input.layout);
  loops::for_each_plane(extent, input, same, [&](const kernels::Plane& plane) {
    for (Index row = 0; row < plane.rows; ++row) {
      const float* values = static_cast<const float*>(plane.source) + row * plane.source_row_stride;
      for (Index i = 0; i < plane.columns; ++i)
        found |= std::isnan(values[i * plane.source_column_stride]) ? 1 : 0;
    }
  });
  return found != 0;
}

}  // namespace ranvier::backends::acl
