#include "server/shutdown.h"

#include <malloc.h>
#include <semaphore.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>

#include "common/base/text.h"

namespace gemm {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

// For clients to hear the cause, and to fetch the results that had reached the host.
constexpr Duration kGraceAfterFault = 5s;
// For the last answers to cross a slow link. gRPC waits no longer for the answer to its ping.
constexpr Duration kLongestParting = 20s;
// A driver that has failed may never give its memory back, and the log's reader may never let go.
constexpr unsigned kSecondsToExit = 10;

constexpr Duration kBetweenReadings = 500ms;
constexpr Duration kBetweenTrims = 2s;
constexpr std::array kHandledSignals = {SIGINT, SIGTERM, SIGXCPU, SIGHUP, SIGUSR1, SIGUSR2};

sem_t signals;
std::array<std::atomic<bool>, NSIG> received;

// What the main thread looks after while the daemon serves, and while it drains.
class Housekeeper {
 public:
  Housekeeper(Gate& gate, Frontend& frontend) : gate_(gate), frontend_(frontend) {}

  void MakeRound() {
    for (const int unused : {SIGUSR1, SIGUSR2}) {
      if (received[unused].exchange(false)) spdlog::info("ignoring SIG{}", sigabbrev_np(unused));
    }
    const bool asked = received[SIGHUP].exchange(false);
    if (const Time now = steady_clock::now(); asked || now >= next_reading_) {
      next_reading_ = now + kBetweenReadings;
      gate_.Reread(now, asked);
      if (const auto tls = gate_.tls()) frontend_.metrics().SetCertificateExpiry(tls->expiry);
    }
    if (asked)
      spdlog::info("SIGHUP: read the TLS files and tokens again; other settings need a restart");
    frontend_.CheckDevices();
    if (const Time now = steady_clock::now(); now >= next_tidying_) {
      next_tidying_ = now + SavedJobs::kBetweenTidyings;
      frontend_.TidyDisk();
    }
    // gRPC's buffers leave holes in the heap, whose pages malloc would keep for ever.
    if (const Time now = steady_clock::now(); now >= next_trim_) {
      next_trim_ = now + kBetweenTrims;
      malloc_trim(0);
    }
  }

 private:
  Gate& gate_;
  Frontend& frontend_;
  Time next_reading_;
  Time next_tidying_;
  Time next_trim_;
};

void SleepUnlessSignalled(Duration timeout) {
  const auto until = steady_clock::now().time_since_epoch() + timeout;
  const timespec deadline{until / 1s, (until % 1s).count()};
  sem_clockwait(&signals, CLOCK_MONOTONIC, &deadline);
}

// The parent is watched by its pid, because PR_SET_PDEATHSIG fires when its spawning thread ends.
bool MustStopAtOnce(const DaemonOptions& options) {
  return received[SIGINT] || (options.parent_pid != 0 && getppid() != options.parent_pid);
}

// Returns when the grace ends. That has passed unless all was collected.
// It does not wait for uploaded matrices, for results that a blocking product kept, or for the
// intermediate results of a chain whose ids were never handed out.
Time Drain(const DaemonOptions& options, const Lifecycle& lifecycle, Housekeeper& housekeeper) {
  Time deadline = steady_clock::now() + Bounded(options.grace);
  while (true) {
    const Time now = steady_clock::now();
    if (lifecycle.fault()) deadline = std::min(deadline, now + kGraceAfterFault);
    if (MustStopAtOnce(options)) return now;
    if (lifecycle.idle()) return deadline;
    if (now >= deadline) {
      spdlog::warn("the grace period is over, and not all work has been collected");
      return now;
    }
    SleepUnlessSignalled(20ms);
    housekeeper.MakeRound();
  }
}

// With a handler, since the first process of a container ignores a signal that has none.
void ExitAnyhowAfter(Duration patience, bool failed) {
  std::signal(SIGALRM, failed ? +[](int) { _exit(1); } : +[](int) { _exit(0); });
  alarm(kSecondsToExit + static_cast<unsigned>(std::max(patience, Duration()) / 1s));
}

}  // namespace

// A handler, not sigwait: OpenBLAS starts threads before main, and they do not block signals.
void HandleSignals() {
  sem_init(&signals, 0, 0);
  for (const int signal : kHandledSignals) {
    std::signal(signal, [](int number) {
      received[number] = true;
      sem_post(&signals);
    });
  }
  // The call that caused one of these then fails, and says why.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
}

void ServeUntilStopped(const DaemonOptions& options, Gate& gate, Frontend& frontend,
                       RpcServer& server) {
  Lifecycle& lifecycle = frontend.lifecycle();
  Housekeeper housekeeper(gate, frontend);
  while (!received[SIGTERM] && !received[SIGXCPU] && !lifecycle.stopping() &&
         !MustStopAtOnce(options)) {
    SleepUnlessSignalled(200ms);
    housekeeper.MakeRound();
  }
  lifecycle.Stop();
  server.FailHealth();
  if (received[SIGXCPU]) spdlog::error("the limit on processor time (ulimit -t) has been reached");
  if (const std::optional<Error> fault = lifecycle.fault()) {
    spdlog::error("stopping, because {}", fault->what());
  } else if (MustStopAtOnce(options)) {
    spdlog::info("stopping");
  } else {
    spdlog::info("stopping; accepted work has {} to be collected", FormatDuration(options.grace));
  }

  const Time end_of_grace = Drain(options, lifecycle, housekeeper);
  const Duration patience = std::min<Duration>(end_of_grace - steady_clock::now(), kLongestParting);
  const std::optional<Error> fault = lifecycle.fault();
  ExitAnyhowAfter(patience, fault.has_value());
  server.Close([&options, until = steady_clock::now() + patience] {
    return steady_clock::now() < until && !MustStopAtOnce(options);
  });
  ExitAnyhowAfter(0s, fault.has_value());
  if (fault) throw Error(*fault);
}

}  // namespace gemm
