// gemmd, as a process sees it that has never called it.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <set>
#include <sstream>

#include "bench/harness.h"
#include "bench/measure/subjects.h"
#include "bench/measure/threads.h"
#include "client/cli/transport_name.h"
#include "common/base/arithmetic.h"
#include "common/base/text.h"
#include "common/os/descriptor.h"
#include "common/os/parallel.h"

namespace gemm::bench {
namespace {

constexpr int kProcesses = 3;

struct FirstCall {
  double ms = 0;
  std::string transport;
};

// The process inherits standard error.
pid_t StartWritingTo(const Descriptor& output, std::vector<std::string> arguments) {
  std::vector<char*> argv(arguments.size() + 1);
  std::ranges::transform(arguments, argv.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, output.get(), STDOUT_FILENO);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, arguments[0].c_str(), &files, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) Fail(ErrorCode::kSystem, "cannot start a new process: ", SystemMessage(error));
  return pid;
}

FirstCall CallFromNewProcess(const Trial& trial, const DaemonProcess& daemon) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    Fail(ErrorCode::kSystem, "cannot make a pipe: ", SystemMessage(errno));
  }
  const Descriptor output(ends[0]);
  const pid_t pid = StartWritingTo(
      Descriptor(ends[1]), {ThisProgram(), "first-call", daemon.address().ToString(), trial.line});
  std::stringstream text;
  for (char c = 0; TEMP_FAILURE_RETRY(read(output.get(), &c, 1)) == 1;) text << c;
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));

  FirstCall call;
  if (status != 0 || !(text >> call.ms >> call.transport)) {
    Fail(ErrorCode::kInternal, "a new process failed, and has written the cause to standard error");
  }
  return call;
}

Measurement RepeatInNewProcesses(const std::function<FirstCall()>& run) {
  Measurement measurement;
  std::set<std::string> transports;
  for (int i = 0; i < kProcesses; ++i) {
    const FirstCall call = run();
    measurement.times_ms.push_back(call.ms);
    transports.insert(call.transport);
  }
  measurement.first_ms = measurement.times_ms.front();
  std::ranges::sort(measurement.times_ms);
  measurement.transport = NameTransports(transports);
  return measurement;
}

// Given a whole matrix, FillRandomly would start the threads that the client copies with, and the
// first call must pay for those. It fills a piece this small on the calling thread.
View FillOnOwnThreads(std::span<std::byte> memory, const ViewSpec& spec, uint64_t seed) {
  constexpr int64_t kPieceBytes = 32 * kKiB;
  const int64_t bytes = BytesOf(spec);
  const int64_t pieces = CeilDiv(bytes, kPieceBytes);
  const int64_t threads = UsableCores();
  OnThreads(threads, [&](int64_t thread) {
    for (int64_t i = pieces * thread / threads; i < pieces * (thread + 1) / threads; ++i) {
      const int64_t size = std::min(kPieceBytes, bytes - (i * kPieceBytes));
      const ViewSpec row{.type = spec.type, .rows = 1, .cols = size / SizeOf(spec.type)};
      FillRandomly({memory.subspan(i * kPieceBytes, size), row}, (seed << 32) + i);
    }
  });
  return {memory.first(bytes), spec};
}

}  // namespace

std::string MakeFirstCall(const Problem& problem, std::span<std::byte> pool,
                          const std::string& address) {
  const View a = FillOnOwnThreads(pool, problem.a, 1);
  const View b = FillOnOwnThreads(pool.subspan(BytesOf(problem.a)), problem.b, 2);
  Report report;
  std::optional<Client> client;
  Matrix result;
  const double time =
      Milliseconds([&] { result = client.emplace(address).Multiply(a, b, {.report = &report}); });
  SpotCheck(a, b).Check(result.view().bytes());
  return Cat(std::to_string(time), " ", TransportName(report.transport));
}

Measurements TimeFirstCall(const Trial& trial, const Daemons& daemons) {
  return {RepeatInNewProcesses([&] { return CallFromNewProcess(trial, daemons.StartUnused()); })};
}

Measurements TimeFirstCallOfSeenSize(const Trial& trial, const DaemonProcess& daemon) {
  const auto call = [&] { return CallFromNewProcess(trial, daemon); };
  const double unseen_ms = call().ms;
  Measurement measurement = RepeatInNewProcesses(call);
  measurement.first_ms = unseen_ms;
  return {measurement};
}

}  // namespace gemm::bench
