#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "common/ops/product.h"

namespace gemm {

/// Hashes of a product, to tell a repeated request from another one.
struct Fingerprint {
  /// As the data folder keeps it. What cannot be read matches no request.
  static Fingerprint Parse(std::string_view text);
  std::string ToString() const;

  /// This is the job's. Refuses `repeat` if it is another product.
  void CheckRepeat(const Fingerprint& repeat, const std::string& request_id,
                   const std::string& job_id) const;

  size_t request = 0;
  PerInput<std::optional<size_t>> matrices{};  ///< Of those given by id, if they still exist.
  std::optional<size_t> output{};              ///< Likewise, of the output's array shape.
  /// The operands that the output's name meant. A repeat finds the job's `result` in their place.
  PerInput<bool> replaced{};
  size_t result = 0;
};

}  // namespace gemm
