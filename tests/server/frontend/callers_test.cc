// What callers can see of each other, and take from each other.
#include "tests/support/errors.h"
#include "tests/support/eventually.h"
#include "tests/support/service_rig.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;

class CallersTest : public testing::Test {
 protected:
  std::string Share(const std::string& name, const Ints& matrix) {
    Expected<std::vector<std::string>> ids;
    frontend_.CreateMatrices(alice_, {{.view = matrix.view().spec(), .name = name, .shared = true}},
                             {}, {}, ids.reply());
    std::string id = ids.Get().at(0);
    frontend_.Write("alice", id, 0, matrix.view().bytes());
    return id;
  }

  // How many small jobs the daemon takes from `caller` before it refuses one.
  int Flood(const std::string& caller) {
    int accepted = 0;
    while (accepted < 1000 && !ErrorOf([&] { rig_.Submit(small_, small_, {}, caller); })) {
      ++accepted;
    }
    return accepted;
  }

  ServiceRig rig_{
      {.host_bytes = 8 * kMiB, .max_jobs = 64, .caller_bytes = 3 * kMiB, .several_callers = true}};
  Frontend& frontend_ = rig_.frontend();
  const Owner alice_{"alice", ""};
  const Owner bob_{"bob", ""};
  Random random_{5};
  const Ints small_ = Ints::Of(4, 4, random_);
  const Ints mebibyte_ = Ints::Of(65536, 4, random_);
};

TEST(Callers, MemoryThatComesFreeGoesToTheOneWhoWasRefusedAndNotToTheOneWhoFillsIt) {
  ServiceRig rig({.host_bytes = 64 * kMiB, .several_callers = true});
  const auto create = [&](const char* caller, int64_t mebibytes) {
    Expected<std::vector<std::string>> ids;
    const ViewSpec view{.type = ElementType::kI8, .rows = mebibytes, .cols = kMiB};
    rig.frontend().CreateMatrices({caller, ""}, {{view, true}}, {}, {}, ids.reply());
    return ids.Get().at(0);
  };
  std::vector<std::string> held(5);
  for (std::string& id : held) id = create("flood", 12);
  // A claim lasts for a time, so a machine that stalls may need another try.
  EXPECT_TRUE(Eventually([&] {
    EXPECT_ERROR(create("other", 14), kOverloaded, "60 MiB");
    rig.frontend().Delete("flood", held.back());
    const auto error = ErrorOf([&] { held.back() = create("flood", 12); });
    return static_cast<bool>(IsError(error, ErrorCode::kOverloaded, {"another client is waiting"}));
  }));
  create("other", 14);
}

TEST_F(CallersTest, AnothersJobsMatricesAndNamesAreNotFound) {
  rig_.PutAs("w", small_, "alice");
  const std::string matrix = rig_.Put(small_, alice_);
  const std::string unfilled = rig_.Create(small_, "", alice_);
  const std::string job = rig_.Submit(small_, "@w", {}, "alice");
  for (const std::string& id : std::vector<std::string>{"@w", "@alice/w", matrix, unfilled, job}) {
    SCOPED_TRACE(id);
    EXPECT_ERROR(rig_.Read(id, "bob"), kNotFound);
    EXPECT_ERROR(rig_.Submit(small_, id, {}, "bob"), kNotFound);
    EXPECT_ERROR(rig_.Submit(small_, small_, {.outputs = {{.matrix_id = id}}}, "bob"), kNotFound);
    EXPECT_ERROR(frontend_.Write("bob", id, 0, small_.view().bytes()), kNotFound);
    EXPECT_FALSE(frontend_.Delete("bob", id));
  }
  EXPECT_ERROR(rig_.Wait(job, "bob"), kNotFound);
  EXPECT_ERROR(rig_.Cancel(job, "bob"), kNotFound);
  EXPECT_TRUE(frontend_.ListJobs("bob", {}).items.empty());
  EXPECT_TRUE(frontend_.ListMatrices("bob", {}).items.empty());
  EXPECT_EQ(rig_.Read(job, "alice"), small_ * small_);
  EXPECT_EQ(rig_.Read("@alice/w", "alice"), small_);
}

