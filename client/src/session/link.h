// One connection to a daemon: the protocol's calls in plain types, each tried once.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "client/src/session/allocation.h"
#include "client/src/transport/carrier.h"
#include "client/src/transport/waiting.h"

namespace gemm {

class Calls;

struct LinkOptions {
  CarrierOptions carrier;
  std::string session_id{};  ///< Of a session to resume, if the daemon still has it.
  Duration linger{};
  std::function<void()> on_lost = [] {};  ///< Called on any thread.
};

/// Thread-safe. Calls block, and throw Error: kUnavailable if the connection was lost.
class Link {
 public:
  struct Answer {
    struct Output {
      ViewSpec view;
      std::string data;
      std::string matrix_id;  ///< If not empty, it is there and not in `data`.
    };
    std::vector<Output> outputs;
    Timings timings;
    int64_t info = 0;
  };

  struct Waited {
    JobStatus job;
    std::optional<std::string> data;
  };

  /// For the calls that return at once. It is called once, perhaps on the link's own thread, where
  /// it must not block or let go of the last handle to anything.
  template <class T>
  using Later = std::function<void(std::variant<T, Error>)>;

  /// Connects, and opens or resumes a session.
  explicit Link(const LinkOptions& options);
  ~Link();

  /// False once the daemon or the connection has gone, or has long been silent.
  bool alive() const;
  bool is_local() const { return is_local_; }
  const Address& address() const { return address_; }
  const std::string& session_id() const { return session_id_; }
  const std::string& backend() const { return backend_; }

  /// Each id begins with that of the daemon's run.
  std::string boot_id() const { return session_id_.substr(0, session_id_.find('-')); }

  /// Whether the daemon admitted no new work when the link was made.
  bool found_stopping() const { return found_stopping_; }

  /// These two send the time left until `deadline` as the job's timeout. `lending` may be null.
  /// `if_unanswered` is called if the daemon may still be at work when the call throws.
  Answer Run(const wire::JobMessage& job, std::shared_ptr<Lending> lending,
             const Deadline& deadline, std::function<void()> if_unanswered);
  JobStatus SubmitJob(const wire::JobMessage& product, const wire::Submission& submission,
                      const Deadline& deadline);

  /// Returns the job as it is when it has ended, or else at `until`.
  Waited WaitJob(const std::string& id, const Deadline& until, bool with_result);
  void WatchJob(const std::string& id, Later<JobStatus> ended);
  JobStatus GetJob(const std::string& id);
  wire::HeldJob HoldJob(const std::string& id);
  JobStatus CancelJob(const std::string& id);
  Page<JobStatus> ListJobs(const PageRequest& page);

  std::vector<std::string> Create(std::span<const wire::NewMatrix> matrices,
                                  std::span<const std::string> used_with, const Deadline& deadline);
  void Fill(std::span<const std::string> ids, std::shared_ptr<Lending> lending,
            const Deadline& deadline);

  /// The view's packed elements, from byte `offset` on.
  void Read(const std::string& id, const ViewSpec& view, int64_t offset,
            std::shared_ptr<Lending> lending);

  /// With `hold`, the session gets an id of its own for the matrix.
  wire::FoundMatrix GetMatrix(const std::string& id, bool hold);
  Page<MatrixInfo> ListMatrices(const PageRequest& page);

  /// Whether it existed.
  bool Delete(const std::string& id);
  void StartDelete(std::span<const std::string> ids, Later<bool> existed);
  std::vector<CallerUsage> ListCallers();
  ServerInfo Info();

  /// Shared memory that lasts as long as this link. Null if there is none to be had. `release` is
  /// given its id when it goes.
  std::shared_ptr<Allocation> Allocate(int64_t bytes,
                                       std::function<void(const std::string&)> release);
  void StartRelease(const std::string& region_id);

  /// The one that has all of `bytes`, and is still shared; or null.
  std::shared_ptr<Allocation> FindAllocation(std::span<const std::byte> bytes);

 private:
  void Open(const LinkOptions& options, bool may_be_local);

  const Address address_;
  std::shared_ptr<Calls> calls_;
  bool is_local_ = false;
  std::string session_id_;
  std::string backend_;
  bool found_stopping_ = false;

  std::mutex mutex_;  // Guards allocations_.
  std::vector<std::weak_ptr<Allocation>> allocations_;
};

}  // namespace gemm
