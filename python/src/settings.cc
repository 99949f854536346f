#include "ranvier/settings.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <string>
#include <utility>

#include "bindings.h"
#include "ranvier/device.h"
#include "thread_count.h"
#include "values.h"

namespace ranvier::python {
namespace {

using namespace nb::literals;

template <class Integer>
Integer to_count(nb::handle value, std::string_view argument) {
  const auto count = from_python<std::int64_t>(value, argument);
  if (count < 0 || !std::in_range<Integer>(count)) {
    refuse(argument, "is out of range: " + std::to_string(count));
  }
  return static_cast<Integer>(count);
}

nb::list names_of(const auto& values) {
  nb::list names;
  for (const auto each : values) names.append(name(each));
  return names;
}

}  // namespace

void bind_settings(nb::module_& module) {
  module.def(
      "set_num_threads",
      [](nb::handle count) { choose_thread_count(to_count<int>(count, "set_num_threads: count")); },
      "count"_a, "Use this many threads; 0 restores the default. Also RANVIER_NUM_THREADS.");
  module.def(
      "get_num_threads",
      [] {
        follow_data_loader();
        return num_threads();
      },
      "Return the number of threads that a call may use.");

  module.def(
      "set_max_isa", [](nb::handle cap) { set_max_isa(from_python<Isa>(cap, "set_max_isa: cap")); },
      "cap"_a, "Use no instruction set above this one. Also RANVIER_MAX_ISA.");
  module.def("get_isa", [] { return name(isa()); }, "Return the instruction set in use.");
  module.def(
      "supported_isas", [] { return names_of(supported_isas()); },
      "Return the instruction sets that this CPU runs, lowest first.");

  module.def(
      "set_backend",
      [](nb::handle value) { set_backend(from_python<Backend>(value, "set_backend: backend")); },
      "backend"_a, "Choose one of available_backends(). Also RANVIER_BACKEND.");
  module.def(
      "available_backends", [] { return names_of(available_backends()); },
      "Return the back ends that this build has.");
  module.def("get_backend", [] { return name(backend()); }, "Return the back end's name.");

  module.def(
      "available_devices",
      [] {
        nb::list names;
        for (const Device& device : available_devices()) names.append(to_string(device));
        return names;
      },
      "Return 'cpu', and then 'cuda:0' and so on for the GPUs that this build can use.");

  module.def(
      "set_tuning",
      [](nb::handle value) { set_tuning(from_python<Tuning>(value, "set_tuning: tuning")); },
      "tuning"_a, "With 'on', time the candidates once for each problem. Also RANVIER_TUNING.");
  module.def("get_tuning", [] { return name(tuning()); }, "Return 'on' or 'off'.");

  module.def(
      "set_algorithm",
      [](nb::handle value) {
        set_algorithm(from_python<Algorithm>(value, "set_algorithm: algorithm"));
      },
      "algorithm"_a, "Choose 'auto', 'direct' or 'winograd'. Also RANVIER_ALGORITHM.");
  module.def(
      "get_algorithm", [] { return name(algorithm()); },
      "Return the algorithm of convolutions that name none.");

  module.def(
      "set_cache_bytes",
      [](nb::handle size) {
        set_cache_bytes(to_count<std::size_t>(size, "set_cache_bytes: size"));
      },
      "size"_a, "Bound the plan cache; 0 turns it off. Also RANVIER_CACHE_BYTES.");
  module.def("get_cache_bytes", cache_bytes, "Return the plan cache's bound.");
  module.def("get_cache_bytes_used", cache_bytes_used, "Return what cached plans hold now.");

  module.def(
      "set_verbose",
      [](nb::handle level) {
        constexpr std::string_view argument = "set_verbose: level";
        set_verbose(parse<Verbosity>(std::to_string(to_count<int>(level, argument)), argument));
      },
      "level"_a, "Log nothing (0), each run (1) or also each new plan (2). Also RANVIER_VERBOSE.");
  module.def("get_verbose", [] { return static_cast<int>(verbose()); }, "Return the log's level.");
}

}  // namespace ranvier::python
