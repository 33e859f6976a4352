// Many clients submit, cancel, replace and delete at random, on devices that are always full.
#include <atomic>
#include <map>
#include <thread>

#include "common/base/text.h"
#include "tests/support/environment.h"
#include "tests/support/errors.h"
#include "tests/support/service_rig.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;

constexpr int64_t kSide = 40;

// A name that all clients replace and use. Each version is a multiple of `base`.
struct Common {
  Ints Version(int32_t factor) const {
    Ints scaled = base;
    for (int32_t& value : scaled.values) value *= factor;
    return scaled;
  }
  static constexpr int32_t kVersions = 4;
  Ints base;
};

struct Counts {
  std::atomic<int> succeeded = 0;
  std::atomic<int> cancelled = 0;
  std::atomic<int> late = 0;
  std::atomic<int> orphaned = 0;
};

// Knows what each of its matrices and jobs must hold.
class StressClient {
 public:
  StressClient(ServiceRig& rig, const Common& common, Counts& counts, int seed)
      : rig_(rig),
        common_(common),
        counts_(counts),
        random_(seed),
        name_(Cat("own", seed)),
        owner_{Cat("caller", seed % 2), ""} {}

  void Run(int actions) {
    owner_.session = rig_.frontend().Attach(owner_, 0s);
    Replace();
    for (int i = 0; i < actions; ++i) Act();
    while (!jobs_.empty()) Finish(false);
    rig_.frontend().Delete(owner_.caller, "@" + name_);
    rig_.frontend().Detach(owner_);
  }

 private:
  struct Known {
    std::string id;
    Ints value;
    bool may_fail = false;
  };

  void Act() {
    switch (random_.Between(0, jobs_.size() < 8 ? 10 : 5)) {
      case 0: Replace(); break;
      case 1: PutOrDelete(); break;
      case 2: UseCommon(); break;
      case 3: Finish(true); break;
      case 4:
      case 5: Finish(false); break;
      default: Submit();
    }
  }

  Ints Fresh() { return Ints::Of(kSide, kSide, random_); }

  void Replace() {
    named_ = Fresh();
    if (random_.OneIn(2)) {
      rig_.PutAs(name_, named_, owner_.caller);
      return;
    }
    const std::string id =
        rig_.Submit(named_, named_, {.outputs = {{.name = name_}}}, owner_.caller);
    rig_.frontend().Delete(owner_.caller, id);
    named_ = named_ * named_;
  }

  void PutOrDelete() {
    if (matrices_.size() == 3) rig_.frontend().Delete(owner_.caller, TakeAny(matrices_).id);
    const Ints value = Fresh();
    matrices_.push_back({rig_.Put(value, owner_), value});
  }

  void UseCommon() {
    if (random_.OneIn(2)) {
      const auto factor = static_cast<int32_t>(random_.Between(1, Common::kVersions));
      rig_.PutAs("common", common_.Version(factor), owner_.caller);
      return;
    }
    const Ints a = Fresh();
    Expected<JobResult> reply;
    rig_.frontend().Run(ServiceRig::Call(a, "@common", {}, owner_.caller), {}, reply.reply());
    const JobResult result = reply.Get();
    const Ints got = Ints::Of(View({result.outputs.at(0).data->data(), a.view().bytes().size()},
                                   result.outputs.at(0).view));
    int matches = 0;
    for (int32_t factor = 1; factor <= Common::kVersions; ++factor) {
      matches += got == a * common_.Version(factor) ? 1 : 0;
    }
    EXPECT_EQ(matches, 1);
  }

  std::pair<ServiceRig::Source, Ints> Operand() {
    const int64_t kind = random_.Between(0, 3);
    if (kind == 0) return {"@" + name_, named_};
    const std::vector<Known>& known = kind == 1 ? matrices_ : jobs_;
    if (kind == 3 || known.empty()) {
      const Ints value = Fresh();
      return {value, value};
    }
    const Known one = random_.From(known);
    chained_ = chained_ || kind == 2;
    return {one.id, one.value};
  }

