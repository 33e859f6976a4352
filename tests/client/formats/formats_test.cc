#include <cmath>
#include <csignal>
#include <cstring>
#include <filesystem>

#include "client/formats/npy.h"
#include "client/formats/number.h"
#include "client/formats/text_table.h"
#include "common/type_rules.h"
#include "tests/support/errors.h"
#include "tests/support/process.h"
#include "tests/support/random.h"
#include "tests/support/string_sink.h"

namespace gemm::test {
namespace {

using enum ElementType;
using namespace std::string_literals;

std::string Csv(const std::string& text, std::optional<ElementType> type = std::nullopt) {
  return AsCsv(ReadTable(text, Separator::kComma, type).view);
}

TEST(TextTable, ReadsAFileHoweverItWasSaved) {
  for (const char* text : {"1,2\n3,4\n", "1,2\n3,4", "1,2\r\n3,4\r\n", "1,2\r3,4\r",
                           "\uFEFF1,2\n3,4\n", "1,2,\n3,4,\n", " 1 , 2\n\n3,\t4 \n\n",
                           "\"1\",\"2\"\n\"3\",\"4\"\n", "# made today\n1,2\n3,4\n",
                           "+1.,2e0\n.3D+01,4.000000000000000000e+00\n", ",,\n1,2,\n3,4,\n,,\n"}) {
    EXPECT_EQ(Csv(text), "1,2\n3,4\n") << text;
  }
  EXPECT_EQ(AsCsv(ReadTable("1\t2\n3\t4\n", Separator::kTab, {}).view), "1,2\n3,4\n");
  EXPECT_EQ(AsCsv(ReadTable("  1   2\n3\t4\n", Separator::kSpaces, {}).view), "1,2\n3,4\n");
}

TEST(TextTable, NotesWhatItSkipsThatMightHaveBeenData) {
  const auto notes = [](const char* text) { return ReadTable(text, Separator::kComma, {}).notes; };
  using testing::ElementsAre;
  EXPECT_THAT(notes("# today\n\n1,2,\n3,4,\n\n"), ElementsAre());
  EXPECT_THAT(notes(",\n1,2\n"), ElementsAre("skipped rows of empty fields, first at line 1"));
  EXPECT_THAT(notes("1\n2\n\"\"\n"), ElementsAre("skipped rows of empty fields, first at line 3"));
  EXPECT_THAT(notes("1,2\n3,4,,\n"),
              ElementsAre("skipped empty fields after the last column, first at line 2"));
  EXPECT_THAT(notes("1\n\n2\n"), ElementsAre("skipped blank lines between rows, first at line 2"));
  EXPECT_THAT(notes("1\n#####\n"),
              ElementsAre("skipped comments below the first row, first at line 2"));
  EXPECT_THAT(notes("#! FIELDS a\n#2024/01/31\n#I/V curve\n#N M\n1\n"), ElementsAre());
  EXPECT_THAT(ReadLiteral("[1 2;\n 3 4]", {}).notes, ElementsAre());
}

TEST(TextTable, NamesWhatItCannotBeSureOf) {
  for (const char* failed_formula : {"#N/A", "#DIV/0!", "#VALUE!", "#NAME?", "#WERT!", "#NV"}) {
    EXPECT_REFUSED(Csv(failed_formula + ",4\n5,6\n"s), "line 1, field 1", failed_formula);
  }
  EXPECT_REFUSED(Csv("1,,2\n3,4,5\n"), "line 1, field 2", "empty");
  EXPECT_REFUSED(Csv("1,2\r\n\r\n3\r\n"), "line 3 has 1 numbers, but line 1 has 2");
  EXPECT_REFUSED(Csv("1,2\n,\n3,4\n"), "line 2 has only empty fields");
  EXPECT_REFUSED(Csv("1\n\"\"\n3\n"), "line 2 has only empty fields");
  EXPECT_REFUSED(Csv("1,2\n3,4O\n"), "line 2, field 2: '4O' is not a number");
  EXPECT_REFUSED(Csv("x,y\n1,2\n"), "line 1, field 1: 'x'");
  EXPECT_REFUSED(Csv("0,125;1,5\n"), "'125;1'", "decimal mark");
  EXPECT_REFUSED(Csv("1 2\n3 4\n"), "'1 2'", "spaces in .txt");
  EXPECT_REFUSED(Csv("\"1,234\",5\n"), "line 1, field 1");
  EXPECT_REFUSED(Csv("\xFF\xFE"
                     "1\0,\0"s),
                 "UTF-8");
  EXPECT_REFUSED(Csv("\n\n"), "no numbers");
}

TEST(TextTable, NumbersKeepTheirValueOrAreRefused) {
  EXPECT_EQ(Csv("9007199254740993,-9223372036854775808", kI64),
            "9007199254740993,-9223372036854775808\n");
  EXPECT_EQ(Csv("1.270e+02,-128", kI8), "127,-128\n");
  EXPECT_EQ(Csv("2.5D-01,NaN,-Inf,1e-999"), "0.25,nan,-inf,0\n");
  EXPECT_EQ(Csv("1+2j,(1e-3-4e+2j),-2i,5"), "1+2j,0.001-400j,0-2j,5+0j\n");
  EXPECT_EQ(Csv("0.1,19840", kBF16), "0.1,19840\n");
  EXPECT_REFUSED(Csv("128", kI8), "'128' is outside the range of i8");
  EXPECT_REFUSED(Csv("1.5", kI8), "'1.5' is not a whole number");
  EXPECT_REFUSED(Csv("1.00000000000000000001", kI8), "is not a whole number");
  EXPECT_REFUSED(Csv("1e-999", kI8), "is not a whole number");
  EXPECT_REFUSED(Csv("9223372036854775808", kI64), "outside the range");
  EXPECT_EQ(Csv("9007199254740993.0,1.5e1,1200e-2,-0.0", kI64), "9007199254740993,15,12,0\n");
  EXPECT_REFUSED(Csv("1e999"), "outside the range of f64");
  EXPECT_REFUSED(Csv("1e39", kF32), "outside the range of f32");
  EXPECT_REFUSED(Csv("70000", kF16), "outside the range of f16");
  EXPECT_REFUSED(Csv("inf", kF8E4M3), "outside the range");
  EXPECT_REFUSED(Csv("1+2j", kF64), "is complex");
  for (const char* wrong : {"+-1", "0x10", "1e", "--1", "j", "1+j+", "(1+2j", "1_000"}) {
    EXPECT_REFUSED(Csv(wrong), "is not a number");
  }
}

TEST(TextTable, Literals) {
  for (const char* text : {"[1 2; 3 4]", "[1,2;3,4]", "[ 1, 2 ; 3  4; ] ", "[1 2\n3 4]"}) {
    EXPECT_EQ(AsCsv(ReadLiteral(text, {}).view), "1,2\n3,4\n") << text;
  }
  EXPECT_EQ(ReadLiteral("[]", {}).view.spec().rows, 0);
  EXPECT_REFUSED(ReadLiteral("[1 2; 3]", {}), "row 2 has 1 numbers");
  EXPECT_REFUSED(ReadLiteral("[1 - 2]", {}), "'-' is not a number");
  for (const char* wrong : {"[1 2", "[[1,2],[3,4]]", "["}) {
    EXPECT_REFUSED(ReadLiteral(wrong, {}), "[1 2; 3 4]");
  }
}

Matrix RandomBits(ElementType type, Random& random) {
  Matrix matrix({.type = type, .rows = 40, .cols = 25});
  const std::span<std::byte> bytes = matrix.view().bytes();
  for (size_t at = 0; at < bytes.size(); at += SizeOf(type)) {
    do {  // Text does not keep which NaN it was.
      for (std::byte& byte : bytes.subspan(at, SizeOf(type)))
        byte = static_cast<std::byte>(random.Bits());
    } while (FormatElement(type, &bytes[at]).find("nan") != std::string::npos);
  }
  return matrix;
}

TEST(TextTable, EveryTypeReadsBackBitForBit) {
  Random random(4);
  for (const ElementType type : kElementTypes) {
    const Matrix matrix = RandomBits(type, random);
    const Loaded again = ReadTable(AsCsv(matrix.view()), Separator::kComma, type);
    EXPECT_TRUE(std::ranges::equal(again.view.bytes(), matrix.view().bytes())) << Name(type);
  }
}

std::string Npy(const std::string& descr, bool fortran, const std::string& shape,
                const std::string& data) {
  const std::string header = "{'descr': " + descr +
                             ", 'fortran_order': " + (fortran ? "True" : "False") +
                             ", 'shape': " + shape + ", }\n";
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

std::string NpyAsCsv(const std::string& bytes) { return AsCsv(ReadNpy({bytes, nullptr}).view); }

TEST(Npy, ReadsBothOrdersAndByteOrders) {
  const std::string six = "\1\2\3\4\5\6";
  EXPECT_EQ(NpyAsCsv(Npy("'|i1'", false, "(2, 3)", six)), "1,2,3\n4,5,6\n");
  EXPECT_EQ(NpyAsCsv(Npy("'|i1'", true, "(2L, 3L)", six)), "1,3,5\n2,4,6\n");
  EXPECT_EQ(NpyAsCsv(Npy("'|i1'", false, "(6,)", six)), "1,2,3,4,5,6\n");
  EXPECT_EQ(NpyAsCsv(Npy("'|i1'", true, "(2, 2, 2)", six + "\7\10")), "1,5\n3,7\n\n2,6\n4,8\n");
  EXPECT_EQ(NpyAsCsv(Npy("'>c8'", false, "(1, 1)", "\x3f\x80\0\0\xc0\0\0\0"s)), "1-2j\n");
}

TEST(Npy, RefusesWhatItCannotRead) {
  EXPECT_REFUSED(NpyAsCsv(Npy("'<f8'", false, "(100000, 100000)", "12345678")), "80000000000",
                 "holds 8");
  EXPECT_REFUSED(NpyAsCsv(Npy("'<f8'", false, "(4294967296, 4294967296)", "")), "overflows");
  EXPECT_REFUSED(NpyAsCsv(Npy("'<f8'", false, "(-1, 2)", "")), "rows is -1");
  EXPECT_REFUSED(NpyAsCsv(Npy("'|O'", false, "(1,)", "")), "'|O'", "astype");
  EXPECT_REFUSED(NpyAsCsv(Npy("[('a', '<i4')]", false, "(1,)", "1234")), "structured");
  EXPECT_REFUSED(NpyAsCsv(Npy("'|i1'", false, "(1, 1, 1, 1)", "1")), "more than 3 axes");
  const std::string whole = Npy("'|i1'", false, "(1, 2)", "12");
  for (size_t length = 0; length < whole.size(); ++length) {
    EXPECT_REFUSED(NpyAsCsv(whole.substr(0, length)));
  }
}

TEST(Npy, WritesWhatItReads) {
  Random random(5);
  for (const ElementType type : {kF64, kF32, kF16, kC128, kC64, kI8, kI32, kI64}) {
    const Matrix matrix = RandomBits(type, random);
    StringSink sink;
    WriteNpy(matrix, std::array{matrix.rows(), matrix.cols()}, sink);
    const Loaded again = ReadNpy({sink.text, nullptr});
    EXPECT_EQ(again.view.spec(), matrix.view().spec());
    EXPECT_TRUE(std::ranges::equal(again.view.bytes(), matrix.view().bytes()));
    EXPECT_EQ((sink.text.size() - matrix.view().bytes().size()) % 64, 0);
  }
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

}  // namespace
}  // namespace gemm::test
