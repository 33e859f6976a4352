#include "client/formats/npy.h"

#include <algorithm>
#include <string>
#include <utility>

#include "client/formats/binary_array.h"
#include "common/base/arithmetic.h"
#include "common/base/text.h"

namespace gemm {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// The header is a Python dictionary. This gives what follows `key`, from its value on.
std::string_view ValueOf(std::string_view dictionary, std::string_view key) {
  size_t at = dictionary.find(key);
  if (at != std::string_view::npos) at = dictionary.find_first_not_of("'\": ", at + key.size());
  if (at == std::string_view::npos) Refuse("its header has no '", key, "'");
  return dictionary.substr(at);
}

BinaryArray ReadType(std::string_view value) {
  if (value.starts_with('[')) {
    Refuse("it holds a structured array, not a matrix of numbers; convert it with ",
           "numpy.lib.recfunctions.structured_to_unstructured");
  }
  const std::string_view descr = value.substr(0, value.find_first_of("'\""));
  const std::string_view name = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  const auto type = std::ranges::find(FileTypes(), name, &FileType::npy_name);
  if (name.starts_with('U') || name.starts_with('S')) Refuse(kItIsText);
  if (name == "O") {
    Refuse("it holds Python objects, which are pickles and are never loaded; save ",
           "numpy.array(x.tolist(), float) instead");
  }
  if (name.empty() || type == FileTypes().end()) {
    Refuse("its dtype ", Quote(descr), " is not bool, an integer, float16, float32, float64, ",
           "complex64 or complex128; convert it with astype");
  }
  return {.type = *type, .extents = {}, .big_endian = descr.starts_with('>')};
}

Extents ReadShape(std::string_view value) {
  const size_t close = value.find(')');
  if (!value.starts_with('(') || close == std::string_view::npos) {
    Refuse("its header's shape is not a tuple");
  }
  constexpr std::string_view kBetween = ", L)";  // Python 2 wrote 2L.
  Extents shape;
  for (size_t at = value.find_first_not_of(kBetween, 1); at < close;) {
    if (shape.size() == kMostAxes) Refuse("it has more than ", kMostAxes, " axes");
    const size_t end = value.find_first_of(kBetween, at);
    shape.push_back(About("its shape", [&] { return ParseInteger(value.substr(at, end - at)); }));
    at = value.find_first_not_of(kBetween, end);
  }
  return shape;
}

// Leaves the data in `bytes`.
BinaryArray TakeHeader(std::string_view& bytes) {
  if (!IsNpy(bytes)) Refuse("it does not begin as a .npy file does; save it with numpy.save");
  bytes.remove_prefix(kMagic.size());
  const auto take = [&](size_t count) {
    if (bytes.size() < count) {
      Refuse("its header needs ", count, " more bytes, but the file holds ", bytes.size());
    }
    return std::exchange(bytes, bytes.substr(count)).substr(0, count);
  };
  const int version = static_cast<unsigned char>(take(2).front());
  if (version < 1 || version > 3) Refuse("its .npy version is ", version, ", not 1, 2 or 3");
  uint32_t length = 0;
  take(version == 1 ? 2 : 4).copy(reinterpret_cast<char*>(&length), sizeof length);
  const std::string_view dictionary = take(length);

  BinaryArray array = ReadType(ValueOf(dictionary, "descr"));
  const std::string_view order = ValueOf(dictionary, "fortran_order");
  array.fortran_order = order.starts_with("True");
  if (!array.fortran_order && !order.starts_with("False")) {
    Refuse("its header's fortran_order is neither True nor False");
  }
  array.extents = ReadShape(ValueOf(dictionary, "shape"));
  return array;
}

std::string_view DescrOf(ElementType type) {
  const std::string_view name = FileTypeOf(type).npy_name;
  if (!name.empty()) return name;
  Refuse("the result is ", type,
         ", which .npy cannot hold; write .safetensors, or compute it with --out-dtype f32");
}

}  // namespace

bool IsNpy(std::string_view bytes) { return bytes.starts_with(kMagic); }

Loaded ReadNpy(const FileContents& file) {
  FileContents data = file;
  const BinaryArray array = TakeHeader(data.bytes);
  return ReadBinaryArray(array, data);
}

void DescribeNpy(std::string_view bytes, Entry& entry) {
  const BinaryArray array = TakeHeader(bytes);
  entry.extents = array.extents;
  entry.type = SpecOf(array.type.read_as, array.extents).type;
}

bool HoldsSeveralArrays(std::string_view bytes) {
  try {
    const BinaryArray array = TakeHeader(bytes);
    int64_t size = array.type.size;
    for (const int64_t extent : array.extents) size = CheckedMulAdd(size, extent, 0, "its size");
    return IsNpy(bytes.substr(std::min<size_t>(size, bytes.size())));
  } catch (const Error&) {
    return false;  // It does not even hold one.
  }
}

void CheckNpyType(ElementType type) { DescrOf(type); }

std::string NpyHeader(ElementType type, std::span<const int64_t> shape) {
  std::string extents;
  for (const int64_t extent : shape) extents += Cat(extents.empty() ? "" : ", ", extent);
  std::string dictionary =
      Cat("{'descr': '", SizeOf(type) == 1 ? "|" : "<", DescrOf(type),
          "', 'fortran_order': False, 'shape': (", extents, shape.size() == 1 ? "," : "", "), }");
  // Spaces and a line break take the data to a multiple of 64 bytes.
  constexpr auto kPreamble = static_cast<int64_t>(kMagic.size() + 4);
  dictionary.resize(RoundUp(kPreamble + std::ssize(dictionary) + 1, 64) - kPreamble, ' ');
  dictionary.back() = '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(dictionary.size() % 256),
                                          static_cast<char>(dictionary.size() / 256)};
  return Cat(kMagic, version_and_length, dictionary);
}

void WriteNpy(const Matrix& matrix, std::span<const int64_t> shape, Sink& sink) {
  sink.Write(NpyHeader(matrix.type(), shape));
  sink.Write(matrix.view().bytes());
}

}  // namespace gemm
