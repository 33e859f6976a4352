#include "server/daemon.h"

#include <malloc.h>
#include <semaphore.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "common/text.h"
#include "server/device/usable_memory.h"
#include "server/rpc/server.h"

namespace gemm {
namespace {

using namespace std::chrono_literals;

std::vector<Listener> ClaimAddresses(const DaemonOptions& options) {
  std::vector<Listener> listeners;
  if (options.listen.empty()) {
    mkdir(Address::Default().socket.parent_path().c_str(), 0700);
    listeners.emplace_back(Address::Default(), options.insecure);  // Checks whose folder it is.
  }
  for (const Address& address : options.listen) listeners.emplace_back(address, options.insecure);
  return listeners;
}

StoreOptions ChooseBudgets(const DaemonOptions& options, const Backend& backend) {
  StoreOptions budgets{options.host_memory.value_or(UsableMemory() / 2), {}};
  budgets.shared_bytes =
      std::min(options.shared_memory.value_or(budgets.host_bytes / 2), budgets.host_bytes);
  for (size_t i = 0; i < backend.devices.size(); ++i) {
    Device& device = *backend.devices[i];
    const int64_t share =
        device.DefaultBudget() / std::ranges::count(options.devices, options.devices[i]);
    budgets.device_bytes.push_back(options.device_memory.value_or(share));
    spdlog::info("device {}: {}, {} streams, {}", i, device.name(), device.lane_count(),
                 FormatSize(budgets.device_bytes.back()));
  }
  return budgets;
}

void Announce(const RpcServer& server, int ready_fd) {
  std::string lines;
  for (const Address& address : server.addresses()) {
    spdlog::info("listening on {}", Escape(address.ToString()));
    lines += address.ToString() + "\n";
  }
  const Descriptor ready(ready_fd);
  if (ready && write(ready.get(), lines.data(), lines.size()) < 0 && errno != EPIPE) {
    Fail(ErrorCode::kSystem, "cannot write to --ready-fd: ", SystemMessage(errno));
  }
}

// A client takes up to ten descriptors, and the usual soft limit is 1024.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// gRPC takes new buffers for each chunk. malloc would give their pages back each time, and the
// faults cost a fifth of a transfer's rate.
void KeepMessageBuffers() {
  mallopt(M_MMAP_THRESHOLD, 2 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 64 * kMiB);  // For each arena.
  mallopt(M_TOP_PAD, 16 * kMiB);
  mallopt(M_ARENA_MAX, 16);
}

sem_t stop_requests;

// A handler, not sigwait: OpenBLAS starts threads before main, and they do not block signals.
void HandleSignals() {
  sem_init(&stop_requests, 0, 0);
  for (const int signal : {SIGINT, SIGTERM}) {
    std::signal(signal, [](int) { sem_post(&stop_requests); });
  }
  std::signal(SIGPIPE, SIG_IGN);
}

bool StopRequestedWithin(std::chrono::nanoseconds timeout) {
  const auto until = std::chrono::steady_clock::now().time_since_epoch() + timeout;
  const timespec deadline{until / 1s, (until % 1s).count()};
  return sem_clockwait(&stop_requests, CLOCK_MONOTONIC, &deadline) == 0;
}

// The parent is watched by its pid, because PR_SET_PDEATHSIG fires when its spawning thread ends.
void WaitForStop(const DaemonOptions& options) {
  const bool has_parent = options.parent_pid != 0;
  while (!StopRequestedWithin(has_parent ? 200ms : 1h)) {
    if (has_parent && getppid() != options.parent_pid) return;
  }
}

}  // namespace

void RunDaemon(const DaemonOptions& options) {
  spdlog::set_default_logger(spdlog::stderr_color_mt("gemmd"));
  spdlog::set_level(spdlog::level::from_str(options.log_level));
  HandleSignals();
  RaiseDescriptorLimit();
  KeepMessageBuffers();
  umask(077);  // Sockets are for this user alone.

  const std::vector<Listener> listeners = ClaimAddresses(options);
  const Backend backend = OpenBackend(options.backend, options.devices, options.streams);
  if (!backend.note.empty()) spdlog::warn("running on the CPU: {}", backend.note);
  SteadyClock clock;
  Frontend frontend(backend, clock,
                    {ChooseBudgets(options, backend), options.max_jobs, options.result_ttl});
  const RpcServer server(listeners, frontend);
  spdlog::info("gemmd {} on {}, with {} of host memory", GEMM_VERSION, backend.name,
               FormatSize(frontend.Info().host_memory.limit_bytes));
  Announce(server, options.ready_fd);
  WaitForStop(options);
  spdlog::info("stopping");
}

}  // namespace gemm
