// Names and durable jobs, across runs of a daemon on one data folder.
#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/support/errors.h"
#include "tests/support/eventually.h"
#include "tests/support/faulty_disk.h"
#include "tests/support/service_rig.h"
#include "tests/support/temporary_folder.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;

class StorageTest : public testing::Test {
 protected:
  static constexpr int64_t kFileBytes = 8 * kKiB;  // Of each of the matrices below.

  StorageTest() { Restart(); }

  void Restart() {
    rig_.reset();
    rig_ = std::make_unique<ServiceRig>(options_, disk_);
  }

  std::vector<std::filesystem::path> Files() const {
    const std::filesystem::directory_iterator files(folder_ / "matrices");
    return {begin(files), end(files)};
  }

  static void Spoil(const std::filesystem::path& file, int64_t offset) {
    std::fstream(file, std::ios::in | std::ios::out | std::ios::binary).seekp(offset) << "bad!";
    last_write_time(file, last_write_time(file) + 1s);  // The system's clock may not have ticked.
  }

  static wire::JobMessage Into(const std::string& name) { return {.outputs = {{.name = name}}}; }

  std::string Refusal(const std::string& caller) {
    const std::optional<Error> error = ErrorOf([&] { rig_->PutAs("more", a_, caller); });
    EXPECT_TRUE(IsError(error, ErrorCode::kOverloaded));
    return error ? error->what() : "";
  }

  Random random_{1};
  const Ints a_ = Ints::Of(8, 8, random_);
  const Ints b_ = Ints::Of(8, 8, random_);
  const TemporaryFolder folder_;
  RigOptions options_;
  DiskOptions disk_{.folder = [this](int) { return folder_.path(); }};
  std::unique_ptr<ServiceRig> rig_;
};

TEST_F(StorageTest, NamesAreAsTheyWereLeft) {
  rig_->PutAs("put", b_);
  rig_->PutAs("put", a_);
  rig_->PutAs("put", b_, "two");
  rig_->PutAs("empty", {0, 3});
  rig_->PutAs("deleted", a_);
  EXPECT_TRUE(rig_->Delete("@deleted"));
  rig_->Wait(rig_->Submit("@put", b_, Into("made")));
  Restart();
  EXPECT_EQ(rig_->Read("@put"), a_);
  EXPECT_EQ(rig_->Read("@put", "two"), b_);
  EXPECT_EQ(rig_->Read("@empty"), (Ints{0, 3}));
  EXPECT_EQ(rig_->Collect(rig_->Submit("@made", "@put")), a_ * b_ * a_);
  EXPECT_ERROR(rig_->Read("@deleted"), kNotFound, "'deleted'");
  EXPECT_ERROR(rig_->Read("@one/put", "two"), kNotFound, "shares no matrix");
  EXPECT_EQ(Files().size(), 4);
}

TEST_F(StorageTest, OtherJobsAndMatricesNeverTouchTheDisk) {
  const auto tidy = [&] {
    EXPECT_EQ(rig_->frontend().TidyDisk(), nullptr);
    Await({rig_->frontend().disk().Commit({.apply = [](Database&) {}})});
  };
  rig_->PutAs("w", a_);
  tidy();
  const FaultyDisk disk(folder_.path(), [](const FaultyDisk&, const std::string& call) {
    ADD_FAILURE() << call;
    return FaultyDisk::Fate::kDone;
  });
  EXPECT_EQ(rig_->Collect(rig_->Submit(rig_->Put(b_), "@w")), b_ * a_);
  tidy();
}

TEST_F(StorageTest, TheDaemonCanStopWhileAJobWaitsForTheIndex) {
  const auto slowly = [](Database&) { std::this_thread::sleep_for(100ms); };
  rig_->frontend().disk().Commit({.apply = slowly});
  IncomingJob call = ServiceRig::Call(a_, b_);
  call.submission.durable = true;
  const std::string id = rig_->frontend().Submit(std::move(call)).id;
  Restart();
  EXPECT_TRUE(rig_->Wait(id).ended());
}

TEST_F(StorageTest, NamesTakeNoHostMemory) {
  options_.host_bytes = 64 * kKiB;
  Restart();
  const Ints tall = Ints::Of(8192, 8, random_);
  rig_->PutAs("tall", tall);
  rig_->Wait(rig_->Submit("@tall", a_, Into("product")));
  EXPECT_EQ(rig_->Read("@product"), tall * a_);
  EXPECT_TRUE(Eventually([&] { return rig_->frontend().Info().host_memory.used_bytes == 0; }));
}

