#include "common/base/text.h"

#include "common/os/address.h"
#include "tests/support/errors.h"

namespace gemm {
namespace {

using namespace std::chrono_literals;

TEST(Text, SizesAndDurations) {
  EXPECT_EQ(ParseSize("4096"), 4096);
  EXPECT_EQ(ParseSize("512MiB"), 512 << 20);
  EXPECT_EQ(ParseSize("1.5 GB"), 1'500'000'000);
  EXPECT_EQ(ParseDuration("250ms"), 250ms);
  EXPECT_EQ(ParseDuration("1.5h"), 90min);
  for (const char* wrong : {"", "MiB", "-1MiB", "1M", "nan", "1e30GiB", "1MiBs"}) {
    EXPECT_REFUSED(ParseSize(wrong), "is not a size");
  }
  EXPECT_REFUSED(ParseDuration("30"), "'30' is not a duration");
  EXPECT_EQ(FormatSize(1000), "1000 B");
  EXPECT_EQ(FormatSize(3 << 29), "1.5 GiB");
}

TEST(Text, QuotedTextStaysOnOneShortLine) {
  EXPECT_EQ(Quote("a\nb\x1b[2J"), "'a\\x0ab\\x1b[2J'");
  EXPECT_EQ(Quote(std::string(100'000, 'x')), "'" + std::string(200, 'x') + "...'");
}

TEST(Text, TypesGoByTwoNames) {
  EXPECT_EQ(ParseElementType("bf16"), ElementType::kBF16);
  EXPECT_EQ(ParseElementType("complex64"), ElementType::kC64);
  EXPECT_REFUSED(ParseElementType("float"), "'float'", "f64, f32");
}

TEST(Address, ReadsWhatItWrites) {
  for (const char* text : {"unix:/run/a.sock", "unix:a.sock", "localhost:50051", "[::1]:0"}) {
    EXPECT_EQ(Address::Parse(text).ToString(), text);
  }
  EXPECT_EQ(Address::Parse("unix:///run/a.sock").socket.native(), "/run/a.sock");
  for (const char* wrong : {"", "host", "unix:", ":80", "host:", "host:65536", "host:-1", "::1:80",
                            "http://host:80", "/run/a.sock"}) {
    EXPECT_REFUSED(Address::Parse(wrong), "unix:PATH or HOST:PORT");
  }
  EXPECT_REFUSED(Address::Parse("unix:/" + std::string(107, 'x')), "108 bytes", "at most 107");
}

}  // namespace
}  // namespace gemm
