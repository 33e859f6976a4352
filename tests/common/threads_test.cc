#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <stdexcept>
#include <thread>
#include <vector>

#include "common/os/combiner.h"
#include "common/os/task_queue.h"

namespace gemm::test {
namespace {

TEST(Combiner, RunsEachSectionAloneAndGivesItsExceptionToItsCaller) {
  constexpr int kThreads = 24;
  constexpr int kRounds = 200;
  Combiner combiner;
  int total = 0;
  std::atomic<int> caught = 0;
  const auto work = [&](int thread) {
    for (int round = 0; round < kRounds; ++round) {
      try {
        combiner.Run([&] {
          const int before = total;
          std::this_thread::yield();
          total = before + 1;
          if (round % 2 == 0) throw std::runtime_error(std::to_string(thread));
        });
      } catch (const std::runtime_error& error) {
        caught += error.what() == std::to_string(thread) ? 1 : 0;
      }
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int i = 0; i < kThreads; ++i) threads.emplace_back(work, i);
  threads.clear();
  EXPECT_EQ(total, kThreads * kRounds);
  EXPECT_EQ(caught, total / 2);
}

TEST(TaskQueue, ABurstWakesAsManyThreadsAsItNeeds) {
  constexpr int kThreads = 4;
  TaskQueue queue(kThreads);
  std::atomic<int> met = 0;
  for (int round = 0; round < 50; ++round) {
    const auto all = std::make_shared<std::latch>(kThreads + 1);
    for (int i = 0; i < kThreads; ++i) {
      queue.Post([&met, all] {
        ++met;
        all->arrive_and_wait();
      });
    }
    all->arrive_and_wait();
  }
  EXPECT_EQ(met, 50 * kThreads);
}

}  // namespace
}  // namespace gemm::test
