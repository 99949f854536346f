// oneDNN's layout tags. A tag lists the dimensions from outermost to innermost, in capitals where
// they are blocked, and then each block's size and dimension.

#include <algorithm>
#include <charconv>
#include <string>

#include "core/message.h"
#include "ranvier/tensor_desc.h"

namespace ranvier {
namespace {

bool is_capital(char letter) { return letter >= 'A' && letter <= 'Z'; }
char lower(char letter) { return is_capital(letter) ? static_cast<char>(letter | 0x20) : letter; }

/// The letters that occur in `outer`, in the order of the logical dimensions that they name.
std::string logical_letters(std::string_view outer) {
  const auto occurs = [&](char letter) {
    return std::ranges::find(outer, letter, lower) != outer.end();
  };
  if (occurs('a')) return std::string("abcdefghijkl").substr(0, outer.size());
  std::string letters = "gtnoicdhwx";
  std::erase_if(letters, [&](char letter) { return !occurs(letter); });
  return letters;
}

}  // namespace

TensorDesc TensorDesc::from_tag(DataType type, const Dims& shape, std::string_view tag) {
  const auto require = [&](bool condition, std::string_view cause) {
    if (!condition) fail("the layout tag \"", tag, "\" for the shape ", shape, " ", cause);
  };
  const std::string_view outer = tag.substr(0, tag.find_first_of("0123456789"));
  require(std::ssize(outer) == shape.size(), "needs one letter for each dimension");
  const std::string letters = logical_letters(outer);
  std::string lowered(outer);
  std::ranges::transform(lowered, lowered.begin(), lower);
  require(std::ranges::is_permutation(lowered, letters), "has an unknown or repeated letter");

  Blocks blocks;
  const char* const end = tag.data() + tag.size();
  for (const char* next = tag.data() + outer.size(); next != end; ++next) {
    Block block{.size = 0};
    next = std::from_chars(next, end, block.size).ptr;
    require(block.size > 0 && next != end && letters.find(*next) != std::string::npos,
            "has a block that is not a size followed by a dimension's letter");
    block.dim = static_cast<int>(letters.find(*next));
    blocks.push_back(block);
  }

  Dims order;
  for (const char letter : outer) {
    const auto dim = static_cast<int>(letters.find(lower(letter)));
    const bool has_block = std::ranges::find(blocks, dim, &Block::dim) != blocks.end();
    require(has_block == is_capital(letter), "must have capitals for just its blocked dimensions");
    order.push_back(dim);
  }
  return ordered(type, shape, order, blocks);
}

}  // namespace ranvier
