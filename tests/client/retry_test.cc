#include "client/src/call/retry.h"

#include <thread>

#include "tests/support/errors.h"
#include "tests/support/process.h"

namespace gemm::test {
namespace {

// How often a call is made that outlasts the whole window each time, and then fails with `code`.
// Each of the first `advances` gets further than the one before.
int CallsOf(ErrorCode code, int64_t most_losses, int advances = 0) {
  constexpr std::chrono::milliseconds kWindow(100);
  const TestDaemon daemon;
  Fleet fleet({.server = daemon.address(), .retry_for = kWindow});
  Retry retry(fleet.OnlyOne());
  retry.ForgiveLosses(most_losses);
  int calls = 0;
  const auto call = [&](const auto& /*link*/) -> bool {
    retry.Reached(std::min(++calls, advances));
    std::this_thread::sleep_for(kWindow + std::chrono::milliseconds(1));
    throw Error(code, "injected fault");
  };
  EXPECT_TRUE(IsError(ErrorOf([&] { retry.Run(call); }), code));
  return calls;
}

TEST(Retry, ALongCallThatIsCutOffGetsANewWindowOnlySoOften) {
  EXPECT_EQ(CallsOf(ErrorCode::kUnavailable, 3), 4);
}

TEST(Retry, ALongCallThatIsOverloadedGetsNoNewWindow) {
  EXPECT_EQ(CallsOf(ErrorCode::kOverloaded, 3), 2);
}

TEST(Retry, ATransferGetsANewWindowForAsLongAsItGetsFurther) {
  EXPECT_EQ(CallsOf(ErrorCode::kUnavailable, 0, 5), 6);
}

TEST(Retry, WhatWouldFailAgainIsNotRepeated) { EXPECT_EQ(CallsOf(ErrorCode::kTooLarge, 3, 5), 1); }

}  // namespace
}  // namespace gemm::test
