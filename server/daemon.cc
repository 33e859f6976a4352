#include "server/daemon.h"

#include <malloc.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>

#include "common/text.h"
#include "server/device/usable_memory.h"
#include "server/log.h"
#include "server/monitor.h"
#include "server/options.h"
#include "server/rpc/grpc_log.h"
#include "server/rpc/server.h"
#include "server/shutdown.h"

namespace gemm {
namespace {

std::vector<Listener> ClaimAddresses(const DaemonOptions& options, const Gate& gate) {
  std::vector<Listener> listeners;
  if (options.listen.empty()) {
    mkdir(Address::Default().socket.parent_path().c_str(), 0700);
    listeners.emplace_back(Address::Default());  // Checks whose folder it is.
  }
  for (const Address& address : options.listen) {
    gate.CheckListening(address);
    listeners.emplace_back(address);
  }
  return listeners;
}

StoreOptions ChooseBudgets(const DaemonOptions& options, const Gate& gate, const Backend& backend) {
  StoreOptions budgets{options.host_memory.value_or(UsableMemory() / 2), {}};
  budgets.shared_bytes =
      std::min(options.shared_memory.value_or(budgets.host_bytes / 2), budgets.host_bytes);
  budgets.caller_bytes = options.caller_memory.value_or(INT64_MAX);
  budgets.several_callers = gate.AdmitsSeveral(options.listen);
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

void Serve(const DaemonOptions& options, const BackendOpener& open_backend) {
  const GrpcLog grpc_log;
  HandleSignals();
  RaiseDescriptorLimit();
  KeepMessageBuffers();
  umask(077);  // A socket is this user's alone until it is given its mode.

  const Gate gate(options.access);
  const std::vector<Listener> listeners = ClaimAddresses(options, gate);
  const Backend backend = open_backend(options.backend, options.devices, options.streams);
  if (!backend.note.empty()) spdlog::warn("running on the CPU: {}", backend.note);
  SteadyClock clock;
  Frontend frontend(backend, clock,
                    {.budgets = ChooseBudgets(options, gate, backend),
                     .max_jobs = options.max_jobs,
                     .result_ttl = options.result_ttl,
                     .upload_timeout = options.upload_timeout});
  RpcServer server(listeners, gate, frontend);
  spdlog::info("gemmd {} on {}, with {} of host memory", GEMM_VERSION, backend.name,
               FormatSize(frontend.Info().host_memory.limit_bytes));
  std::optional<Monitor> monitor;
  if (options.metrics) {
    monitor.emplace(*options.metrics, frontend);
    spdlog::info("metrics on {}", Escape(monitor->address().ToString()));
  }
  Announce(server, options.ready_fd);
  ServeUntilStopped(options, frontend, server);
}

int ServeWithLog(const DaemonOptions& options, const BackendOpener& open_backend) {
  const Log log(options.log_level, options.log_format);
  try {
    Serve(options, open_backend);
    return 0;
  } catch (const std::exception&) {
    if (options.log_format != LogFormat::kJson) throw;
    const Error error = CurrentError();
    spdlog::set_level(spdlog::level::critical);  // Even if it was off.
    spdlog::critical("{}", error.what());
    return ExitStatusOf(error);
  }
}

}  // namespace

int RunDaemon(int argc, const char* const* argv, const BackendOpener& open_backend) {
  try {
    const std::optional<DaemonOptions> options = ParseDaemonOptions(argc, argv);
    return options ? ServeWithLog(*options, open_backend) : 0;
  } catch (const std::exception&) {
    return ReportFailure("gemmd");
  }
}

}  // namespace gemm
