// Operators and their options. All of it derives from the lists in ranvier/options.h.

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>

#include "handles.h"
#include "ranvier/fields.h"
#include "status.h"

namespace ranvier::c {
namespace {

using Integers = std::span<const std::int64_t>;
using Floats = std::span<const double>;

/// What a caller gave for an option. It converts itself to each type that an options struct holds.
class Given {
 public:
  Given(std::string argument, std::variant<Integers, Floats, std::string_view> value)
      : argument_(std::move(argument)), value_(value) {}

  void assign(std::int64_t& field) const { field = only(as<Integers>("an integer")); }
  void assign(bool& field) const {
    const std::int64_t value = only(as<Integers>("the integer 0 or 1"));
    if (value != 0 && value != 1)
      refuse(argument_, "is " + std::to_string(value) + ", but must be 0 or 1");
    field = value == 1;
  }
  void assign(double& field) const { field = only(numbers()); }
  void assign(float& field) const { field = static_cast<float>(only(numbers())); }
  void assign(std::optional<double>& field) const { field = only(numbers()); }
  void assign(std::vector<double>& field) const { field = numbers(); }
  void assign(std::vector<std::int64_t>& field) const {
    const auto values = as<Integers>("integers");
    field = std::vector(values.begin(), values.end());
  }
  void assign(PerAxis& field) const { field = per_axis(); }
  void assign(Padding& field) const {
    field = std::holds_alternative<std::string_view>(value_)
                ? Padding::same(choice<PaddingMode>())
                : Padding::asymmetric(per_axis(), per_axis());
  }
  void assign(ActivationFn& field) const { field = choice<Activation>(); }
  void assign(Epilogue& /*field*/) const {
    refuse(argument_, "is built by ranvier_op_add_step", Error::Kind::type);
  }
  template <NamedEnum Enum>
  void assign(Enum& field) const {
    field = choice<Enum>();
  }
  template <HasFields Parts>
  void assign(Parts& /*field*/) const {
    refuse(argument_, "is set part by part, with a dot before each name", Error::Kind::type);
  }

 private:
  template <class Kind>
  Kind as(std::string_view expected) const {
    if (const Kind* value = std::get_if<Kind>(&value_)) return *value;
    constexpr const char* kinds[] = {"integers", "floats", "a name"};
    refuse(argument_, "takes " + std::string(expected) + ", not " + kinds[value_.index()],
           Error::Kind::type);
  }

  template <class Values>
  Values::value_type only(const Values& values) const {
    if (values.size() != 1)
      refuse(argument_, "takes one value, not " + std::to_string(values.size()));
    return values[0];
  }

  std::vector<double> numbers() const {
    if (const Integers* values = std::get_if<Integers>(&value_))
      return {values->begin(), values->end()};
    const auto values = as<Floats>("a number");
    return {values.begin(), values.end()};
  }

  PerAxis per_axis() const { return PerAxis(dims_of(as<Integers>("integers"), argument_)); }

  template <NamedEnum Enum>
  Enum choice() const {
    return parse<Enum>(as<std::string_view>("a name"), argument_);
  }

  std::string argument_;
  std::variant<Integers, Floats, std::string_view> value_;
};

const char* option_name(const Options& options, std::size_t index) {
  const char* found = nullptr;
  const auto count_down = [&](const char* name, const auto& /*field*/) {
    if (index-- == 0) found = name;
  };
  std::visit([&](const auto& typed) { typed.fields(typed, count_down); }, options);
  return found;
}

std::string naming(const ranvier_op& op, std::string_view option) {
  return std::string(name(op.op)).append(": ").append(option);
}

void set_option(ranvier_op* handle, const char* option,
                std::variant<Integers, Floats, std::string_view> value) {
  ranvier_op& op = required(handle, "op");
  const std::string_view path = text_of(option, "option");
  const Given given(naming(op, path), value);
  if (visit_field(op.options, path, [&](auto& field) { given.assign(field); })) return;
  std::string known;
  for (std::size_t i = 0; const char* each = option_name(op.options, i); ++i)
    known.append(i == 0 ? "" : ", ").append(each);
  refuse(naming(op, "there is no option"),
         "'" + std::string(path) + "'; it has " + (known.empty() ? std::string("none") : known));
}

Step step_named(std::string_view text, std::string_view argument) {
  for (const Step& step :
       {Step::add(), Step::mul(), Step::accumulate(), Step::quantize({}), Step::dequantize({})}) {
    if (text == name(step.kind)) return step;
  }
  return Step::apply(parse<Activation>(text, argument));
}

void add_step(ranvier_op& op, std::string_view text) {
  const Step step = step_named(
      text, naming(op, "a step other than add, mul, accumulate, quantize or dequantize"));
  std::visit(
      [&](auto& typed) {
        if constexpr (requires { typed.epilogue; }) {
          typed.epilogue.push_back(step);
        } else {
          refuse(naming(op, "there is no epilogue"), "for the step " + std::string(text));
        }
      },
      op.options);
}

/// Every name is a literal, and so ends in a null.
const char* name_at(std::span<const std::string_view> names, std::size_t index) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage)
  return index < names.size() ? names[index].data() : nullptr;
}

}  // namespace

extern "C" {

const char* ranvier_operator_name(size_t index) { return name_at(Names<Operator>::values, index); }

ranvier_status ranvier_op_create(const char* name, ranvier_op** op) {
  return create(__func__, op, [&] {
    const auto which = parse<Operator>(text_of(name, "name"), "name");
    return std::make_unique<ranvier_op>(ranvier_op{which, signature(which).defaults});
  });
}

void ranvier_op_destroy(ranvier_op* op) { delete op; }

const char* ranvier_op_input_name(const ranvier_op* op, size_t index) {
  const char* found = nullptr;
  guarded(__func__, [&] { found = name_at(signature(required(op, "op").op).inputs, index); });
  return found;
}

const char* ranvier_op_option_name(const ranvier_op* op, size_t index) {
  const char* found = nullptr;
  guarded(__func__, [&] { found = option_name(required(op, "op").options, index); });
  return found;
}

ranvier_status ranvier_op_set_int(ranvier_op* op, const char* option, int64_t value) {
  return guarded(__func__, [&] { set_option(op, option, Integers(&value, 1)); });
}

ranvier_status ranvier_op_set_ints(ranvier_op* op, const char* option, const int64_t* values,
                                   size_t count) {
  return guarded(__func__, [&] { set_option(op, option, list_of(values, count, "values")); });
}

ranvier_status ranvier_op_set_float(ranvier_op* op, const char* option, double value) {
  return guarded(__func__, [&] { set_option(op, option, Floats(&value, 1)); });
}

ranvier_status ranvier_op_set_floats(ranvier_op* op, const char* option, const double* values,
                                     size_t count) {
  return guarded(__func__, [&] { set_option(op, option, list_of(values, count, "values")); });
}

ranvier_status ranvier_op_set_name(ranvier_op* op, const char* option, const char* value) {
  return guarded(__func__, [&] { set_option(op, option, text_of(value, "value")); });
}

ranvier_status ranvier_op_add_step(ranvier_op* op, const char* step) {
  return guarded(__func__, [&] { add_step(required(op, "op"), text_of(step, "step")); });
}

}  // extern "C"
}  // namespace ranvier::c