TEST_F(StorageTest, AnIdWorksAgainWhileItsVersionHasTheName) {
  const std::string old = rig_->PutAs("w", a_);
  const std::string latest = rig_->PutAs("w", b_);
  const std::string job = rig_->Submit(a_, b_, Into("made"));
  const std::string unnamed = rig_->Put(a_);
  rig_->Wait(job);
  Restart();
  EXPECT_EQ(rig_->Read(latest), b_);
  EXPECT_EQ(rig_->Read(job), a_ * b_);
  for (const std::string& id : {old, unnamed}) EXPECT_ERROR(rig_->Read(id), kServerRestarted);
  for (const std::string& id : {latest, job}) EXPECT_ERROR(rig_->Read(id, "two"), kServerRestarted);
  rig_->Delete("@w");
  EXPECT_ERROR(rig_->Read(latest), kServerRestarted);
}

TEST_F(StorageTest, ADurableJobKeepsItsIdAndRequestIdUntilItExpires) {
  const std::string id = rig_->SubmitDurably(a_, b_, {}, "r");
  const JobStatus before = rig_->Wait(id);
  Restart();
  const JobStatus after = rig_->Wait(id);
  EXPECT_EQ(after.state, JobState::kSucceeded);
  EXPECT_EQ(after.submitted, before.submitted);
  EXPECT_EQ(after.timings.computing, before.timings.computing);
  EXPECT_EQ(rig_->SubmitDurably(a_, b_, {}, "r"), id);
  EXPECT_REFUSED(rig_->SubmitDurably(b_, a_, {}, "r"), "a different product");
  EXPECT_ERROR(rig_->Read(id, "two"), kServerRestarted);

  const auto pass = [&](Duration time) {
    Await({rig_->frontend().disk().Commit({.apply = [](Database&) {}})});
    rig_->clock().Pass(time);
    Await({rig_->frontend().TidyDisk()});
  };
  for (int use = 0; use < 3; ++use) {
    pass(ServiceRig::kTimeToLive * 3 / 4);
    EXPECT_EQ(rig_->Read(id), a_ * b_);
  }
  pass(ServiceRig::kTimeToLive + 1min);
  EXPECT_TRUE(ErrorOf([&] { rig_->Read(id); }));
  EXPECT_THAT(Files(), testing::IsEmpty());
}

TEST_F(StorageTest, AResultThatWasDeletedOrExpiredStaysSo) {
  const std::string expired = rig_->SubmitDurably(a_, b_);
  rig_->Wait(expired);
  rig_->clock().Pass(ServiceRig::kTimeToLive + 1s);
  const std::string deleted = rig_->SubmitDurably(a_, b_);
  rig_->Wait(deleted);
  EXPECT_TRUE(rig_->Delete(deleted));
  Restart();
  EXPECT_ERROR(rig_->Read(deleted), kNotFound, "was deleted");
  EXPECT_ERROR(rig_->Read(expired), kServerRestarted);
  EXPECT_THAT(Files(), testing::IsEmpty());
}

TEST_F(StorageTest, AJobThatHadNotFinishedFailsAndLeavesItsNameAlone) {
  rig_->PutAs("w", a_);
  rig_->device().Hold();
  const std::string id = rig_->SubmitDurably("@w", b_, Into("w"), "r");
  rig_->device().WaitUntilHolding(1);
  const TemporaryFolder crashed;
  std::filesystem::copy(folder_.path(), crashed.path(), std::filesystem::copy_options::recursive);
  rig_->device().Release();

  ServiceRig next({}, {.folder = [&](int) { return crashed.path(); }});
  EXPECT_TRUE(
      IsError(next.Wait(id).error, ErrorCode::kServerRestarted, {"before the job had finished"}));
  EXPECT_EQ(next.Read("@w"), a_);
  const std::string again = next.SubmitDurably("@w", b_, Into("w"), "r");
  EXPECT_NE(again, id);
  EXPECT_EQ(next.Read("@w"), a_ * b_);
  EXPECT_TRUE(std::filesystem::is_empty(crashed / "incoming"));
}

TEST_F(StorageTest, PagesOfJobsRunFromEarlierRunsIntoThisOne) {
  std::vector<std::string> ids;
  for (int i = 0; i < 6; ++i) {
    if (i == 3) Restart();
    rig_->Wait(ids.emplace_back(rig_->SubmitDurably(a_, b_)));
  }
  std::vector<std::string> listed;
  PageRequest request{.size = 2};
  for (bool more = true; more; more = !request.token.empty()) {
    const Page<JobStatus> page = rig_->frontend().ListJobs(kCaller, request);
    for (const JobStatus& job : page.items) listed.push_back(job.id);
    request.token = page.next_token;
  }
  EXPECT_EQ(listed, ids);
}

