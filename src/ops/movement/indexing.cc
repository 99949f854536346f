// The operators that take indices: their checks, their shapes and their reference.

#include <algorithm>

#include "ops/checks.h"
#include "ops/index_check.h"
#include "ops/movement/lookup.h"
#include "ops/movement/rearrangement.h"
#include "ops/movement/staged.h"
#include "ops/reference.h"

namespace ranvier::ops {
namespace {

using kernels::Access;

constexpr std::string_view embedding_names[] = {"input", "weight"};
constexpr std::string_view gather_names[] = {"input", "index"};
constexpr std::string_view scatter_names[] = {"input", "index", "src"};

/// PyTorch indexes a tensor of rank 0 as one of the shape (1).
Dims at_least_one_dim(const TensorDesc& desc) { return desc.rank() == 0 ? Dims{1} : desc.shape(); }

/// The index has all the table's dimensions, and gives the positions.
void index_each_element(const TensorDesc& table, const TensorDesc& index, Lookup& lookup) {
  const Dims sizes = at_least_one_dim(index);
  const Dims limits = at_least_one_dim(table);
  bool fits = sizes.size() == limits.size();
  for (int dim = 0; fits && dim < sizes.size(); ++dim)
    fits = dim == lookup.dim || sizes[dim] <= limits[dim];
  if (!fits && index.element_count() > 0) {
    fail("index has the shape ", index.shape(), ", but must have the dimensions of the input's ",
         table.shape(), ", and be no larger except in dimension ", lookup.dim);
  }
  lookup.shape = index.shape();
  lookup.index_dims = all_dims(index.rank());
  for (int dim = 0; dim < index.rank(); ++dim)
    lookup.table_dims.push_back(dim == lookup.dim || dim >= table.rank() ? -1 : dim);
}

/// The index's dimensions take the place of the table's one.
void index_slices(const TensorDesc& table, const Dims& index_shape, Lookup& lookup) {
  const auto add = [&](Index size, int table_dim, int index_dim) {
    if (lookup.shape.size() == max_rank)
      fail("the index of the shape ", index_shape, " would give the output over 12 dimensions");
    lookup.shape.push_back(size);
    lookup.table_dims.push_back(table_dim);
    lookup.index_dims.push_back(index_dim);
  };
  for (int dim = 0; dim < lookup.dim; ++dim) add(table.size(dim), dim, -1);
  for (int dim = 0; dim < index_shape.size(); ++dim) add(index_shape[dim], -1, dim);
  for (int dim = lookup.dim + 1; dim < table.rank(); ++dim) add(table.size(dim), dim, -1);
}

/// As in PyTorch, the result has the table's rank even if the index has rank 0, or the table has.
void index_slices_by_list(const TensorDesc& table, const TensorDesc& index, Lookup& lookup) {
  if (index.rank() > 1)
    fail("index has the shape ", index.shape(), ", but must have one dimension");
  index_slices(table, at_least_one_dim(index), lookup);
  if (index.rank() == 0) lookup.index_dims[lookup.dim] = -1;
}

void check_src(const Problem& problem, const Lookup& lookup) {
  const TensorDesc& src = problem.inputs[Lookup::src_input];
  const Dims sizes = at_least_one_dim(src);
  const Dims needed = lookup.shape.empty() ? Dims{1} : lookup.shape;
  if (problem.op == Operator::index_copy) {
    check_type("source", src, problem.inputs[0].type());
    if (sizes != needed) fail("source has the shape ", src.shape(), ", but must have ", needed);
    return;
  }
  check_type("src", src, problem.inputs[0].type());
  // One value may stand for them all.
  if (src.rank() == 0 || product(needed) == 0) return;
  if (!std::ranges::equal(sizes, needed, std::greater_equal())) {
    fail("src has the shape ", src.shape(), ", but must have the dimensions of the index's ",
         lookup.shape, ", and be no smaller in any");
  }
}

std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  const Lookup lookup = lookup_of(problem);
  const TensorDesc& table = problem.inputs[lookup.table_input];
  return {lookup.reads() ? TensorDesc(table.type(), lookup.shape) : dense_like(table)};
}

Index offset_at(const TensorDesc& desc, const Dims& dims, const Dims& position) {
  Index offset = 0;
  for (int i = 0; i < dims.size(); ++i) {
    if (dims[i] >= 0) offset += desc.offset(static_cast<int>(dims[i]), position[i]);
  }
  return offset;
}

class Reference final : public Computation {
 public:
  explicit Reference(const Problem& problem)
      : problem_(problem),
        lookup_(lookup_of(problem)),
        output_(problem.outputs[0]),
        sums_(DataType::int64, output_.shape()) {
    if (sums_in_float64()) needs_.shared_bytes = sums_.byte_count();
  }

  void check_values(const Call& call) const override {
    check_each_index(index_name(problem_), problem_.inputs[lookup_.index_input],
                     call.input(lookup_.index_input), lowest_index(problem_, lookup_),
                     lookup_.table_size);
  }

