// A connection to the socket that lies beside a daemon's unix address.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "client/src/fork_hook.h"
#include "client/src/retry.h"
#include "common/os/address.h"
#include "common/os/descriptor.h"

namespace gemm {

namespace v1 {
class LocalRequest;
class LocalResponse;
}  // namespace v1

/// For one call at a time.
class LocalConnection {
 public:
  /// Null unless the daemon at `address` has such a socket, and has this session.
  static std::unique_ptr<LocalConnection> Open(const Address& address, const std::string& session,
                                               const std::string& token);

  explicit LocalConnection(Descriptor socket);

  /// Thread-safe.
  bool alive() const { return alive_; }

  /// Of a request, and of a response.
  int64_t most_bytes() const { return most_bytes_; }

  /// The descriptor that came with the response, which may be empty. Nothing if there was no
  /// response by `deadline` or while `worth_waiting`, which ends the connection.
  std::optional<Descriptor> Ask(
      const v1::LocalRequest& request, v1::LocalResponse& response, const Deadline& deadline,
      const std::function<bool()>& worth_waiting = [] { return true; });

 private:
  Descriptor socket_;
  std::atomic<bool> alive_ = true;
  int64_t most_bytes_ = 0;
  ForkHook fork_hook_;
};

}  // namespace gemm
