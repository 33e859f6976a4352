// Times an f64 product on a daemon of its own, without and with a cap on device memory, and times
// another client's small, urgent products while it runs.
//
// Usage: capped_bench [--n 16384] [--cap 1GiB]   Exits with 1 if a result is wrong, if the cap
// makes the job take more than 2.5 times as long, or if the urgent products' p99 is over 25 ms.
#include <chrono>
#include <cstdio>
#include <limits>
#include <thread>

#include "bench/harness.h"
#include "common/base/text.h"
#include "gemm/client.h"

namespace gemm::bench {
namespace {

constexpr int kRuns = 3;
constexpr int64_t kUrgentSize = 64;
constexpr size_t kLeastSamples = 1000;
constexpr double kTargetRatio = 2.5;
constexpr double kTargetP99 = 25;

class Square {
 public:
  Square(int64_t n, Random& random)
      : a(SmallIntegers(n, n, random)),
        b(SmallIntegers(n, n, random)),
        expected_({&a, &b}, random) {}

  void Check(const Matrix& result) const {
    if (expected_.Matches(result)) return;
    Fail(ErrorCode::kInternal, "the product with n = ", a.rows(), " is wrong");
  }

  const Matrix a;
  const Matrix b;

 private:
  const ExpectedProduct expected_;
};

// In milliseconds.
struct Figures {
  double cold = std::numeric_limits<double>::infinity();
  double again = std::numeric_limits<double>::infinity();
  double whole_call = 0;
  std::vector<double> urgent;  // Sorted.

  double Percentile(size_t percent) const {
    return urgent[(((urgent.size() * percent) + 99) / 100) - 1];
  }
};

template <class Body>
double Milliseconds(Body body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  const auto end = std::chrono::steady_clock::now();
  return std::chrono::duration<double, std::milli>(end - start).count();
}

double TimeJob(const Client& client, const Square& square, const StoredMatrix& a,
               const StoredMatrix& b) {
  std::optional<Job> job;
  const double time = Milliseconds([&] {
    job = client.Submit(a, b);
    job->WaitFor(std::chrono::hours(1));
  });
  square.Check(job->Wait());
  job->DeleteResult();
  return time;
}

double TimeCall(const Client& client, const Square& square, Priority priority) {
  Matrix result;
  const double time =
      Milliseconds([&] { result = client.Multiply(square.a, square.b, {.priority = priority}); });
  square.Check(result);
  return time;
}

// Runs the large product again and again. A sample begins only while it is running.
std::vector<double> TimeUrgentCalls(const std::string& address, const Square& large,
                                    const Square& small) {
  const Client client(address);
  const Client other(address);
  const StoredMatrix a = client.Put(large.a);
  const StoredMatrix b = client.Put(large.b);
  TimeCall(other, small, Priority::kHigh);

  std::vector<double> times;
  for (size_t run = 0; times.size() < kLeastSamples; ++run) {
    if (run == 2 * kLeastSamples) Refuse("--n is too small to time anything while it runs");
    const Job job = client.Submit(a, b);
    for (JobStatus status = job.Status(); !status.ended(); status = job.Status()) {
      if (status.state == JobState::kRunning) {
        times.push_back(TimeCall(other, small, Priority::kHigh));
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    // Fetching takes longer than computing, so only the last result is checked.
    if (times.size() >= kLeastSamples || job.Status().error) large.Check(job.Wait());
    job.DeleteResult();
  }
  std::ranges::sort(times);
  return times;
}

Figures Measure(const std::vector<std::string>& flags, const Square& large, const Square& small) {
  const DaemonProcess daemon = StartDaemon(PrivateAddress(), flags);
  const Client client(daemon.address().ToString());
  Figures figures;
  for (int run = 0; run <= kRuns; ++run) {
    const StoredMatrix a = client.Put(large.a);
    const StoredMatrix b = client.Put(large.b);
    const double cold = TimeJob(client, large, a, b);
    if (run == 0) continue;  // It warms up.
    figures.cold = std::min(figures.cold, cold);
    figures.again = std::min(figures.again, TimeJob(client, large, a, b));
  }
  figures.whole_call = TimeCall(client, large, Priority::kNormal);
  figures.urgent = TimeUrgentCalls(daemon.address().ToString(), large, small);

  const DeviceInfo device = client.Info().devices.at(0);
  std::printf("%10s %9.1f %9.1f %9.1f %9zu %7.2f %7.2f %7.2f   %s\n",
              FormatSize(device.memory.limit_bytes).c_str(), figures.cold, figures.again,
              figures.whole_call, figures.urgent.size(), figures.Percentile(50),
              figures.Percentile(99), figures.urgent.back(), device.name.c_str());
  std::fflush(stdout);
  return figures;
}

bool Compare(int64_t n, const std::string& cap) {
  Random random(n);
  const Square large(n, random);
  const Square small(kUrgentSize, random);
  std::printf(
      "f64, n = %ld; milliseconds\n"
      "cold:   the job alone, on operands just stored in host memory; the best of %d\n"
      "again:  the same job once more, with whatever stayed on the device; the best of %d\n"
      "call:   one blocking Multiply, from and to the client's memory\n"
      "urgent: high-priority %ldx%ld calls, while the job runs again and again\n"
      "    budget      cold     again      call    urgent     p50     p99     max\n",
      n, kRuns, kRuns, kUrgentSize, kUrgentSize);
  const Figures uncapped = Measure({}, large, small);
  const Figures capped = Measure({"--device-memory", cap}, large, small);

  const double ratio = capped.cold / uncapped.cold;
  const double p99 = std::max(capped.Percentile(99), uncapped.Percentile(99));
  std::printf("capped / uncapped: cold %.2f (at most %.1f), again %.2f, call %.2f\n", ratio,
              kTargetRatio, capped.again / uncapped.again, capped.whole_call / uncapped.whole_call);
  std::printf("the worse urgent p99: %.2f ms (at most %.0f)\n", p99, kTargetP99);
  return ratio <= kTargetRatio && p99 <= kTargetP99;
}

bool Run(std::span<char*> given) {
  int64_t n = 16384;
  std::string cap = "1GiB";
  for (; given.size() >= 2; given = given.subspan(2)) {
    const std::string_view flag = given[0];
    if (flag == "--n") {
      n = ParseInteger(given[1]);
    } else if (flag == "--cap") {
      cap = Cat(ParseSize(given[1]));
    } else {
      break;
    }
  }
  if (!given.empty() || n < 1) Refuse("usage: capped_bench [--n 16384] [--cap 1GiB]");
  return Compare(n, cap);
}

}  // namespace
}  // namespace gemm::bench

int main(int argc, char** argv) {
  try {
    return gemm::bench::Run({argv + 1, argv + argc}) ? 0 : 1;
  } catch (const std::exception&) {
    return gemm::ReportFailure("capped_bench");
  }
}
