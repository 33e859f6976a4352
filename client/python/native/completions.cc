#include "client/python/native/completions.h"

#include "common/base/text.h"

namespace gemm::python {

void Completions::Watch(const Job& job, int64_t token, bool fetch) {
  job.OnDone([self = shared_from_this(), job, token, fetch](const JobStatus& status) {
    Ended ended{token, status.state == JobState::kCancelled, status.error};
    try {
      if (fetch && status.state == JobState::kSucceeded) ended.result = job.Wait();
    } catch (const std::exception&) {
      ended.error = CurrentError();
    }
    const std::lock_guard lock(self->mutex_);
    self->ended_.push_back(std::move(ended));
    self->changed_.notify_one();
  });
}

Completions::Ended Completions::Next() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !ended_.empty(); });
  Ended next = std::move(ended_.front());
  ended_.pop_front();
  return next;
}

}  // namespace gemm::python