TEST_F(CallersTest, ASharedMatrixIsForAllToReadAndForItsOwnerToDelete) {
  Share("w", small_);
  const Ints own = Ints::Of(4, 4, random_);
  rig_.PutAs("w", own, "bob");
  EXPECT_EQ(rig_.Read(rig_.Submit("@w", "@alice/w", {}, "bob"), "bob"), own * small_);
  EXPECT_REFUSED(frontend_.Write("bob", "@alice/w", 0, own.view().bytes()), "never change");
  EXPECT_FALSE(frontend_.Delete("bob", "@alice/w"));
  EXPECT_EQ(rig_.Read("@alice/w", "bob"), small_);

  rig_.PutAs("w", own, "alice");
  EXPECT_ERROR(rig_.Read("@alice/w", "bob"), kNotFound, "'alice' shares no matrix named 'w'");
  EXPECT_TRUE(frontend_.Delete("alice", "@alice/w"));
  EXPECT_REFUSED(Share("", small_), "needs a name");
}

TEST_F(CallersTest, ASharedMatrixIsNobodysOutputEvenIfItIsEmpty) {
  const Ints empty{0, 4};
  Share("none", empty);
  EXPECT_REFUSED(rig_.Submit(empty, small_, {.outputs = {{.matrix_id = "@alice/none"}}}, "bob"),
                 "filled before");
  EXPECT_EQ(rig_.Read(rig_.Submit("@alice/none", small_, {}, "bob"), "bob"), empty);
}

TEST_F(CallersTest, CallerMemoryCapsOneCallerAndLeavesTheRest) {
  std::vector<std::string> ids = {rig_.Put(mebibyte_, alice_), rig_.Put(mebibyte_, alice_),
                                  rig_.Put(mebibyte_, alice_)};
  EXPECT_ERROR(rig_.Put(small_, alice_), kOverloaded, "you hold 3 MiB", "--caller-memory of 3 MiB");
  EXPECT_ERROR(rig_.Submit(small_, small_, {}, "alice"), kOverloaded, "--caller-memory");
  EXPECT_EQ(rig_.Collect(rig_.Submit(mebibyte_, small_, {}, "bob"), "bob"), mebibyte_ * small_);
  EXPECT_ERROR(rig_.Put(Ints::Of(1024, 1024, random_), bob_), kTooLarge,
               "--caller-memory is 3 MiB");
  frontend_.Delete("alice", ids.back());
  EXPECT_EQ(rig_.Read(rig_.Put(small_, alice_), "alice"), small_);
}

TEST_F(CallersTest, ASharedOperandIsPaidForByItsOwner) {
  const Ints large = Ints::Of(8, 65536, random_);
  const Ints rows = Ints::Of(8, 8, random_);
  Share("large", large);
  EXPECT_EQ(rig_.Read(rig_.Submit(rows, "@alice/large", {}, "bob"), "bob"), rows * large);
  EXPECT_ERROR(rig_.Submit(rows, "@large", {}, "alice"), kTooLarge, "--caller-memory");
}

TEST_F(CallersTest, NoCallerCanFillTheQueue) {
  rig_.device().Hold();
  EXPECT_EQ(Flood("alice"), 32);
  EXPECT_ERROR(rig_.Submit(small_, small_, {}, "alice"), kOverloaded, "you have 32 jobs",
               "for other callers");
  EXPECT_EQ(Flood("bob"), 16);
  const std::string job = rig_.Submit(small_, small_, {}, "carol");
  rig_.device().Release();
  EXPECT_EQ(rig_.Read(job, "carol"), small_ * small_);
  EXPECT_TRUE(Eventually([&] { return frontend_.Info().jobs == 0; }));
  EXPECT_NO_THROW(rig_.Submit(small_, small_, {}, "alice"));
}

