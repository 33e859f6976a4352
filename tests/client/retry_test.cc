#include "client/src/call/retry.h"

#include <thread>

#include "tests/support/errors.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;

// How often a call is made that outlasts the whole window each time, and then fails with `code`.
int CallsOf(ErrorCode code, int64_t most_losses) {
  constexpr auto kWindow = 100ms;
  const std::atomic<bool> reached = true;
  Retry retry(kWindow, std::nullopt, reached, [] { return false; });
  int calls = 0;
  const auto call = [&] {
    ++calls;
    std::this_thread::sleep_for(kWindow + 1ms);
    throw Error(code, "injected fault");
  };
  EXPECT_TRUE(IsError(ErrorOf([&] { retry.Run([&] { retry.Await(call, most_losses); }); }), code));
  return calls;
}

TEST(Retry, ALongCallThatIsCutOffGetsANewWindowOnlySoOften) {
  EXPECT_EQ(CallsOf(ErrorCode::kUnavailable, 3), 4);
}

TEST(Retry, ALongCallThatIsOverloadedGetsNoNewWindow) {
  EXPECT_EQ(CallsOf(ErrorCode::kOverloaded, 3), 2);
}

// How often a call with no time to retry is made, if each of its failures frees some memory.
int CallsWhileRoomIsMade(ErrorCode code) {
  const std::atomic<bool> reached = true;
  Retry retry(0s, std::nullopt, reached, [] { return true; });
  int calls = 0;
  const auto call = [&] {
    ++calls;
    throw Error(code, "injected fault");
  };
  EXPECT_TRUE(IsError(ErrorOf([&] { retry.Run([&] { retry.Run(call); }); }), code));
  return calls;
}

TEST(Retry, MakingRoomAfterAnOverloadEarnsOneMoreAttempt) {
  EXPECT_EQ(CallsWhileRoomIsMade(ErrorCode::kOverloaded), 2);
  EXPECT_EQ(CallsWhileRoomIsMade(ErrorCode::kUnavailable), 1);
}

}  // namespace
}  // namespace gemm::test