TEST_F(StorageTest, DamageIsFoundBeforeAnyUseAndSparesTheRest) {
  const std::vector<std::function<void(const std::filesystem::path&)>> harms = {
      [](const auto& file) { Spoil(file, 4200); },
      [](const auto& file) { Spoil(file, 20); },
      [](const auto& file) { std::filesystem::resize_file(file, 100); },
      [](const auto& file) { std::filesystem::remove(file); },
  };
  for (size_t i = 0; i < (2 * harms.size()) - 1; ++i) {
    SCOPED_TRACE(i);
    rig_->PutAs("w", a_);
    const std::filesystem::path file = Files().at(0);
    rig_->PutAs("other", b_);
    if (i < harms.size()) Restart();  // The others strike a file that is mapped.
    harms[i % harms.size()](file);
    const std::string name = file.filename();
    EXPECT_ERROR(rig_->Read("@w"), kSystem, name);
    const auto multiply = [&] { throw Error(rig_->Wait(rig_->Submit("@w", b_)).error.value()); };
    EXPECT_ERROR(multiply(), kSystem, name);
    EXPECT_EQ(rig_->Read("@other"), b_);
    EXPECT_TRUE(rig_->Delete("@w") && rig_->Delete("@other"));
  }
}

TEST_F(StorageTest, AFileThatChangesWhileAJobWaitsFailsThatJob) {
  rig_->PutAs("w", a_);
  EXPECT_EQ(rig_->Read("@w"), a_);
  rig_->device().Hold();
  const std::string id = rig_->Submit("@w", rig_->Submit(b_, b_));
  Spoil(Files().at(0), 4 * kKiB);
  rig_->device().Release();
  EXPECT_TRUE(IsError(rig_->Wait(id).error, ErrorCode::kSystem, {"checksum"}));
}

TEST_F(StorageTest, TheIndexSoonDoesWithoutItsLog) {
  rig_->PutAs("w", a_);
  Await({rig_->frontend().TidyDisk(), rig_->frontend().disk().Commit({.apply = [](Database&) {}})});
  const TemporaryFolder crashed;
  std::filesystem::copy(folder_.path(), crashed.path(), std::filesystem::copy_options::recursive);
  EXPECT_TRUE(std::filesystem::remove(crashed / "index.db-wal"));
  EXPECT_EQ(ServiceRig({}, {.folder = [&](int) { return crashed.path(); }}).Read("@w"), a_);
}

TEST_F(StorageTest, AFileThatIsCutShortUnderAJobFailsThatJob) {
  rig_->PutAs("w", a_);
  rig_->device().BeforeAllocating(
      [file = Files().at(0)] { std::filesystem::resize_file(file, 0); });
  const std::string id = rig_->Submit("@w", b_);
  EXPECT_TRUE(IsError(rig_->Wait(id).error, ErrorCode::kSystem, {"cut short"}));
}

TEST_F(StorageTest, ALostIndexTakesNoFileWithIt) {
  rig_->PutAs("w", a_);
  rig_.reset();
  std::filesystem::remove(folder_ / "index.db");
  Restart();
  EXPECT_ERROR(rig_->PutAs("v", a_), kSystem, "index.db", "backup");
  EXPECT_EQ(rig_->Collect(rig_->Submit(a_, b_)), a_ * b_);
  EXPECT_EQ(Files().size(), 1);
}

TEST_F(StorageTest, ARefusalNamesHoldersToAnAdminAndAdvisesThoseWhoHaveAny) {
  using testing::HasSubstr;
  using testing::Not;
  disk_.bytes = 3 * kFileBytes;
  disk_.caller_bytes = 2 * kFileBytes;
  Restart();
  for (const char* name : {"v", "w"}) rig_->PutAs(name, a_);
  EXPECT_THAT(Refusal(kCaller), testing::AllOf(HasSubstr("--caller-disk"), HasSubstr("delete")));
  rig_->PutAs("w", a_, "two");
  Restart();
  EXPECT_THAT(Refusal("three"), testing::AllOf(HasSubstr("--disk"), Not(HasSubstr("delete")),
                                               Not(HasSubstr("'one'"))));
  EXPECT_THAT(Refusal(kAdmin),
              testing::AllOf(HasSubstr("'one' (16 KiB), 'two' (8 KiB)"), Not(HasSubstr("delete"))));
  EXPECT_ERROR(rig_->PutAs("large", Ints::Of(100, 100, random_)), kTooLarge, "--disk");
  EXPECT_ERROR(rig_->SubmitDurably(a_, b_), kOverloaded, "disk");
  rig_->Delete("@v");
  rig_->PutAs("more", a_, "three");
}

