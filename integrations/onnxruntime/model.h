#pragma once

// An ONNX graph as the runtime shows it while a session is made: types are known, and sizes may not
// be.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ranvier/error.h"
#include "ranvier/tensor.h"

namespace ranvier::onnx {

using Index = std::int64_t;
using Integers = std::vector<Index>;
using Floats = std::vector<float>;

inline constexpr int absent = -1;
inline constexpr Index unknown_size = -1;

/// Within a partition an int32 is held as an int64, and a 16-bit float may be held as a float32.
enum class Type : std::uint8_t {
  other,
  float32,
  float16,
  bfloat16,
  int32,
  int64,
  boolean,
  uint8,
  int8
};

constexpr bool is_narrow(Type type) { return type == Type::float16 || type == Type::bfloat16; }
constexpr bool is_8_bit(Type type) { return type == Type::uint8 || type == Type::int8; }
constexpr bool is_floating(Type type) { return type == Type::float32 || is_narrow(type); }

/// A row-major tensor in the runtime's memory.
struct Foreign {
  Type type = Type::other;
  Dims shape{};
  const void* data = nullptr;
};

DataType held_as(Type type);
/// The tensor as Ranvier reads it. If that takes a copy, `storage` holds it.
ConstView readable(const Foreign& tensor, Tensor& storage);

/// A tensor between nodes.
struct Edge {
  std::string name;
  Type type = Type::other;
  std::optional<Integers> shape{};  ///< None if even the rank is unknown.
  /// Valid only during the runtime's call.
  std::optional<Foreign> constant{};
  int producer = absent;
  bool is_read = false;  ///< By a node, or as an output of the graph.
};

/// An attribute that is a tensor of one element.
struct Literal {
  float real;
  Index integer;
};

using Attribute = std::variant<std::monostate, Index, float, std::string, Integers, Floats,
                               std::vector<std::string>, Literal>;

struct Node {
  std::string name;
  std::string op;  ///< Such as "Conv" or "com.microsoft.Attention".
  int version = 0;
  std::map<std::string, Attribute, std::less<>> attributes{};
  /// Edges. One that is left out, or an output that nothing reads, is `absent`.
  std::vector<int> inputs{};
  std::vector<int> outputs{};
  std::vector<int> captured{};  ///< What its subgraphs read.
  std::string provider{};       ///< The one that has taken it already, if any.
};

struct Model {
  std::vector<Edge> edges;
  std::vector<Node> nodes;  ///< Each after those that it reads from.
  std::map<std::string, int, std::less<>> edges_by_name;
};

/// Joins text, numbers and shapes.
template <class... Parts>
[[gnu::cold]] std::string text(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  const auto add = [&](const auto& part) {
    if constexpr (requires { out << part; }) {
      out << part;
    } else {
      out << to_string(Dims(part.begin(), part.end()));
    }
  };
  (add(parts), ...);
  return out.str();
}

}  // namespace ranvier::onnx