  void run(const Call& call) const override {
    const DataType type = output_.type();
    if (lookup_.reads()) {
      for_each_position(call, lookup_.table(problem_), [&](Index entry, Index value) {
        move_element(call.input(lookup_.table_input), type, entry, call.output(), type, value);
      });
      return;
    }
    const TensorDesc& input = problem_.inputs[0];
    const std::byte* const src = call.input(Lookup::src_input);
    if (sums_in_float64()) {
      auto* const sums = reinterpret_cast<double*>(call.shared);
      for_each_index(input.shape(), [&](const Dims& index) {
        sums[sums_.offset(index)] = load_element(call.input(0), type, input.offset(index));
      });
      for_each_position(call, sums_, [&](Index entry, Index value) {
        sums[entry] += load_element(src, type, value);
      });
      for_each_index(input.shape(), [&](const Dims& index) {
        store_element(call.output(), type, output_.offset(index), sums[sums_.offset(index)]);
      });
      return;
    }
    for_each_index(input.shape(), [&](const Dims& index) {
      move_element(call.input(0), type, input.offset(index), call.output(), type,
                   output_.offset(index));
    });
    for_each_position(call, output_, [&](Index entry, Index value) {
      if (lookup_.access == Access::write) {
        move_element(src, type, value, call.output(), type, entry);
      } else {
        call.output<std::uint64_t>()[entry] += call.input<std::uint64_t>(Lookup::src_input)[value];
      }
    });
  }

 private:
  bool sums_in_float64() const {
    return lookup_.access == Access::add && output_.type() != DataType::int64;
  }

  /// Calls `visit` with the offsets of an element of `table` and of its value.
  template <class Visit>
  void for_each_position(const Call& call, const TensorDesc& table, const Visit& visit) const {
    const TensorDesc& indices = problem_.inputs[lookup_.index_input];
    for_each_index(lookup_.shape, [&](const Dims& position) {
      Index index =
          call.input<Index>(lookup_.index_input)[offset_at(indices, lookup_.index_dims, position)];
      if (index < 0) index += lookup_.table_size;
      const Index picked = table.rank() == 0 ? 0 : table.offset(lookup_.dim, index);
      visit(offset_at(table, lookup_.table_dims, position) + picked,
            offset_at(lookup_.values(problem_), lookup_.value_dims, position));
    });
  }

  const Problem& problem_;
  Lookup lookup_;
  const TensorDesc& output_;
  TensorDesc sums_;
};

/// Sums of 16-bit floats are kept in float32, and rounded once.
TensorDesc summable(const TensorDesc& desc) {
  if (is_narrow(desc.type())) return {DataType::float32, desc.shape()};
  return unblocked(desc);
}

Offer plan_direct(const Problem& problem, const runtime::Cpu& cpu) {
  // The three families share their candidates, so any of them serves.
  return plan_staged(scatter_family, plan_lookup,
                     problem.op == Operator::scatter_add ? summable : unblocked, problem, cpu);
}

constexpr Candidate candidates[] = {{"direct", plan_direct}};

constexpr Family family(std::span<const std::string_view> names, bool scatters = false) {
  return {.input_names = names,
          .required_inputs = static_cast<int>(names.size()),
          .in_place = scatters ? over_first_input : nullptr,
          .converts_output = false,
          .takes_8_bits = !scatters,  // Scatters would have to add them.
          .infer_outputs = infer_outputs,
          .candidates = candidates,
          .reference = [](const Problem& problem, const runtime::Cpu&) {
            return offer<Reference>(problem);
          }};
}

}  // namespace

Lookup lookup_of(const Problem& problem) {
  const bool embeds = problem.op == Operator::embedding;
  Lookup lookup{};
  lookup.table_input = embeds ? 1 : 0;
  lookup.index_input = embeds ? 0 : 1;
  const TensorDesc& table = problem.inputs[lookup.table_input];
  const TensorDesc& index = problem.inputs[lookup.index_input];
  const Index dim = options_of<IndexOptions>(problem).dim;
  check_type(index_name(problem), index, DataType::int64);
  if (embeds && table.rank() != 2)
    fail("weight has the shape ", table.shape(), ", but must have 2 dimensions");
  if (embeds && dim != 0) fail("dim is ", dim, ", but must be 0");
  lookup.dim = checked_dim("dim", dim, table.rank());
  lookup.table_size = at_least_one_dim(table)[lookup.dim];

  if (embeds || problem.op == Operator::index_select) {
    index_slices(table, index.shape(), lookup);
  } else if (problem.op == Operator::index_copy) {
    index_slices_by_list(table, index, lookup);
  } else {
    index_each_element(table, index, lookup);
  }
  lookup.value_dims = all_dims(lookup.shape.size());
  if (problem.inputs.size() <= Lookup::src_input) return lookup;

  lookup.access = problem.op == Operator::scatter_add ? Access::add : Access::write;
  check_src(problem, lookup);
  for (Index& each : lookup.value_dims) {
    if (each >= problem.inputs[Lookup::src_input].rank()) each = -1;
  }
  return lookup;
}

Index lowest_index(const Problem& problem, const Lookup& lookup) {
  return options_of<IndexOptions>(problem).negative_indices ? -lookup.table_size : 0;
}

std::string_view index_name(const Problem& problem) {
  return problem.op == Operator::embedding ? "input" : "index";
}

constexpr Family embedding_family = family(embedding_names);
constexpr Family gather_family = family(gather_names);
constexpr Family scatter_family = family(scatter_names, /*scatters=*/true);

}  // namespace ranvier::ops
