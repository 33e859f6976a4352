#include "client/formats/matlab/mat_elements.h"

#include <algorithm>
#include <vector>

#include "client/formats/matlab/matio_support.h"
#include "common/base/arithmetic.h"
#include "common/base/text.h"

namespace gemm {
namespace {

constexpr int kDeepestArray = 32;

struct MatElement {
  matio_types type;
  std::string_view data;

  int64_t Count() const {
    const bool numbers = std::ranges::count(MatClasses(), type, &MatClass::data_type) > 0;
    return numbers ? static_cast<int64_t>(data.size() / Mat_SizeOf(type)) : -1;
  }
};

std::vector<MatElement> SplitElements(const MatElements& file, std::string_view bytes) {
  std::vector<MatElement> elements;
  while (bytes.size() >= kMatTag) {
    const uint32_t first = file.Word(bytes, 0);
    const bool small = first > 0xffff;  // Up to 4 bytes may lie in the tag itself.
    const size_t size = small ? first >> 16 : file.Word(bytes, 4);
    const std::string_view room = small ? bytes.substr(4, 4) : bytes.substr(kMatTag);
    const auto type = static_cast<matio_types>(std::min<uint32_t>(first & 0xffff, MAT_T_FUNCTION));
    if (size > room.size()) Refuse("it is damaged: a variable is shorter than it promises");
    elements.push_back({type, room.substr(0, size)});
    const size_t padded = small ? kMatTag : kMatTag + RoundUp(static_cast<int64_t>(size), 8);
    bytes.remove_prefix(std::min(padded, bytes.size()));
  }
  return elements;
}

// An array has its flags, its shape and its name, and then its contents.
// NOLINTNEXTLINE(misc-no-recursion): kDeepestArray limits it.
void CheckArray(const MatElements& file, const MatElement& array, int depth) {
  if (array.type != MAT_T_MATRIX || array.data.empty()) return;
  if (depth == kDeepestArray) Refuse("its structs and cells are nested over ", depth, " deep");
  const uint32_t flags = file.Word(array.data, kMatTag);
  const uint32_t kind = flags & 0xff;
  if (kind == MAT_C_CHAR) return;
  const std::vector<MatElement> parts = SplitElements(file, array.data);
  for (const MatElement& part : parts) CheckArray(file, part, depth + 1);
  if (kind < MAT_C_SPARSE || kind > MAT_C_UINT64) return;
  const size_t real = kind == MAT_C_SPARSE ? 5 : 3;  // After its rows and its columns' starts.
  const size_t last = real + ((flags & MAT_F_COMPLEX) != 0 ? 1 : 0);
  if (parts.size() <= last) Refuse("it is damaged: a variable lacks its elements");
  if ((flags & MAT_F_LOGICAL) != 0 && parts.size() > last + 1) {
    Refuse(
        "Octave has saved a sparse logical matrix in a wrong form; convert that with double first");
  }
  int64_t count = 1;
  for (size_t at = 0; at < parts[1].data.size(); at += 4) {
    count = CheckedMulAdd(count, file.Word(parts[1].data, at), 0, "a variable's size");
  }
  if (kind == MAT_C_SPARSE) count = parts[real].Count();
  for (const size_t index : {real, last}) {
    if (parts[index].Count() == count) continue;
    Refuse("it is damaged: a variable does not have the ", count, " elements that it promises");
  }
}

}  // namespace

uint32_t MatElements::Word(std::string_view bytes, size_t at) const {
  uint32_t word = 0;
  if (bytes.size() < at + sizeof word) Refuse("it is damaged or cut short");
  bytes.copy(reinterpret_cast<char*>(&word), sizeof word, at);
  return big_endian ? __builtin_bswap32(word) : word;
}

void MatElements::CheckArrays(std::string_view element) const {
  for (const MatElement& array : SplitElements(*this, element)) CheckArray(*this, array, 0);
}

}  // namespace gemm