// Each of bob's buffers is a block that alice's numbers have just left, on the host and the device.
TEST_F(CallersTest, NoReplyHoldsWhatAPooledBufferKept) {
  const Ints sevens{64, 64, std::vector<int32_t>(4096, 7)};
  const Ints zeros{64, 64, std::vector<int32_t>(4096)};
  const auto leave_traces = [&] {
    rig_.Collect(rig_.Submit(sevens, sevens, {}, "alice"), "alice");
    ASSERT_TRUE(rig_.Empties());
  };
  leave_traces();
  const int64_t allocations = rig_.device().allocations();
  const std::string half = rig_.Create(zeros, "", bob_);
  ASSERT_EQ(rig_.device().allocations(), allocations);
  frontend_.Write("bob", half, 0, zeros.view().bytes().first(100));
  EXPECT_ERROR(rig_.Read(half, "bob"), kNotReady);
  EXPECT_ERROR(rig_.Submit(half, zeros, {}, "bob"), kNotReady);
  // A write over the rest is no way to test a guess, either.
  EXPECT_NO_THROW(frontend_.Write("bob", half, 0, zeros.view().bytes()));
  EXPECT_EQ(rig_.Collect(half, "bob"), zeros);

  leave_traces();
  EXPECT_EQ(rig_.Collect(rig_.Submit(Ints{64, 0}, Ints{0, 64}, {}, "bob"), "bob"), zeros);
  leave_traces();
  EXPECT_EQ(rig_.Collect(rig_.Submit(sevens, sevens, {.settings = {.alpha = 0}}, "bob"), "bob"),
            zeros);

  leave_traces();
  const std::string output = rig_.Create(zeros, "", bob_);
  rig_.Wait(rig_.Submit(zeros, zeros, {.outputs = {{.matrix_id = output}}, .timeout = 0s}, "bob"),
            "bob");
  EXPECT_ERROR(rig_.Read(output, "bob"), kDependencyFailed);
}

TEST_F(CallersTest, AnUploadThatStallsIsReclaimedThoughItsSessionLives) {
  const Owner owner{"alice", frontend_.Attach(alice_, 0s)};
  const ViewSpec view = small_.view().spec();
  Expected<std::vector<std::string>> created;
  frontend_.CreateMatrices(owner, {{view}, {view, true}, {view, true}, {view}}, {}, {},
                           created.reply());
  const std::vector<std::string> ids = created.Get();
  const std::span<const std::byte> bytes = small_.view().bytes();
  frontend_.Write("alice", ids[0], 0, bytes);
  frontend_.Write("alice", ids[1], 0, bytes);
  // While any of them moves, however slowly, the output waits with it.
  for (int64_t offset = 0; offset < 5; ++offset) {
    rig_.clock().Pass(59s);
    frontend_.Write("alice", ids[2], offset, bytes.subspan(offset, 1));
  }
  rig_.clock().Pass(59s);
  EXPECT_EQ(frontend_.Info().host_memory.used_bytes, 4 * Pool::BlockSize(small_.bytes()));
  rig_.clock().Pass(1s);
  EXPECT_EQ(frontend_.Info().host_memory.used_bytes, Pool::BlockSize(small_.bytes()));
  EXPECT_ERROR(frontend_.Write("alice", ids[2], 0, bytes), kNotFound, "its upload stalled");
  EXPECT_EQ(rig_.Read(ids[0], "alice"), small_);
  EXPECT_THAT(frontend_.ScrapeMetrics(), testing::HasSubstr("\ngemmd_stalled_uploads_total 1\n"));
}

TEST_F(CallersTest, AnOutputThatWaitsForItsJobHasNotStalled) {
  const std::string output = rig_.Create(small_, "", alice_);
  rig_.device().Hold();
  rig_.Submit(small_, small_, {.outputs = {{.matrix_id = output}}}, "alice");
  rig_.clock().Pass(10min);
  rig_.device().Release();
  EXPECT_EQ(rig_.Read(output, "alice"), small_ * small_);
}

}  // namespace
}  // namespace gemm::test
