#include "client/src/transport/grpc/grpc_carrier.h"

#include <algorithm>
#include <mutex>
#include <vector>

#include "client/src/transport/grpc/stream.h"
#include "common/os/fork.h"
#include "common/os/process_limits.h"

namespace gemm {
namespace {

// With less to carry, a connection does not repay its thread.
constexpr int64_t kLeastStripeBytes = 4 * kMiB;

// The further connections are made when a call first needs them. Each joins the first one's stream,
// so one that leads to another daemon is refused there, and is left out. Idle ones are closed,
// because gRPC keeps megabytes of buffers for each, at both ends.
class GrpcCarrier final : public Carrier {
 public:
  GrpcCarrier(CarrierOptions options, Receiver& receiver)
      : options_(std::move(options)),
        receiver_(receiver),
        first_(options_, receiver, ""),
        stripes_(options_.connections - 1) {}

  ~GrpcCarrier() override {
    for (const auto& stripe : stripes_) {
      if (stripe) stripe->Close();
    }
  }

  void Send(v1::MultiplyStreamRequest request) override { first_.Send(request); }

  void Expect(int64_t bytes) override {
    const int64_t wanted = std::clamp<int64_t>(bytes / kLeastStripeBytes, 1, options_.connections);
    const int further = AffordableThreads(static_cast<int>(wanted) - 1);
    const std::lock_guard lock(mutex_);
    try {
      for (std::unique_ptr<Stream>& stripe : std::span(stripes_).first(further)) {
        if (!stripe || stripe->may_be_replaced()) {
          stripe = std::make_unique<Stream>(options_, receiver_, first_.id());
        }
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // No more threads or sockets are to be had, so the connections that there are carry it all.
    }
  }

  void Break() override {
    first_.Cancel();
    const std::lock_guard lock(mutex_);
    for (const auto& stripe : stripes_) {
      if (stripe) stripe->Cancel();
    }
  }

 private:
  const CarrierOptions options_;
  Receiver& receiver_;
  Stream first_;
  std::mutex mutex_;  // Guards stripes_.
  std::vector<std::unique_ptr<Stream>> stripes_;
};

}  // namespace

void RefuseGrpcAfterFork() {
  static constinit std::atomic<uint64_t> user = UINT64_MAX;
  uint64_t first = UINT64_MAX;
  if (user.compare_exchange_strong(first, ForkGeneration()) || first == ForkGeneration()) return;
  Fail(ErrorCode::kSystem,
       "gemmd cannot be reached over gRPC after a fork from a process that had used that; fork "
       "before the first call, or start a new program, as Python's \"spawn\" does");
}

std::unique_ptr<Carrier> OpenGrpcCarrier(const CarrierOptions& options, Receiver& receiver) {
  return std::make_unique<GrpcCarrier>(options, receiver);
}

}  // namespace gemm
