#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "common/os/descriptor.h"
#include "tests/support/process.h"

namespace gemm::test {

/// A unix socket that leads to a test's own daemon, over connections that break.
class Relay {
 public:
  enum class Fault {
    kCut,    ///< The connection is closed.
    kLose,   ///< It stays open, and nothing more gets through that way.
    kHold,   ///< What follows that way waits for Heal.
    kAlter,  ///< From then on, "777" arrives as "877".
  };

  /// Each connection has the fault once it has carried `bytes` in one direction.
  Relay(const std::string& daemon, int64_t bytes, Fault fault)
      : Relay(std::vector{daemon}, bytes, fault) {}

  /// Connections go to each daemon in turn, as through a load balancer.
  explicit Relay(std::vector<std::string> daemons, int64_t bytes = INT64_MAX,
                 Fault fault = Fault::kCut);
  ~Relay();

  std::string address() const { return "unix:" + folder_ / "s"; }

  /// Later connections have no fault, and those that are held go on.
  void Heal() { bytes_ = INT64_MAX; }

  /// Closes the connections that there are now.
  void CutAll();

  int faults() const { return faults_; }
  size_t connections() const { return connections_; }
  size_t closed() const { return closed_; }

  /// How many directions of its connections have carried a chunk's worth of bytes.
  int busy() const { return busy_; }

 private:
  static constexpr int64_t kBusyBytes = 256 << 10;

  void Serve(const std::vector<std::string>& daemons);
  void Carry(int from, int to, int64_t bytes);

  std::atomic<int64_t> bytes_;
  const Fault fault_;
  TemporaryFolder folder_;
  Descriptor listener_;
  std::atomic<int> faults_ = 0;
  std::atomic<int> busy_ = 0;
  std::atomic<size_t> connections_ = 0;
  std::atomic<size_t> closed_ = 0;
  std::mutex mutex_;  // Guards sockets_.
  std::vector<Descriptor> sockets_;
  std::jthread thread_;
};

}  // namespace gemm::test
