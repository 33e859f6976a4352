// The framing of a .mat file of version 5: elements, each with a tag that has its type and size.
// matio trusts it, and reads on past whatever is too short.
#pragma once

#include <cstdint>
#include <string_view>

namespace gemm {

inline constexpr size_t kMatHeader = 128;
inline constexpr size_t kMatTag = 8;

/// What an array begins with. It borrows the bytes.
struct MatStart {
  uint32_t flags = 0;
  std::string_view shape;  ///< A word for each axis. An object such as a table has none.
  std::string_view name;

  uint32_t kind() const { return flags & 0xff; }  ///< One of matio_classes.
};

/// Every method throws kInvalidArgument for what does not fit.
struct MatElements {
  bool big_endian = false;

  uint32_t Word(std::string_view bytes, size_t at) const;

  /// Of an unpacked element, which may be cut off after that.
  MatStart StartOf(std::string_view element) const;

  /// Checks that each array in an unpacked element holds as much as its shape needs.
  void CheckArrays(std::string_view element) const;
};

}  // namespace gemm
