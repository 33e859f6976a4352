// gemmd, shared by many clients.
#include <barrier>

#include "bench/measure/subjects.h"
#include "bench/measure/threads.h"
#include "common/base/text.h"

namespace gemm::bench {
namespace {

// In one run. Each waits for the one before it.
constexpr int kJobsEach = 32;
constexpr int64_t kSpotsEach = 16;

struct Caller {
  Client client;
  View vector;
  StoredMatrix weights;
  SpotCheck check;
};

// From when all threads have started.
double MillisecondsForEachJob(const std::vector<Caller>& callers) {
  std::chrono::steady_clock::time_point start;
  std::barrier gate(std::ssize(callers),
                    [&]() noexcept { start = std::chrono::steady_clock::now(); });
  OnThreads(std::ssize(callers), [&](int64_t i) {
    const Caller& caller = callers[i];
    gate.arrive_and_wait();
    for (int job = 0; job < kJobsEach; ++job) {
      Matrix result = caller.client.Multiply(caller.vector, caller.weights);
      caller.check.CheckAndSpoil(result.view().bytes());
    }
  });
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  return time.count() / static_cast<double>(callers.size() * kJobsEach);
}

}  // namespace

Measurements TimeCallers(const Trial& trial, const Daemons::Running& daemon) {
  const ViewSpec& all = trial.a.spec();
  if (all.layout != Layout::kRowMajor || all.batch != 1) Refuse("A must be one row-major matrix");
  const ViewSpec row{.type = all.type, .rows = 1, .cols = all.cols};
  daemon.client.Put(trial.b, {.name = "weights"});
  std::vector<Caller> callers;
  callers.reserve(all.rows);
  for (int64_t i = 0; i < all.rows; ++i) {
    const Client client(daemon.process.address().ToString());
    const View vector(trial.a.bytes().subspan(i * BytesOf(row), BytesOf(row)), row);
    callers.push_back(
        {client, vector, client.Find("weights"), SpotCheck(vector, trial.b, kSpotsEach)});
  }

  return {trial.Repeat([&] { return MillisecondsForEachJob(callers); })};
}

}  // namespace gemm::bench
