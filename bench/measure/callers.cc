// gemmd, shared by many clients.
#include "bench/measure/subjects.h"
#include "client/cli/parallel.h"
#include "common/text.h"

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

  const auto call = [&](int64_t i) {
    const Caller& caller = callers[i];
    for (int job = 0; job < kJobsEach; ++job) {
      Matrix result = caller.client.Multiply(caller.vector, caller.weights);
      caller.check.CheckAndSpoil(result.view().bytes());
    }
  };
  const auto jobs = static_cast<double>(all.rows * kJobsEach);
  return {trial.Repeat([&] { return Milliseconds([&] { OnThreads(all.rows, call); }) / jobs; })};
}

}  // namespace gemm::bench
