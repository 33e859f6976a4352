// The framing of a .mat file of version 5: elements, each with a tag that has its type and size.
// matio trusts it, and reads on past whatever is too short.
#pragma once

#include <cstdint>
#include <string_view>

namespace gemm {

inline constexpr size_t kMatHeader = 128;
inline constexpr size_t kMatTag = 8;

/// Every method throws kInvalidArgument for what does not fit.
struct MatElements {
  bool big_endian = false;

  uint32_t Word(std::string_view bytes, size_t at) const;

  /// Checks that each array of numbers in an unpacked element has as many as its shape needs.
  void CheckArrays(std::string_view element) const;
};

}  // namespace gemm
