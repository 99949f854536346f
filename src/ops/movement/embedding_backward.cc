// The gradient of an embedding's table. Each row is the sum of the gradients that picked it, in
// their order, so one task owns it.

#include <algorithm>

#include "kernels/copy.h"
#include "loops/clear.h"
#include "loops/copy.h"
#include "ops/checks.h"
#include "ops/index_check.h"
#include "ops/movement/staged.h"
#include "ops/reference.h"
#include "runtime/scratch.h"

namespace ranvier::ops::embedding_backward {
namespace {

constexpr std::string_view gradient_names[] = {"grad_output", "input"};
constexpr std::string_view table_name[] = {"grad_weight"};
constexpr Index none = -1;

std::vector<TensorDesc> infer_table(const Problem& problem) {
  const auto [rows, padding_idx] = options_of<EmbeddingBackwardOptions>(problem);
  const TensorDesc& grad_output = problem.inputs[0];
  const TensorDesc& indices = problem.inputs[1];
  check_floating("grad_output", grad_output);
  check_type("input", indices, DataType::int64);
  if (grad_output.rank() != indices.rank() + 1 ||
      !std::equal(indices.shape().begin(), indices.shape().end(), grad_output.shape().begin())) {
    fail("grad_output has the shape ", grad_output.shape(), ", but must have the input's ",
         indices.shape(), " and one more dimension");
  }
  if (rows < 0) fail("num_weights is ", rows, ", but must not be negative");
  if (rows == 0 && indices.element_count() > 0) fail("num_weights is 0, but input is not empty");
  if (padding_idx < none || padding_idx >= rows)
    fail("padding_idx is ", padding_idx, ", but must be below ", rows, ", or -1 for none");
  return {{grad_output.type(), {rows, grad_output.size(-1)}}};
}

/// Links each row of the table to the gradients that picked it, and leaves their sums to `write`.
class LinkedRows : public Computation {
 public:
  LinkedRows(const Problem& problem, const runtime::Cpu& cpu)
      : grad_output_(problem.inputs[0]),
        table_(problem.outputs[0]),
        indices_(problem.inputs[1]),
        padding_idx_(options_of<EmbeddingBackwardOptions>(problem).padding_idx),
        check_(indices_, 0, table_.size(0), cpu) {
    runtime::ScratchLayout scratch;
    firsts_ = scratch.reserve<Index>(table_.size(0));
    picks_ = scratch.reserve<Pick>(indices_.element_count());
    needs_.shared_bytes = scratch.bytes();
    needs_.cycles =
        loops::traffic_cycles(static_cast<double>(table_.byte_count() + grad_output_.byte_count()));
  }

  void check_values(const Call& call) const final {
    check_.enforce("input", call.input(1), call.team);
  }

  void run(const Call& call) const final {
    const Links links = link(call);
    const Index tasks = std::min(table_.size(0), 4 * call.team.wanted_tasks());
    call.team.for_each(tasks, [&](Index task, runtime::Worker&) {
      write(call, links, loops::even_part(table_.size(0), tasks, task));
    });
  }

 protected:
  struct Pick {
    Index offset;  ///< Of its row in `grad_output`.
    Index next;
  };

  struct Links {
    const Index* firsts;  ///< For each row of the table.
    const Pick* picks;
  };

  const TensorDesc& grad_output_;
  const TensorDesc& table_;

 private:
  virtual void write(const Call& call, const Links& links, loops::Range rows) const = 0;

  Links link(const Call& call) const {
    Index* const firsts = firsts_.in(call.shared);
    Pick* const picks = picks_.in(call.shared);
    std::fill_n(firsts, table_.size(0), none);
    Index count = 0;
    for_each_index(indices_.shape(), [&](const Dims& position) {
      Index offset = 0;
      for (int dim = 0; dim < position.size(); ++dim)
        offset += grad_output_.offset(dim, position[dim]);
      picks[count++] = {offset, call.input<Index>(1)[indices_.offset(position)]};
    });
    // Backwards, since each goes to the front of its row's list. Until then `next` is that row.
    while (--count >= 0) picks[count].next = std::exchange(firsts[picks[count].next], count);
    if (padding_idx_ != none) firsts[padding_idx_] = none;
    return {firsts, picks};
  }

  const TensorDesc& indices_;
  Index padding_idx_;
  IndexCheck check_;
  runtime::Slot<Index> firsts_;
  runtime::Slot<Pick> picks_;
};

class TableReference final : public LinkedRows {
 public:
  using LinkedRows::LinkedRows;

