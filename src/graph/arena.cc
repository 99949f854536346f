#include "graph/arena.h"

#include <algorithm>
#include <vector>

#include "core/overlap.h"
#include "core/steps.h"
#include "dispatch/catalog.h"

namespace ranvier::graph {
namespace {

struct Block {
  Index bytes = 0;
  Index start = -1;
  const Stage* last_use = nullptr;
};

class Arena {
 public:
  Arena(const Executable& executable, std::span<const Index> block_bytes) {
    for (const Index bytes : block_bytes) blocks_.push_back({round_up(bytes, memory_alignment)});
    for (const Stage& stage : executable.stages) {
      for (const auto* addresses : {&stage.inputs, &stage.outputs}) {
        for (const Address& address : *addresses) {
          if (Block* block = block_of(address)) block->last_use = &stage;
        }
      }
    }
  }

  Index bytes() const { return bytes_; }

  Block* block_of(const Address& address) {
    return address.base == Address::Base::arena ? &blocks_[static_cast<std::size_t>(address.index)]
                                                : nullptr;
  }

  void place_outputs(const Stage& stage) {
    for (std::size_t output = 0; output < stage.outputs.size(); ++output) {
      Block* const block = block_of(stage.outputs[output]);
      if (block != nullptr && block->start < 0 &&
          (output > 0 || !take_over_an_input(stage, *block)))
        place(*block);
    }
    std::erase_if(live_, [&](const Block* block) { return block->last_use == &stage; });
  }

 private:
  /// In the lowest gap that fits.
  void place(Block& block) {
    block.start = 0;
    auto next = live_.begin();
    for (; next != live_.end() && (*next)->start - block.start < block.bytes; ++next)
      block.start = (*next)->start + (*next)->bytes;
    live_.insert(next, &block);
    bytes_ = std::max(bytes_, block.start + block.bytes);
    if (bytes_ > max_size)
      fail("graph: the values that are live at once pass the limit of 2^56 bytes");
  }

  /// Writing over an input that is read for the last time keeps one tensor less in the cache.
  bool take_over_an_input(const Stage& stage, Block& block) {
    const Problem& problem = stage.program->problem();
    const ops::Family& family = dispatch::family_of(problem.op);
    const auto own = static_cast<std::size_t>(Steps(problem.options).first_operand(problem.inputs));
    const auto may_be_output = [&](std::size_t input) {
      return (input >= own || (family.in_place != nullptr && family.in_place(input, 0))) &&
             stage.inputs[input].offset == stage.outputs[0].offset &&
             same_arrangement(problem.inputs[input], problem.outputs[0]);
    };
    for (const Address& address : stage.inputs) {
      const Block* const old = block_of(address);
      if (old == nullptr || old->last_use != &stage || old->bytes != block.bytes) continue;
      bool safe = true;
      for (std::size_t input = 0; input < stage.inputs.size(); ++input)
        safe &= !stage.inputs[input].shares_memory_with(address) || may_be_output(input);
      if (!safe) continue;
      block.start = old->start;
      *std::ranges::find(live_, old) = &block;
      return true;
    }
    return false;
  }

  std::vector<Block> blocks_;
  std::vector<const Block*> live_;  // By their starts.
  Index bytes_ = 0;
};

}  // namespace

void lay_out_arena(Executable& executable, std::span<const Index> block_bytes) {
  Arena arena(executable, block_bytes);
  for (const Stage& stage : executable.stages) arena.place_outputs(stage);
  for (Stage& stage : executable.stages) {
    for (auto* addresses : {&stage.inputs, &stage.outputs}) {
      for (Address& address : *addresses) {
        if (const Block* block = arena.block_of(address)) address.offset += block->start;
      }
    }
  }
  executable.arena_bytes = arena.bytes();
}

}  // namespace ranvier::graph
