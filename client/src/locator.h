#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "client/src/daemon_process.h"
#include "common/os/address.h"

namespace gemm {

/// Decides where a client connects, and owns its private daemon. Not thread-safe.
class Locator {
 public:
  /// `program` is the gemmd to start as a private daemon, or empty.
  Locator(std::optional<Address> given, std::string program)
      : program_(std::move(program)), given_(std::move(given)) {}

  /// Waits for a daemon that has claimed its socket and does not listen yet.
  void WaitWhileStarting() const;

  /// The address that was given, or else that of a running daemon. Throws kUnavailable.
  Address Find();

  /// Likewise, but starts a private daemon if that is allowed and no other has ever been found.
  Address FindOrStart();

  /// Whether the last address was that of a private daemon.
  bool is_private() const { return daemon_ != nullptr; }

 private:
  std::optional<Address> Running();

  const std::string program_;
  std::optional<Address> given_;  // Or the default, once a daemon has been found there.
  std::unique_ptr<DaemonProcess> daemon_;
};

}  // namespace gemm
