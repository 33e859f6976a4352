// The memory that a product takes, in the client and the daemon together.
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <future>
#include <thread>

#include "bench/measure/subjects.h"
#include "client/cli/transport_name.h"
#include "common/base/arithmetic.h"
#include "common/base/text.h"

namespace gemm::bench {
namespace {

// More than one, to see memory that is not reused.
constexpr int kProducts = 3;
constexpr int64_t kWarmUpExtent = 64;
constexpr std::chrono::milliseconds kBetweenSamples(2);
// For the daemon to free what it held for a client that has left.
constexpr std::chrono::milliseconds kSettling(200);

// Resident bytes, of which a page that several processes map counts in equal parts.
int64_t ProportionalBytes(pid_t pid) {
  const std::string path = Cat("/proc/", pid, "/smaps_rollup");
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    if (int64_t kib = 0; word == "Pss:" && file >> kib) return kib * kKiB;
  }
  Fail(ErrorCode::kSystem, "cannot read Pss from ", path);
}

// The daemon is read before and after, or a page that the client maps meanwhile would count 1.5
// times.
int64_t HeldByBoth(pid_t daemon) {
  const int64_t before = ProportionalBytes(daemon);
  const int64_t client = ProportionalBytes(getpid());
  return client + std::min(before, ProportionalBytes(daemon));
}

View Corner(const View& view) {
  return view.Block(0, 0, std::min(view.spec().rows, kWarmUpExtent),
                    std::min(view.spec().cols, kWarmUpExtent));
}

}  // namespace

Measurements WeighMultiply(const Trial& trial, const DaemonProcess& unused) {
  const pid_t daemon = unused.pid();
  const std::string address = unused.address().ToString();
  // An idle daemon has loaded its BLAS, but has no client: what a connection holds is not idle.
  Client(address).Multiply(Corner(trial.a), Corner(trial.b));
  std::this_thread::sleep_for(kSettling);
  const int64_t idle = HeldByBoth(daemon);
  const Client client(address);
  int64_t peak = idle;
  Report report;
  for (int i = 0; i < kProducts; ++i) {
    std::future<Matrix> call = std::async(
        std::launch::async, [&] { return client.Multiply(trial.a, trial.b, {.report = &report}); });
    while (call.wait_for(kBetweenSamples) != std::future_status::ready) {
      peak = std::max(peak, HeldByBoth(daemon));
    }
    Matrix result = call.get();
    trial.check.CheckAndSpoil(result.view().bytes());
    peak = std::max(peak, HeldByBoth(daemon));
  }
  return {{.transport = std::string(TransportName(report.transport)),
           .bytes = {{"idle", idle}, {"peak", peak}, {"result", trial.result_bytes()}}}};
}

}  // namespace gemm::bench