  void Submit() {
    chained_ = false;
    const auto [a, a_value] = Operand();
    const auto [b, b_value] = Operand();
    wire::JobMessage settings{
        .priority = random_.From({Priority::kLow, Priority::kNormal, Priority::kHigh}),
        .reproducible = random_.OneIn(8)};
    if (random_.OneIn(6)) settings.timeout = random_.Between(0, 20) * 1ms;
    IncomingJob call = ServiceRig::Call(a, b, settings, owner_.caller);
    call.owner = owner_;
    jobs_.push_back({rig_.frontend().Submit(std::move(call)).id, a_value * b_value,
                     chained_ || settings.timeout});
    rig_.clock().Pass(1ms);
  }

  void Finish(bool cancel) {
    if (jobs_.empty()) return;
    const Known job = TakeAny(jobs_);
    const JobStatus status =
        cancel ? rig_.Cancel(job.id, owner_.caller) : rig_.Wait(job.id, owner_.caller);
    if (!status.error) {
      EXPECT_EQ(rig_.Collect(job.id, owner_.caller), job.value);
      ++counts_.succeeded;
    } else if (cancel && status.state == JobState::kCancelled) {
      ++counts_.cancelled;
    } else if (job.may_fail && status.error->code() == ErrorCode::kDeadlineExceeded) {
      ++counts_.late;
    } else if (job.may_fail && status.error->code() == ErrorCode::kDependencyFailed) {
      ++counts_.orphaned;
    } else {
      ADD_FAILURE() << status.error->what();
    }
  }

  Known TakeAny(std::vector<Known>& known) {
    const auto chosen = known.begin() + random_.Between(0, std::ssize(known) - 1);
    Known taken = std::move(*chosen);
    known.erase(chosen);
    return taken;
  }

  ServiceRig& rig_;
  const Common& common_;
  Counts& counts_;
  Random random_;
  const std::string name_;
  Owner owner_;
  Ints named_;
  std::vector<Known> matrices_;
  std::vector<Known> jobs_;
  bool chained_ = false;
};

// Each job is a pipeline; or else it is small, and a few of them fit in a group.
constexpr RigOptions kPipelines{.tiny_steps = true, .devices = 2, .device_bytes = 128 * kKiB};
constexpr RigOptions kGroups{.devices = 2, .lanes = 1, .device_bytes = 640 * kKiB};

void Stress(RigOptions options, bool cuda) {
  options.cuda = cuda;
  ServiceRig rig(options);
  Random random(5);
  Common common{Ints::Of(kSide, kSide, random)};
  for (int32_t& value : common.base.values) value %= 1000;
  for (const char* caller : {"caller0", "caller1"}) rig.PutAs("common", common.base, caller);
  Counts counts;
  std::vector<std::jthread> clients(12);
  for (int seed = 0; seed < std::ssize(clients); ++seed) {
    clients[seed] = std::jthread([&, seed] { StressClient(rig, common, counts, seed).Run(300); });
  }
  clients.clear();
  for (const char* caller : {"caller0", "caller1"}) rig.frontend().Delete(caller, "@common");
  EXPECT_TRUE(rig.Empties());
  EXPECT_GT(counts.succeeded, 300);
  for (const auto* count : {&counts.cancelled, &counts.late, &counts.orphaned})
    EXPECT_GT(*count, 0);
  for (const size_t device : {0, 1}) EXPECT_GT(rig.device(device).downloaded_bytes(), 0);
}

TEST(Stress, OnTwoCpuDevices) { Stress(kPipelines, false); }
TEST(Stress, JoinedOnTwoCpuDevices) { Stress(kGroups, false); }

TEST(Stress, OnOneGpuOpenedTwice) {
  SKIP_WITHOUT_GPU();
  Stress(kPipelines, true);
  Stress(kGroups, true);
}

}  // namespace
}  // namespace gemm::test
