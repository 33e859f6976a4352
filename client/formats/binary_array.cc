#include "client/formats/binary_array.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <utility>

#include "common/base/arithmetic.h"
#include "common/base/text.h"
#include "common/matrix/type_rules.h"
#include "common/matrix/view_check.h"
#include "common/os/parallel.h"

namespace gemm {
namespace {

static_assert(std::endian::native == std::endian::little);

using enum ElementType;
using Kind = FileType::Kind;

constexpr auto kFileTypes = std::to_array<FileType>({
    {"f8", "F64", 8, kF64},
    {"f4", "F32", 4, kF32},
    {"f2", "F16", 2, kF16},
    {"", "BF16", 2, kBF16},
    {"", "F8_E4M3", 1, kF8E4M3},
    {"", "F8_E5M2", 1, kF8E5M2},
    {"c16", "", 16, kC128},
    {"c8", "C64", 8, kC64},
    {"i1", "I8", 1, kI8},
    {"i4", "I32", 4, kI32},
    {"i8", "I64", 8, kI64},
    {"b1", "BOOL", 1, kI8, Kind::kBool},
    {"i2", "I16", 2, kI32, Kind::kSigned},
    {"u1", "U8", 1, kI32, Kind::kUnsigned},
    {"u2", "U16", 2, kI32, Kind::kUnsigned},
    {"u4", "U32", 4, kI64, Kind::kUnsigned},
    {"u8", "U64", 8, kI64, Kind::kUnsigned},
});

constexpr int64_t kGrain = 1 << 16;  // Elements.

// Writes one element as type.read_as. False for an unsigned one beyond i64.
bool Decode(const BinaryArray& array, const char* from, std::byte* to) {
  const FileType& type = array.type;
  std::array<char, 16> bytes{};
  std::memcpy(bytes.data(), from, type.size);
  if (array.big_endian) {
    const int64_t word = IsComplex(type.read_as) ? type.size / 2 : type.size;
    std::reverse(bytes.begin(), bytes.begin() + word);
    std::reverse(bytes.begin() + word, bytes.begin() + type.size);
  }
  if (type.kind == Kind::kBool) bytes[0] = bytes[0] == 0 ? 0 : 1;
  const auto top_bit = [&](int64_t size) { return (bytes[size - 1] & 0x80) != 0; };
  if (type.kind == Kind::kSigned && top_bit(type.size)) {
    std::fill(bytes.begin() + type.size, bytes.end(), '\xff');
  }
  std::memcpy(to, bytes.data(), SizeOf(type.read_as));
  return type.kind != Kind::kUnsigned || !top_bit(8);
}

// Where Fortran order has the element that comes `index`th in C order.
int64_t FortranIndex(const Extents& extents, int64_t index) {
  int64_t place = 0;
  for (size_t axis = extents.size(); axis-- > 0; index /= extents[axis]) {
    place = (place * extents[axis]) + (index % extents[axis]);
  }
  return place;
}

}  // namespace

std::span<const FileType> FileTypes() { return kFileTypes; }

const FileType& FileTypeOf(ElementType type) {
  return *std::ranges::find(kFileTypes, type, &FileType::read_as);
}

const FileType& FileTypeNamed(std::string_view npy_name) {
  return *std::ranges::find(kFileTypes, npy_name, &FileType::npy_name);
}

const FileType& ComplexFileType(const FileType& part) {
  if (part.read_as != kF32 && part.read_as != kF64) {
    Refuse("its complex numbers have parts of ", part.read_as, "; convert it to single or double");
  }
  return FileTypeOf(part.read_as == kF32 ? kC64 : kC128);
}

std::string ShapeText(const Extents& extents) {
  std::string text;
  for (const int64_t extent : extents) text += Cat(text.empty() ? "" : "x", extent);
  return text.empty() ? "scalar" : text;
}

void CheckHasAxes(const Extents& extents) {
  if (extents.empty()) Refuse("it holds a scalar, not a matrix");
}

ViewSpec SpecOf(ElementType type, const Extents& extents) {
  const size_t axes = extents.size();
  ViewSpec spec{.type = type,
                .rows = axes > 1 ? extents[axes - 2] : 1,
                .cols = axes > 0 ? extents.back() : 1};
  int64_t nonzero = 1;  // So that any of the axes can be multiplied, even in an empty batch.
  for (size_t axis = 0; axis + 2 < axes; ++axis) {
    if (extents[axis] < 0) Refuse("its shape ", ShapeText(extents), " has a negative extent");
    nonzero = CheckedMulAdd(nonzero, std::max<int64_t>(extents[axis], 1), 0, "its batch");
    spec.batch *= extents[axis];
  }
  CheckView("its shape", spec);
  return spec;
}

ViewSpec AsTables(const ViewSpec& packed, const Extents& extents) {
  return extents.size() < 2 && packed.batch == 1 ? packed : SpecOf(packed.type, extents);
}

Loaded ReadBinaryArray(const BinaryArray& array, const FileContents& data) {
  const FileType& type = array.type;
  ViewSpec spec = SpecOf(type.read_as, array.extents);
  const int64_t count = Shape{spec.batch, spec.rows, spec.cols}.elements();
  if (count * type.size != std::ssize(data.bytes)) {
    Refuse("its header promises ", count * type.size, " bytes for ", ShapeText(array.extents),
           " elements of ", type.size, " bytes, but the file holds ", data.bytes.size());
  }
  // Fortran order has a batch's matrices interleaved, which no layout describes.
  const bool reorders = array.fortran_order && spec.batch > 1;
  if (array.fortran_order && !reorders) spec.layout = Layout::kColMajor;
  if (type.kind == Kind::kSame && !array.big_endian && !reorders) {
    return {View(std::as_bytes(std::span(data.bytes)), spec), data.owner, array.extents};
  }

  Matrix matrix(spec);
  std::byte* out = matrix.view().bytes().data();
  std::atomic<bool> fits = true;
  InParallel(count, kGrain, [&](int64_t first, int64_t length) {
    for (int64_t i = first; i < first + length; ++i) {
      const int64_t place = reorders ? FortranIndex(array.extents, i) : i;
      if (!Decode(array, &data.bytes[place * type.size], out + (i * SizeOf(spec.type)))) {
        fits = false;
      }
    }
  });
  if (!fits) {
    const std::span<const int64_t> values = matrix.elements<int64_t>();
    Refuse("it has the uint64 ", static_cast<uint64_t>(std::ranges::min(values)),
           ", which is outside the range of i64; convert it to float64 if it may be rounded");
  }
  return Loaded::Own(std::move(matrix), array.extents);
}

}  // namespace gemm
