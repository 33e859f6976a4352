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
  MatrixPtr NewMatrix(int64_t bytes = 8) {
    return std::make_shared<MatrixEntry>(
        ViewSpec{.type = ElementType::kI8, .rows = 1, .cols = bytes}, std::nullopt,
        rig_.NewBuffers({bytes})[0]);
  }
  std::string Add(const Owner& owner, Catalog::Lifetime lifetime = Catalog::Lifetime::kSession) {
    return catalog_.Add(owner, NewMatrix(), lifetime);
  }

  Rig rig_;
  FakeClock clock_;
  Ids ids_;
  Catalog catalog_{ids_, clock_, 1h};
  const Owner owner_{"one", ""};
};

TEST_F(CatalogTest, CallersDoNotSeeEachOthersMatricesOrSessions) {
  const std::string id = Add(owner_);
  EXPECT_ERROR(catalog_.Find("other", id), kNotFound, id);
  EXPECT_FALSE(catalog_.Delete("other", id));
  EXPECT_NE(catalog_.Find("one", id), nullptr);
  const std::string session = catalog_.Attach(owner_, 0s);
  EXPECT_ERROR(Add({"other", session}), kNotFound, "session");
  EXPECT_ERROR(catalog_.Attach({"other", session}, 0s), kNotFound, "session");
}

TEST_F(CatalogTest, AnIdFromAnotherRunOrFromNowhereIsToldApart) {
  EXPECT_ERROR(catalog_.Find("one", Ids().Format(Ids::kMatrix, 1)), kServerRestarted,
               "the server restarted");
  EXPECT_REFUSED(catalog_.Find("one", "weights"), "'weights' is not the id of a matrix");
  EXPECT_REFUSED(catalog_.Find("one", ""), "is not the id");
}

TEST_F(CatalogTest, ASessionTakesItsMatricesWithItWhenItHasLingered) {
  const Owner owner{"one", catalog_.Attach(owner_, 10s)};
  const std::string kept = Add(owner);
  const std::string result = Add(owner, Catalog::Lifetime::kWhileInUse);
  catalog_.Detach(owner.session);
  clock_.Pass(9s);
  catalog_.Attach(owner, 10s);
  clock_.Pass(2h);
  EXPECT_NE(catalog_.Find("one", kept), nullptr);
  EXPECT_ERROR(catalog_.Find("one", result), kNotFound);
  catalog_.Detach(owner.session);
  clock_.Pass(10s);
  EXPECT_ERROR(catalog_.Find("one", kept), kNotFound);
  EXPECT_ERROR(Add(owner), kNotFound, "session");
  EXPECT_EQ(rig_.BytesInUse(), 0);
}

TEST_F(CatalogTest, WithoutASessionAMatrixExpiresWhenUnused) {
  const std::string id = Add(owner_);
  clock_.Pass(59min);
  BufferPtr in_a_job = catalog_.Find("one", id)->ClaimAsOutput();
  clock_.Pass(5h);
  in_a_job.reset();
  clock_.Pass(59min);
  EXPECT_GT(rig_.BytesInUse(), 0);
  clock_.Pass(1min);
  EXPECT_EQ(rig_.BytesInUse(), 0);
}

TEST_F(CatalogTest, AMatrixIsUsableOnceEachByteIsWrittenAndNoneCanChange) {
  const MatrixPtr matrix = NewMatrix();
  const std::array<std::byte, 3> zeros{};
  const std::array<std::byte, 3> others{std::byte{1}, std::byte{1}, std::byte{1}};
  matrix->Write(5, zeros);
  matrix->Write(0, zeros);
  EXPECT_ERROR(matrix->AsInput(), kNotReady, "only 6 of its 8 bytes");
  for (const int64_t offset : {0, 2, 3, 5}) {
    EXPECT_REFUSED(matrix->Write(offset, others), "written before with other values");
  }
  for (const int64_t offset : {int64_t{-1}, int64_t{6}, INT64_MAX}) {
    EXPECT_REFUSED(matrix->Write(offset, zeros), "3 bytes at offset", "its 8 bytes");
  }
  EXPECT_EQ(matrix->Missing(), (std::vector<ByteRange>{{3, 2}}));
  EXPECT_REFUSED(matrix->ClaimAsOutput(), "filled before");
  matrix->Write(2, zeros);
  EXPECT_EQ(matrix->AsInput()->state(), Buffer::State::kReady);
}

TEST_F(CatalogTest, AJobsOutputHasNoOtherProducer) {
  const MatrixPtr matrix = NewMatrix();
  const BufferPtr output = matrix->ClaimAsOutput();
  EXPECT_REFUSED(matrix->ClaimAsOutput(), "filled before");
  EXPECT_REFUSED(matrix->Write(0, std::array<std::byte, 1>{}), "a product's output");
  EXPECT_EQ(matrix->AsInput(), output);
  output->Settle(Error(ErrorCode::kCancelled, "the cause"));
  EXPECT_ERROR(matrix->ClaimAsOutput(), kOutputUsedUp, "the cause");
}

TEST_F(CatalogTest, ScatteredWritesAreLimited) {
  constexpr auto kMost = static_cast<int64_t>(MatrixEntry::kMostRanges);
  const auto matrix = NewMatrix(4 * kMost);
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
  const auto matrix = NewMatrix(std::ssize(bytes));
  std::vector<std::jthread> writers(4);
  for (int64_t first = 0; first < 4; ++first) {
    writers[first] = std::jthread([&, first] {
      for (int64_t at = first * kChunk; at < std::ssize(bytes); at += 4 * kChunk) {
        matrix->Write(at, bytes.subspan(at, kChunk));
      }
    });
  }
  writers.clear();
  EXPECT_TRUE(std::equal(bytes.begin(), bytes.end(), matrix->AsInput()->data()));
}

}  // namespace
}  // namespace gemm::test
