// The formats whose header says what they hold: .npy, Matrix Market and safetensors.
#include <algorithm>

#include "client/formats/format.h"
#include "client/formats/matrix_market.h"
#include "client/formats/npy.h"
#include "client/formats/safetensors.h"
#include "tests/support/errors.h"
#include "tests/support/string_sink.h"

namespace gemm::test {
namespace {

using enum ElementType;
using namespace std::string_literals;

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
  EXPECT_REFUSED(NpyAsCsv(Npy("'|O'", false, "(1,)", "")), "Python objects", "never loaded");
  EXPECT_REFUSED(NpyAsCsv(Npy("[('a', '<i4')]", false, "(1,)", "1234")), "structured");
  const std::string scalar = Npy("'|i1'", false, "()", "\7");
  EXPECT_REFUSED(ReadMatrix({"s.npy"}, {scalar, nullptr}, {}), "scalar");
  EXPECT_EQ(AsCsv(ReadMatrix({"s.npy"}, {scalar, nullptr}, {.may_be_scalar = true}).view), "7\n");
  const std::string whole = Npy("'|i1'", false, "(1, 2)", "12");
  for (size_t length = 0; length < whole.size(); ++length) {
    EXPECT_REFUSED(NpyAsCsv(whole.substr(0, length)));
  }
}

TEST(Npy, WidensWithoutLoss) {
  const auto one = [](const std::string& descr, const std::string& data) {
    const std::string bytes = Npy("'" + descr + "'", false, "(1,)", data);
    const Loaded loaded = ReadNpy({bytes, nullptr});
    return std::string(Name(loaded.view.spec().type)) + " " + AsCsv(loaded.view);
  };
  EXPECT_EQ(one("|b1", "\2"), "i8 1\n");
  EXPECT_EQ(one("|u1", "\xff"), "i32 255\n");
  EXPECT_EQ(one(">i2", "\xff\xfe"), "i32 -2\n");
  EXPECT_EQ(one("<u2", "\xff\xff"), "i32 65535\n");
  EXPECT_EQ(one("<u4", "\xff\xff\xff\xff"), "i64 4294967295\n");
  EXPECT_EQ(one(">u8", "\x7f" + std::string(7, '\xff')), "i64 9223372036854775807\n");
  EXPECT_REFUSED(one(">u8", "\x80" + std::string(7, '\0')), "9223372036854775808", "range of i64");
}

TEST(Npy, IsWrittenWithItsElementsAligned) {
  for (const ElementType type : {kF64, kF32, kF16, kC128, kC64, kI8, kI32, kI64}) {
    Matrix matrix({.type = type, .rows = 40, .cols = 25});
    std::ranges::fill(matrix.view().bytes(), std::byte{1});
    StringSink sink;
    WriteNpy(matrix, Extents{40, 25}, sink);
    EXPECT_EQ(ReadNpy({sink.text, nullptr}).view.spec(), matrix.view().spec());
    EXPECT_EQ((sink.text.size() - matrix.view().bytes().size()) % 64, 0);
  }
}

TEST(Npy, IsViewedWhereItLies) {
  const std::string bytes = Npy("'|i1'", true, "(2, 2)", "1234");
  EXPECT_EQ(ReadNpy({bytes, nullptr}).view.bytes().data(),
            std::as_bytes(std::span(bytes)).last(4).data());
}

std::string Mtx(const std::string& kind, const std::string& body,
                std::optional<ElementType> type = std::nullopt) {
  return AsCsv(
      ReadMatrixMarket("%%MatrixMarket matrix " + kind + "\n% a comment\n" + body, type).view);
}

TEST(MatrixMarket, ReadsEveryKind) {
  EXPECT_EQ(Mtx("array real general", "2 2\n1\n2.5D-01\n3\n4\n"), "1,3\n0.25,4\n");
  EXPECT_EQ(Mtx("array integer general", "1 1\n9007199254740993\n"), "9007199254740993\n");
  EXPECT_EQ(Mtx("array real symmetric", "2 2\r\n1\r\n2\r\n3"), "1,2\n2,3\n");
  EXPECT_EQ(Mtx("array real skew-symmetric", "3 3\n1\n2\n3\n"), "0,-1,-2\n1,0,-3\n2,3,0\n");
  EXPECT_EQ(Mtx("array complex Hermitian", "2 2\n1 0\n2 3\n4 0\n"), "1+0j,2-3j\n2+3j,4+0j\n");
  EXPECT_EQ(Mtx("coordinate real general", "2 2 3\n1 1 1.5\n1 1 2.5\n2 2 1\n"), "4,0\n0,1\n");
  EXPECT_EQ(Mtx("coordinate pattern symmetric", "2 2 1\n2 1\n"), "0,1\n1,0\n");
  EXPECT_EQ(Mtx("coordinate integer skew-symmetric", "2 2 1\n1 2 5\n"), "0,5\n-5,0\n");
  EXPECT_EQ(Mtx("coordinate complex symmetric", "2 2 1\n2 1 1 2\n"), "0+0j,1+2j\n1+2j,0+0j\n");
}

TEST(MatrixMarket, NamesWhatIsWrong) {
  EXPECT_REFUSED(Mtx("array real general", "100000 100000\n1\n"), "10000000000 entries", "holds 1");
  EXPECT_REFUSED(Mtx("array real general", "1 1\n1\n2\n"), "1 entries", "holds 2");
  EXPECT_REFUSED(Mtx("coordinate real general", "1000000 1000000 0\n"), "7.28 TiB", "8 GiB",
                 "--max-dense");
  EXPECT_REFUSED(Mtx("coordinate real general", "2 2 1\n0 1 1\n"), "line 4", "row 0");
  EXPECT_REFUSED(Mtx("coordinate real general", "2 2 1\n1 1 1 1\n"), "line 4", "4 numbers");
  EXPECT_REFUSED(Mtx("coordinate real symmetric", "2 2 2\n1 2 1\n2 1 1\n"), "both", "general");
  EXPECT_REFUSED(Mtx("coordinate real skew-symmetric", "1 1 1\n1 1 1\n"), "diagonal");
  EXPECT_REFUSED(Mtx("coordinate integer general", "1 1 2\n1 1 9223372036854775807\n1 1 1\n"),
                 "range of i64");
  EXPECT_REFUSED(Mtx("array real symmetric", "1 2\n1\n"), "square");
  EXPECT_REFUSED(Mtx("array integer general", "1 1\n1.5\n"), "whole number");
  EXPECT_REFUSED(Mtx("array integer general", "1 1\n128\n", kI8), "range of i8");
  EXPECT_REFUSED(Mtx("array rael general", "1 1\n1\n"), "'rael'");
}

std::string Tensor(const std::string& header, const std::string& data,
                   const std::optional<std::string>& name = std::nullopt) {
  const uint64_t length = header.size();
  const std::string bytes =
      std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
  return AsCsv(ReadEntry(*OpenSafetensors({bytes, nullptr}), name, "F", {}).view);
}

TEST(Safetensors, ReadsATensorByName) {
  const std::string header = R"({"__metadata__":{"a":"b"},
      "e4":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[0,1]},
      "half":{"dtype":"BF16","shape":[1,1],"data_offsets":[1,3]},
      "e5":{"dtype":"F8_E5M2","shape":[1],"data_offsets":[3,4]}})";
  const std::string data = "\x3c\x40\xc0\x3c";
  EXPECT_EQ(Tensor(header, data, "e4"), "1.5\n");
  EXPECT_EQ(Tensor(header, data, "half"), "-3\n");
  EXPECT_EQ(Tensor(header, data, "e5"), "1\n");
  EXPECT_REFUSED(Tensor(header, data), "it holds 'e4', 'e5' and 'half'; name one, as in F:e4");
  EXPECT_REFUSED(Tensor(header, data, "w"), "no matrix 'w'", "half");
}

