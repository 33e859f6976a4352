// What becomes of the caller's memory when a call fails.
#include <sys/mman.h>

#include <atomic>
#include <future>
#include <latch>

#include "common/os/pages.h"
#include "tests/client/local/local_rig.h"
#include "tests/support/errors.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;

// A copy of a matrix in pages of its own. After Forbid, whoever touches them ends the program.
class Guarded {
 public:
  explicit Guarded(const Ints& matrix)
      : spec_(matrix.view().spec()), pages_(MapPages(matrix.bytes())), bytes_(matrix.bytes()) {
    std::ranges::copy(matrix.view().bytes(), pages_.begin());
  }
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;
  ~Guarded() { UnmapPages(pages_); }

  MutableView view() const { return {pages_.first(bytes_), spec_}; }

  void Forbid() const {
    std::ranges::fill(view().bytes(), std::byte{0});  // For ThreadSanitizer to see.
    ASSERT_EQ(mprotect(pages_.data(), pages_.size(), PROT_NONE), 0);
  }

 private:
  const ViewSpec spec_;
  const std::span<std::byte> pages_;
  const int64_t bytes_;
};

class CallersMemoryTest : public testing::Test {
 protected:
  CallersMemoryTest() {
    rig_.device().Tamper([this](const Operation&) {
      if (rig_.device().operations() == hold_at_) rig_.device().Hold();
    });
    client_.Multiply(given_.a.view(), given_.b.view());
    operations_ = rig_.device().operations();
  }

  // Its matrices are forbidden from the moment that it throws until the daemon rests.
  std::optional<Error> FailureOfAProduct() {
    const Guarded a(given_.a);
    const Guarded b(given_.b);
    const Guarded out(given_.product);
    std::optional<Error> error =
        ErrorOf([&] { client_.MultiplyInto(out.view(), View(a.view()), View(b.view())); });
    for (const Guarded* matrix : {&out, &a, &b}) matrix->Forbid();
    rig_.device().Release();
    EXPECT_TRUE(rig_.Rests());
    return error;
  }

  std::atomic<int64_t> hold_at_ = -1;
  LocalRig rig_;
  const Client client_ = rig_.NewClient();
  const Lendable given_;
  int64_t operations_ = 0;  // Of one product.
};

TEST_F(CallersMemoryTest, IsLeftAloneAfterADeviceFailure) {
  for (int64_t step = 0; step < operations_; step += operations_ / 25) {
    rig_.device().FailOperationAfter(step);
    EXPECT_TRUE(IsError(FailureOfAProduct(), ErrorCode::kDeviceFailure)) << step;
  }
  EXPECT_EQ(Values(client_.Multiply(given_.a.view(), given_.b.view())), given_.product);
}

TEST_F(CallersMemoryTest, IsLeftAloneAfterAnInterruption) {
  for (int64_t step = 0; step < operations_; step += operations_ / 8) {
    hold_at_ = rig_.device().operations() + step;
    const Interruption interruption([&] { return rig_.device().operations() > hold_at_; });
    EXPECT_TRUE(IsError(FailureOfAProduct(), ErrorCode::kCancelled, {"interrupted"})) << step;
  }
  EXPECT_EQ(Values(client_.Multiply(given_.a.view(), given_.b.view())), given_.product);
}

TEST_F(CallersMemoryTest, AnOutputThatIsAlsoAnInputIsUntouchedAfterAFailure) {
  Random random(2);
  const Ints before = Ints::Of(150, 150, random);
  const Ints other = Ints::Of(150, 150, random);
  for (const bool as_c : {false, true}) {
    Ints both = before;
    const auto multiply = [&] {
      client_.MultiplyInto(RowMajor(both.values, 150, 150), (as_c ? other : both).view(),
                           other.view(),
                           {.c = as_c ? std::optional<Operand>(both.view()) : std::nullopt});
    };
    const int64_t first = rig_.device().operations();
    multiply();
    Ints expected = (as_c ? other : before) * other;
    for (size_t i = 0; as_c && i < expected.values.size(); ++i) {
      expected.values[i] = static_cast<int32_t>(int64_t{expected.values[i]} + before.values[i]);
    }
    EXPECT_EQ(both, expected);

    both = before;
    rig_.device().FailOperationAfter(rig_.device().operations() - first - 1);
    EXPECT_ERROR(multiply(), kDeviceFailure);
    EXPECT_TRUE(rig_.Rests());
    EXPECT_EQ(both, before);
  }
}

// The product runs on the second device, whose thread is stuck before the result has been written.
class LateWriteTest : public testing::Test {
 protected:
  LateWriteTest() {
    rig_.device(1).AfterOperating([this] {
      stuck_ = true;
      stuck_.notify_all();
      go_.wait();
    });
    rig_.device(0).Hold();
    busy_ = rig_.Submit(small_, small_);
    rig_.device(0).WaitUntilHolding(1);
    std::ranges::fill(out_.elements<int32_t>(), 0);
  }

  // The result as it is when the call has thrown.
  Ints MultiplyAndFail(ErrorCode code) {
    EXPECT_TRUE(IsError(ErrorOf([&] {
                          client_.MultiplyInto(out_.view(), small_.view(), small_.view(),
                                               {.timeout = 1h});
                        }),
                        code));
    return Values(out_);
  }

  void ExpectNoChangeFrom(const Ints& at_exception) {
    rig_.device(0).Release();
    rig_.Collect(busy_);
    EXPECT_TRUE(rig_.Rests());
    EXPECT_EQ(rig_.device(1).downloaded_bytes(), small_.bytes());
    EXPECT_EQ(Values(out_), at_exception);
  }

  Random random_{3};
  const Ints small_ = Ints::Of(16, 16, random_);
  std::atomic<bool> stuck_ = false;
  std::latch go_{1};
  LocalRig rig_{{.devices = 2}};
  const Client client_ = rig_.NewClient();
  Matrix out_ = client_.Allocate(small_.view().spec());
  std::string busy_;
};

TEST_F(LateWriteTest, NoneReachesAnAllocationAfterAnInterruption) {
  const Ints at_exception = [&] {
    const Interruption interruption([&] { return stuck_.load(); });
    return MultiplyAndFail(ErrorCode::kCancelled);
  }();
  EXPECT_THAT(at_exception.values, testing::Each(0));
  go_.count_down();
  ExpectNoChangeFrom(at_exception);
}

TEST_F(LateWriteTest, ADeadlineIsReportedOnlyAfterTheLastWrite) {
  std::future<Ints> at_exception =
      std::async(std::launch::async, [&] { return MultiplyAndFail(ErrorCode::kDeadlineExceeded); });
  stuck_.wait(false);
  rig_.clock().Pass(1h);
  // The scheduler has seen the deadline when it has ended a later job.
  rig_.Cancel(rig_.Submit(busy_, small_));
  client_.Info();
  EXPECT_EQ(at_exception.wait_for(0s), std::future_status::timeout);
  go_.count_down();
  ExpectNoChangeFrom(at_exception.get());
}

}  // namespace
}  // namespace gemm::test
