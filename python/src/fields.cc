#include "fields.h"

#include <variant>

#include "ranvier/fields.h"
#include "values.h"

namespace ranvier::python {

Field::Field(Operator op, std::string_view path) {
  Options options = signature(op).defaults;
  visit_field(options, path, [&]<class T>(T& field) {
    // A forward operator's options within a backward one's are set field by field.
    if constexpr (requires { assign(field, nb::handle(), path); }) {
      offset_ = reinterpret_cast<std::byte*>(&field) - reinterpret_cast<std::byte*>(&options);
      assign_ = [](void* place, nb::handle value, std::string_view argument) {
        assign(*static_cast<T*>(place), value, argument);
      };
    }
  });
  if (!assign_) refuse(name(op), "has no option " + std::string(path), Error::Kind::type);
}

void add_residual_step(Options& options, const Quantization& of_residual) {
  std::visit(
      [&](auto& typed) {
        if constexpr (requires { typed.epilogue; })
          typed.epilogue.push_back(Step::add(of_residual));
      },
      options);
}

}  // namespace ranvier::python
