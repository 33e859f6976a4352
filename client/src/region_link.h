// The connection to a daemon's region socket: RegionRequest's calls in plain types.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "client/src/fork_hook.h"
#include "common/address.h"
#include "common/descriptor.h"

namespace gemm {

namespace v1 {
class RegionRequest;
}  // namespace v1

/// Thread-safe. Calls block, and never throw Error: whatever goes wrong here, the client streams,
/// and hears of a lost daemon that way. A call without an answer in time ends the connection.
class RegionLink {
 public:
  struct Created {
    std::string id;
    Descriptor file;  ///< Empty if this process may open no more files.
  };

  /// Null unless the daemon at `address` has a region socket, and has this session.
  static std::unique_ptr<RegionLink> Open(const Address& address, const std::string& session);

  explicit RegionLink(Descriptor socket);

  bool alive() const { return alive_; }

  std::optional<Created> Create(int64_t bytes);
  bool Pin(const std::string& id, int64_t bytes);
  void Release(const std::string& id);

  /// True only if the daemon says that it is done with the region.
  bool IsUnused(const std::string& id);

  /// Whether the daemon has run short of memory since this was last called.
  bool PollShortage();

  void NoteStreamed();

 private:
  struct Answer;

  // Nothing if it was refused. `bytes` is how much the daemon has to work on.
  std::optional<Answer> Ask(const v1::RegionRequest& request, int64_t bytes = 0);

  Descriptor socket_;
  std::mutex mutex_;  // Held for a call.
  std::atomic<bool> alive_ = true;
  std::atomic<int64_t> shortages_ = 0;
  ForkHook fork_hook_;
};

}  // namespace gemm
