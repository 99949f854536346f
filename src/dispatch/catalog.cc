#include "dispatch/catalog.h"

#include "backends/backends.h"
#include "core/message.h"
#include "runtime/gpu.h"

namespace ranvier::dispatch {
namespace {

struct Row {
  const ops::Family* family;
  Options (*defaults)();
};

#define RANVIER_ROW(name, options, family) {&ops::family##_family, defaults<options>},

template <class Type>
Options defaults() {
  return Type{};
}

constexpr Row rows[] = {RANVIER_OPERATORS(RANVIER_ROW)};

const Row& row_of(Operator op) {
  if (!is_known(op)) fail("op is ", static_cast<int>(op), ", which is no operator");
  return rows[static_cast<int>(op)];
}

}  // namespace

const ops::Family& family_of(Operator op) { return *row_of(op).family; }

Options default_options(Operator op) { return row_of(op).defaults(); }

Candidates candidates_of(Operator op, Device device) {
  Candidates all;
  const auto add = [&](std::span<const ops::Candidate> some) {
    for (const ops::Candidate& each : some) all.push_back(each);
  };
  if (!device.is_cpu()) {
    add(runtime::gpu_backend().candidates(op));
    if (all.empty())
      fail("the tensors are on ", device, ", but this operator runs only on the CPU");
    return all;
  }
  add(family_of(op).candidates);
#ifdef RANVIER_WITH_ACL
  add(backends::acl::candidates(op));
#endif
#ifdef RANVIER_WITH_XSMM
  add(backends::xsmm::candidates(op));
#endif
  all.push_back(
      {.name = "reference", .plan = family_of(op).reference, .backend = Backend::reference});
  return all;
}

}  // namespace ranvier::dispatch