TEST(Safetensors, NamesWhatIsWrong) {
  const auto entry = [](const std::string& shape, const std::string& offsets) {
    return R"("w":{"dtype":"I8","shape":[)" + shape + R"(],"data_offsets":[)" + offsets + "]}";
  };
  EXPECT_REFUSED(Tensor("{" + entry("4000000000", "0,4000000000") + "}", "12"), "4000000000",
                 "holds 2");
  EXPECT_REFUSED(Tensor("{" + entry("3", "0,2") + "}", "12"), "3 bytes", "holds 2");
  EXPECT_REFUSED(Tensor("{" + entry("1", "1,2") + "}", "12"), "gap");
  EXPECT_REFUSED(Tensor("{" + entry("-1", "0,1") + "}", "1"), "shape");
  EXPECT_REFUSED(Tensor("{" + entry("1", "0,1") + "," + entry("1", "0,1") + "}", "1"),
                 "two tensors");
  EXPECT_REFUSED(Tensor("{\"w\":{\"x\":" + std::string(100'000, '['), ""), "nested");
  EXPECT_REFUSED(Tensor("{\"w\"", ""), "not JSON");
  EXPECT_REFUSED(OpenSafetensors({"\0\0\0\0\1\0\0\0{}"s, nullptr}), "4294967296", "holds 2");
}

}  // namespace
}  // namespace gemm::test
