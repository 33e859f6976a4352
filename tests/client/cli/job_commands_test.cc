#include <nlohmann/json.hpp>

#include <csignal>
#include <filesystem>

#include "tests/client/cli/cli_fixture.h"

namespace gemm::test {
namespace {

using nlohmann::json;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

class CliJobs : public CliTest {
 protected:
  // A shell starts background programs with Ctrl-C ignored, and children would inherit that.
  explicit CliJobs(Words daemon_flags = {"--backend", "cpu"}) : CliTest(std::move(daemon_flags)) {
    std::signal(SIGINT, SIG_DFL);
  }

  void TearDown() override {
    if (long_job_) long_job_->Cancel();
  }

  std::string Submit(Words words) {
    words.insert(words.begin(), "submit");
    const std::string line = Out(words);
    return line.substr(0, line.find('\n'));
  }

  json Json(Words words) {
    words.emplace_back("--json");
    return json::parse(Out(words));
  }

  // A job that outlasts any test and needs little memory: its matrices overlap.
  std::string StartLongJob() {
    constexpr int64_t kSide = 64;
    constexpr int64_t kDepth = 65536;
    const Client& client = daemon_.client();
    const std::vector<int8_t> zeros((kSide + 1) * kDepth);
    const StoredMatrix all = client.Put(RowMajor(zeros, kSide + 1, kDepth));
    const StoredMatrix one = all.Block(0, 0, kSide, kDepth);
    ViewSpec many = one.spec();
    many.batch = 1024;
    many.batch_stride = 1;
    long_job_ =
        client.Submit(all.Viewed(many), one.Transposed(), {.compute_type = ElementType::kI64});
    return long_job_->id();
  }

  // An operand that does not come.
  std::string Pending() { return "job:" + StartLongJob() + "[:1,:1,:1]"; }

