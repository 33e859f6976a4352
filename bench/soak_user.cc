#include "bench/soak_user.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <future>
#include <memory>
#include <thread>

#include "common/base/text.h"

namespace gemm::bench {
namespace {

// A result that takes longer is lost.
constexpr std::chrono::minutes kPatience(2);
constexpr int64_t kMostComplaints = 10;
constexpr int kWrongInChild = 100;

}  // namespace

SoakUser::SoakUser(const std::string& address, std::string local_address, int number, Crowd& crowd)
    : client_(ClientOptions{.server = address, .retry_for = kPatience}),
      local_address_(std::move(local_address)),
      name_(Cat("user-", number)),
      crowd_(crowd),
      random_(number) {}

void SoakUser::PlayRound() {
  struct Way {
    std::string_view name;
    void (SoakUser::*play)();
  };
  static constexpr std::array<Way, 10> kWays = {{{"multiply", &SoakUser::Multiply},
                                                 {"accumulate", &SoakUser::Accumulate},
                                                 {"allocated", &SoakUser::MultiplyAllocated},
                                                 {"put and get", &SoakUser::PutAndGet},
                                                 {"break off", &SoakUser::BreakOff},
                                                 {"submit", &SoakUser::SubmitAndWait},
                                                 {"callback", &SoakUser::SubmitWithCallback},
                                                 {"chain", &SoakUser::Chain},
                                                 {"name", &SoakUser::ReplaceName},
                                                 {"cancel", &SoakUser::Cancel}}};
  const int64_t size = Between(0, 99);
  const bool large = size < 3 && crowd_.large_turns.try_acquire();
  const int64_t most_if_small = size < 30 ? 128 : 16;
  least_extent_ = large ? 256 : 1;
  most_extent_ = large ? 1024 : most_if_small;
  Way way = kWays.at(Between(0, kWays.size() - 1));
  if (Between(0, 19) == 0) {
    way = large ? Way{"fork", &SoakUser::Fork} : Way{"walk away", &SoakUser::WalkAway};
  }
  way_ = way.name;
  try {
    (this->*way.play)();
  } catch (const Error& error) {
    Complain(crowd_.lost, error.what());
  }
  if (large) {
    ++crowd_.large_rounds;
    crowd_.large_turns.release();
  }
}

void SoakUser::Multiply() {
  const Matrix a = Draw();
  const Matrix b = DrawAfter(a);
  Check(client_.Multiply(a, b, Options()), {&a, &b});
}

void SoakUser::Accumulate() {
  const Matrix a = Draw();
  const Matrix b = DrawAfter(a);
  Matrix sum({.type = a.type(), .rows = a.rows(), .cols = b.cols()});
  MultiplyOptions options = Options();
  options.alpha = 3;
  client_.MultiplyInto(sum.view(), a, b, options);
  options.alpha = -2;
  options.c = sum;
  client_.MultiplyInto(sum.view(), a, b, options);
  Check(sum, {&a, &b});
}

void SoakUser::MultiplyAllocated() {
  const Matrix a = Draw();
  const Matrix b = DrawAfter(a);
  Matrix shared = client_.Allocate(a.view().spec());
  std::ranges::copy(a.elements<double>(), shared.elements<double>().begin());
  Matrix out = client_.Allocate({.type = a.type(), .rows = a.rows(), .cols = b.cols()});
  client_.MultiplyInto(out.view(), shared, b, Options());
  Check(out, {&a, &b});
}

void SoakUser::PutAndGet() {
  const Matrix a = Draw();
  Check(client_.Get(client_.Put(a)), {&a});
}

// Most often the deadline passes in mid-stream, and the matrices are freed at once.
void SoakUser::BreakOff() {
  const Matrix a = Draw();
  const Matrix b = DrawAfter(a);
  MultiplyOptions options = Options();
  options.timeout = Moment();
  try {
    Check(client_.Multiply(a, b, options), {&a, &b});
  } catch (const Error& error) {
    const bool no_room = error.code() == ErrorCode::kOverloaded;
    if (!no_room && error.code() != ErrorCode::kDeadlineExceeded) throw;
    ++(no_room ? crowd_.refused : crowd_.cancelled);
  }
}

// Every other child is killed, most often in mid-stream.
void SoakUser::Fork() {
  const Matrix a = Draw();
  const Matrix b = DrawAfter(a);
  const ExpectedProduct expected({&a, &b}, random_);
  const pid_t child = fork();
  if (child < 0) Fail(ErrorCode::kSystem, "cannot fork: ", SystemMessage(errno));
  if (child == 0) {
    try {
      const Client client({.server = local_address_, .retry_for = kPatience});
      _exit(expected.Matches(client.Multiply(a, b, Options())) ? 0 : kWrongInChild);
    } catch (const std::exception&) {
      _exit(ReportFailure("soak"));
    }
  }
  if (Between(0, 1) == 0) {
    std::this_thread::sleep_for(Moment());
    kill(child, SIGKILL);
  }
  int status = 0;
  waitpid(child, &status, 0);
  if (status == 0) {
    ++crowd_.right;
  } else if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
    ++crowd_.killed;
  } else {
    Complain(WEXITSTATUS(status) == kWrongInChild ? crowd_.wrong : crowd_.lost,
             Cat("a child ended with status ", status));
  }
}

