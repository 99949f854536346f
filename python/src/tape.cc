#include "tape.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <string>
#include <utility>

#include "fields.h"
#include "values.h"

namespace ranvier::python {
namespace {

/// Integers, some of which are parameters.
class Numbers {
 public:
  explicit Numbers(nb::handle given) {
    for (const nb::handle item : is_sequence(given) ? nb::tuple(given) : nb::make_tuple(given)) {
      const bool varies = nb::isinstance<Symbol>(item);
      if (varies) varying_.emplace_back(fixed_.size(), nb::cast<Symbol>(item));
      fixed_.push_back(varies ? 0 : from_python<std::int64_t>(item, "a size"));
    }
  }

  static bool vary(nb::handle given) {
    if (!is_sequence(given)) return nb::isinstance<Symbol>(given);
    bool any = false;
    for (const nb::handle item : given) any |= vary(item);
    return any;
  }

  Dims in(const GraphBuilder& builder) const {
    Dims numbers = fixed_;
    for (const auto& [place, parameter] : varying_) {
      if (parameter.index >= builder.parameters().size()) refuse("a parameter", "is missing");
      numbers[place] = builder.parameters()[parameter.index];
    }
    return numbers;
  }

 private:
  Dims fixed_;
  std::vector<std::pair<int, Symbol>> varying_;
};

/// A name such as "forward.size" is that of a nested field.
void set_integers(auto& options, std::string_view name, const Dims& numbers) {
  const std::size_t dot = name.find('.');
  const auto set = [&]<class T>(std::string_view own_name, T& field) {
    if (own_name != name.substr(0, dot)) return;
    if constexpr (std::is_constructible_v<Options, T>) {
      set_integers(field, name.substr(dot + 1), numbers);
    } else if constexpr (std::is_same_v<T, std::int64_t>) {
      field = numbers[0];
    } else if constexpr (std::is_same_v<T, PerAxis>) {
      field.values = numbers;
    } else if constexpr (std::is_same_v<T, std::vector<std::int64_t>>) {
      field.assign(numbers.begin(), numbers.end());
    } else if constexpr (std::is_same_v<T, Padding>) {
      field = Padding::asymmetric(PerAxis(numbers), PerAxis(numbers));
    } else {
      refuse(name, "cannot depend on a size");
    }
  };
  options.fields(options, set);
}

}  // namespace

int Tape::record(std::function<Value(Replay&)> step) {
  steps_.emplace_back(
      [step = std::move(step)](Replay& replay) { replay.values.push_back(step(replay)); });
  return slots_++;
}

int Tape::input() {
  return record([index = inputs_++](Replay& replay) { return replay.inputs[index]; });
}

void Tape::label(std::string text) {
  steps_.emplace_back([text = std::move(text)](Replay& replay) { replay.builder.label(text); });
}

int Tape::scalar(DataType type, nb::handle value) {
  return record([type, numbers = Numbers(value)](Replay& replay) {
    const std::int64_t number = numbers.in(replay.builder)[0];
    if (type == DataType::int64) return replay.builder.integer(number);
    if (type == DataType::boolean) return replay.builder.truth(number != 0);
    return replay.builder.number(std::bit_cast<float>(static_cast<std::uint32_t>(number)));
  });
}

int Tape::arange(nb::handle start_count_step) {
  return record([numbers = Numbers(start_count_step)](Replay& replay) {
    const Dims given = numbers.in(replay.builder);
    return replay.builder.arange(given[0], given[1], given[2]);
  });
}

int Tape::call(Operator op, std::vector<int> inputs, const nb::dict& options, int results) {
  Options fixed = signature(op).defaults;
  std::vector<std::pair<std::string, Numbers>> varying;
  for (const auto [key, value] : options) {
    const std::string_view name = to_text(key, "an option");
    const Field field(op, name);
    if (Numbers::vary(value)) {
      varying.emplace_back(name, Numbers(value));
    } else if (!value.is_none()) {
      field.set(fixed, value, name);
    }
  }
  steps_.emplace_back([=, inputs = std::move(inputs)](Replay& replay) {
    std::optional<Options> changed;
    if (!varying.empty()) {
      changed = fixed;
      for (const auto& option : varying) {
        const Dims numbers = option.second.in(replay.builder);
        std::visit([&](auto& typed) { set_integers(typed, option.first, numbers); }, *changed);
      }
    }
    std::vector<Value> values(inputs.size());
    std::ranges::transform(inputs, values.begin(), [&](int slot) { return replay.at(slot); });
    values = replay.builder.call_all(op, changed ? *changed : fixed, values);
    values.resize(static_cast<std::size_t>(results));
    replay.values.insert(replay.values.end(), values.begin(), values.end());
  });
  return std::exchange(slots_, slots_ + results);
}

int Tape::view(std::string_view kind, int input, nb::handle numbers) {
  if (kind == "slice") {
    return record([input, numbers = Numbers(numbers)](Replay& replay) {
      const Dims given = numbers.in(replay.builder);
      const std::int64_t size = replay.builder.shape(replay.at(input))[static_cast<int>(given[0])];
      const std::int64_t start =
          given[1] < 0 ? std::max<std::int64_t>(given[1] + size, 0) : given[1];
      return replay.builder.slice(replay.at(input), given[0], start, given[2], given[3]);
    });
  }
  const auto method = kind == "reshape"   ? &GraphBuilder::reshape
                      : kind == "permute" ? &GraphBuilder::permute
                                          : &GraphBuilder::expand;
  return record([input, method, numbers = Numbers(numbers)](Replay& replay) {
    return (replay.builder.*method)(replay.at(input), numbers.in(replay.builder));
  });
}

std::vector<Value> Tape::replay(GraphBuilder& builder, std::span<const Value> inputs) const {
  if (inputs.size() != inputs_) refuse("the number of inputs", "is not " + std::to_string(inputs_));
  Replay replay{builder, inputs, {}};
  replay.values.reserve(static_cast<std::size_t>(slots_));
  for (const auto& step : steps_) step(replay);
  return std::move(replay.values);
}

}  // namespace ranvier::python