 private:
  std::optional<Job> long_job_;
};

class CliJobsOneAtATime : public CliJobs {
 protected:
  CliJobsOneAtATime() : CliJobs({"--backend", "cpu", "--max-jobs", "1"}) {}
};

TEST_F(CliJobs, SubmitAndWaitGiveWhatMultiplyGives) {
  const std::string v = WriteVector("v.npy", {1, 2});
  const std::vector<Words> products = {{"random:3x2", "random:2x5"},
                                       {"random:3x2", v},
                                       {v, v},
                                       {v, "random:4x2x3"},
                                       {"random:1x3x2", "random:2x2"},
                                       {"random:0x2", "random:2x2"},
                                       {"random:700x1", "random:1x700"}};
  for (const Words& operands : products) {
    const Words multiply = {"multiply", operands[0], operands[1], "-o", folder_ / "m.npy"};
    Out(multiply);
    const std::string id = Submit(operands);
    EXPECT_EQ(Out({"wait", id, "-o", folder_ / "w.npy"}), "");
    EXPECT_TRUE(folder_.Read("w.npy") == folder_.Read("m.npy")) << operands[0];
    Out({"wait", "job:" + id, "-o", "@d"});
    Out({"get", "@d", "-o", folder_ / "g.npy"});
    EXPECT_TRUE(folder_.Read("g.npy") == folder_.Read("m.npy")) << operands[0];
  }
  const Ended printed = Run({"wait", Submit({"[1 2; 3 4]", v})});
  EXPECT_EQ(printed.out, "5\n11\n");
  EXPECT_THAT(printed.err, HasSubstr("2 f64 on cpu"));
}

TEST_F(CliJobs, ResultsAreOperands) {
  const std::string first = Submit({"[1 2; 3 4]", "[1 0; 0 1]", "-o", "@first"});
  const std::string second = Submit({"job:" + first + "[1:]", "@first"});
  EXPECT_EQ(Out({"multiply", "job:" + second, "[1; 1]"}), "37\n");
  EXPECT_EQ(Out({"wait", second}), "15,22\n");
  EXPECT_EQ(Out({"get", "job:" + second + "[:,1:]"}), "22\n");
  EXPECT_THAT(Out({"jobs"}), ContainsRegex(second + " +succeeded +normal +1x2 +f64 +16 B"));
}

TEST_F(CliJobs, StatusDescribesAJob) {
  const json submitted = Json({"submit", "[1 2]", "[3; 4]", "--priority", "low", "-o", "@d"});
  const std::string id = submitted["id"];
  const json ended = Json({"wait", id});
  EXPECT_EQ(ended, Json({"status", "job:" + id}));
  EXPECT_EQ(ended["state"], "succeeded");
  EXPECT_EQ(ended["priority"], "low");
  EXPECT_EQ(ended["shape"].dump(), "[1,1]");
  EXPECT_EQ(ended["dtype"], "f64");
  EXPECT_EQ(ended["name"], "d");
  EXPECT_TRUE(ended["error"].is_null());
  const std::string text = Out({"status", id});
  EXPECT_THAT(text, AllOf(HasSubstr(id), ContainsRegex("state +succeeded\n"), HasSubstr("@d\n"),
                          ContainsRegex("submitted +20..-..-..T..:..:..Z\n")));
  for (const std::string phase : {"queued", "uploading", "computing", "downloading"}) {
    EXPECT_TRUE(ended["seconds"].contains(phase));
    EXPECT_THAT(text, HasSubstr(phase));
  }
  EXPECT_EQ(Out({"cancel", id}), "succeeded\n");
}

TEST_F(CliJobs, ARequestIdGivesTheSameJob) {
  Out({"put", "[3]", "@w"});
  for (const std::string b : {"[3]", "@w"}) {
    const Words words = {"[2]", b, "--request-id", "with " + b};
    EXPECT_EQ(Submit(words), Submit(words));
  }
  ExpectFailure({"submit", "[2 2]", "[3; 3]", "--request-id", "with [3]"}, 2, "request id");
}

TEST_F(CliJobs, WaitingForAWhileLeavesTheJobAndCancelEndsIt) {
  const std::string id = Submit({Pending(), "[1]"});
  ExpectFailure({"wait", id, "--for", "1ms"}, 3, "still queued");
  const Ended polled = Run({"wait", id, "--for", "0s", "--json"});
  EXPECT_EQ(polled.status, 3);
  EXPECT_EQ(json::parse(polled.out)["state"], "queued");
  ExpectFailure({"wait", id, "-o", folder_ / "no/d.npy"}, 2, "its folder");

  EXPECT_EQ(Out({"cancel", id}), "cancelled\n");
  EXPECT_EQ(Json({"cancel", id})["error"]["reason"], "cancelled");
  const std::string old = folder_.Write("old.npy", "old");
  ExpectFailure({"wait", id, "-o", old}, 1, "cancelled");
  EXPECT_EQ(folder_.Read("old.npy"), "old");
}

TEST_F(CliJobs, ATimeoutFailsTheJob) {
  const std::string pending = Pending();
  ExpectFailure({"multiply", pending, "[1]", "--timeout", "20ms"}, 1, "gemm-client: ");
  const Ended ended = Run({"wait", Submit({pending, "[1]", "--timeout", "1s"}), "--json"});
  EXPECT_EQ(ended.status, 1);
  EXPECT_EQ(json::parse(ended.out)["error"]["reason"], "deadline_exceeded");
}

TEST_F(CliJobs, CtrlCCancelsAMultiply) {
  const std::string pending = Pending();
  const auto has_jobs = [&](int count) {
    return Eventually([&] { return daemon_.client().Info().jobs == count; });
  };
  for (const std::string& output : {folder_ / "d.npy", std::string("@d")}) {
    Process multiply = Start({"multiply", pending, "[1]", "-o", output});
    ASSERT_TRUE(has_jobs(2));
    kill(multiply.pid(), SIGINT);
    EXPECT_EQ(multiply.Wait().status, 128 + SIGINT);
    EXPECT_TRUE(has_jobs(1));
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
  EXPECT_TRUE(Eventually([&] { return daemon_.client().ListMatrices().items.empty(); }));
}

TEST_F(CliJobs, CtrlCInWaitLeavesTheJob) {
  const std::string id = Submit({Pending(), "[1]"});
  Process wait = Start({"wait", id});
  ExpectFailure({"wait", id, "--for", "50ms"}, 3, "still");  // Meanwhile the other one connects.
  kill(wait.pid(), SIGINT);
  EXPECT_EQ(wait.Wait().status, 128 + SIGINT);
  EXPECT_EQ(Json({"status", id})["state"], "queued");
}

TEST_F(CliJobs, JobsListsEveryPage) {
  EXPECT_EQ(Out({"jobs", "--json"}), "{\"jobs\":[]}\n");
  const std::vector<double> one = {1};
  Words ids(1001);
  for (std::string& id : ids) {
    id = daemon_.client().Submit(RowMajor(one, 1, 1), RowMajor(one, 1, 1)).id();
  }
  const json listed = Json({"jobs"})["jobs"];
  ASSERT_EQ(listed.size(), ids.size());
  EXPECT_EQ(listed.back()["id"], ids.back());
  const std::string table = Out({"jobs"});
  EXPECT_EQ(std::ranges::count(table, '\n'), std::ssize(ids) + 1);
  EXPECT_THAT(table, HasSubstr(ids.back()));
}

TEST_F(CliJobs, RmFreesAResultAndWaitWithJsonNeedsNone) {
  const std::string id = Submit({"[2]", "[3]"});
  EXPECT_EQ(Out({"wait", id}), "6\n");
  EXPECT_EQ(Out({"rm", "job:" + id}), "");
  ExpectFailure({"rm", "job:" + id}, 2, "nothing is stored as 'job:");
  ExpectFailure({"wait", id}, 2, id);
  EXPECT_EQ(Json({"wait", id})["state"], "succeeded");
}

TEST_F(CliJobs, AnotherDaemonsIdIsNeverTakenForAJob) {
  const std::string id = Submit({"[2]", "[3]"});
  const TestDaemon other;
  ExpectFailure({"--server", other.address(), "wait", id}, 1, "restarted");
}

TEST_F(CliJobs, WrongCallsExitWith2) {
  for (const std::string command : {"wait", "status", "cancel"}) {
    ExpectFailure({command}, 2, "JOB is required");
    ExpectFailure({command, "job:"}, 2, "is not a job's id");
    ExpectFailure({command, "@w"}, 2, "is not a job's id");
    ExpectFailure({command, "none\x1b"}, 2, "none\\x1b");
  }
  ExpectFailure({"wait", "1", "--for", "soon"}, 2, "--for: 'soon' is not a duration");
  ExpectFailure({"submit", "[1]", "[1]", "-o", "d.npy"}, 2, "written @NAME");
  ExpectFailure({"submit", "[1]", "[1]", "--request-id", ""}, 2, "empty");
  ExpectFailure({"submit", "[1]", "[1]", "--request-id", "a\nb"}, 2,
                "'a\\x0ab' is not a request id");
  ExpectFailure({"submit", "[1 2]", "[1 2]"}, 2, "A is 1x2 and B is 1x2");
  ExpectFailure({"multiply", "[1]", "[1]", "-o", "job:1"}, 2, "a file or to @NAME");
  EXPECT_TRUE(daemon_.client().ListJobs().items.empty());
}

TEST_F(CliJobsOneAtATime, OverloadIsTriedAgainForAsLongAsAsked) {
  const std::string id = StartLongJob();
  Process patient = Start({"multiply", "[2]", "[3]", "--retry-for", "1h"});
  ExpectFailure({"submit", "[2]", "[3]", "--retry-for", "0s"}, 1, "--max-jobs");
  Out({"cancel", id});
  EXPECT_EQ(patient.Wait().out, "6\n");
}

}  // namespace
}  // namespace gemm::test