void SoakUser::SubmitAndWait() {
  const Matrix a = Draw();
  const Matrix b = DrawAfter(a);
  Check(client_.Submit(a, b, Options()).Wait(), {&a, &b});
}

void SoakUser::SubmitWithCallback() {
  const Matrix a = Draw();
  const Matrix b = DrawAfter(a);
  const Job job = client_.Submit(a, b, Options());
  const auto promise = std::make_shared<std::promise<JobStatus>>();
  std::future<JobStatus> called = promise->get_future();
  job.OnDone([promise](const JobStatus& status) { promise->set_value(status); });
  if (called.wait_for(kPatience) != std::future_status::ready) {
    Fail(ErrorCode::kDeadlineExceeded, "the callback never came");
  }
  const JobStatus status = called.get();
  if (status.error) throw Error(*status.error);
  Check(job.Wait(), {&a, &b});
}

void SoakUser::Chain() {
  const Matrix a = Draw();
  const Matrix b = DrawAfter(a);
  const Matrix c = DrawAfter(b);
  const StoredMatrix stored = client_.Put(c);
  const Job first = client_.Submit(a, b, Options());
  Check(client_.Submit(first, stored, Options()).Wait(), {&a, &b, &c});
}

// A job keeps the version that it was given, while the name passes to another job's result.
void SoakUser::ReplaceName() {
  const Matrix a = Draw();
  const Matrix b = DrawAfter(a);
  const Matrix c = DrawAfter(b);
  client_.Put(b, {.name = name_});
  MultiplyOptions replacing = Options();
  replacing.name = name_;
  client_.Submit(client_.Find(name_), c, replacing);
  const Job job = client_.Submit(a, client_.Find(name_), Options());
  client_.Put(c.view().Block(0, 0, 1, 1), {.name = name_});
  if (!client_.Delete(name_)) Fail(ErrorCode::kNotFound, "the name was gone");
  Check(job.Wait(), {&a, &b, &c});
}

void SoakUser::Cancel() {
  const Matrix a = Draw();
  const Matrix b = DrawAfter(a);
  const Job job = client_.Submit(a, b, Options());
  if (job.Cancel().state == JobState::kCancelled) {
    ++crowd_.cancelled;
  } else {
    Check(job.Wait(), {&a, &b});
  }
}

void SoakUser::WalkAway() {
  const Matrix a = Draw();
  client_.Submit(a, DrawAfter(a), Options()).id();  // So that it stays until it expires.
  ++crowd_.uncollected;
}

int64_t SoakUser::Between(int64_t least, int64_t most) {
  return std::uniform_int_distribution(least, most)(random_);
}

// From 0.1 ms to 0.2 s, since devices and loads differ as much.
std::chrono::microseconds SoakUser::Moment() {
  return std::chrono::microseconds(Between(100, 200) << Between(0, 10));
}

Matrix SoakUser::Draw() {
  const int64_t rows = Between(least_extent_, most_extent_);
  return SmallIntegers(rows, Between(least_extent_, most_extent_), random_);
}

Matrix SoakUser::DrawAfter(const Matrix& left) {
  return SmallIntegers(left.cols(), Between(least_extent_, most_extent_), random_);
}

MultiplyOptions SoakUser::Options() {
  constexpr std::array kPriorities = {Priority::kLow, Priority::kNormal, Priority::kNormal,
                                      Priority::kHigh};
  return {.priority = kPriorities.at(Between(0, kPriorities.size() - 1)), .timeout = kPatience};
}

void SoakUser::Check(const Matrix& result, const std::vector<const Matrix*>& factors) {
  if (ExpectedProduct(factors, random_).Matches(result)) {
    ++crowd_.right;
  } else {
    Complain(crowd_.wrong, Cat("a wrong ", result.rows(), "x", result.cols(), " result"));
  }
}

void SoakUser::Complain(std::atomic<int64_t>& count, std::string_view what) const {
  if (++count > kMostComplaints) return;
  std::fputs(Cat("soak: ", name_, ", ", way_, ": ", what, "\n").c_str(), stderr);
}

}  // namespace gemm::bench
