// Whole files on disk: those of other programs, and those that we write.
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <complex>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "client/formats/binary_array.h"
#include "client/formats/convert.h"
#include "client/formats/format.h"
#include "client/formats/matrix_file.h"
#include "common/matrix/type_rules.h"
#include "tests/fuzz/targets.h"
#include "tests/support/errors.h"
#include "tests/support/process.h"
#include "tests/support/random.h"
#include "tests/support/string_sink.h"

namespace gemm::test {
namespace {

using enum ElementType;

Loaded ReadMatrixFile(const FileName& name, const ReadOptions& options) {
  return LoadFile(name.path, [&](const auto& file) { return ReadMatrix(name, file, options); });
}

std::vector<std::filesystem::path> Fixtures(const std::string& format) {
  const std::filesystem::directory_iterator entries("tests/client/formats/fixtures/" + format);
  std::vector<std::filesystem::path> paths(begin(entries), end(entries));
  std::ranges::sort(paths);
  EXPECT_FALSE(paths.empty()) << format;
  return paths;
}

// NumPy, SciPy, pandas, safetensors, R and Octave have each saved one of two matrices.
TEST(MatrixFiles, WhatOtherProgramsSavedIsRead) {
  for (const char* format : {"npy", "npz", "mat", "mtx", "safetensors", "text"}) {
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
      for (const char* text : {"m.csv", "m.tsv", "m.txt", "m.mtx", "m.csv.gz", "m.mtx.zst"}) {
        ExpectRoundTrip({folder / text}, type,
                        {random.Between(1, (5 * i) + 1), random.Between(1, (5 * i) + 1)}, random);
      }
      Extents extents(i + 1);
      std::ranges::generate(extents, [&] { return random.Between(i == 2 ? 0 : 1, 4); });
      if (!FileTypeOf(type).npy_name.empty()) {
        for (const char* name : {"m.npy", "m.npz", "m.npy.xz"}) {
          ExpectRoundTrip({folder / name}, type, extents, random);
        }
        if (type != kF16 && i > 0) ExpectRoundTrip({folder / "m.mat"}, type, extents, random);
      }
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
       {std::pair("npy", &FuzzNpy), std::pair("npz", &FuzzNpz), std::pair("mat", &FuzzMat),
        std::pair("mtx", &FuzzMatrixMarket), std::pair("safetensors", &FuzzSafetensors),
        std::pair("text", &FuzzText), std::pair("operand", &FuzzOperand)}) {
    std::array<int, 2> outcomes{};
    const std::vector<std::filesystem::path> paths = Fixtures(format);
    for (int i = 0; i < 1000 && !HasFailure(); ++i) {
      std::vector<uint8_t> bytes;
      WithFile(random.From(paths), [&](const FileContents& file) {
        bytes.assign(file.bytes.begin(), file.bytes.end());
      });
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
}

void WriteOneValue(const FileName& name, double value) {
  Matrix matrix({.rows = 1, .cols = 1});
  matrix.elements<double>()[0] = value;
  MatrixFile(name, matrix.view().spec()).Write(matrix, {1, 1});
}

TEST(MatrixFiles, AResultReplacesOneMatrixAndNothingElse) {
  const TemporaryFolder folder;
  const std::string model = folder / "model.safetensors";
  WriteOneValue({model, "w"}, 1);
  WriteOneValue({folder / "one.npy"}, 1);
  std::filesystem::create_symlink(model, folder / "link.npy");
  folder.Write("two.npy", folder.Read("one.npy") + folder.Read("one.npy"));
  folder.Write("pytorch_model.bin", "PK\3\4 and so on");
  const ViewSpec one{.rows = 1, .cols = 1};
  EXPECT_REFUSED(MatrixFile({model}, one), "'w' would be lost");
  EXPECT_REFUSED(MatrixFile({model, "other"}, one), "'w' would be lost");
  EXPECT_REFUSED(MatrixFile({folder / "link.npy"}, one), "'w' would be lost");
  EXPECT_REFUSED(MatrixFile({folder / "two.npy"}, one), "several arrays");
  EXPECT_REFUSED(MatrixFile({folder / "pytorch_model.bin"}, one), "delete it first");

  MatrixFile late({folder / "late.safetensors"}, one);
  std::filesystem::copy(model, folder / "late.safetensors");
  EXPECT_REFUSED(late.Write(Matrix(one), {1, 1}), "'w' would be lost");
  EXPECT_EQ(folder.Read("late.safetensors"), folder.Read("model.safetensors"));

  const std::string header =
      R"({"__metadata__":{"format":"pt"},"result":{"dtype":"I8","shape":[1],"data_offsets":[0,1]}})";
  folder.Write("model.safetensors",
               static_cast<char>(header.size()) + std::string(7, '\0') + header + "1");
  WriteOneValue({model}, 2);
  EXPECT_EQ(AsCsv(ReadMatrixFile({model}, {}).view), "2\n");
  EXPECT_THAT(folder.Read("model.safetensors"),
              testing::HasSubstr(R"("__metadata__":{"format":"pt"})"));
}

TEST(MatrixFiles, OneThatChangesWhileItIsReadIsAnError) {
  const TemporaryFolder folder;
  const auto save = [&](const FileName& name, double value) {
    Matrix matrix({.rows = 100, .cols = 100});
    std::ranges::fill(matrix.elements<double>(), value);
    MatrixFile(name, matrix.view().spec()).Write(matrix, {100, 100});
  };
  for (const char* format : {".npy", ".csv", ".mtx", ".safetensors", ".npz", ".mat"}) {
    const FileName name{folder / Cat("m", format)};
    const auto read_after = [&](auto change) {
      std::filesystem::remove(name.path);
      save(name, 1);
      std::filesystem::last_write_time(
          name.path, std::filesystem::last_write_time(name.path) - std::chrono::hours(1));
      return LoadFile(name.path, [&](const FileContents& file) {
        change();
        return ReadMatrix(name, file, {});
      });
    };
    save({folder / Cat("new", format)}, 2);
    const std::string second = folder.Read(Cat("new", format));
    for (const size_t size : {size_t{0}, size_t{5000}, second.size()}) {
      EXPECT_ERROR(read_after([&] { std::ofstream(name.path) << second.substr(0, size); }), kSystem,
                   "changed while it was read")
          << format << size;
    }
    // A file that takes its name leaves it whole, and so does any change once it has been read.
    const Loaded renamed = read_after([&] { save(name, 2); });
    const Loaded loaded = read_after([] {});
    std::filesystem::resize_file(name.path, 0);
    EXPECT_EQ(AsCsv(renamed.view), AsCsv(loaded.view));
    EXPECT_THAT(AsCsv(loaded.view), testing::EndsWith(",1,1\n"));
  }
}

void ReplaceContents(const std::string& path) {
  OutputFile file(path);
  file.Write("new");
  file.Commit();
}

std::optional<std::string> AttributeOf(const std::string& path, const char* name) {
  std::string value(256, '\0');
  const ssize_t size = getxattr(path.c_str(), name, value.data(), value.size());
  return size < 0 ? std::nullopt : std::optional(value.substr(0, size));
}

TEST(OutputFile, KeepsTheAccessControlListAndOtherAttributes) {
  using namespace std::string_literals;
  // user::rw- user:1234:r-- group::--- mask::r-- other::---
  const std::string acl =
      "\2\0\0\0\1\0\6\0\xff\xff\xff\xff\2\0\4\0\xd2\4\0\0\4\0\0\0\xff\xff\xff\xff"
      "\x10\0\4\0\xff\xff\xff\xff\x20\0\0\0\xff\xff\xff\xff"s;
  constexpr const char* kAccess = "system.posix_acl_access";
  const TemporaryFolder folder;
  const std::string path = folder.Write("d.csv", "old");
  const std::string plain = folder.Write("plain.csv", "old");
  if (setxattr(path.c_str(), "user.origin", "lab", 3, 0) != 0 ||
      setxattr(path.c_str(), kAccess, acl.data(), acl.size(), 0) != 0) {
    GTEST_SKIP() << "the file system has no such attributes";
  }
  ReplaceContents(path);
  EXPECT_EQ(folder.Read("d.csv"), "new");
  EXPECT_EQ(AttributeOf(path, "user.origin"), "lab");
  EXPECT_EQ(AttributeOf(path, kAccess), acl);
  // Nor does a file gain the list that its folder gives to new ones.
  ASSERT_EQ(setxattr(folder.path().c_str(), "system.posix_acl_default", acl.data(), acl.size(), 0),
            0);
  ReplaceContents(plain);
  EXPECT_EQ(AttributeOf(plain, kAccess), std::nullopt);
}

TEST(OutputFile, RefusesAFileWithHardLinks) {
  const TemporaryFolder folder;
  const std::string path = folder.Write("d.csv", "old");
  std::filesystem::create_hard_link(path, folder / "twin.csv");
  EXPECT_REFUSED(OutputFile{path}, "2 hard links", "delete it first");
  std::filesystem::remove(path);
  ReplaceContents(path);
  EXPECT_EQ(folder.Read("twin.csv"), "old");
}

TEST(OutputFileDeathTest, KeepsTheOwnerAndGroupOrRefuses) {
  const TemporaryFolder folder;
  const std::string path = folder.Write("d.csv", "old");
  if (chown(path.c_str(), 1234, 5678) != 0) GTEST_SKIP() << "only root can give a file away";
  ReplaceContents(path);
  struct stat status{};
  ASSERT_EQ(stat(path.c_str(), &status), 0);
  EXPECT_EQ(std::pair(status.st_uid, status.st_gid), std::pair(1234U, 5678U));

  std::filesystem::permissions(folder.path(), std::filesystem::perms::all);
  std::filesystem::permissions(path, std::filesystem::perms::all);
  const auto write_as = [&](uid_t user, std::string_view message) {
    if (setuid(user) != 0) _exit(2);
    _exit(IsError(ErrorOf([&] { OutputFile{path}; }), ErrorCode::kInvalidArgument, {message}) ? 0
                                                                                              : 1);
  };
  EXPECT_EXIT(write_as(4321, "its owner cannot be kept"), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(write_as(1234, "its group cannot be kept"), testing::ExitedWithCode(0), "");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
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
