// Which connections are open, which of them are at work, and which make way for a newcomer.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "common/os/descriptor.h"

namespace gemm {

/// Limits the clients' connections, on all listeners together. It owns none of them: it shuts one
/// down, and whoever serves that then closes it. Thread-safe.
class Connections {
  using Time = std::chrono::steady_clock::time_point;

 public:
  /// A call that is open. It is at work unless it says otherwise.
  class Call {
   public:
    Call() = default;
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call();

    /// Once at most. `name` is from one of the functions below. The connections of one `session`
    /// are all at work if one is.
    void Join(Connections& connections, std::string name, std::string session);

    /// After Join, if the session was not known then.
    void SetSession(std::string session);

    /// From any thread, also before Join.
    void SetWorking(bool working);

    /// Whether its connection was shut down to make room.
    bool evicted() const { return evicted_; }

   private:
    friend class Connections;

    Connections* connections_ = nullptr;
    std::string name_;
    std::string session_;
    std::atomic<bool> working_ = true;
    std::atomic<bool> evicted_ = false;
    std::atomic<Time> last_work_{};
  };

  /// How calls name their connection: by its descriptor, or by what gRPC calls their peer, who is
  /// the user `uid` on a unix socket. Connections that share a name count as one another's equals.
  static std::string NameOf(const Descriptor& socket);
  static std::string NameOfPeer(std::string_view peer, std::optional<uid_t> uid);

  /// As many as leave descriptors for all else. Throws kSystem if that is next to none.
  static int64_t MostForThisProcess();

  explicit Connections(int64_t most) : most_(most) {}

  int64_t most() const { return most_; }

  /// Makes room for `socket`, which may take a moment. Those that never had a call go first, and
  /// then the idle ones, each the oldest first. False if all are at work. `server` is held until
  /// the connection is found closed.
  bool Admit(const Descriptor& socket, std::shared_ptr<const void> server = nullptr);

  /// Forgets the connections that have been closed.
  void Sweep();

 private:
  struct Entry {
    ino_t inode = 0;  // Its descriptor's number may be another file's by now.
    std::string by_descriptor;
    std::string by_address;
    Time accepted;
    std::shared_ptr<const void> server;
  };
  enum class State { kUnused, kIdle, kArriving, kWorking };
  struct Standing {
    State state = State::kUnused;
    Time since;
    auto operator<=>(const Standing&) const = default;
  };

  void ForgetClosed();
  void ForgetOldNames();
  std::map<std::string_view, Standing> StandingsOfOpenCalls() const;
  std::vector<int> ChooseVictims() const;
  bool MakeRoom(std::unique_lock<std::mutex>& lock);

  const int64_t most_;
  std::mutex admitting_;  // Taken before mutex_.
  std::mutex mutex_;      // Guards all that follows.
  std::map<int, Entry> entries_;
  std::set<Call*> calls_;
  std::map<std::string, Time> last_calls_;  // When the last one ended, for each name.
};

}  // namespace gemm
