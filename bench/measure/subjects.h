// All that can be timed. Each checks the result of every run, and throws Error for a wrong one.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "bench/measure/trial.h"
#include "client/src/cluster/daemon_process.h"
#include "gemm/client.h"

namespace gemm::bench {

/// The daemons that the trials of one process share. Each starts when it is first asked for.
class Daemons {
 public:
  explicit Daemons(std::string backend) : backend_(std::move(backend)) {}

  struct Running {
    Running(const std::string& address, const std::string& backend, bool splits_f32 = true);

    const DaemonProcess process;
    const Client client;  ///< It has connected.
  };

  const Running& Local();
  const Running& OverTcp();
  /// A local one with --split-f32 off.
  const Running& Unsplit();
  /// Another local one, which is ready and has never had a client.
  DaemonProcess StartUnused() const;

 private:
  std::string backend_;
  std::unique_ptr<Running> local_;
  std::unique_ptr<Running> over_tcp_;
  std::unique_ptr<Running> unsplit_;
};

/// A new process's first Multiply, connecting included. Each process has an unused daemon.
Measurements TimeFirstCall(const Trial& trial, const Daemons& daemons);
/// The same, to a daemon that has done this product for another process. `first_ms` is that one's.
Measurements TimeFirstCallOfSeenSize(const Trial& trial, const DaemonProcess& daemon);
/// What those processes do, with operands in `pool`. Returns the milliseconds and the transport.
std::string MakeFirstCall(const Problem& problem, std::span<std::byte> pool,
                          const std::string& address);

/// A single Multiply, on ordinary arrays.
Measurements TimeMultiplyOnce(const Trial& trial, const Client& client);
/// Multiply, on ordinary arrays. Each result is dropped before the next call.
Measurements TimeMultiply(const Trial& trial, const Client& client);
/// MultiplyInto a kept array, all three ordinary.
Measurements TimeMultiplyInto(const Trial& trial, const Client& client);
/// MultiplyInto, all three from Allocate.
Measurements TimeAllocated(const Trial& trial, const Client& client);
/// Put of a matrix like A. Each is dropped before the next call.
Measurements TimePut(const Trial& trial, const Client& client);
/// The daemon's own account of the device's time, for stored operands and a result that stays.
Measurements TimeStored(const Trial& trial, const Client& client);
/// The same product, from the call to its return.
Measurements TimeStoredCall(const Trial& trial, const Client& client);
/// The same, with a stored scale for each row and each column.
Measurements TimeScaledCall(const Trial& trial, const Client& client);
/// The product without scales, by the kernel clock.
Measurements TimeStoredKernels(const Trial& trial, const Daemons::Running& daemon);
/// The time for each job, while each row of A is a client that multiplies it by a stored B.
Measurements TimeCallers(const Trial& trial, const Daemons::Running& daemon);
/// What the daemon and this process hold when idle, and at most during Multiply. A block that the
/// client has kept from an earlier result would count as idle, so this needs a process of its own.
Measurements WeighMultiply(const Trial& trial, const DaemonProcess& unused);

/// In this process, on all cores, into a kept array.
Measurements TimeOpenBlas(const Trial& trial);

/// The operands' bytes go to another process, and then as many as the result has come back: on as
/// many loopback connections as a client uses, or as two messages of a stream on a unix socket.
Measurements TimeBareTcp(const Trial& trial);
Measurements TimeGrpcEcho(const Trial& trial);

/// Those other processes. Each passes its address to `ready`, and runs until it is killed.
using Ready = std::function<void(const std::string& address)>;
void ServeBareTcp(int64_t bytes, const Ready& ready);
void ServeGrpcEcho(const std::string& address, int64_t answer_bytes, const Ready& ready);

/// cublasGemmEx on operands that are on the GPU, between two events.
Measurements TimeCublas(const Trial& trial);
/// The same call, by the kernel clock.
Measurements TimeCublasKernels(const Trial& trial);
/// The time for each call, with one for each row of A. All are queued at once, and copy nothing.
Measurements TimeCublasByRow(const Trial& trial);
/// Both operands, from pinned memory.
Measurements TimeUpload(const Trial& trial);
/// Upload, cublasGemmEx and download, from and to pinned memory.
Measurements TimeCudaRoundTrip(const Trial& trial);
/// From and to pinned memory, with each of several block sizes.
Measurements TimeCublasXt(const Trial& trial);

using Versions = std::map<std::string, std::string>;
Versions CudaVersions();
Versions GrpcVersions();
Versions OpenBlasVersions();

}  // namespace gemm::bench
