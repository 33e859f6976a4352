#pragma once

#include <functional>
#include <thread>

#include "common/os/descriptor.h"

namespace gemm {

/// Accepts the connections of a socket that listens. It outlasts a lack of descriptors.
class Acceptor {
 public:
  /// Called for one connection at a time, on the acceptor's own thread. If it throws, that is
  /// logged.
  using Accepted = std::function<void(Descriptor connection, const Descriptor& listener)>;

  /// `flags` are as for accept4(2).
  Acceptor(Descriptor listener, int flags, Accepted accepted);

  /// Stops listening, and leaves the connections alone.
  ~Acceptor();

 private:
  void Run(int flags, const std::stop_token& stop) const;

  const Descriptor listener_;
  const Accepted accepted_;
  std::jthread thread_;
};

/// Whether accept(2) failed with `error` for lack of something that may come free.
bool IsShortage(int error);

}  // namespace gemm
