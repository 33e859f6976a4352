// One connection to a daemon, and its stripes: the protocol's calls in plain types, each tried
// once.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "client/src/credentials.h"
#include "client/src/retry.h"
#include "common/matrix/packing.h"
#include "common/os/address.h"
#include "gemm/server_info.h"
#include "gemm/timings.h"
#include "proto/wire/messages.h"

namespace gemm {

class CallStream;
class Channel;
class LocalConnection;
class Stripes;

struct LinkOptions {
  Address address;
  std::string session_id;  ///< Of the session to resume; empty for a new one.
  std::chrono::nanoseconds linger;
  std::function<void()> on_lost;  ///< Called once, on any thread, when the link stops being alive.
  std::stop_token stop;           ///< Ends the attempt to connect.
  int connections = 1;            ///< For chunks.
  /// All but the first are closed when they have carried none for this long.
  std::chrono::nanoseconds stripe_idle_time = std::chrono::seconds(10);
  Credentials credentials{};
};

/// Thread-safe. Calls block, and throw Error: kUnavailable if the connection was lost.
class Link {
 public:
  struct Answer {
    ViewSpec view;
    std::string data;
    std::string matrix_id;  ///< If not empty, the result is there and not in `data`.
    Timings timings;
  };
  struct Waited {
    JobStatus job;
    std::optional<std::string> data;
  };
  /// A part of a matrix that is to be sent.
  struct Outgoing {
    std::string matrix_id;
    Packer bytes;
    ByteRange range;
  };
  using JobOrError = std::variant<JobStatus, Error>;
  /// Told the size of each chunk that has gone or come, by one thread at a time.
  using OnChunk = std::function<void(int64_t)>;

  /// Connects, and opens or resumes a session.
  explicit Link(const LinkOptions& options);
  ~Link();

  /// False once the daemon or the connection has gone, or a call has had no answer in time. Until
  /// then, a call that has failed was failed by the daemon, and so cannot still arrive there.
  bool alive() const;
  const Address& address() const { return address_; }
  const std::string& session_id() const;
  /// Each id begins with that of the daemon's run.
  std::string boot_id() const { return session_id().substr(0, session_id().find('-')); }
  const std::string& backend() const;
  const std::string& token() const { return token_; }

  /// Whether the daemon admitted no new work when the link was made.
  bool found_stopping() const;

  /// These two send the time left until `deadline` as the product's timeout. `answer_bytes` is
  /// the most of the result that may come inline.
  Answer Multiply(const wire::ProductMessage& product, int64_t answer_bytes,
                  const Deadline& deadline);
  JobStatus SubmitJob(const wire::ProductMessage& product, const wire::Submission& submission,
                      const Deadline& deadline);

  /// Returns the job as it is when it has ended, or else at `until`.
  Waited WaitJob(const std::string& id, const Deadline& until, bool with_result);

  /// Returns at once. Unless it throws, `ended` is called once, on the link's own thread, where it
  /// must not block or let go of the last handle to anything.
  void WatchJob(const std::string& id, std::function<void(JobOrError)> ended);

  JobStatus GetJob(const std::string& id);
  wire::HeldJob HoldJob(const std::string& id);
  JobStatus CancelJob(const std::string& id);
  Page<JobStatus> ListJobs(const PageRequest& page);

  std::vector<std::string> Create(std::span<const wire::NewMatrix> matrices,
                                  std::span<const std::string> used_with, const Deadline& deadline);
  void Write(std::span<const Outgoing> parts, const Deadline& deadline, const OnChunk& sent);

  /// Fills the `missing` ranges of `out` with those of the view's packed elements. If it throws,
  /// they are what has yet to come.
  void Read(const std::string& id, const ViewSpec& view, std::span<std::byte> out,
            std::vector<ByteRange>& missing, const OnChunk& received);

  /// Has the daemon put the view's packed elements in `region`.
  void ReadInto(const std::string& id, const ViewSpec& view, const RegionRange& region);

  wire::FoundMatrix GetMatrix(const std::string& id);

  /// Like GetMatrix, and gives the session an id of its own for the matrix.
  wire::FoundMatrix HoldMatrix(const std::string& id);

  Page<MatrixInfo> ListMatrices(const PageRequest& page);

  /// How many of them existed.
  int Delete(std::span<const std::string> ids);

  /// Returns at once, with whether it existed. Giving up on that leaves the link as it is.
  std::future<bool> StartDelete(const std::string& id);

  ServerInfo Info();
  bool IsServing();

 private:
  std::optional<Answer> MultiplyLocally(const wire::ProductMessage& product, int64_t answer_bytes,
                                        const Deadline& deadline);

  const Address address_;
  const std::string token_;
  std::unique_ptr<Channel> channel_;
  std::unique_ptr<CallStream> calls_;
  std::unique_ptr<Stripes> stripes_;
  std::mutex local_mutex_;  // Held for a call on local_, which is null if there is none to be had.
  std::optional<std::unique_ptr<LocalConnection>> local_;
};

}  // namespace gemm
