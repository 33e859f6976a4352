#include "client/formats/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <string>
#include <utility>
#include <vector>

#include "common/arithmetic.h"
#include "common/text.h"
#include "common/type_rules.h"
#include "common/view_check.h"

namespace gemm {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";

constexpr std::array<std::pair<std::string_view, ElementType>, 8> kTypes = {{
    {"f8", ElementType::kF64},
    {"f4", ElementType::kF32},
    {"f2", ElementType::kF16},
    {"c16", ElementType::kC128},
    {"c8", ElementType::kC64},
    {"i1", ElementType::kI8},
    {"i4", ElementType::kI32},
    {"i8", ElementType::kI64},
}};

struct Header {
  ElementType type = ElementType::kF64;
  bool big_endian = false;
  bool fortran_order = false;
  std::vector<int64_t> shape;
  std::string_view data;
};

// The header is a Python dictionary. This gives what follows `key`, from its value on.
std::string_view ValueOf(std::string_view dictionary, std::string_view key) {
  size_t at = dictionary.find(key);
  if (at != std::string_view::npos) at = dictionary.find_first_not_of("'\": ", at + key.size());
  if (at == std::string_view::npos) Refuse("its header has no '", key, "'");
  return dictionary.substr(at);
}

void ReadType(std::string_view value, Header& header) {
  if (value.starts_with('[')) Refuse("it holds a structured array, not a matrix of numbers");
  const std::string_view descr = value.substr(0, value.find_first_of("'\""));
  const bool has_order = descr.find_first_of("<>|=") == 0;
  const auto* known = std::ranges::find(kTypes, descr.substr(has_order ? 1 : 0),
                                        &decltype(kTypes)::value_type::first);
  if (known == kTypes.end()) {
    Refuse("its dtype ", Quote(descr), " is not float16, float32, float64, complex64, complex128, ",
           "int8, int32 or int64; convert it with astype");
  }
  header.type = known->second;
  header.big_endian = descr.starts_with('>');
}

std::vector<int64_t> ReadShape(std::string_view value) {
  const size_t close = value.find(')');
  if (!value.starts_with('(') || close == std::string_view::npos) {
    Refuse("its header's shape is not a tuple");
  }
  constexpr std::string_view kBetween = ", L)";  // Python 2 wrote 2L.
  std::vector<int64_t> shape;
  for (size_t at = value.find_first_not_of(kBetween, 1); at < close;) {
    if (shape.size() == 3) Refuse("it has more than 3 axes; reshape it to (batch, rows, columns)");
    const size_t end = value.find_first_of(kBetween, at);
    shape.push_back(About("its shape", [&] { return ParseInteger(value.substr(at, end - at)); }));
    at = value.find_first_not_of(kBetween, end);
  }
  if (shape.empty()) Refuse("it holds a scalar, not a matrix");
  return shape;
}

Header ReadHeader(std::string_view bytes) {
  if (!IsNpy(bytes)) Refuse("it does not begin as a .npy file does");
  bytes.remove_prefix(kMagic.size());
  const auto take = [&](size_t count) {
    if (bytes.size() < count) Refuse("it ends inside its header");
    return std::exchange(bytes, bytes.substr(count)).substr(0, count);
  };
  const int version = static_cast<unsigned char>(take(2).front());
  if (version < 1 || version > 3) Refuse("its .npy version is ", version, ", not 1, 2 or 3");
  uint32_t length = 0;
  take(version == 1 ? 2 : 4).copy(reinterpret_cast<char*>(&length), sizeof length);
  const std::string_view dictionary = take(length);

  Header header;
  ReadType(ValueOf(dictionary, "descr"), header);
  const std::string_view order = ValueOf(dictionary, "fortran_order");
  header.fortran_order = order.starts_with("True");
  if (!header.fortran_order && !order.starts_with("False")) {
    Refuse("its header's fortran_order is neither True nor False");
  }
  header.shape = ReadShape(ValueOf(dictionary, "shape"));
  header.data = bytes;
  return header;
}

std::string_view DescrOf(ElementType type) {
  for (const auto& [descr, known] : kTypes) {
    if (known == type) return descr;
  }
  Refuse("the result is ", type,
         ", which .npy cannot hold; write .bin or text, or compute it with --out-dtype f32");
}

}  // namespace

bool IsNpy(std::string_view bytes) { return bytes.starts_with(kMagic); }

Loaded ReadNpy(const FileContents& file) {
  const Header header = ReadHeader(file.bytes);
  const int axes = static_cast<int>(header.shape.size());
  const ViewSpec spec{.type = header.type,
                      .rows = axes > 1 ? header.shape[axes - 2] : 1,
                      .cols = header.shape.back(),
                      .layout = header.fortran_order ? Layout::kColMajor : Layout::kRowMajor,
                      .batch = axes > 2 ? header.shape.front() : 1};
  const Strided packed = CheckView("its header", spec);
  const int64_t needed = packed.End() * SizeOf(spec.type);
  if (needed != std::ssize(header.data)) {
    Refuse("its header promises ", needed, " bytes for ", packed.shape, " ", spec.type,
           ", but the file holds ", header.data.size());
  }
  const auto bytes = std::as_bytes(std::span(header.data));
  const bool batch_is_innermost = header.fortran_order && spec.batch > 1;
  if (!header.big_endian && !batch_is_innermost) return {View(bytes, spec), file.owner, axes};

  Strided source = packed;
  if (batch_is_innermost && needed > 0) {
    source.batch_stride = 1;
    source.row_stride = spec.batch;
    source.col_stride = spec.batch * spec.rows;
  }
  Matrix matrix(spec);
  const std::span<std::byte> copy = matrix.view().bytes();
  CopyElements(copy.data(), packed, bytes.data(), source);
  const size_t word = SizeOf(spec.type) / (IsComplex(spec.type) ? 2 : 1);
  for (size_t at = 0; header.big_endian && at < copy.size(); at += word) {
    std::ranges::reverse(copy.subspan(at, word));
  }
  return Loaded::Own(std::move(matrix), axes);
}

void CheckNpyType(ElementType type) { DescrOf(type); }

void WriteNpy(const Matrix& matrix, std::span<const int64_t> shape, Sink& sink) {
  std::string extents;
  for (const int64_t extent : shape) extents += Cat(extents.empty() ? "" : ", ", extent);
  std::string dictionary =
      Cat("{'descr': '", SizeOf(matrix.type()) == 1 ? "|" : "<", DescrOf(matrix.type()),
          "', 'fortran_order': False, 'shape': (", extents, shape.size() == 1 ? "," : "", "), }");
  // Spaces and a line break take the data to a multiple of 64 bytes.
  constexpr auto kPreamble = static_cast<int64_t>(kMagic.size() + 4);
  dictionary.resize(RoundUp(kPreamble + std::ssize(dictionary) + 1, 64) - kPreamble, ' ');
  dictionary.back() = '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(dictionary.size() % 256),
                                          static_cast<char>(dictionary.size() / 256)};
  sink.Write(Cat(kMagic, version_and_length, dictionary));
  sink.Write(matrix.view().bytes());
}

}  // namespace gemm
