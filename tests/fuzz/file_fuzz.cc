#include <gtest/gtest.h>

#include <algorithm>

#include "client/cli/axes.h"
#include "client/formats/binary_array.h"
#include "client/formats/convert.h"
#include "client/formats/format.h"
#include "client/formats/literal.h"
#include "client/formats/matlab/mat_reader.h"
#include "client/formats/matrix_market.h"
#include "client/formats/npy.h"
#include "client/formats/npz.h"
#include "client/formats/safetensors.h"
#include "client/formats/text/text_table.h"
#include "common/matrix/type_rules.h"
#include "common/matrix/view_check.h"
#include "tests/fuzz/targets.h"
#include "tests/support/random.h"
#include "tests/support/string_sink.h"

namespace gemm::test {
namespace {

constexpr ReadLimits kLimits{.dense_bytes = 1 << 12, .unpacked_bytes = 1 << 16};

std::string_view AsText(std::span<const uint8_t> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Flags follow from the input's length, so that any file can serve as a seed.
TextOptions OptionsFor(std::span<const uint8_t> bytes) {
  Random random(bytes.size());
  TextOptions options;
  const auto separator = [&] {
    return random.From(
        {Separator::kComma, Separator::kSemicolon, Separator::kTab, Separator::kSpaces});
  };
  if (random.OneIn(3)) options.type = random.From(kElementTypes);
  if (random.OneIn(6)) options.separator = separator();
  if (random.OneIn(6)) options.decimal = random.From({DecimalMark::kPoint, DecimalMark::kComma});
  if (random.OneIn(6)) options.skip_lines = random.Between(0, 3);
  if (random.OneIn(6)) options.row_names = random.Between(0, 2);
  if (random.OneIn(6)) options.comments = random.OneIn(2);
  if (random.OneIn(3)) options.slice = {":9", ":9"};
  options.by_extension = separator();
  return options;
}

// `rewrite` writes a row-major matrix to the sink, and reads it from there.
template <class Read, class Rewrite>
bool ReadAndRewrite(Read read, Rewrite rewrite) {
  std::optional<Loaded> loaded;
  try {
    loaded = read();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::kInvalidArgument) << error.what();
    EXPECT_EQ(std::string_view(error.what()).find('\x1b'), std::string_view::npos);
    return false;
  }
  const Matrix matrix = RowMajorCopy(loaded->view);
  EXPECT_TRUE(SpecOf(matrix.type(), loaded->extents) == matrix.view().spec());
  StringSink sink;  // NOLINT(misc-const-correctness): `rewrite` writes to it.
  const Loaded again = rewrite(matrix, loaded->extents, sink);
  EXPECT_EQ(again.extents, loaded->extents);
  EXPECT_EQ(AsCsv(again.view), AsCsv(loaded->view));
  return true;
}

Loaded RewriteAsText(const Matrix& matrix, const Extents& /*extents*/, StringSink& sink) {
  WriteTable(matrix.view(), Separator::kComma, Digits::kExact, sink);
  return ReadTable(
      sink.text,
      {.type = matrix.type(), .separator = Separator::kComma, .skip_lines = 0, .row_names = 0});
}

Loaded RewriteAsMatrixMarket(const Matrix& matrix, const Extents& /*extents*/, StringSink& sink) {
  WriteMatrixMarket(matrix.view(), sink);
  return ReadMatrixMarket(sink.text, matrix.type());
}

Loaded RewriteAsNpy(const Matrix& matrix, const Extents& extents, StringSink& sink) {
  WriteNpy(matrix, extents, sink);
  return ReadNpy({sink.text, nullptr});
}

Loaded RewriteAsSafetensors(const Matrix& matrix, const Extents& extents, StringSink& sink) {
  WriteSafetensors(matrix, extents, "w", sink);
  return ReadMatrix({"m.safetensors", "w"}, {sink.text, nullptr}, {.may_be_scalar = true});
}

template <class Open>
bool FuzzOnlyMatrix(Open open, std::span<const uint8_t> bytes) {
  return ReadAndRewrite(
      [&] { return ReadEntry(*open(AsText(bytes), kLimits), std::nullopt, "F", {}); },
      RewriteAsNpy);
}

Loaded SliceOfAnArray(std::string_view text) {
  const SlicedText sliced = SlicedText::Of(text);
  if (!FileName::Parse(sliced.source).format()) Refuse("it has no format");
  const Extents extents = {2, 3, 4, 5};
  const Loaded loaded = Loaded::Own(Matrix(SpecOf(ElementType::kI8, extents)), extents);
  const std::span<std::byte> bytes = static_cast<Matrix*>(loaded.owner.get())->view().bytes();
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(i);
  return ApplySlice(loaded, sliced.ranges);
}

}  // namespace

bool FuzzNpy(std::span<const uint8_t> bytes) {
  return ReadAndRewrite([&] { return ReadNpy({AsText(bytes), nullptr}); }, RewriteAsNpy);
}

bool FuzzNpz(std::span<const uint8_t> bytes) { return FuzzOnlyMatrix(OpenNpz, bytes); }

bool FuzzMat(std::span<const uint8_t> bytes) { return FuzzOnlyMatrix(OpenMat, bytes); }

bool FuzzMatrixMarket(std::span<const uint8_t> bytes) {
  return ReadAndRewrite(
      [&] { return ReadMatrixMarket(AsText(bytes), OptionsFor(bytes).type, kLimits); },
      RewriteAsMatrixMarket);
}

bool FuzzSafetensors(std::span<const uint8_t> bytes) {
  const auto name = bytes.size() % 2 == 0 ? std::optional<std::string>("w") : std::nullopt;
  return ReadAndRewrite(
      [&] { return ReadEntry(*OpenSafetensors({AsText(bytes), nullptr}), name, "F", {}); },
      RewriteAsSafetensors);
}

bool FuzzText(std::span<const uint8_t> bytes) {
  return ReadAndRewrite([&] { return ReadTable(AsText(bytes), OptionsFor(bytes)); }, RewriteAsText);
}

bool FuzzOperand(std::span<const uint8_t> bytes) {
  const std::string_view text = AsText(bytes);
  if (!text.starts_with('['))
    return ReadAndRewrite([&] { return SliceOfAnArray(text); }, RewriteAsNpy);
  return ReadAndRewrite([&] { return ReadLiteral(text, OptionsFor(bytes).type); },
                        RewriteAsMatrixMarket);
}

}  // namespace gemm::test
