#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "client/src/cluster/daemon_process.h"
#include "client/src/session/session.h"

namespace gemm {

/// Decides where a client connects, and owns its private daemon. A forked child uses that one too.
class Locator final : public Finder {
 public:
  /// `program` is the gemmd to start as a private daemon, or empty.
  Locator(std::optional<Address> given, std::string program)
      : program_(std::move(program)), given_(std::move(given)) {}

  /// The address that was given, or else that of a running daemon. A call starts a private daemon
  /// if that is allowed and no other has ever been found.
  Address Find(bool for_call, bool reached_before) override;

  bool is_private() const override { return daemon_ != nullptr; }

 private:
  void WaitWhileStarting() const;
  std::optional<Address> Running();
  void SetDaemon(std::unique_ptr<DaemonProcess> daemon);

  const std::string program_;

  // They change only while forks are locked out.
  std::optional<Address> given_;  // Or the default, once a daemon has been found there.
  std::unique_ptr<DaemonProcess> daemon_;
};

}  // namespace gemm
