#include "server/store/catalog.h"

#include <array>
#include <numeric>
#include <thread>

#include "tests/support/errors.h"
#include "tests/support/rig.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;

class CatalogTest : public testing::Test {
 protected:
  std::shared_ptr<MatrixEntry> Add(const Owner& owner, int64_t bytes = 8,
                                   Catalog::Lifetime lifetime = Catalog::Lifetime::kSession) {
    return catalog_.Add(owner, {.type = ElementType::kI8, .rows = 1, .cols = bytes},
                        rig_.store().CreateBuffers(std::array{BufferSpec{bytes}})[0], lifetime);
  }
  void Pass(std::chrono::nanoseconds time) {
    now_ += time;
    catalog_.Sweep();
  }

  Rig rig_;
  std::chrono::steady_clock::time_point now_;
  Catalog catalog_{1h, [this] { return now_; }};
  const Owner owner_{"one", ""};
};

TEST_F(CatalogTest, CallersDoNotSeeEachOthersMatricesOrSessions) {
  const std::string id = Add(owner_)->id();
  EXPECT_ERROR(catalog_.Find("other", id), kNotFound, id);
  catalog_.Delete("other", id);
  EXPECT_EQ(catalog_.Find("one", id)->id(), id);
  EXPECT_ERROR(Add({"other", catalog_.OpenSession("one")}), kNotFound, "session");
}

TEST_F(CatalogTest, AnIdFromAnotherRunOrFromNowhereIsToldApart) {
  const std::string id = Add(owner_)->id();
  EXPECT_ERROR(Catalog(1h).Find("one", id), kServerRestarted, "the server restarted");
  EXPECT_REFUSED(catalog_.Find("one", "weights"), "'weights' is not the id of a matrix");
  EXPECT_REFUSED(catalog_.Find("one", ""), "is not the id");
}

TEST_F(CatalogTest, ASessionTakesItsMatricesWithIt) {
  const Owner owner{"one", catalog_.OpenSession("one")};
  const std::string kept = Add(owner)->id();
  const std::string result = Add(owner, 8, Catalog::Lifetime::kWhileInUse)->id();
  Pass(2h);
  EXPECT_EQ(catalog_.Find("one", kept)->id(), kept);
  EXPECT_ERROR(catalog_.Find("one", result), kNotFound);
  catalog_.CloseSession(owner.session);
  EXPECT_ERROR(catalog_.Find("one", kept), kNotFound);
  EXPECT_ERROR(Add(owner), kNotFound, "session");
  EXPECT_EQ(rig_.BytesInUse(), 0);
}

TEST_F(CatalogTest, WithoutASessionAMatrixExpiresWhenUnused) {
  const std::string id = Add(owner_)->id();
  Pass(59min);
  BufferPtr in_a_job = catalog_.Find("one", id)->ClaimAsOutput();
  Pass(5h);
  in_a_job.reset();
  Pass(59min);
  EXPECT_GT(rig_.BytesInUse(), 0);
  Pass(1min);
  EXPECT_EQ(rig_.BytesInUse(), 0);
}

TEST_F(CatalogTest, AMatrixIsUsableOnceEachByteIsWrittenOnce) {
  const auto matrix = Add(owner_);
  const std::array<std::byte, 3> three{};
  matrix->Write(5, three);
  matrix->Write(0, three);
  EXPECT_ERROR(matrix->AsInput(), kNotReady, "only 6 of its 8 bytes");
  EXPECT_ERROR(matrix->AsReady(), kNotReady);
  for (const int64_t offset : {0, 2, 3, 5})
    EXPECT_REFUSED(matrix->Write(offset, three), "only once");
  for (const int64_t offset : {int64_t{-1}, int64_t{6}, INT64_MAX}) {
    EXPECT_REFUSED(matrix->Write(offset, three), "3 bytes at offset", "its 8 bytes");
  }
  EXPECT_REFUSED(matrix->ClaimAsOutput(), "filled before");
  matrix->Write(3, std::span(three).first(2));
  EXPECT_EQ(matrix->AsReady()->state(), Buffer::State::kReady);
}

TEST_F(CatalogTest, AJobsOutputIsReadableOnlyIfTheJobSucceeds) {
  const auto matrix = Add(owner_);
  const BufferPtr output = matrix->ClaimAsOutput();
  EXPECT_REFUSED(matrix->ClaimAsOutput(), "filled before");
  EXPECT_REFUSED(matrix->Write(0, std::array<std::byte, 1>{}), "a product's output");
  EXPECT_EQ(matrix->AsInput(), output);
  EXPECT_ERROR(matrix->AsReady(), kNotReady, "being computed");
  output->Settle(Error(ErrorCode::kCancelled, "the cause"));
  EXPECT_ERROR(matrix->AsReady(), kDependencyFailed, "the cause");
}

TEST_F(CatalogTest, ScatteredWritesAreLimited) {
  constexpr auto kMost = static_cast<int64_t>(MatrixEntry::kMostRanges);
  const auto matrix = Add(owner_, 4 * kMost);
  const std::array<std::byte, 1> one{};
  for (int64_t i = 0; i < kMost; ++i) matrix->Write(2 * i, one);
  EXPECT_REFUSED(matrix->Write(2 * kMost, one), "4096 separate ranges");
  matrix->Write(1, one);
  EXPECT_NO_THROW(matrix->Write(2 * kMost, one));
}

TEST_F(CatalogTest, SeveralThreadsWriteOneMatrix) {
  constexpr int64_t kChunk = 64;
  std::vector<uint8_t> values(1000 * kChunk);
  std::iota(values.begin(), values.end(), 0);
  const auto bytes = std::as_bytes(std::span(values));
  const auto matrix = Add(owner_, std::ssize(bytes));
  std::vector<std::jthread> writers(4);
  for (int64_t first = 0; first < 4; ++first) {
    writers[first] = std::jthread([&, first] {
      for (int64_t at = first * kChunk; at < std::ssize(bytes); at += 4 * kChunk) {
        matrix->Write(at, bytes.subspan(at, kChunk));
      }
    });
  }
  writers.clear();
  EXPECT_TRUE(std::equal(bytes.begin(), bytes.end(), matrix->AsReady()->data()));
}

}  // namespace
}  // namespace gemm::test
