#pragma once

namespace ranvier::python {

// All of these need the GIL.

/// The user's `set_num_threads`.
void choose_thread_count(int count);

/// In a DataLoader's worker, takes PyTorch's count of threads unless the user has chosen one.
/// A process becomes a worker after it has started, with no notice, so each large call asks.
void follow_data_loader();

}  // namespace ranvier::python
