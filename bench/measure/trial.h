// One product to be timed, and the rule for timing it.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "client/cli/spot_check.h"
#include "gemm/view.h"

namespace gemm::bench {

/// The bytes of a packed matrix.
int64_t BytesOf(const ViewSpec& spec);

struct Problem {
  /// Reads a line in the form of shapes.csv. A transposed operand is a column-major one.
  static Problem Parse(std::string_view line);

  int64_t operand_bytes() const { return BytesOf(a) + BytesOf(b); }

  std::string line;
  std::string name;
  ViewSpec a;
  ViewSpec b;
};

struct Measurement {
  std::string setting{};  ///< Which, if a peer was tried with several.
  std::string transport{};
  double first_ms = 0;
  std::vector<double> times_ms{};  ///< Of the runs that count, sorted.
  std::map<std::string, int64_t> bytes{};
};

using Measurements = std::vector<Measurement>;

/// If the runs of a measurement differ in transport, all are named.
std::string NameTransports(const std::set<std::string>& transports);

/// Random operands for a problem, in ordinary memory.
struct Trial {
  /// Fills the start of `pool`, and borrows it.
  Trial(const Problem& problem, std::span<std::byte> pool, std::chrono::nanoseconds time);

  /// Calls `run`, which returns milliseconds: once, then at least 5 times more, and on until
  /// `duration` has passed.
  Measurement Repeat(const std::function<double()>& run) const;

  int64_t result_bytes() const { return BytesOf(check.result()); }

  const std::string line;                     ///< The problem's.
  const std::span<const std::byte> operands;  ///< A, and straight after it B.
  const View a;
  const View b;
  const SpotCheck check;
  const std::chrono::nanoseconds duration;
};

template <class Body>
double Milliseconds(const Body& body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  const auto end = std::chrono::steady_clock::now();
  return std::chrono::duration<double, std::milli>(end - start).count();
}

}  // namespace gemm::bench
