// What a Client and its handles share: a session on the daemon, kept over successive links.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "client/src/session/link.h"
#include "common/os/fork.h"
#include "common/os/task_queue.h"
#include "gemm/client.h"

namespace gemm {

/// What all of one client's sessions have in common.
struct SessionSettings {
  /// Refuses options that are wrong.
  explicit SessionSettings(const ClientOptions& options);

  const Duration retry_for;
  const int connections;
  const std::string private_daemon;
  const CredentialSource credentials;
  mutable Meter meter;
};

/// Says where a session connects. For one thread at a time.
class Finder {
 public:
  virtual ~Finder() = default;

  /// For a call, it may wait for a daemon or start one. Throws Error.
  virtual Address Find(bool for_call, bool reached_before) = 0;

  /// Whether the last address was that of a private daemon.
  virtual bool is_private() const = 0;
};

/// Thread-safe. A link that is lost is replaced by the next call, or else in the background, so
/// that the daemon keeps the session. If the daemon no longer has it, a new one takes its place. A
/// forked child has a session of its own.
class Session : public std::enable_shared_from_this<Session> {
 public:
  /// Connects to nothing yet, and starts no thread. `name` is for messages.
  Session(std::shared_ptr<const SessionSettings> settings, std::string name,
          std::unique_ptr<Finder> finder);
  ~Session();

  const SessionSettings& settings() const { return *settings_; }
  const std::string& name() const { return name_; }

  /// Whether it has ever found its daemon admitting work. Only then is one waited for.
  bool was_served() const { return served_; }
  bool has_private_daemon() const { return has_private_daemon_; }

  /// A link that was alive a moment ago; connects if there is none. Throws Error.
  std::shared_ptr<Link> link();

  /// Null if there is none just now.
  std::shared_ptr<Link> LiveLink();

  /// Deletes matrices, after the next connection if need be. It waits for nothing, but later calls
  /// come after it.
  void Release(const std::vector<std::string>& ids) noexcept;

  /// As Link's, from one of this session's.
  std::shared_ptr<Allocation> Allocate(const std::shared_ptr<Link>& link, int64_t bytes);

  /// The thread for the user's callbacks. Its tasks may hold the last handle to the session.
  TaskQueue& callbacks();

 private:
  struct State;

  std::shared_ptr<Link> Connect(State& state, bool for_call);
  void KeepConnected(State& state, const std::stop_token& stop);
  bool Reconnect(State& state, const std::stop_token& stop);

  const std::shared_ptr<const SessionSettings> settings_;
  const std::string name_;
  const std::unique_ptr<Finder> finder_;
  std::atomic<bool> reached_ = false;
  std::atomic<bool> served_ = false;
  std::atomic<bool> has_private_daemon_ = false;
  PerProcess<State> state_;
};

}  // namespace gemm
