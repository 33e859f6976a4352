#include "server/daemon.h"

#include <malloc.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <optional>
#include <utility>

#include "common/base/text.h"
#include "common/os/process_limits.h"
#include "server/data_dir.h"
#include "server/device/budgets.h"
#include "server/device/cpu/cpu_kernels.h"
#include "server/device/usable_memory.h"
#include "server/engine/self_check.h"
#include "server/log.h"
#include "server/monitor.h"
#include "server/options.h"
#include "server/rpc/grpc_log.h"
#include "server/rpc/server.h"
#include "server/shutdown.h"
#include "server/store/disk/files.h"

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

Backend ChooseBackend(const DaemonOptions& options, const BackendOpener& open_backend) {
  Backend backend =
      open_backend(options.backend, options.devices, options.streams, options.split_f32);
  if (!backend.note.empty()) spdlog::warn("running on the CPU: {}", backend.note);
  return backend;
}

StoreOptions ChooseBudgets(const DaemonOptions& options, const Gate& gate, const Backend& backend) {
  const MemoryBudgets memory = ChooseMemoryBudgets(backend, options.devices, options.host_memory,
                                                   options.device_memory, UsableMemory());
  StoreOptions budgets{memory.host_bytes, memory.device_bytes};
  budgets.shared_bytes =
      std::min(options.shared_memory.value_or(budgets.host_bytes / 2), budgets.host_bytes);
  budgets.caller_bytes = options.caller_memory.value_or(INT64_MAX);
  budgets.several_callers = gate.AdmitsSeveral(options.listen);
  budgets.admins = {options.admins.begin(), options.admins.end()};
  budgets.admins.insert(CallerOfUid(geteuid()));
  for (size_t i = 0; i < backend.devices.size(); ++i) {
    const Device& device = *backend.devices[i];
    spdlog::info("device {}: {}, {} streams, {}", i, device.name(), device.lane_count(),
                 FormatSize(budgets.device_bytes[i]));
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

// Each of malloc's arenas keeps up to 32 MiB of gRPC's buffers, so 16 keep at most 512 MiB.
void LimitArenas() {
  if (!AddressSpaceLimit()) mallopt(M_ARENA_MAX, 16);
}

// The kernel counts shared memory as a file.
void WarnOfFileSizeLimit(int64_t shared_bytes) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || std::cmp_less_equal(shared_bytes, limit.rlim_cur))
    return;
  spdlog::warn(
      "ulimit -f limits a ring or a region of shared memory to {}; clients do without larger ones",
      FormatSize(static_cast<int64_t>(limit.rlim_cur)));
}

// Or it would admit work that it cannot allocate. Call it once the threads have their stacks.
void CheckAddressSpaceFor(int64_t host_bytes) {
  constexpr int64_t kForMessages = 48 * kMiB;
  const int64_t room = AddressSpaceLeft() - kForMessages;
  if (room >= host_bytes) return;
  Fail(ErrorCode::kSystem, "the limit on address space (ulimit -v or -d) leaves no room for ",
       FormatSize(host_bytes), " of host memory; raise it",
       room >= 2 * kMiB ? Cat(", or set --host-memory ", room / kMiB / 2, "MiB") : "");
}

// OpenBLAS's threads may then be retrying an allocation for ever, and exit() would wait for them.
void EndUnlessOpenBlasFits() {
  try {
    CheckOpenBlasFits();
  } catch (const Error&) {
    _exit(ReportFailure("gemmd"));
  }
}

void Serve(const DaemonOptions& options, const BackendOpener& open_backend) {
  const GrpcLog grpc_log;
  RaiseDescriptorLimit();
  LimitArenas();
  umask(077);  // A socket is this user's alone until it is given its mode.

  Gate gate(options.access);
  const std::vector<Listener> listeners = ClaimAddresses(options, gate);
  const Backend backend = ChooseBackend(options, open_backend);
  for (const auto& device : backend.devices) CheckDevice(*device);
  SteadyClock clock;
  Frontend frontend(backend, clock,
                    {.budgets = ChooseBudgets(options, gate, backend),
                     .max_jobs = options.max_jobs,
                     .result_ttl = options.result_ttl,
                     .upload_timeout = options.upload_timeout,
                     .disk = ChooseDisk(options)});
  if (DiskStore& disk = frontend.disk(); disk.usable()) {
    const DiskInfo info = disk.info();
    spdlog::info("data in {}: {} of {} in use", QuotePath(disk.path()), FormatSize(info.used_bytes),
                 FormatSize(info.limit_bytes));
  }
  if (gate.tls()) frontend.metrics().SetCertificateExpiry(gate.tls()->expiry);
  RpcServer server(listeners, gate, frontend);
  CheckAddressSpaceFor(frontend.Info().host_memory.limit_bytes);
  spdlog::info("gemmd {} on {}, with {} of host memory, for up to {} connections", GEMM_VERSION,
               backend.name, FormatSize(frontend.Info().host_memory.limit_bytes),
               server.most_connections());
  WarnOfFileSizeLimit(frontend.Info().shared_memory.limit_bytes);
  std::optional<Monitor> monitor;
  if (options.metrics) {
    monitor.emplace(*options.metrics, frontend);
    spdlog::info("metrics on {}", Escape(monitor->address().ToString()));
  }
  Announce(server, options.ready_fd);
  ServeUntilStopped(options, gate, frontend, server);
}

// It claims no address and no folder, so that it can run beside the daemon that has them.
void Check(const DaemonOptions& options, const BackendOpener& open_backend) {
  const Gate gate(options.access);
  if (options.listen.empty()) Address::Default();
  for (const Address& address : options.listen) {
    gate.CheckListening(address);
    if (!address.is_unix()) continue;
    const std::filesystem::path folder = std::filesystem::absolute(address.socket).parent_path();
    CheckFileCall(access(folder.c_str(), W_OK | X_OK) == 0, "make a socket in", folder);
  }
  const DiskOptions disk = ChooseDisk(options);
  if (disk.folder) About("the data folder", [&] { Folder::Check(disk.folder(0)); });
  const Backend backend = ChooseBackend(options, open_backend);
  ChooseBudgets(options, gate, backend);
  std::puts(Cat("the configuration is good: gemmd would run on ", backend.name, ", with ",
                disk.folder ? Cat("its data in ", QuotePath(disk.folder(0))) : "no data folder")
                .c_str());
}

int ServeWithLog(const DaemonOptions& options, const BackendOpener& open_backend) {
  const Log log(options.log_level, options.log_format);
  try {
    options.check ? Check(options, open_backend) : Serve(options, open_backend);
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
  HandleSignals();
  EndUnlessOpenBlasFits();
  PrepareEnvironment();
  try {
    const std::optional<DaemonOptions> options = ParseDaemonOptions(argc, argv);
    return options ? ServeWithLog(*options, open_backend) : 0;
  } catch (const std::exception&) {
    return ReportFailure("gemmd");
  }
}

}  // namespace gemm
