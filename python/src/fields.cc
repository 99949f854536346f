#include "fields.h"

#include <variant>

#include "values.h"

namespace ranvier::python {

void Field::find(auto& parent, std::string_view path, const Options& root) {
  const std::size_t dot = path.find('.');
  parent.fields(parent, [&]<class T>(std::string_view name, T& field) {
    if (name != path.substr(0, dot)) return;
    if (dot == std::string_view::npos) {
      // A forward operator's options within a backward one's are set field by field.
      if constexpr (requires { assign(field, nb::handle(), name); }) {
        offset_ = reinterpret_cast<std::byte*>(&field) - reinterpret_cast<const std::byte*>(&root);
        assign_ = [](void* place, nb::handle value, std::string_view argument) {
          assign(*static_cast<T*>(place), value, argument);
        };
      }
    } else if constexpr (requires { T::fields(field, [](std::string_view, auto&) {}); }) {
      find(field, path.substr(dot + 1), root);
    }
  });
}

Field::Field(Operator op, std::string_view path) {
  Options options = signature(op).defaults;
  std::visit([&](auto& typed) { find(typed, path, options); }, options);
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
