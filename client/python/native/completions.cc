#include "client/python/native/completions.h"

#include <utility>

#include "common/base/text.h"
#include "common/os/process_limits.h"

namespace gemm::python {
namespace {

// Job::Wait blocks for a round trip at least, so each fetch has a thread. Only half of them may go
// to jobs that have not ended, which leaves the rest for those that overtake a long queue.
constexpr int kMostFetches = 128;
constexpr int kMostEarlyFetches = kMostFetches / 2;

Completions::Ended Fetch(const Job& job, int64_t token) {
  try {
    return {.token = token, .result = job.Wait()};
  } catch (const std::exception&) {
    const Error error = CurrentError();
    return {token, error.code() == ErrorCode::kCancelled, error};
  }
}

}  // namespace

void Completions::Watch(const Job& job, int64_t token, bool fetch) {
  if (fetch && StartFetch(job, token, kMostEarlyFetches)) return;
  job.OnDone([self = shared_from_this(), job, token, fetch](const JobStatus& status) {
    if (!fetch || status.state != JobState::kSucceeded) {
      self->Push({token, status.state == JobState::kCancelled, status.error});
    } else if (!self->StartFetch(job, token, kMostFetches)) {
      self->Push(Fetch(job, token));
    }
  });
}

Completions::Ended Completions::Next() {
  // So that a forked child never destroys changed_, which would wait for this thread.
  const std::shared_ptr<Completions> self = shared_from_this();
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !ended_.empty(); });
  Ended next = std::move(ended_.front());
  ended_.pop_front();
  return next;
}

bool Completions::StartFetch(const Job& job, int64_t token, int most_fetches) {
  try {
    if (++fetches_ <= AffordableThreads(most_fetches)) {
      StartThread([self = shared_from_this(), held = std::optional(job), token]() mutable {
        Ended ended = Fetch(*held, token);
        held.reset();  // Or it might keep a private daemon after the program has closed its client.
        --self->fetches_;
        self->Push(std::move(ended));
      }).detach();
      return true;
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is as if all were busy.
  }
  --fetches_;
  return false;
}

void Completions::Push(Ended ended) {
  const std::lock_guard lock(mutex_);
  ended_.push_back(std::move(ended));
  changed_.notify_one();
}

}  // namespace gemm::python
