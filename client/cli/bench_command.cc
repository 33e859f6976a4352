#include <algorithm>
#include <functional>

#include "client/cli/command_support.h"
#include "client/cli/host_blas.h"
#include "client/cli/spot_check.h"

namespace gemm {
namespace {

using Seconds = BenchRecord::Seconds;
using Steady = std::chrono::steady_clock;

constexpr int64_t kLeastSize = 64;
constexpr size_t kLeastRuns = 3;
constexpr Seconds kTimeForEach(0.15);
// The next size may take eight times as long.
constexpr Seconds kSlow(0.3);
constexpr std::chrono::seconds kDefaultTimeout(30);

Matrix RandomMatrix(ElementType type, int64_t n, uint64_t seed) {
  Matrix matrix({.type = type, .rows = n, .cols = n});
  FillRandomly(matrix.view(), seed);
  return matrix;
}

struct Square {
  Square(ElementType type, int64_t n)
      : a(RandomMatrix(type, n, 1)), b(RandomMatrix(type, n, 2)), check(a.view(), b.view()) {}

  const Matrix a;
  const Matrix b;
  const SpotCheck check;
};

// The median, after one run to warm up.
Seconds Median(const std::function<Seconds()>& run) {
  run();
  std::vector<Seconds> times;
  const auto end = Steady::now() + kTimeForEach;
  while (times.size() < kLeastRuns || Steady::now() < end) times.push_back(run());
  std::ranges::sort(times);
  return times[times.size() / 2];
}

BenchRecord::Size TimeServer(const Client& client, const Square& square,
                             std::chrono::nanoseconds timeout) {
  Report report;
  const Seconds time = Median([&] {
    const auto start = Steady::now();
    Matrix result = client.Multiply(square.a, square.b, {.report = &report, .timeout = timeout});
    const auto end = Steady::now();
    About("the server", [&] { square.check.CheckAndSpoil(result.view().bytes()); });
    return end - start;
  });
  return {square.a.rows(), time, report.transport};
}

Seconds TimeCpu(const HostBlas& blas, const Square& square) {
  Matrix result(square.check.result());
  return Median([&] {
    const auto start = Steady::now();
    blas.Multiply(result.view(), square.a.view(), square.b.view());
    const auto end = Steady::now();
    About(blas.description(), [&] { square.check.CheckAndSpoil(result.view().bytes()); });
    return end - start;
  });
}

bool IsLimitOfServer(const Error& error) {
  return error.code() == ErrorCode::kTooLarge || error.code() == ErrorCode::kOverloaded ||
         error.code() == ErrorCode::kDeadlineExceeded;
}

void AddServerTimes(const Client& client, const Arguments& arguments, BenchRecord& record) {
  const int64_t most = arguments.bench.max_size;
  const auto timeout = arguments.options.timeout.value_or(kDefaultTimeout);
  for (int64_t n = std::min(kLeastSize, most);; n = std::min(2 * n, most)) {
    try {
      record.sizes.push_back(TimeServer(client, Square(record.type, n), timeout));
    } catch (const Error& error) {
      if (record.sizes.empty() || !IsLimitOfServer(error)) throw;
      record.notes.push_back(Cat("Stopped at n = ", n, ": ", error.what()));
      return;
    }
    if (n == most) return;
    if (record.sizes.back().server > kSlow) {
      record.notes.emplace_back("Larger sizes would take the server too long.");
      return;
    }
  }
}

void AddCpuTimes(const HostBlas& blas, BenchRecord& record) {
  record.blas = blas.description();
  Seconds last{};
  for (BenchRecord::Size& size : record.sizes) {
    if (last > kSlow) {
      record.notes.push_back(Cat("From n = ", size.n, ", this CPU would take too long."));
      return;
    }
    size.cpu = last = TimeCpu(blas, Square(record.type, size.n));
  }
}

}  // namespace

ExitStatus RunBench(const Arguments& arguments) {
  BenchRecord record{.type = arguments.bench.type};
  std::optional<HostBlas> blas;
  try {
    blas.emplace(arguments.bench.blas.value_or(HostBlas::kDefaultLibrary), record.type);
  } catch (const Error& error) {
    record.notes.push_back(
        Cat("This CPU was not timed; install OpenBLAS, or see --blas: ", error.what()));
  }
  const Client client(arguments.client);
  record.server = client.Info();
  AddServerTimes(client, arguments, record);
  // Afterwards, since a BLAS's threads spin for a while after each call.
  if (blas) AddCpuTimes(*blas, record);
  Print(arguments, record);
  return kSuccess;
}

}  // namespace gemm
