#include "gemm/job.h"

#include <array>
#include <chrono>
#include <utility>
#include <variant>

#include "client/src/call/transfer.h"

namespace gemm {
namespace {

Link::Waited AwaitJob(const RemoteJob& job, const Deadline& until, bool with_result) {
  Retry retry(job.session());
  retry.EndBy(until);
  retry.ForgiveLosses(INT64_MAX);
  return retry.Run([&](const auto& link) { return link->WaitJob(job.id(), until, with_result); });
}

// Follows a job to its end, over any number of links, for one callback.
class Watch : public std::enable_shared_from_this<Watch> {
 public:
  Watch(std::shared_ptr<RemoteJob> job, std::function<void(const JobStatus&)> done)
      : job_(std::move(job)), done_(std::move(done)), callbacks_(job_->session()->callbacks()) {}

  void Start() {
    try {
      Ask(*job_->session()->link());
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kSystem) throw;
      Post(shared_from_this(), error);
    }
  }

 private:
  using Outcome = std::variant<JobStatus, Error>;

  bool Ask(Link& link) {
    // The link keeps a copy of this function for a moment, so that must not keep the watch.
    const auto self = std::make_shared<std::shared_ptr<Watch>>(shared_from_this());
    link.WatchJob(job_->id(),
                  [self](Outcome outcome) { Post(std::move(*self), std::move(outcome)); });
    return true;
  }

  // Hands `self` on, because a link's own thread may not be the one that ends the session.
  static void Post(std::shared_ptr<Watch> self, Outcome outcome) {
    // Watches that were cut off together share one window, though they take turns.
    const Deadline until = DeadlineAfter(self->job_->session()->settings().retry_for);
    TaskQueue& callbacks = self->callbacks_;
    callbacks.Post([self = std::move(self), outcome = std::move(outcome), until] {
      if (const auto* error = std::get_if<Error>(&outcome)) {
        self->Recover(*error, until);
      } else {
        self->done_(std::get<JobStatus>(outcome));
      }
    });
  }

  void Recover(const Error& cause, const Deadline& until) {
    JobStatus status = job_->first_status();
    try {
      Retry retry(job_->session());
      retry.EndBy(until);
      if (cause.code() != ErrorCode::kUnavailable) retry.Recover(cause);
      retry.Run([this](const auto& link) { return Ask(*link); });
      return;
    } catch (const std::exception&) {
      status.state = JobState::kFailed;
      status.error = CurrentError();
    }
    done_(status);
  }

  const std::shared_ptr<RemoteJob> job_;
  const std::function<void(const JobStatus&)> done_;
  TaskQueue& callbacks_;
};

}  // namespace

void RemoteJob::Hold() {
  if (held_) return;
  try {
    std::string hold = CallOn(session(), [this](Link& link) { return link.HoldJob(id()); }).hold_id;
    // Another thread may have been quicker. Releasing a job that is held does nothing.
    held_.exchange(true) ? session()->Release({hold}) : owned_.Reset({std::move(hold)});
  } catch (const Error& error) {
    using enum ErrorCode;
    if (error.code() != kExpired && error.code() != kServerRestarted) throw;
  }
}

const std::string& Job::id() const {
  remote_->Hold();
  return remote_->id();
}

StoredMatrix Job::result() const { return StoredAccess::Whole(remote_); }

JobStatus Job::Status() const {
  return CallOn(remote_->session(), [this](Link& link) { return link.GetJob(remote_->id()); });
}

ServerInfo Job::Server() const {
  return CallOn(remote_->session(), [](Link& link) { return link.Info(); });
}

Matrix Job::Wait() const {
  const Link::Waited waited = AwaitJob(*remote_, std::nullopt, true);
  if (waited.job.state != JobState::kSucceeded) {
    throw waited.job.error.value_or(
        Error(ErrorCode::kInternal, "gemmd gave neither a result nor a cause"));
  }
  if (!waited.data) return Fetch(remote_->session(), remote_->id(), remote_->spec());
  Matrix result(remote_->spec());
  Unpack(*waited.data, Unpacker(result.view()));
  return result;
}

JobStatus Job::WaitFor(std::chrono::nanoseconds timeout) const {
  return AwaitJob(*remote_, DeadlineAfter(timeout), false).job;
}

void Job::OnDone(std::function<void(const JobStatus&)> done) const {
  if (!done) Refuse("OnDone was given an empty function");
  std::make_shared<Watch>(remote_, std::move(done))->Start();
}

JobStatus Job::Cancel() const {
  return CallOn(remote_->session(), [this](Link& link) { return link.CancelJob(remote_->id()); });
}

bool Job::DeleteResult() const {
  return CallOn(remote_->session(), [this](Link& link) { return link.Delete(remote_->id()); });
}

}  // namespace gemm
