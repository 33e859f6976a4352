#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <thread>

#include "common/descriptor.h"
#include "tests/support/process.h"

namespace gemm::test {

/// A unix socket that leads to a test's own daemon, over connections that break.
class Relay {
 public:
  enum class Fault {
    kCut,   ///< The connection is closed.
    kLose,  ///< It stays open, and nothing more gets through that way.
  };

  /// Each connection has the fault once it has carried `bytes` in one direction.
  Relay(const std::string& daemon, int64_t bytes, Fault fault);
  ~Relay();

  std::string address() const { return "unix:" + folder_ / "s"; }
  int faults() const { return faults_; }

 private:
  void Serve(const std::string& daemon);
  void Carry(int from, int to);

  const int64_t bytes_;
  const Fault fault_;
  TemporaryFolder folder_;
  Descriptor listener_;
  std::atomic<int> faults_ = 0;
  std::jthread thread_;
};

}  // namespace gemm::test
