#include "client/formats/matlab/mat_writer.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

#include "client/formats/binary_array.h"
#include "client/formats/format.h"
#include "client/formats/matlab/matio_support.h"
#include "client/formats/number.h"
#include "common/base/text.h"
#include "common/matrix/packing.h"
#include "common/matrix/type_rules.h"

namespace gemm {
namespace {

constexpr int64_t kLargestInVersion5 = (int64_t{1} << 31) - 1024;

const MatClass& MatClassOf(ElementType type) {
  const std::string_view name = FileTypeOf(PartType(type)).npy_name;
  const auto found = std::ranges::find(MatClasses(), name, &MatClass::npy_name);
  if (found != MatClasses().end()) return *found;
  Refuse("the result is ", type,
         ", which .mat cannot hold; write .safetensors, or compute it with --out-dtype f32");
}

// Row-major elements are those of the array with reversed axes, in Fortran order, and vice versa.
Loaded InFortranOrder(const View& view, Extents extents) {
  std::ranges::reverse(extents);
  const std::string_view bytes(reinterpret_cast<const char*>(view.bytes().data()),
                               view.bytes().size());
  Loaded reversed =
      ReadBinaryArray({FileTypeOf(view.spec().type), extents, false, true}, {bytes, nullptr});
  if (reversed.owner) return reversed;
  Matrix copy(SpecOf(view.spec().type, extents));
  CopyView(copy.view(), reversed.view);
  return Loaded::Own(std::move(copy));
}

// All real parts come before any imaginary ones.
std::vector<std::byte> SplitParts(const View& view) {
  const std::span<const std::byte> bytes = view.bytes();
  const size_t part = SizeOf(view.spec().type) / 2;
  std::vector<std::byte> parts(bytes.size());
  for (size_t at = 0; at < bytes.size() / 2; at += part) {
    std::memcpy(&parts[at], &bytes[2 * at], part);
    std::memcpy(&parts[(bytes.size() / 2) + at], &bytes[(2 * at) + part], part);
  }
  return parts;
}

// `view` is in Fortran order.
bool WriteWithMatio(const View& view, const Extents& extents, const std::string& name,
                    const std::string& path) {
  const ElementType type = view.spec().type;
  std::vector<std::byte> parts = IsComplex(type) ? SplitParts(view) : std::vector<std::byte>();
  mat_complex_split_t split{parts.data(), parts.data() + (parts.size() / 2)};
  std::vector<size_t> dims(extents.begin(), extents.end());
  const MatClass& kind = MatClassOf(type);
  const MatVariable variable(Mat_VarCreate(
      name.c_str(), kind.id, kind.data_type, static_cast<int>(dims.size()), dims.data(),
      IsComplex(type) ? static_cast<void*>(&split) : const_cast<std::byte*>(view.bytes().data()),
      MAT_F_DONT_COPY_DATA | (IsComplex(type) ? MAT_F_COMPLEX : 0)));
  const bool fits =
      std::max(std::ssize(view.bytes()), std::ranges::max(extents)) <= kLargestInVersion5;
  MatFile file(Mat_CreateVer(path.c_str(), nullptr, fits ? MAT_FT_MAT5 : MAT_FT_MAT73));
  return variable && file && Mat_VarWrite(file.get(), variable.get(), MAT_COMPRESSION_NONE) == 0 &&
         Mat_Close(file.release()) == 0;
}

bool ReadsBackAs(const View& by_rows, const View& by_columns, const std::string& path) {
  bool same = false;
  const auto failure = FailureOf([&] {
    WithFile(path, [&](const FileContents& file) {
      const Loaded again = ReadMatrix({path}, file, {});
      const View& written = again.view.spec().layout == Layout::kRowMajor ? by_rows : by_columns;
      same = std::ranges::equal(again.view.bytes(), written.bytes());
    });
  });
  return same && !failure;
}

}  // namespace

void CheckVariable(ElementType type, const std::string& name) {
  constexpr size_t kLongest = 63;
  MatClassOf(type);
  const std::string lower = LowerCase(name);
  if (lower.size() > kLongest || lower.find_first_of("abcdefghijklmnopqrstuvwxyz") != 0 ||
      lower.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos) {
    Refuse(Quote(name), " is not a name in MATLAB, which has a letter and then up to ",
           kLongest - 1, " letters, digits and underscores");
  }
}

// matio does not notice every write that fails, so the file is read back.
void WriteMat(const View& view, const Extents& extents, const std::string& name,
              const std::string& path) {
  const Loaded fortran = InFortranOrder(view, extents);
  errno = 0;
  const auto failure =
      MatioFailure([&] { return WriteWithMatio(fortran.view, extents, name, path); });
  const int cause = errno;
  if (!failure && ReadsBackAs(view, fortran.view, path)) return;
  Fail(ErrorCode::kSystem, "cannot write it: ",
       cause != 0 ? SystemMessage(cause) : failure.value_or("it does not read back whole"));
}

}  // namespace gemm
