#pragma once

#include <optional>

#include "loops/grid.h"
#include "runtime/team.h"

namespace ranvier::loops {

/// The tasks of a product: each box of rows with each range of panels. How they are cut changes
/// no element's sum, so it can follow the number of threads.
class ProductTasks {
 public:
  /// A box that is cut loses some reuse of B, and panels that are cut lose some of A. So boxes are
  /// cut only while they keep `min_rows`, then the panels, then the boxes again.
  ProductTasks(const Grid& boxes, Index rows, Index min_rows, Index panels,
               const runtime::Team& team)
      : boxes_(&boxes), panels_(panels) {
    const Index wanted = team.wanted_tasks();
    if (boxes.count() >= 4 * wanted || wanted == 1) return;
    // With few tasks, one left over would keep the other workers waiting.
    const Index affordable =
        std::min(std::max(wanted, round_up(boxes.count(), team.size())), rows / min_rows);
    refined_ = boxes.refined(affordable - affordable % team.size());
    panel_parts_ =
        std::min(panels, round_up(ceil_div(wanted, refined_->count()),
                                  refined_->count() % team.size() == 0 ? 1 : team.size()));
    // In a large team, a few workers with a task less cost far less than a few with one more.
    const Index even = round_up(count(), team.size());
    refined_ = refined_->refined(ceil_div(even - team.size() / 8, panel_parts_));
  }

  Index count() const { return grid().count() * panel_parts_; }
  /// Neighbouring tasks share a box.
  Index box_index(Index task) const { return panel_parts_ == 1 ? task : task / panel_parts_; }
  Box box(Index task) const { return grid().box(box_index(task)); }
  Range panels(Index task) const {
    return even_part(panels_, panel_parts_, task - box_index(task) * panel_parts_);
  }

 private:
  const Grid& grid() const { return refined_ ? *refined_ : *boxes_; }

  const Grid* boxes_;
  std::optional<Grid> refined_;
  Index panels_;
  Index panel_parts_ = 1;
};

}  // namespace ranvier::loops
