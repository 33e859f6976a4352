#pragma once

#include <unistd.h>

#include <string>
#include <vector>

#include "common/os/address.h"

namespace gemm {

/// A unix socket that nobody else uses.
std::string PrivateAddress();

/// A gemmd that belongs to this process, and ends with it even if it is killed.
class DaemonProcess {
 public:
  /// Starts `program` and waits until it listens. It logs its errors to standard error.
  DaemonProcess(const std::string& program, std::vector<std::string> arguments);
  DaemonProcess(const DaemonProcess&) = delete;
  DaemonProcess& operator=(const DaemonProcess&) = delete;
  ~DaemonProcess() { Stop(); }

  /// Arguments that make it listen there, keep quiet, and ignore the tokens and the metrics address
  /// that the environment sets for a lasting daemon.
  static std::vector<std::string> PrivateArguments(const std::string& listen);

  /// The first address that it listens on.
  const Address& address() const { return address_; }
  pid_t pid() const { return pid_; }

  /// Sends SIGINT, waits, and returns the status as waitpid gives it. A forked child does nothing.
  int Stop();

 private:
  const pid_t parent_ = getpid();
  pid_t pid_ = 0;
  int status_ = 0;
  Address address_;
};

}  // namespace gemm
