#include "bench/measure/trial.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/matrix/view_check.h"

namespace gemm::bench {
namespace {

constexpr size_t kLeastRuns = 5;

View Filled(std::span<std::byte> memory, const ViewSpec& spec, uint64_t seed) {
  const MutableView view(memory.first(BytesOf(spec)), spec);
  FillRandomly(view, seed);
  return view;
}

}  // namespace

int64_t BytesOf(const ViewSpec& spec) { return PackedBytes("a matrix", spec); }

std::string NameTransports(const std::set<std::string>& transports) {
  std::string names;
  for (const std::string& name : transports) names += Cat(names.empty() ? "" : "+", name);
  return names;
}

Problem Problem::Parse(std::string_view line) {
  const std::vector<std::string_view> fields = Split(line, ',');
  if (fields.size() != 8) Refuse(Quote(line), " is not name,m,n,k,batch,trans_a,trans_b,dtype");
  const auto extent = [&](int field) {
    const int64_t value = ParseInteger(fields[field]);
    if (value < 1 || value > INT32_MAX) Refuse(Quote(line), ": ", value, " is not an extent");
    return value;
  };
  const auto operand = [&](int rows, int cols, int transposed) {
    return ViewSpec{
        .type = ParseElementType(fields[7]),
        .rows = extent(rows),
        .cols = extent(cols),
        .layout = ParseInteger(fields[transposed]) != 0 ? Layout::kColMajor : Layout::kRowMajor,
        .batch = extent(4)};
  };
  return {std::string(line), std::string(fields[0]), operand(1, 3, 5), operand(3, 2, 6)};
}

Trial::Trial(const Problem& problem, std::span<std::byte> pool, std::chrono::nanoseconds time)
    : line(problem.line),
      operands(pool.first(problem.operand_bytes())),
      a(Filled(pool, problem.a, 1)),
      b(Filled(pool.subspan(BytesOf(problem.a)), problem.b, 2)),
      check(a, b),
      duration(time) {}

Measurement Trial::Repeat(const std::function<double()>& run) const {
  Measurement measurement{.first_ms = run()};
  const auto end = std::chrono::steady_clock::now() + duration;
  while (measurement.times_ms.size() < kLeastRuns || std::chrono::steady_clock::now() < end) {
    measurement.times_ms.push_back(run());
  }
  std::ranges::sort(measurement.times_ms);
  return measurement;
}

}  // namespace gemm::bench
