#include "client/formats/matlab/mat_writer.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

#include "client/formats/binary_array.h"
#include "client/formats/convert.h"
#include "client/formats/format.h"
#include "client/formats/matlab/matio_support.h"
#include "client/formats/number.h"
#include "common/base/text.h"
#include "common/matrix/type_rules.h"
#include "common/os/parallel.h"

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

// In Fortran order, and with all real parts before the imaginary ones.
std::vector<std::byte> AsMatlabHasIt(const View& view, const Extents& extents) {
  const int64_t size = SizeOf(view.spec().type);
  const int64_t part = SizeOf(PartType(view.spec().type));
  const int64_t count = std::ssize(view.bytes()) / size;
  std::vector<std::byte> parts(view.bytes().size());
  InParallel(count, 1 << 16, [&](int64_t first, int64_t length) {
    for (int64_t i = first; i < first + length; ++i) {
      const int64_t place = FortranIndex(extents, i);
      for (int64_t half = 0; half < size / part; ++half) {
        std::memcpy(&parts[((half * count) + place) * part],
                    &view.bytes()[(i * size) + (half * part)], part);
      }
    }
  });
  return parts;
}

bool WriteWithMatio(const View& view, const Extents& extents, const std::string& name,
                    const std::string& path) {
  const ElementType type = view.spec().type;
  std::vector<std::byte> parts = AsMatlabHasIt(view, extents);
  mat_complex_split_t split{parts.data(), parts.data() + (parts.size() / 2)};
  std::vector<size_t> dims(extents.begin(), extents.end());
  const MatClass& kind = MatClassOf(type);
  const MatVariable variable(
      Mat_VarCreate(name.c_str(), kind.id, kind.data_type, static_cast<int>(dims.size()),
                    dims.data(), IsComplex(type) ? static_cast<void*>(&split) : parts.data(),
                    MAT_F_DONT_COPY_DATA | (IsComplex(type) ? MAT_F_COMPLEX : 0)));
  const bool fits = std::max(std::ssize(parts), std::ranges::max(extents)) <= kLargestInVersion5;
  MatFile file(Mat_CreateVer(path.c_str(), nullptr, fits ? MAT_FT_MAT5 : MAT_FT_MAT73));
  return variable && file && Mat_VarWrite(file.get(), variable.get(), MAT_COMPRESSION_NONE) == 0 &&
         Mat_Close(file.release()) == 0;
}

bool ReadsBackAs(const View& view, const std::string& path) {
  bool same = false;
  const auto failure = FailureOf([&] {
    WithFile(path, [&](const FileContents& file) {
      const Loaded again = ReadMatrix({path}, file, {});
      const Matrix rows = RowMajorCopy(again.view);
      same = std::ranges::equal(rows.view().bytes(), view.bytes());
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
  errno = 0;
  const auto failure = MatioFailure([&] { return WriteWithMatio(view, extents, name, path); });
  const int cause = errno;
  if (!failure && ReadsBackAs(view, path)) return;
  Fail(ErrorCode::kSystem, "cannot write it: ",
       cause != 0 ? SystemMessage(cause) : failure.value_or("it does not read back whole"));
}

}  // namespace gemm
