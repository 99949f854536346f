#include "thread_count.h"

#include <pthread.h>

#include <cstdlib>

#include "errors.h"
#include "ranvier/settings.h"

namespace ranvier::python {
namespace {

bool environment_chooses() noexcept {
  const char* const text = std::getenv("RANVIER_NUM_THREADS");  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr && std::strtol(text, nullptr, 10) != 0;
}

bool chosen = environment_chooses();
constinit bool may_be_worker = true;
constinit int followed_count = 0;
[[maybe_unused]] const int worker_fork_handler =
    pthread_atfork(nullptr, nullptr, [] { may_be_worker = true; });

}  // namespace

void choose_thread_count(int count) {
  set_num_threads(count);
  chosen = count != 0;
  followed_count = 0;
}

void follow_data_loader() {
  if (chosen || !may_be_worker) return;
  const nb::object answer = nb::module_::import_("ranvier._settings").attr("_worker_threads")();
  may_be_worker = !answer.is_none();
  if (!may_be_worker || nb::cast<int>(answer) == followed_count) return;
  followed_count = nb::cast<int>(answer);
  set_num_threads(followed_count);
}

}  // namespace ranvier::python
