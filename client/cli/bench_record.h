// What `gemm-client bench` has found.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/matrix/type_rules.h"
#include "gemm/client.h"

namespace gemm {

struct BenchRecord {
  using Seconds = std::chrono::duration<double>;

  /// The median times for a product of two n x n matrices.
  struct Size {
    int64_t n = 0;
    Seconds server{};
    Transport transport = Transport::kInline;
    std::optional<Seconds> cpu{};
  };

  double Gigaflops(const Size& size) const {
    const auto n = static_cast<double>(size.n);
    return (IsComplex(type) ? 8 : 2) * n * n * n / size.server.count() / 1e9;
  }

  /// Of both operands and the result.
  double GigabytesPerSecond(const Size& size) const {
    return static_cast<double>(3 * size.n * size.n * SizeOf(type)) / size.server.count() / 1e9;
  }

  /// The least n from which the server wins by a tenth, at every size where both were timed.
  std::optional<int64_t> FasterFrom() const {
    std::optional<int64_t> least;
    for (const Size& size : sizes) {
      if (!size.cpu) continue;
      least = 1.1 * size.server < *size.cpu ? std::optional(least.value_or(size.n)) : std::nullopt;
    }
    return least;
  }

  ElementType type = ElementType::kF32;
  ServerInfo server{};
  std::optional<std::string> blas{};  ///< What the CPU's times are of, if there are any.
  std::vector<Size> sizes{};          ///< Smallest first.
  std::vector<std::string> notes{};   ///< What was left out, and why.
};

}  // namespace gemm
