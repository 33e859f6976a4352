#include "client/formats/matlab/mat_elements.h"

#include <algorithm>
#include <vector>

#include "client/formats/matlab/matio_support.h"
#include "common/base/arithmetic.h"
#include "common/base/text.h"

namespace gemm {
namespace {

constexpr int kDeepestArray = 32;
constexpr size_t kStartParts = 3;  // The flags, the shape and the name. The contents follow.

struct MatElement {
  matio_types type;
  std::string_view data;

  bool IsWords() const {
    return (type == MAT_T_INT32 || type == MAT_T_UINT32) && data.size() % 4 == 0;
  }

  int64_t Count() const {
    const bool numbers = std::ranges::count(MatClasses(), type, &MatClass::data_type) > 0;
    return numbers ? static_cast<int64_t>(data.size() / Mat_SizeOf(type)) : -1;
  }
};

std::vector<MatElement> SplitElements(const MatElements& file, std::string_view bytes,
                                      size_t most = SIZE_MAX) {
  std::vector<MatElement> elements;
  while (bytes.size() >= kMatTag && elements.size() < most) {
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

// matio does not step over a part of another type, and would take its bytes for the next tag.
std::string_view PartAt(const std::vector<MatElement>& parts, size_t index, matio_types type) {
  if (index >= parts.size() || parts[index].type != type) {
    Refuse("it is damaged: a variable lacks its flags, its shape or a name");
  }
  return parts[index].data;
}

MatStart StartOfArray(const MatElements& file, std::string_view array) {
  const std::vector<MatElement> parts = SplitElements(file, array, kStartParts);
  const std::string_view flags = PartAt(parts, 0, MAT_T_UINT32);
  MatStart start{file.Word(flags, 0), "", ""};
  const bool has_shape = start.kind() != MAT_C_OPAQUE;
  if (has_shape) start.shape = PartAt(parts, 1, MAT_T_INT32);
  start.name = PartAt(parts, has_shape ? 2 : 1, MAT_T_INT8);
  if (flags.size() != 8 || (has_shape && start.shape.size() < 8) || start.shape.size() % 4 != 0) {
    Refuse("it is damaged: a variable's flags or its shape have a wrong size");
  }
  return start;
}

// Of a struct, whose contents begin with the room for each field's name, and those names.
int64_t CountFields(const MatElements& file, const std::vector<MatElement>& parts) {
  const int64_t room = file.Word(PartAt(parts, kStartParts, MAT_T_INT32), 0);
  return room == 0 ? 0 : std::ssize(PartAt(parts, kStartParts + 1, MAT_T_INT8)) / room;
}

// NOLINTNEXTLINE(misc-no-recursion): kDeepestArray limits it.
void CheckArray(const MatElements& file, const MatElement& array, int depth) {
  if (array.type != MAT_T_MATRIX || array.data.empty()) return;
  if (depth == kDeepestArray) Refuse("its structs and cells are nested over ", depth, " deep");
  const MatStart start = StartOfArray(file, array.data);
  const uint32_t kind = start.kind();
  if (kind == MAT_C_CHAR) return;
  const std::vector<MatElement> parts = SplitElements(file, array.data);
  for (const MatElement& part : parts) CheckArray(file, part, depth + 1);
  int64_t count = 1;
  for (size_t at = 0; at < start.shape.size(); at += 4) {
    count = CheckedMulAdd(count, file.Word(start.shape, at), 0, "a variable's size");
  }
  const auto expect = [&](bool enough) {
    if (enough) return;
    Refuse("it is damaged: a variable does not have the ", count, " elements that it promises");
  };
  if (kind == MAT_C_CELL || kind == MAT_C_STRUCT || kind == MAT_C_FUNCTION) {
    const int64_t each = kind == MAT_C_STRUCT ? CountFields(file, parts) : 1;
    const int64_t arrays = std::ranges::count(parts, MAT_T_MATRIX, &MatElement::type);
    expect(each == 0 || count <= arrays / each);
  }
  if (kind < MAT_C_SPARSE || kind > MAT_C_UINT64) return;
  const size_t real = kind == MAT_C_SPARSE ? 5 : 3;  // After its rows and its columns' starts.
  const size_t last = real + ((start.flags & MAT_F_COMPLEX) != 0 ? 1 : 0);
  if (parts.size() <= last) Refuse("it is damaged: a variable lacks its elements");
  if ((start.flags & MAT_F_LOGICAL) != 0 && parts.size() > last + 1) {
    Refuse(
        "Octave has saved a sparse logical matrix in a wrong form; convert that with double first");
  }
  if (kind == MAT_C_SPARSE) {
    if (!parts[3].IsWords() || !parts[4].IsWords()) {
      Refuse("it is damaged: the indices of its sparse matrix do not have 32 bits");
    }
    count = parts[real].Count();
  }
  expect(parts[real].Count() == count && parts[last].Count() == count);
}

}  // namespace

uint32_t MatElements::Word(std::string_view bytes, size_t at) const {
  uint32_t word = 0;
  if (bytes.size() < at + sizeof word) Refuse("it is damaged or cut short");
  bytes.copy(reinterpret_cast<char*>(&word), sizeof word, at);
  return big_endian ? __builtin_bswap32(word) : word;
}

MatStart MatElements::StartOf(std::string_view element) const {
  if (element.size() < kMatTag || Word(element, 0) != MAT_T_MATRIX) {
    Refuse("it is damaged: a variable is no array");
  }
  return StartOfArray(*this, element.substr(kMatTag));
}

void MatElements::CheckArrays(std::string_view element) const {
  for (const MatElement& array : SplitElements(*this, element)) CheckArray(*this, array, 0);
}

}  // namespace gemm
