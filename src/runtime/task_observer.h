#pragma once

namespace ranvier::runtime {

using TaskObserver = void (*)();

/// Has workers call `observer` after each task that they share out; null ends that. A pool sees
/// only the workers, and one that runs alone takes every task, so this is how to measure a task.
void observe_tasks(TaskObserver observer);

}  // namespace ranvier::runtime
