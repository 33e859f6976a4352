// Whole files on disk: those of other programs, and those that we write.
#include <sys/resource.h>

#include <algorithm>
#include <complex>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "client/formats/binary_array.h"
#include "client/formats/convert.h"
#include "client/formats/format.h"
#include "common/type_rules.h"
#include "tests/fuzz/targets.h"
#include "tests/support/errors.h"
#include "tests/support/process.h"
#include "tests/support/random.h"
#include "tests/support/string_sink.h"

namespace gemm::test {
namespace {

using enum ElementType;

std::vector<std::filesystem::path> Fixtures(const std::string& format) {
  const std::filesystem::directory_iterator entries("tests/client/formats/fixtures/" + format);
  std::vector<std::filesystem::path> paths(begin(entries), end(entries));
  std::ranges::sort(paths);
  EXPECT_FALSE(paths.empty()) << format;
  return paths;
}

// NumPy, SciPy, pandas, safetensors, R and Octave have each saved one of two matrices.
TEST(MatrixFiles, WhatOtherProgramsSavedIsRead) {
  for (const char* format : {"npy", "mtx", "safetensors", "text"}) {
    for (const std::filesystem::path& path : Fixtures(format)) {
      SCOPED_TRACE(path);
      EXPECT_EQ(AsCsv(ReadMatrixFile({path}, {}).view),
                path.filename().native().starts_with("real")
                    ? "1.5,-2,0.25\n4,0,-600\n"
                    : "1.5+1j,-2-1j,0.25+0j\n4+0j,0+2.5j,-600-1j\n");
    }
  }
}

// Its columns are file, tensor, shape, dtype, sum, the sum with row i counted i times, and refuse.
TEST(MatrixFiles, PublicSamplesHaveTheirKnownSums) {
  const std::filesystem::path folder = "../shared/samples/public";
  std::ifstream table(folder / "expected.csv");
  if (!table) GTEST_SKIP() << "there are no public samples";
  std::string line;
  std::getline(table, line);
  int rows = 0;
  for (; std::getline(table, line); ++rows) {
    SCOPED_TRACE(line);
    const std::vector<std::string_view> row = Split(Trim(line), ',');
    const FileName name{folder / row[0],
                        row[1].empty() ? std::nullopt : std::optional(std::string(row[1]))};
    if (!row[6].empty()) {
      EXPECT_REFUSED(ReadMatrixFile(name, {}), row[3]);
      continue;
    }
    const Loaded loaded = ReadMatrixFile(name, {});
    EXPECT_EQ(ShapeText(loaded.extents), row[2]);
    EXPECT_EQ(loaded.view.spec().type, row[3] == "uint16" ? kI32 : ParseElementType(row[3]));
    const Matrix matrix = ConvertMatrix(loaded.view, kC128);
    std::array<std::complex<double>, 2> sums{};
    double size = 0;
    int64_t index = 0;
    for (const std::complex<double> element : matrix.elements<std::complex<double>>()) {
      const int64_t weight = (index++ / matrix.cols() % matrix.rows()) + 1;
      sums[0] += element;
      sums[1] += element * static_cast<double>(weight);
      size += std::abs(element) * static_cast<double>(weight);
    }
    for (size_t i = 0; i < sums.size(); ++i) {
      const Scalar known = ParseScalar(row[4 + i]);  // It has 11 or 12 digits.
      EXPECT_LE(std::abs(sums[i] - std::complex(known.real(), known.imag())), 1e-11 * size)
          << sums[i];
    }
  }
  EXPECT_GT(rows, 0);
}

Matrix RandomBits(const ViewSpec& spec, Random& random) {
  Matrix matrix(spec);
  const std::span<std::byte> bytes = matrix.view().bytes();
  for (size_t at = 0; at < bytes.size(); at += SizeOf(spec.type)) {
    do {  // Text does not keep which NaN it was.
      for (std::byte& byte : bytes.subspan(at, SizeOf(spec.type)))
        byte = static_cast<std::byte>(random.Bits());
    } while (FormatElement(spec.type, &bytes[at]).find("nan") != std::string::npos);
  }
  return matrix;
}

void ExpectRoundTrip(const FileName& name, ElementType type, const Extents& extents,
                     Random& random) {
  SCOPED_TRACE(Cat(name.path, " ", type, " ", ShapeText(extents)));
  const Matrix matrix = RandomBits(SpecOf(type, extents), random);
  MatrixFile(name, matrix.view().spec()).Write(matrix, extents);
  const Loaded again = ReadMatrixFile(name, {.text = {.type = type}});
  EXPECT_EQ(again.extents, extents);
  EXPECT_EQ(again.view.spec().type, type);
  const Matrix by_rows = RowMajorCopy(again.view);
  EXPECT_TRUE(std::ranges::equal(by_rows.view().bytes(), matrix.view().bytes()));
}

TEST(MatrixFiles, EveryFormatReadsBackBitForBit) {
  const TemporaryFolder folder;
  Random random(4);
  for (const ElementType type : kElementTypes) {
    for (int i = 0; i < 6; ++i) {
      for (const char* text : {"m.csv", "m.tsv", "m.txt", "m.mtx"}) {
        ExpectRoundTrip({folder / text}, type,
                        {random.Between(1, (5 * i) + 1), random.Between(1, (5 * i) + 1)}, random);
      }
      Extents extents(i + 1);
      std::ranges::generate(extents, [&] { return random.Between(i == 2 ? 0 : 1, 4); });
      if (!FileTypeOf(type).npy_name.empty())
        ExpectRoundTrip({folder / "m.npy"}, type, extents, random);
      if (type != kC128)
        ExpectRoundTrip({folder / "m.safetensors", "a \"b\""}, type, extents, random);
    }
    const Matrix matrix = RandomBits({.type = type, .rows = 40, .cols = 25}, random);
    const Loaded shortest =
        ReadMatrixFile({folder.Write("m.csv", AsCsv(matrix.view()))}, {.text = {.type = type}});
    EXPECT_TRUE(std::ranges::equal(shortest.view.bytes(), matrix.view().bytes())) << Name(type);
  }
}

// Keeps the fuzz targets working between runs of scripts/fuzz.sh.
TEST(MatrixFiles, DamagedOnesAreRefusedOrReadAsValidMatrices) {
  Random random(6);
  for (const auto& [format, target] :
       {std::pair("npy", &FuzzNpy), std::pair("mtx", &FuzzMatrixMarket),
        std::pair("safetensors", &FuzzSafetensors), std::pair("text", &FuzzText),
        std::pair("operand", &FuzzOperand)}) {
    std::array<int, 2> outcomes{};
    const std::vector<std::filesystem::path> paths = Fixtures(format);
    for (int i = 0; i < 1000 && !HasFailure(); ++i) {
      const FileContents file = ReadFile(random.From(paths));
      std::vector<uint8_t> bytes(file.bytes.begin(), file.bytes.end());
      for (int64_t left = random.Between(1, 3); left > 0; --left) {
        bytes[random.Bits() % bytes.size()] =
            random.OneIn(4) ? static_cast<uint8_t>(random.Bits()) : random.From(bytes);
      }
      SCOPED_TRACE(testing::PrintToString(std::string(bytes.begin(), bytes.end())));
      ++outcomes[target(bytes) ? 1 : 0];
    }
    EXPECT_THAT(outcomes, testing::Each(testing::Ge(20))) << format;
  }
}

TEST(MatrixFiles, WhatCannotBeWrittenIsFoundFirst) {
  const TemporaryFolder folder;
  const ViewSpec one{.rows = 1, .cols = 1};
  EXPECT_REFUSED(MatrixFile({folder / "d.xlsx"}, one), ".npy, .mtx");
  EXPECT_REFUSED(MatrixFile({folder / "d.safetensors"}, {.type = kC128}), "cannot hold");
  EXPECT_REFUSED(MatrixFile({folder / "d.mtx"}, {.batch = 2}), "batch of 2");
  EXPECT_ERROR(MatrixFile({folder / "d.npy"}, {.rows = 1 << 26, .cols = 1 << 26}), kSystem,
               "32 PiB", "free");
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
  std::filesystem::copy(Fixtures("safetensors").front(), folder / "d.safetensors");
  EXPECT_REFUSED(MatrixFile({folder / "d.safetensors", "other"}, one), "'w' would be lost");
}

TEST(OutputFile, ReplacesTheOldFileOnlyOnCommit) {
  const TemporaryFolder folder;
  const std::string path = folder.Write("d.csv", "old");
  std::filesystem::permissions(path, std::filesystem::perms::owner_all);
  std::filesystem::create_symlink(path, folder / "link.csv");
  OutputFile(path).Write("abandoned");
  EXPECT_EQ(folder.Read("d.csv"), "old");

  OutputFile file(folder / "link.csv");
  file.Write("new");
  file.Commit();
  EXPECT_EQ(folder.Read("d.csv"), "new");
  EXPECT_EQ(std::filesystem::status(path).permissions(), std::filesystem::perms::owner_all);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 2);
  EXPECT_REFUSED(OutputFile(folder / "missing/d.csv"), "its folder");
}

TEST(OutputFile, FollowsALinkToAFileThatDoesNotExistYet) {
  const TemporaryFolder folder;
  std::filesystem::create_symlink("d.csv", folder / "link.csv");
  OutputFile file(folder / "link.csv");
  file.Write("new");
  file.Commit();
  EXPECT_EQ(folder.Read("d.csv"), "new");
  std::filesystem::create_symlink("loop.csv", folder / "loop.csv");
  std::filesystem::create_symlink("missing/../detour.csv", folder / "detour.csv");
  EXPECT_REFUSED(OutputFile(folder / "loop.csv"), "symbolic links");
  EXPECT_REFUSED(OutputFile(folder / "detour.csv"), "symbolic links");
}

TEST(OutputFileDeathTest, ASignalLeavesNothingBehind) {
  const TemporaryFolder folder;
  EXPECT_EXIT(
      {
        OutputFile file(folder / "d.csv");
        file.Write("half");
        std::raise(SIGTERM);
      },
      testing::KilledBySignal(SIGTERM), "");
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(OutputFileDeathTest, AWriteThatFailsMidwayLeavesTheOldFile) {
  const TemporaryFolder folder;
  const std::string path = folder.Write("d.csv", "old");
  const auto overfill = [&] {
    const rlimit limit{1000, 1000};
    setrlimit(RLIMIT_FSIZE, &limit);
    const auto error = ErrorOf([&] { OutputFile(path).Write(std::string(2000, '1')); });
    _exit(IsError(error, ErrorCode::kSystem, {"d.csv", "too large"}) ? 0 : 1);
  };
  EXPECT_EXIT(overfill(), testing::ExitedWithCode(0), "");
  EXPECT_EQ(folder.Read("d.csv"), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

}  // namespace
}  // namespace gemm::test
