// One story of puts, jobs and deletions, with a fault at each of its writes, syncs and renames.
#include <spdlog/spdlog.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>

#include "tests/support/errors.h"
#include "tests/support/eventually.h"
#include "tests/support/faulty_disk.h"
#include "tests/support/service_rig.h"
#include "tests/support/temporary_folder.h"

namespace gemm::test {
namespace {

// What each name and job may mean, given what its client has been told. Nothing is for "not there".
using Promises = std::map<std::string, std::vector<std::optional<Ints>>>;

DiskOptions DataIn(const TemporaryFolder& folder) {
  return {.folder = [path = folder.path() / "data"](int) { return path; }};
}

class Story {
 public:
  // It goes on after a call that fails.
  void Tell(const TemporaryFolder& folder) {
    Random random(1);
    const auto fresh = [&] { return Ints::Of(3, 3, random); };
    ServiceRig rig({.lanes = 1}, DataIn(folder));
    const auto put = [&](const std::string& name, const Ints& matrix) {
      Step(rig, "@" + name, matrix, [&] { rig.PutAs(name, matrix); });
    };
    const auto await = [&](const std::string& id) {
      if (const JobStatus job = rig.Wait(id); job.error) throw Error(*job.error);
    };
    const Ints a = fresh();
    const Ints b = fresh();
    put("kept", fresh());
    put("replaced", fresh());
    put("replaced", fresh());
    Step(rig, "@replaced", a * b,
         [&] { await(rig.Submit(a, b, {.outputs = {{.name = "replaced"}}})); });
    put("deleted", fresh());
    Step(rig, "@deleted", std::nullopt, [&] { rig.Delete("@deleted"); });
    std::string job;
    if (!ErrorOf([&] { job = rig.SubmitDurably(b, a); }))
      Step(rig, job, b * a, [&] { await(job); });
  }

  Promises promises() const {
    const std::lock_guard lock(mutex_);
    return promises_;
  }

  Promises ever;  // All that each has meant, or was to mean.
  int failures = 0;
  bool disk_lies = false;

 private:
  void Step(ServiceRig& rig, const std::string& reference, const std::optional<Ints>& next,
            const std::function<void()>& call) {
    std::unique_lock lock(mutex_);
    for (Promises* all : {&promises_, &ever}) {
      all->try_emplace(reference, 1).first->second.push_back(next);
    }
    lock.unlock();
    if (const std::optional<Error> error = ErrorOf(call)) {
      EXPECT_TRUE(IsError(error, ErrorCode::kSystem, {"gemm-test-"}));
      ++failures;
    } else {
      lock.lock();
      promises_[reference] = {next};
      lock.unlock();
      acknowledged_[reference] = next;
    }
    for (const auto& [other, matrix] : acknowledged_) {
      if (!matrix) continue;
      const std::optional<Error> error =
          ErrorOf([&] { EXPECT_EQ(rig.Read(other), *matrix) << other; });
      EXPECT_TRUE(!error || disk_lies) << error->what();
    }
  }

  std::map<std::string, std::optional<Ints>> acknowledged_;
  mutable std::mutex mutex_;  // Guards promises_.
  Promises promises_;
};

class PowerCutTest : public testing::Test {
 protected:
  using enum FaultyDisk::Fate;

  PowerCutTest() { spdlog::set_level(spdlog::level::off); }
  ~PowerCutTest() override { spdlog::set_level(level_); }

  static size_t FilesIn(const std::filesystem::path& folder) {
    const std::filesystem::directory_iterator files(folder);
    return std::distance(begin(files), end(files));
  }

  // If the disk has lied, an error may tell of that.
  static void ExpectKept(const DiskImage& image, const Promises& promises,
                         bool disk_has_lied = false) {
    const TemporaryFolder folder;
    WriteImage(image, folder.path());
    ServiceRig rig({.lanes = 1}, DataIn(folder));
    for (const auto& [reference, allowed] : promises) {
      std::optional<Ints> found;
      const std::optional<Error> error = ErrorOf([&] { found = rig.Read(reference); });
      if (error && error->code() == ErrorCode::kSystem && disk_has_lied) continue;
      EXPECT_THAT(allowed, testing::Contains(found))
          << reference << ": " << (error ? error->what() : "");
      EXPECT_FALSE(error && error->code() == ErrorCode::kSystem) << error->what();
    }
    if (disk_has_lied) return;
    rig.PutAs("later", {1, 1, {1}});
    size_t listed = rig.frontend().ListMatrices(kCaller, {}).items.size();
    listed +=
        std::ranges::count_if(rig.frontend().ListJobs(kCaller, {}).items, &JobStatus::has_result);
    EXPECT_EQ(FilesIn(folder / "data/matrices"), listed);
    EXPECT_EQ(FilesIn(folder / "data/incoming"), 0);
  }

  // Gives one call in each telling that fate. Returns how many of the story's steps failed in all.
  static int WithEachCall(FaultyDisk::Fate fate) {
    int failures = 0;
    for (int chosen = 0; !HasFailure(); ++chosen) {
      const TemporaryFolder folder;
      int calls = 0;
      std::string hit;
      const FaultyDisk disk(folder.path(), [&](const FaultyDisk&, const std::string& call) {
        // SQLite only sizes its shared memory by writing, and would die of SIGBUS without.
        if (fate == kDropped && call.ends_with("-shm")) return kDone;
        if (calls++ != chosen) return kDone;
        hit = call;
        return fate;
      });
      Story story;
      story.disk_lies = fate == kDropped;
      story.Tell(folder);
      if (hit.empty()) break;
      SCOPED_TRACE(Cat("call ", chosen, ": ", hit));
      failures += story.failures;
      for (const bool cut : {false, true}) {
        ExpectKept(disk.AfterCut(cut, cut), fate == kDropped ? story.ever : story.promises(),
                   fate == kDropped);
      }
    }
    return failures;
  }

 private:
  const spdlog::level::level_enum level_ = spdlog::get_level();
};

TEST_F(PowerCutTest, ACutBeforeAnyCallLosesNothingThatWasAcknowledged) {
  const TemporaryFolder folder;
  Story story;
  std::map<DiskImage, std::pair<std::string, Promises>> cuts;  // With the last promises for each.
  std::set<std::string> kinds;
  const FaultyDisk disk(folder.path(), [&](const FaultyDisk& now, const std::string& call) {
    kinds.insert(call.substr(0, call.find(' ')) +
                 (call.find("index.db") != std::string::npos ? " index" : ""));
    const Promises promises = story.promises();
    // A step that begins meanwhile has yet to make its first call.
    for (const int losses : {0, 1, 2, 3}) {
      cuts[now.AfterCut((losses & 1) != 0, (losses & 2) != 0)] = {Cat(call, ", losses ", losses),
                                                                  promises};
    }
    return kDone;
  });
  story.Tell(folder);
  EXPECT_EQ(story.failures, 0);
  EXPECT_THAT(kinds,
              testing::IsSupersetOf({"write", "sync", "rename", "write index", "sync index"}));
  ExpectKept(disk.AfterCut(true, true), story.promises());
  for (const auto& [image, cut] : cuts) {
    SCOPED_TRACE(cut.first);
    ExpectKept(image, cut.second);
    if (HasFailure()) break;
  }
}

TEST_F(PowerCutTest, ACallThatFailsFailsItsStepAlone) { EXPECT_GT(WithEachCall(kFailed), 50); }

TEST_F(PowerCutTest, ACallThatIsDroppedGivesNoWrongNumbers) {
  EXPECT_GT(WithEachCall(kDropped), 0);
}

}  // namespace
}  // namespace gemm::test
