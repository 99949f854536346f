#pragma once

#include <nanobind/nanobind.h>

namespace ranvier::python {

void bind_functions(nanobind::module_& module);
void bind_graph(nanobind::module_& module);
void bind_layer(nanobind::module_& module);
void bind_recurrent_layer(nanobind::module_& module);
void bind_reorder(nanobind::module_& module);
void bind_settings(nanobind::module_& module);
void bind_stored(nanobind::module_& module);

}  // namespace ranvier::python
