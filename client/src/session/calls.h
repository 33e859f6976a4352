#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>

#include "client/src/transport/carrier.h"
#include "client/src/transport/waiting.h"
#include "proto/wire/convert.h"

namespace gemm {

/// The calls that are in flight on one carrier, from any number of threads.
class Calls final : public Receiver, public std::enable_shared_from_this<Calls> {
 public:
  using Request = v1::MultiplyStreamRequest;

  struct Reply {
    v1::MultiplyStreamResponse message{};
    std::shared_ptr<Descriptor> file{};
    std::optional<Error> error{};  ///< The daemon's, or else why no answer came.
    bool answered = false;
  };

  struct Options {
    Deadline deadline{};

    /// It has ended when the call returns or throws.
    std::shared_ptr<Lending> lending{};

    /// Called before the call throws, if the daemon has not said that it is over.
    std::function<void()> if_unanswered{};
  };

  /// `on_lost` is called once, on any thread.
  Calls(CarrierOptions options, std::function<void()> on_lost)
      : options_(std::move(options)), on_lost_(std::move(on_lost)) {}

  /// The one place that picks a transport. Returns whether it is the local one.
  bool Connect(bool may_be_local);

  /// Fails the calls that have no answer yet. Never call it on a carrier's thread.
  void Disconnect(bool at_once);

  bool alive() const { return !lost_ && !carrier_->HasEnded(); }
  bool heard() const { return last_heard_.load() != Time(); }

  /// Never blocks. `done` is called once, perhaps on a carrier's thread, where it must not block.
  uint64_t Start(Request request, std::function<void(Reply)> done,
                 std::shared_ptr<Lending> lending = nullptr);

  /// Waits for the answer and its pieces, and throws if that is a failure. At the deadline or an
  /// interruption it cancels the call. A daemon that is silent at a deadline counts as lost.
  Reply Call(Request request, const Options& options);

  void OnAnswer(v1::MultiplyStreamResponse answer, Descriptor file) override;
  std::shared_ptr<Lending> LendingOf(uint64_t tag) override;
  bool is_lending() override { return lendings_ > 0; }
  void OnLost(const Error& cause) override;

 private:
  struct Open {
    std::function<void(Reply)> done;
    std::shared_ptr<Lending> lending;
    bool answered = false;
  };

  void Complete(uint64_t tag, Reply reply);
  void Abandon(uint64_t tag);
  void FreeWhatItMade(const v1::MultiplyStreamResponse& answer, bool job_is_ours_alone);

  const CarrierOptions options_;
  const std::function<void()> on_lost_;
  std::shared_mutex sending_;  // Keeps carrier_ for its own threads, which no Link keeps it for.
  std::unique_ptr<Carrier> carrier_;
  std::atomic<bool> lost_ = false;
  std::atomic<Time> last_heard_{};
  std::atomic<int> lendings_ = 0;

  std::mutex mutex_;  // Guards all that follows.
  uint64_t last_tag_ = 0;
  std::unordered_map<uint64_t, Open> open_;
  std::optional<Error> loss_;
};

}  // namespace gemm
