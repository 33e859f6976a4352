#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <span>

namespace gemm::test {

/// Reads a fuzzer's bytes as a series of choices. Zeros, and the end of the bytes, give the first
/// and plainest of each, so a short input is a simple case.
class Choices {
 public:
  explicit Choices(std::span<const uint8_t> bytes) : bytes_(bytes) {}

  uint64_t Bits(int bytes = 8) {
    uint64_t bits = 0;
    for (int i = 0; i < bytes && !bytes_.empty(); ++i) {
      bits |= uint64_t{bytes_.front()} << (8 * i);
      bytes_ = bytes_.subspan(1);
    }
    return bits;
  }

  /// Both choose among at most 256.
  int64_t Between(int64_t least, int64_t most) {
    return least + (static_cast<int64_t>(Bits(1)) % (most - least + 1));
  }
  bool OneIn(int64_t count) { return Between(1, count) == count; }

  int64_t PowerOfTwo(int least_power, int most_power) {
    return int64_t{1} << Between(least_power, most_power);
  }

  template <class Range>
  auto From(const Range& range) {
    return *(std::begin(range) + Between(0, std::ssize(range) - 1));
  }
  template <class T>
  T From(std::initializer_list<T> values) {
    return From<std::initializer_list<T>>(values);
  }

 private:
  std::span<const uint8_t> bytes_;
};

}  // namespace gemm::test
