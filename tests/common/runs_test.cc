#include "common/matrix/runs.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "common/matrix/packing.h"
#include "common/matrix/type_rules.h"
#include "common/matrix/view_check.h"
#include "tests/support/test_matrix.h"

namespace gemm::test {
namespace {

using Places = std::vector<int64_t>;

Places PlacesOf(const ByteRuns& runs) {
  const auto& [inner, middle, outer] = runs.repeats;
  Places places;
  ForEachIndex({outer.count, middle.count, inner.count}, [&](const Shape& at) {
    const int64_t first =
        runs.offset + (at.batch * outer.pitch) + (at.rows * middle.pitch) + (at.cols * inner.pitch);
    for (int64_t i = 0; i < runs.run_bytes; ++i) places.push_back(first + i);
  });
  return places;
}

// Where the bytes of `view` are, in the order of a packed matrix with that layout.
Places PlacesOf(const Strided& view, Layout layout) {
  const Strided lines = layout == Layout::kRowMajor ? view : view.Transposed();
  const int64_t size = SizeOf(view.type);
  Places places;
  ForEachIndex(lines.shape, [&](const Shape& at) {
    const int64_t element = lines.offset + (at.batch * lines.batch_stride) +
                            (at.rows * lines.row_stride) + (at.cols * lines.col_stride);
    for (int64_t i = 0; i < size; ++i) places.push_back((element * size) + i);
  });
  return places;
}

// Ranges that make up `bytes`. They are cut anywhere, and some may be empty.
std::vector<ByteRange> AnyCuts(int64_t bytes, Random& random) {
  std::vector<ByteRange> parts;
  for (int64_t done = 0; done < bytes; done = parts.back().end()) {
    parts.push_back(
        {done, random.Between(0, std::min(bytes - done, random.From({int64_t{3}, bytes})))});
  }
  return parts;
}

TestMatrix AnyMatrix(Random& random) {
  const ElementType type = random.From(kElementTypes);
  const Shape shape{random.Between(1, 3), random.Between(1, 9), random.Between(1, 9)};
  return TestMatrix::Scattered(type, shape, random);
}

Strided AnyBlockOf(const Strided& whole, Random& random) {
  const Shape& all = whole.shape;
  const Shape at{random.Between(0, all.batch - 1), random.Between(0, all.rows - 1),
                 random.Between(0, all.cols - 1)};
  return whole.Block(
      at, {random.Between(1, all.batch - at.batch), random.Between(1, all.rows - at.rows),
           random.Between(1, all.cols - at.cols)});
}

// A piece of a matrix as the daemon would name it, and where its bytes are in the client's buffer.
struct AnyPiece {
  AnyPiece(const ViewSpec& spec, Random& random) {
    const Places of_matrix = PlacesOf(CheckView("the matrix", spec), spec.layout);
    const Strided block = AnyBlockOf(CheckView("the matrix", PackedSpec(spec)), random);
    const Layout layout = random.From({Layout::kRowMajor, Layout::kColMajor});
    runs = ByteRuns::Of(block, layout);
    for (const int64_t packed : PlacesOf(block, layout)) places.push_back(of_matrix.at(packed));
  }

