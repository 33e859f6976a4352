#pragma once

#include <chrono>
#include <filesystem>
#include <optional>

#include "gemm/client.h"
#include "server/rpc/local_socket.h"
#include "tests/support/service_rig.h"

namespace gemm::test {

/// A daemon in this process that listens on its local socket alone, so that no gRPC is started.
class LocalRig : public ServiceRig {
 public:
  static constexpr RingSize kRing{64 * kKiB, 4 * kKiB, 4 * kKiB};

  /// Sets the size of the rings, and how many may be shared.
  explicit LocalRig(RigOptions options = {.tiny_steps = true}, int64_t shared_rings = 256);
  ~LocalRig();

  const Address& address() const { return address_; }

  /// It must go before the rig does.
  Client NewClient() const;

  int64_t DeviceBytes() { return frontend().Info().devices.front().memory.used_bytes; }
  SharedMemoryInfo Shared() { return frontend().Info().shared_memory; }

  /// Whether all calls end, and with them all jobs.
  bool Rests();

 private:
  Address address_;
  Gate gate_;
  Connections connections_{64};
  std::optional<LocalSocket> socket_;
};

/// Each of these is large enough for a client to lend it.
struct Lendable {
  explicit Lendable(uint64_t seed = 1) : random(seed) {}

  Random random;
  const Ints a = Ints::Of(150, 131, random);
  const Ints b = Ints::Of(131, 141, random);
  const Ints product = a * b;
};

}  // namespace gemm::test
