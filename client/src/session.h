// What a Client and its handles share: a session on the daemon, kept over successive links.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "client/src/link.h"
#include "client/src/locator.h"
#include "client/src/meter.h"
#include "client/src/retry.h"
#include "common/os/task_queue.h"
#include "gemm/client.h"

namespace gemm {

class SharedMemory;

/// What all of one client's sessions have in common.
struct SessionSettings {
  /// Refuses options that are wrong.
  explicit SessionSettings(const ClientOptions& options);

  const std::chrono::nanoseconds retry_for;
  const int connections;
  const std::string private_daemon;
  const CredentialSource credentials;
  mutable Meter meter;
};

/// Comes before a call takes any lock. Throws in the child of a process that had come this far.
void RefuseAfterFork();

/// Thread-safe. A link that is lost is replaced by the next call, or else in the background, so
/// that the daemon keeps the session. If the daemon no longer has it, a new one takes its place.
class Session {
 public:
  /// Connects to nothing yet, and starts no thread. Without an address it takes the default socket,
  /// or a private daemon.
  static std::shared_ptr<Session> Make(std::shared_ptr<const SessionSettings> settings,
                                       const std::optional<Address>& address);

  const SessionSettings& settings() const { return *settings_; }

  /// For messages.
  const std::string& name() const { return name_; }

  /// Whether it has ever found its daemon admitting work. Only then is one waited for.
  bool was_served() const { return served_; }

  /// A link that was alive a moment ago; connects if there is none. Throws Error.
  std::shared_ptr<Link> link();

  /// Null if there is none just now.
  std::shared_ptr<Link> LiveLink();

  /// What the session of `link` shares with its daemon; null if that offers nothing.
  std::shared_ptr<SharedMemory> shared_memory(Link& link);

  /// False if no Matrix can lie in shared memory.
  bool has_shared() const { return has_shared_; }

  bool has_private_daemon() const { return has_private_daemon_; }

  /// It borrows the session, whose spare regions it gives back if they may be in the call's way.
  Retry NewRetry(std::optional<std::chrono::nanoseconds> timeout = std::nullopt) {
    return {settings_->retry_for, DeadlineAfter(timeout), served_, [this] { return MakeRoom(); }};
  }

  /// Calls `attempt` with a link, as often as a Retry allows.
  template <class Attempt>
  auto Call(Attempt attempt) {
    return NewRetry().Run([&] { return attempt(*link()); });
  }

  /// Deletes matrices now or, if the daemon cannot be told, after the next connection.
  void Release(std::vector<std::string> ids) noexcept;

  /// The thread for the user's callbacks. Its tasks may hold the last handle to the session.
  TaskQueue& callbacks();

 private:
  Session(std::shared_ptr<const SessionSettings> settings, const std::optional<Address>& address)
      : settings_(std::move(settings)),
        name_(address ? address->Describe() : "the default socket"),
        locator_(address, settings_->private_daemon) {}

  bool MakeRoom();
  std::shared_ptr<Link> Connect(const Address& address, const std::stop_token& stop);
  std::shared_ptr<Link> Open(LinkOptions options) const;
  std::shared_ptr<Link> TakeUnsent(std::vector<std::string>& ids);
  void KeepConnected(const std::stop_token& stop);
  bool Reconnect(const std::stop_token& stop);

  const std::shared_ptr<const SessionSettings> settings_;
  const std::string name_;
  std::atomic<bool> reached_ = false;
  std::atomic<bool> served_ = false;
  std::atomic<bool> has_private_daemon_ = false;
  std::atomic<bool> has_shared_ = false;
  std::atomic<int64_t> failures_ = 0;

  std::timed_mutex connecting_;  // Taken before mutex_. Guards the next three.
  Locator locator_;
  std::string id_;
  std::optional<Error> last_failure_;

  std::mutex mutex_;  // Guards the next five. A link's threads take it, so no link ends under it.
  std::condition_variable_any changed_;
  bool lost_ = false;
  std::vector<std::string> unsent_deletes_;
  std::unique_ptr<TaskQueue> callbacks_;
  std::shared_ptr<Link> link_;

  std::mutex attaching_;  // Guards shared_memory_.
  std::shared_ptr<SharedMemory> shared_memory_;

  std::jthread keeper_;
};

}  // namespace gemm