  ByteRuns runs;
  Places places;
};

std::byte AnyByte(Random& random) { return static_cast<std::byte>(random.Bits()); }

TEST(ByteRuns, AreAViewsBytesInEitherLayoutHoweverTheyAreCut) {
  Random random(1);
  for (int i = 0; i < 2000; ++i) {
    SCOPED_TRACE(i);
    const Strided view = AnyBlockOf(CheckView("it", AnyMatrix(random).view().spec()), random);
    const Layout layout = random.From({Layout::kRowMajor, Layout::kColMajor});
    const ByteRuns runs = ByteRuns::Of(view, layout);
    const Places expected = PlacesOf(view, layout);
    ASSERT_EQ(runs.bytes(), std::ssize(expected));
    ASSERT_EQ(PlacesOf(runs), expected);
    Places visited;
    for (const ByteRange& part : AnyCuts(runs.bytes(), random)) {
      runs.ForEach(part, [&](const ByteRange& range) {
        for (int64_t at = range.offset; at < range.end(); ++at) visited.push_back(at);
      });
    }
    ASSERT_EQ(visited, expected);
  }
}

TEST(ByteRuns, FitInABufferThatHasAllOfThem) {
  Random random(2);
  for (int i = 0; i < 5000; ++i) {
    ByteRuns runs{random.Between(0, 9), random.Between(1, 5)};
    for (ByteRuns::Repeat& repeat : runs.repeats) {
      repeat = {random.Between(1, 3), random.Between(0, 20)};
    }
    const int64_t least = std::max(std::ranges::max(PlacesOf(runs)) + 1, runs.bytes());
    ASSERT_TRUE(runs.FitIn(least)) << i;
    ASSERT_FALSE(runs.FitIn(least - 1)) << i;
  }
}

TEST(ByteRuns, FitInIsRightForExtremeNumbers) {
  constexpr int64_t kHalf = int64_t{1} << 62;
  constexpr std::array<int64_t, 12> kNumbers = {
      INT64_MIN, -1, 0, 1, 1, 1, 1, 2, int64_t{1} << 32, kHalf, INT64_MAX - 1, INT64_MAX};
  Random random(3);
  int fitting = 0;
  for (int i = 0; i < 200'000; ++i) {
    const int64_t size = random.From(kNumbers);
    ByteRuns runs{random.From(kNumbers), random.From(kNumbers)};
    int64_t total = runs.run_bytes;
    int64_t end = 0;
    bool fits = runs.offset >= 0 && total > 0 && !__builtin_add_overflow(runs.offset, total, &end);
    for (auto& [count, pitch] : runs.repeats) {
      count = random.From(kNumbers);
      pitch = random.From(kNumbers);
      int64_t span = 0;
      fits = fits && count > 0 && pitch >= 0 && !__builtin_mul_overflow(total, count, &total) &&
             !__builtin_mul_overflow(count - 1, pitch, &span) &&
             !__builtin_add_overflow(end, span, &end);
    }
    fits = fits && end <= size && total <= size;
    ASSERT_EQ(runs.FitIn(size), fits) << i;
    fitting += fits ? 1 : 0;
  }
  EXPECT_GT(fitting, 1000);
}

TEST(Packer, ReadsAnyPieceOfAnyView) {
  Random random(4);
  for (int i = 0; i < 2000; ++i) {
    TestMatrix matrix = AnyMatrix(random);
    const std::span<std::byte> buffer = matrix.view().bytes();
    std::ranges::generate(buffer, [&] { return AnyByte(random); });
    const AnyPiece piece(matrix.view().spec(), random);
    std::vector<std::byte> expected;
    for (const int64_t place : piece.places) expected.push_back(buffer[place]);
    std::vector<std::byte> read(expected.size());
    Packer(matrix.view()).Read(piece.runs, read.data());
    ASSERT_EQ(read, expected) << i;
  }
}

TEST(Packer, ReadsRangesThatBeginAtAnyByteAndLendsThemOnlyWithoutGaps) {
  Random random(5);
  int in_place = 0;
  for (int i = 0; i < 2000; ++i) {
    TestMatrix matrix = AnyMatrix(random);
    const ViewSpec spec = matrix.view().spec();
    const std::span<std::byte> buffer = matrix.view().bytes();
    std::ranges::generate(buffer, [&] { return AnyByte(random); });
    const Places places = PlacesOf(CheckView("it", spec), spec.layout);
    const Packer packer(matrix.view());
    ASSERT_EQ(packer.size(), std::ssize(places));
    for (const ByteRange& part : AnyCuts(packer.size(), random)) {
      std::vector<std::byte> read(part.count);
      packer.Read(part.offset, read);
      for (int64_t j = 0; j < part.count; ++j)
        ASSERT_EQ(read[j], buffer[places[part.offset + j]]) << i;
      const std::span<const std::byte> lent = packer.InPlace(part);
      ASSERT_TRUE(lent.empty() || std::ranges::equal(lent, read)) << i;
      in_place += lent.empty() ? 0 : 1;
    }
  }
  EXPECT_GT(in_place, 100);
}

TEST(Unpacker, WritesAnyPieceAndNothingElseFromDataThatIsCutAnywhere) {
  Random random(6);
  for (int i = 0; i < 2000; ++i) {
    TestMatrix matrix = AnyMatrix(random);
    const std::span<std::byte> buffer = matrix.view().bytes();
    const AnyPiece piece(matrix.view().spec(), random);
    std::vector<std::byte> expected(buffer.begin(), buffer.end());
    std::vector<std::byte> data;
    for (const int64_t place : piece.places) expected[place] = data.emplace_back(AnyByte(random));
    std::vector<std::span<const std::byte>> parts;
    for (const ByteRange& part : AnyCuts(std::ssize(data), random)) {
      parts.emplace_back(std::span(data).subspan(part.offset, part.count));
    }
    Unpacker(matrix.view()).Write(piece.runs, parts);
    ASSERT_TRUE(std::ranges::equal(buffer, expected)) << i;
  }
}

}  // namespace
}  // namespace gemm::test
