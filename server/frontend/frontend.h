// What each call does, in plain types. The handlers only convert and call this.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "common/os/clock.h"
#include "common/os/spin.h"
#include "common/os/task_queue.h"
#include "gemm/listing.h"
#include "gemm/server_info.h"
#include "proto/wire/messages.h"
#include "server/device/backend.h"
#include "server/frontend/holdings.h"
#include "server/frontend/intake.h"
#include "server/jobs/scheduler.h"

namespace gemm {

struct FrontendOptions {
  StoreOptions budgets{};
  int64_t max_jobs = 4096;
  Duration result_ttl = std::chrono::hours(1);
  int64_t most_arriving = 256 * kMiB;  ///< Of the inline data that waits while the pool grows.
  Duration upload_timeout = std::chrono::minutes(1);
  DiskOptions disk{};
  WallClock wall_clock = std::chrono::system_clock::now;
};

struct JobResult {
  struct Output {
    ViewSpec view;
    BufferPtr data{};         ///< If it goes inline.
    std::string matrix_id{};  ///< If it is stored.
    bool id_is_new = false;
  };
  std::vector<Output> outputs;
  Timings timings;
  int64_t info = 0;
};

struct WaitResult {
  JobStatus status;
  BufferPtr data;  ///< If it was asked for, and goes inline.
};

/// The answer to a call that takes a while.
template <class T>
struct Reply {
  std::function<void(T)> succeed;
  std::function<void(const Error&)> fail;
};

/// The daemon below its connections. Thread-safe, and no call blocks, but Submit hashes the
/// operands of a job that has a request id. A call with a Reply either throws at once, or calls one
/// of its two functions on a worker thread. All replies must be in before this is destroyed, which
/// closes the clock and ends the jobs that are left.
///
/// A call that takes `receipts` adds those for what it has begun on disk. Its client may hear of
/// success once they are ready.
class Frontend {
 public:
  Frontend(const Backend& backend, Clock& clock, const FrontendOptions& options);
  ~Frontend() { clock_.Close(); }

  void Run(IncomingJob call, std::stop_token cancel, Reply<JobResult> reply);
  JobStatus Submit(IncomingJob call, Receipts* receipts = nullptr) {
    return intake_.Accept(std::move(call), std::nullopt, receipts);
  }

  /// An admin may get, hold and cancel others' jobs, but not wait for their results.
  JobStatus GetJob(const std::string& caller, const std::string& id);
  wire::HeldJob HoldJob(const Owner& holder, const std::string& id);
  void WaitJob(const Owner& waiter, const std::string& id, std::optional<Duration> timeout,
               bool with_result, const std::stop_token& cancel, Reply<WaitResult> reply);
  void CancelJob(const std::string& caller, const std::string& id, Reply<WaitResult> reply);
  Page<JobStatus> ListJobs(const std::string& caller, const PageRequest& page);

  void CreateMatrices(const Owner& owner, std::vector<wire::NewMatrix> matrices,
                      std::span<const std::string> used_with, std::stop_token cancel,
                      Reply<std::vector<std::string>> reply);
  void Write(const std::string& caller, const std::string& reference, int64_t offset, Pieces data,
             Receipts* receipts = nullptr);
  void Write(const std::string& caller, const std::string& reference, int64_t offset,
             std::span<const std::byte> data, Receipts* receipts = nullptr) {
    Write(caller, reference, offset, Pieces(&data, 1), receipts);
  }

  /// Collects from `loan` what these matrices lack, and waits until they are saved. `done` may be
  /// called on any thread.
  void Fill(const std::string& caller, const std::vector<std::string>& references, Loan& loan,
            std::stop_token cancel, Loan::Done done);

  /// The matrix's buffer, once it is ready and on the host. Tell its Delivery what was fetched. A
  /// `loan` is opened for its bytes. Ask for its damage after reading them.
  void Read(const Owner& reader, const std::string& reference, const std::stop_token& cancel,
            Reply<BufferPtr> reply, Loan* loan = nullptr);

  /// If `owner` has a session, that gets an id for the matrix.
  wire::FoundMatrix GetMatrix(const Owner& owner, const std::string& reference);
  Page<MatrixInfo> ListMatrices(const std::string& caller, const PageRequest& page) const;
  bool Delete(const std::string& caller, const std::string& reference,
              Receipts* receipts = nullptr);

  /// What each caller holds, if this one is an admin; and otherwise what it holds itself.
  std::vector<CallerUsage> ListCallers(const std::string& caller);

  /// Opens or resumes a session, and returns its id. Detach it as often as it was attached.
  std::string Attach(const Owner& owner, Duration linger);
  void Detach(const Owner& owner, Duration least_linger = {});

  /// Does now what the first call of a local or a remote client would wait for. It blocks.
  void WarmUp(bool for_local, bool for_remote);

  void PostToWorker(std::function<void()> task) { workers_.Post(std::move(task)); }

  Regions& regions() { return holdings_.regions; }
  Stager& stager() { return holdings_.store.stager(); }
  void CountSharingRefusal() { holdings_.store.CountSharingRefusal(); }

  std::shared_ptr<Courier> NewCourier(std::shared_ptr<Outlet> first, bool passes_files) {
    return std::make_shared<Courier>(holdings_.rings, holdings_.store, std::move(first),
                                     passes_files);
  }

  /// If a device has failed for good, stops admitting work and fails all jobs with the cause.
  void CheckDevices();

  /// Follows what time and other daemons do to the data folder. Call it every few seconds.
  Receipt TidyDisk();
  DiskStore& disk() { return holdings_.disk; }

  Lifecycle& lifecycle() { return holdings_.lifecycle; }
  Metrics& metrics() { return metrics_; }
  std::string ScrapeMetrics() { return metrics_.Scrape(Info(), holdings_); }

  ServerInfo Info();
  Duration result_ttl() const { return result_ttl_; }
  const std::string& backend_name() const { return backend_.name; }

 private:
  JobResult::Output Collect(const Owner& owner, const wire::OutputMessage& output, MatrixPtr result,
                            int64_t& inline_room);
  void AnswerWait(const JobStatus& status, MatrixPtr result, bool with_result,
                  const Reply<WaitResult>& reply);
  std::string OwnerToList(const std::string& caller, const PageRequest& page) const;
  std::vector<std::string> AddUpload(const Owner& owner, std::span<const wire::NewMatrix> matrices,
                                     std::span<const BufferPtr> buffers, Receipts& saved);
  void WhenOnHost(BufferPtr buffer, Reply<BufferPtr> reply);
  MatrixInfo InfoOf(const MatrixEntry& matrix, const std::string& name) const;

  const Backend& backend_;
  Clock& clock_;
  const Duration result_ttl_;
  const Duration upload_timeout_;
  Holdings holdings_;
  Metrics metrics_;
  TaskQueue workers_{4, SpinTime};
  Scheduler scheduler_;
  Intake intake_;
};

}  // namespace gemm
