#include "server/store/ring.h"

#include <gmock/gmock.h>

#include <future>
#include <set>
#include <thread>

namespace gemm::test {
namespace {

class RingTest : public testing::Test {
 protected:
  static constexpr int64_t kSlotBytes = 16;
  static constexpr int64_t kSlotsEachWay = 2;

  void Ask(Ring::Direction direction, int64_t count = 1) {
    for (int64_t i = 0; i < count; ++i) {
      ring_->Take(direction, [this, number = asked_++](Ring::Slot slot) {
        served_.push_back(number);
        slots_.push_back(std::move(slot));
      });
    }
  }

  // That may add to `slots_`.
  void Return(size_t index) { std::exchange(slots_.at(index), nullptr).reset(); }

  std::array<std::byte, 2 * kSlotsEachWay * kSlotBytes> memory_{};
  std::shared_ptr<Ring> ring_ = std::make_shared<Ring>(std::ssize(memory_), kSlotBytes);
  int asked_ = 0;
  std::vector<int> served_;
  std::vector<Ring::Slot> slots_;
};

TEST_F(RingTest, GivesNoSlotBeforeItIsOpenAndThenEachOnce) {
  Ask(Ring::kIn, kSlotsEachWay);
  Ask(Ring::kOut, kSlotsEachWay);
  EXPECT_TRUE(slots_.empty());
  ring_->Open(memory_.data());
  std::set<int64_t> offsets;
  for (const Ring::Slot& slot : slots_) {
    EXPECT_EQ(slot->data, memory_.data() + slot->offset);
    offsets.insert(slot->offset);
  }
  EXPECT_THAT(offsets, testing::ElementsAre(0, 16, 32, 48));
}

TEST_F(RingTest, ServesEachDirectionInOrderAndNeitherWaitsForTheOther) {
  ring_->Open(memory_.data());
  Ask(Ring::kIn, 4);
  Ask(Ring::kOut);
  EXPECT_THAT(served_, testing::ElementsAre(0, 1, 4));
  Return(2);
  Ring::Slot copy = slots_[1];
  Return(1);
  EXPECT_EQ(served_.size(), 3);
  copy.reset();
  Return(0);
  EXPECT_THAT(served_, testing::ElementsAre(0, 1, 4, 2, 3));
}

TEST_F(RingTest, OneThatIsBrokenGivesNullToAllWhoAsk) {
  Ask(Ring::kIn, 3);
  ring_->Break();
  Ask(Ring::kOut, 3);
  EXPECT_TRUE(ring_->broken());
  EXPECT_EQ(slots_, std::vector<Ring::Slot>(6));
}

TEST_F(RingTest, OneThatCouldNotBePinnedGivesSlotsThatSaySo) {
  Ask(Ring::kOut);
  ring_->Open(memory_.data(), false);
  EXPECT_TRUE(ring_->unpinned());
  ASSERT_EQ(slots_.size(), 1);
  EXPECT_NE(slots_[0]->data, nullptr);
  EXPECT_FALSE(slots_[0]->pinned);
}

TEST_F(RingTest, OneWithoutMemoryStillLimitsWhatIsUnderWay) {
  ring_->Open(nullptr);
  Ask(Ring::kOut, 3);
  ASSERT_EQ(slots_.size(), kSlotsEachWay);
  EXPECT_EQ(slots_[0]->data, nullptr);
  Return(0);
  EXPECT_EQ(served_.size(), 3);
}

TEST_F(RingTest, SlotsThatComeBackAtOnceDoNotNestTheirCalls) {
  constexpr int kMany = 200'000;
  int served = 0;
  for (int i = 0; i < kMany; ++i) ring_->Take(Ring::kIn, [&](const Ring::Slot&) { ++served; });
  ring_->Open(memory_.data());
  EXPECT_EQ(served, kMany);
}

TEST_F(RingTest, ASlotKeepsTheRingsMemory) {
  auto keeper = std::make_shared<int>();
  const std::weak_ptr<int> kept = keeper;
  ring_ = std::make_shared<Ring>(std::ssize(memory_), kSlotBytes, std::move(keeper));
  ring_->Open(memory_.data());
  Ask(Ring::kIn);
  ring_.reset();
  EXPECT_FALSE(kept.expired());
  Return(0);
  EXPECT_TRUE(kept.expired());
}

TEST_F(RingTest, TellsOnceThatItWasUsed) {
  ring_->Open(memory_.data());
  EXPECT_FALSE(ring_->TakeWasUsed());
  Ask(Ring::kIn);
  EXPECT_TRUE(ring_->TakeWasUsed());
  EXPECT_FALSE(ring_->TakeWasUsed());
}

TEST_F(RingTest, ThreadsNeverShareASlot) {
  ring_->Open(memory_.data());
  std::vector<std::jthread> threads(6);
  for (size_t own = 0; own < threads.size(); ++own) {
    threads[own] = std::jthread([this, mark = static_cast<std::byte>(own)] {
      for (int i = 0; i < 300; ++i) {
        const auto given = std::make_shared<std::promise<Ring::Slot>>();
        ring_->Take(Ring::kIn, [given](Ring::Slot slot) { given->set_value(std::move(slot)); });
        const Ring::Slot slot = given->get_future().get();
        *slot->data = mark;
        std::this_thread::yield();
        ASSERT_EQ(*slot->data, mark);
      }
    });
  }
}

}  // namespace
}  // namespace gemm::test
