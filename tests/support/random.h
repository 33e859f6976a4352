#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <random>

namespace gemm::test {

/// Seeded, and the same with every standard library.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t Bits() { return engine_(); }
  int64_t Between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(Bits() % static_cast<uint64_t>(most - least + 1));
  }
  bool OneIn(int64_t count) { return Between(1, count) == 1; }

  /// In [-1, 1).
  double Real() { return (static_cast<double>(Bits() >> 11) * 0x1p-52) - 1; }

  template <class Range>
  auto From(const Range& range) {
    return *(std::begin(range) + Between(0, std::ssize(range) - 1));
  }
  template <class T>
  T From(std::initializer_list<T> values) {
    return From<std::initializer_list<T>>(values);
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace gemm::test