TEST_F(StorageTest, AVersionThatIsStillHeldKeepsItsRoom) {
  rig_->PutAs("w", a_);
  const Owner owner{kCaller, rig_->frontend().Attach({kCaller, ""}, 0s)};
  const std::string handle = rig_->frontend().GetMatrix(owner, "@w").matrix_id;
  rig_->PutAs("w", b_);
  EXPECT_EQ(rig_->Read(handle), a_);
  EXPECT_EQ(rig_->frontend().Info().disk.used_bytes, 2 * kFileBytes);
  rig_->Delete(handle);
  EXPECT_TRUE(Eventually([&] { return rig_->frontend().Info().disk.used_bytes == kFileBytes; }));
}

TEST_F(StorageTest, AnAdminListsAndRemovesButDoesNotRead) {
  rig_->PutAs("w", a_);
  const std::string saved = rig_->SubmitDurably(a_, b_);
  rig_->Wait(saved);
  Restart();
  const std::string live = rig_->Submit(a_, b_);
  rig_->Wait(live);
  Frontend& frontend = rig_->frontend();

  const std::vector<CallerUsage> callers = frontend.ListCallers(kAdmin);
  ASSERT_EQ(callers.size(), 2);
  EXPECT_EQ(callers[0].caller, kCaller);
  EXPECT_EQ(callers[0].disk_bytes, 2 * kFileBytes);
  EXPECT_GE(callers[0].memory_bytes, a_.bytes());
  EXPECT_EQ(frontend.ListMatrices(kAdmin, {.owner = kCaller}).items.size(), 1);
  EXPECT_EQ(frontend.ListJobs(kAdmin, {.owner = kCaller}).items.size(), 2);
  EXPECT_EQ(frontend.ListCallers("two").size(), 1);
  EXPECT_ERROR(frontend.ListMatrices("two", {.owner = kCaller}), kPermissionDenied, "--admin");
  EXPECT_ERROR(frontend.ListJobs("two", {.owner = kCaller}), kPermissionDenied, "--admin");

  for (const std::string& reference : {std::string("@one/w"), saved, live}) {
    SCOPED_TRACE(reference);
    EXPECT_TRUE(ErrorOf([&] { rig_->Read(reference, kAdmin); }));
    EXPECT_TRUE(ErrorOf([&] { rig_->Submit(reference, a_, {}, kAdmin); }));
    EXPECT_FALSE(rig_->Delete(reference, "two"));
    EXPECT_TRUE(rig_->Delete(reference, kAdmin));
    EXPECT_ERROR(rig_->Read(reference), kNotFound);
  }
  EXPECT_THAT(Files(), testing::IsEmpty());
}

TEST_F(StorageTest, PrivateDaemonsShareAFolderWithOneLastingDaemon) {
  EXPECT_ERROR(ServiceRig(options_, disk_), kSystem, "in use by another gemmd", "--data-dir");
  disk_.is_private = true;
  std::vector<std::jthread> scripts;
  for (const char* name : {"a", "b", "c"}) {
    scripts.emplace_back([this, name] {
      ServiceRig own(options_, disk_);
      for (int i = 0; i < 5; ++i) {
        own.PutAs(name, a_);
        own.PutAs("common", i % 2 == 0 ? a_ : b_);
        EXPECT_THAT(own.Read("@common"), testing::AnyOf(a_, b_));
      }
    });
  }
  scripts.clear();
  for (const char* name : {"@a", "@b", "@c", "@common"}) EXPECT_EQ(rig_->Read(name), a_);
  EXPECT_EQ(Files().size(), 4);
}

TEST_F(StorageTest, ADaemonThatStartsLeavesAnothersUnfinishedWorkAlone) {
  const std::string id = rig_->Create(a_, "w", {kCaller, ""});
  rig_->device().Hold();
  const std::string job = rig_->SubmitDurably(a_, b_);
  disk_.is_private = true;
  ServiceRig other(options_, disk_);
  rig_->device().Release();
  Receipts receipts;
  rig_->frontend().Write(kCaller, id, 0, a_.view().bytes(), &receipts);
  Await(std::move(receipts));
  rig_->Wait(job);
  EXPECT_EQ(other.Read("@w"), a_);
  EXPECT_EQ(other.Read(job), a_ * b_);
}

}  // namespace
}  // namespace gemm::test