 private:
  void write(const Call& call, const Links& links, loops::Range rows) const override {
    for (Index row = rows.first; row < rows.end(); ++row) {
      for (Index column = 0; column < table_.size(1); ++column) {
        const Index within = grad_output_.offset(grad_output_.rank() - 1, column);
        double sum = 0;
        for (Index pick = links.firsts[row]; pick != none; pick = links.picks[pick].next)
          sum +=
              load_element(call.input(0), grad_output_.type(), links.picks[pick].offset + within);
        store_element(call.output(), table_.type(), table_.offset({row, column}), sum);
      }
    }
  }
};

class RowSums final : public LinkedRows {
 public:
  RowSums(const Problem& problem, const runtime::Cpu& cpu)
      : LinkedRows(problem, cpu),
        isa_(cpu.isa),
        layout_(table_),
        widen_(kernels::copy_kernel(isa_, grad_output_.type(), DataType::float32)),
        narrow_(kernels::copy_kernel(isa_, DataType::float32, table_.type())),
        add_(kernels::combine_kernel(isa_, StepKind::add)) {}

 private:
  static constexpr Index most_columns = 1024;
  /// A common token's gradients are summed in chains of this many, which keeps the error small.
  static constexpr Index chain = 128;

  void write(const Call& call, const Links& links, loops::Range rows) const override {
    const Index columns = table_.size(1);
    for (Index row = rows.first; row < rows.end(); ++row) {
      const Index unpicked = row;
      while (row < rows.end() && links.firsts[row] == none) ++row;
      if (row > unpicked)
        loops::clear(isa_, {row - unpicked, columns}, {call.output(), layout_, {unpicked, 0}});
      for (Index first = 0; row < rows.end() && first < columns; first += most_columns)
        sum_row(call, links, row, {first, std::min(most_columns, columns - first)});
    }
  }

  void sum_row(const Call& call, const Links& links, Index row, loops::Range columns) const {
    const auto line = [&](const void* from, Index from_stride, void* to, Index to_stride) {
      return kernels::Plane{1, columns.count, from, 0, from_stride, to, 0, to_stride};
    };
    const Index stride = grad_output_.stride(grad_output_.rank() - 1);
    const bool in_place = grad_output_.type() == DataType::float32 && stride == 1;
    alignas(memory_alignment) float total[most_columns];
    alignas(memory_alignment) float part[most_columns];
    alignas(memory_alignment) float term[most_columns];
    for (Index pick = links.firsts[row], taken = 0; pick != none; ++taken) {
      const auto [offset, next] = links.picks[pick];
      const void* from =
          call.input(0) + (offset + columns.first * stride) * size_of(grad_output_.type());
      float* const sum = taken < chain ? total : part;
      if (taken % chain == 0) {
        widen_({line(from, stride, sum, 1)});
      } else {
        if (!in_place) widen_({line(std::exchange(from, term), stride, term, 1)});
        add_(line(from, 1, sum, 1), 1);
      }
      if (sum == part && (next == none || (taken + 1) % chain == 0))
        add_(line(part, 1, total, 1), 1);
      pick = next;
    }
    std::byte* const to =
        call.output() + table_.offset({row, columns.first}) * size_of(table_.type());
    narrow_({line(total, 1, to, table_.stride(1))});
  }

  Isa isa_;
  Layout layout_;
  kernels::CopyKernel widen_;
  kernels::CopyKernel narrow_;
  kernels::CombineKernel add_;
};

template <class Type>
Offer plan_table(const Problem& problem, const runtime::Cpu& cpu) {
  return offer<Type>(problem, cpu);
}

Offer plan_row_sums(const Problem& problem, const runtime::Cpu& cpu) {
  return plan_staged(embedding_backward_family, plan_table<RowSums>, unblocked, problem, cpu);
}

constexpr Candidate table_candidates[] = {{"row_sums", plan_row_sums}};

}  // namespace
}  // namespace ranvier::ops::embedding_backward

namespace ranvier::ops {

constexpr Family embedding_backward_family{
    .input_names = embedding_backward::gradient_names,
    .output_names = embedding_backward::table_name,
    .required_inputs = 2,
    .infer_outputs = embedding_backward::infer_table,
    .candidates = embedding_backward::table_candidates,
    .reference = embedding_backward::plan_table<embedding_backward::TableReference>};

}  // namespace ranvier::ops
