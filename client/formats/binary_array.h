// Arrays as binary files hold them: with any number of axes, and of more types than gemmd has.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "client/formats/input_file.h"
#include "client/formats/loaded.h"

namespace gemm {

inline constexpr size_t kMostAxes = 64;  // As in NumPy.

/// An element type of a file, and the type that holds its values here.
struct FileType {
  enum class Kind { kSame, kBool, kSigned, kUnsigned };

  std::string_view npy_name;          ///< Empty if that format lacks it.
  std::string_view safetensors_name;  ///< Likewise.
  int64_t size;
  ElementType read_as;
  Kind kind = Kind::kSame;
};

/// All of them. Each of gemmd's types has one whose kind is kSame.
std::span<const FileType> FileTypes();
const FileType& FileTypeOf(ElementType type);
const FileType& FileTypeNamed(std::string_view npy_name);  ///< There must be one.

/// Throws kInvalidArgument if there is no complex type with such parts.
const FileType& ComplexFileType(const FileType& part);

/// "2x3x4", or "scalar".
std::string ShapeText(const Extents& extents);

/// Throws kInvalidArgument for a scalar.
void CheckHasAxes(const Extents& extents);

/// A packed, row-major array. A vector becomes one row, and a scalar 1x1. Throws kInvalidArgument
/// for a negative extent or a size beyond 64 bits.
ViewSpec SpecOf(ElementType type, const Extents& extents);

/// A packed result as the table, or tables, that `extents` make of it. So a batch times a vector
/// is one table. A lone vector stays a row or a column.
ViewSpec AsTables(const ViewSpec& packed, const Extents& extents);

struct BinaryArray {
  FileType type;
  Extents extents;
  bool big_endian = false;
  bool fortran_order = false;
};

/// Views `data` where it lies, unless it must be widened or reordered. Throws kInvalidArgument,
/// before it allocates, if `data` has another size than the array.
Loaded ReadBinaryArray(const BinaryArray& array, const FileContents& data);

}  // namespace gemm
