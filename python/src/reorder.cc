#include "arrays.h"
#include "bindings.h"
#include "call.h"
#include "ranvier/operators.h"
#include "values.h"
#include "without_gil.h"

namespace ranvier::python {
namespace {

using namespace nb::literals;

TensorDesc output_desc(const TensorDesc& input, nb::handle layout, nb::handle dtype) {
  const DataType type = dtype.is_none() ? input.type() : from_python<DataType>(dtype, "dtype");
  if (!layout.is_none())
    return TensorDesc::from_tag(type, input.shape(), to_text(layout, "layout"));
  const TensorDesc dense = infer_outputs(Operator::reorder, ReorderOptions{}, {input}).front();
  return dense.blocked() ? TensorDesc(type, input.shape())
                         : TensorDesc(type, input.shape(), dense.strides());
}

/// `desc` describes the output, unless that was given.
nb::object queue(Arrays& arrays, const TensorDesc& desc) {
  const Plan plan = Plan::cached(
      Operator::reorder, ReorderOptions{}, arrays.inputs(),
      desc.present() ? std::vector{View(nullptr, desc, arrays.device())} : arrays.outputs());
  return arrays.queue(plan, [&](const Resources& resources) {
    plan.run(arrays.inputs(), arrays.outputs(), resources);
  });
}

nb::object reorder_array(nb::handle input, nb::handle layout, nb::handle dtype, nb::handle out) {
  Arrays arrays(1, Arrays::Autograd::notice);
  TensorDesc desc;
  in_function("reorder", [&] {
    arrays.set_input(0, input, "input");
    if (out.is_none()) {
      desc = output_desc(arrays.inputs().front().desc, layout, dtype);
    } else if (layout.is_none() && dtype.is_none()) {
      arrays.set_outputs(out, "out");
    } else {
      refuse("out", "sets the layout and dtype, so neither may be given with it");
    }
  });
  if (arrays.need_gradients()) {
    if (desc.blocked()) refuse("reorder: input", "requires grad, which a Blocked cannot carry");
    const nb::dict given;
    given["input"] = input;
    given["layout"] = layout;
    given["dtype"] = dtype;
    given["out"] = out;
    return run_with_autograd(nb::module_::import_("ranvier").attr("reorder"), given);
  }
  if (!arrays.device().is_cpu()) return queue(arrays, desc);
  Tensor made = desc.present() ? Tensor(desc) : Tensor();
  {
    const WithoutGil unlocked;
    const std::vector<View> outputs = desc.present() ? std::vector<View>{made} : arrays.outputs();
    run(Operator::reorder, ReorderOptions{}, arrays.inputs(), outputs);
  }
  nb::object result = arrays.result({&made, 1});
  if (!desc.blocked()) return result;
  nb::list shape;
  for (const std::int64_t size : desc.shape()) shape.append(size);
  return nb::module_::import_("ranvier._arrays").attr("Blocked")(result, nb::tuple(shape), layout);
}

}  // namespace

void bind_reorder(nb::module_& module) {
  module.def("reorder", reorder_array, "input"_a.none(), "layout"_a.none(), "dtype"_a.none(),
             "out"_a.none());
}

}  // namespace ranvier::python
