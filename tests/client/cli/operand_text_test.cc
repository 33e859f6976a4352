#include "client/cli/operand_text.h"

#include <algorithm>
#include <sstream>

#include "client/cli/terminal.h"
#include "client/formats/convert.h"
#include "tests/support/errors.h"
#include "tests/support/process.h"
#include "tests/support/string_sink.h"

namespace gemm::test {
namespace {

std::string Load(const std::string& text) { return AsCsv(LoadOperand(text).view); }

TEST(OperandText, SlicesCountAsInPython) {
  const TemporaryFolder folder;
  const std::string file = folder.Write("m.CSV", "0,1,2\n3,4,5\n6,7,8\n");
  EXPECT_EQ(Load(file + "[0:2,1:3]"), "1,2\n4,5\n");
  EXPECT_EQ(Load(file + "[-1:, :-1]"), "6,7\n");
  EXPECT_EQ(Load(file + "[1:99]"), "3,4,5\n6,7,8\n");
  EXPECT_EQ(LoadOperand(file + "[2:1,:]").view.spec().rows, 0);
  EXPECT_EQ(Load(file + "[:,-1]"), "2,5,8\n");
  EXPECT_EQ(LoadOperand(file + "[1]").extents, Extents{3});
  EXPECT_REFUSED(Load(file + "[1,2]"), "m.CSV[1,2]", "scalar");
  EXPECT_REFUSED(Load(file + "[:,3]"), "index 3 is outside an axis of 3");
  EXPECT_REFUSED(Load(file + "[...,0]"), "'...' is not an index");
  EXPECT_REFUSED(Load(file + "[::-1]"), "no steps");
  EXPECT_REFUSED(Load(file + "[:,:,:]"), "3 ranges");
}

TEST(OperandText, RawFilesSayWhatTheyHold) {
  const TemporaryFolder folder;
  const std::string file = folder.Write("m.bin", "\1\2\3\4\5\6\7\10");
  EXPECT_EQ(Load(file + ":i8:2x4"), "1,2,3,4\n5,6,7,8\n");
  EXPECT_EQ(Load(file + ":int8:2x4:col[:,2:]"), "5,7\n6,8\n");
  EXPECT_EQ(Load(file + ":i8:2x2x2[1:,:,1:]"), "6\n8\n");
  EXPECT_REFUSED(Load(file + ":f16:1x2"), "4 bytes", "has 8", "f32");
  EXPECT_REFUSED(Load(file), "F.bin:f32:3x4");
  EXPECT_REFUSED(Load(file + ":i8:2x4:column"), "F.bin:f32:3x4:col");
  EXPECT_EQ(Load(file + ":i8:8"), "1,2,3,4,5,6,7,8\n");
  EXPECT_REFUSED(Load(file + ":i8:2,4"), "'2,4' is not a shape");
}

TEST(OperandText, RandomMatricesFollowTheirSeed) {
  EXPECT_EQ(LoadOperand("random:3x4").view.spec(),
            (ViewSpec{.type = ElementType::kF32, .rows = 3, .cols = 4}));
  EXPECT_EQ(Load("random:3x4:c64:7"), Load("random:3x4:c64:7"));
  EXPECT_NE(Load("random:3x4:c64:7"), Load("random:3x4:c64:8"));
  EXPECT_REFUSED(Load("random:3x-4"), "columns is -4");
  EXPECT_REFUSED(Load("random:4294967296x4294967296"), "overflows");
  EXPECT_REFUSED(Load("random:3x4:float"), "'float' is not an element type");
}

TEST(OperandText, FilesThatCannotBeReadAreNamed) {
  const TemporaryFolder folder;
  EXPECT_REFUSED(Load(folder / "missing.csv"), "missing.csv", "No such file");
  EXPECT_REFUSED(Load(folder.path()), "Is a directory");
  EXPECT_REFUSED(Load(folder.Write("m.dat", std::string(9, '\0'))), "m.dat", "F.bin:f32:3x4");
  EXPECT_REFUSED(Load(folder.Write("wide", std::string("\xff\xfe\x31\0", 4))), "save it as UTF-8");
  EXPECT_REFUSED(Load(folder.Write("m.npy", "1,2")), "does not begin as a .npy file");
}

std::string Converted(std::string_view literal, ElementType from, ElementType to) {
  const Matrix matrix =
      ConvertMatrix(LoadOperand(literal, {.read = {.text = {.type = from}}}).view, to);
  return AsCsv(matrix.view());
}

TEST(ConvertMatrix, RoundsOnceAndClampsNothing) {
  using enum ElementType;
  EXPECT_EQ(Converted("[2049 1e-30 -inf nan]", kF64, kF16), "2048,0,-inf,nan\n");
  EXPECT_EQ(Converted("[-128 127]", kF32, kI8), "-128,127\n");
  EXPECT_EQ(Converted("[-9223372036854775808]", kF64, kI64), "-9223372036854775808\n");
  EXPECT_EQ(Converted("[3]", kI8, kC64), "3+0j\n");
  // By way of f64 this would become a tie, and round down.
  EXPECT_EQ(Converted("[1152921573326323713]", kI64, kF32),
            Converted("[1152921642045800448]", kF64, kF32));
  EXPECT_REFUSED(Converted("[1 2; 70000 4]", kF64, kF16), "row 2, column 1: 70000", "range of f16");
  EXPECT_REFUSED(Converted("[inf]", kF64, kF8E4M3), "range of f8e4m3");
  EXPECT_REFUSED(Converted("[1+1e300j]", kC128, kC64), "range of c64");
  EXPECT_REFUSED(Converted("[128]", kI32, kI8), "128", "range of i8");
  EXPECT_REFUSED(Converted("[9223372036854775808]", kF64, kI64), "range of i64");
  EXPECT_REFUSED(Converted("[1.5]", kF64, kI32), "1.5 is not a whole number");
  EXPECT_REFUSED(Converted("[nan]", kF64, kI32), "nan is not a whole number");
  EXPECT_REFUSED(Converted("[1]", kC64, kF32), "no imaginary part");
}

TEST(Terminal, AlignsAndShortens) {
  EXPECT_EQ(FormatForTerminal(LoadOperand("[1 -2.5; 300 0.123456789]").view, 80),
            "  1      -2.5\n300  0.123457\n");
  std::istringstream lines(FormatForTerminal(LoadOperand("random:100x100").view, 80));
  int count = 0;
  for (std::string line; std::getline(lines, line); ++count) {
    EXPECT_THAT(line.size(), testing::AllOf(testing::Le(80), testing::Gt(60)));
    EXPECT_THAT(line, testing::HasSubstr("..."));
  }
  EXPECT_EQ(count, 21);
}

}  // namespace
}  // namespace gemm::test
