#include "server/options.h"

#include <CLI/CLI.hpp>

#include "common/command_line.h"
#include "common/text.h"
#include "server/engine/tiling.h"

namespace gemm {
namespace {

int64_t ParseBudget(const std::string& text) {
  const int64_t bytes = ParseSize(text);
  if (bytes < kLeastDeviceBudget || bytes > kMaxBufferBytes) {
    Refuse(Quote(text), " must lie between ", FormatSize(kLeastDeviceBudget), " and ",
           FormatSize(kMaxBufferBytes));
  }
  return bytes;
}

std::chrono::nanoseconds ParseTimeToLive(const std::string& text) {
  const std::chrono::nanoseconds duration = ParseDuration(text);
  if (duration.count() == 0) Refuse(Quote(text), " must be more than 0");
  return duration;
}

BackendChoice ParseBackend(const std::string& text) {
  if (text == "auto") return BackendChoice::kAuto;
  if (text == "cuda") return BackendChoice::kCuda;
  if (text == "cpu") return BackendChoice::kCpu;
  Refuse(Quote(text), " is not auto, cuda or cpu");
}

}  // namespace

std::optional<DaemonOptions> ParseDaemonOptions(int argc, const char* const* argv) {
  DaemonOptions options;
  std::vector<std::string> listen;
  CLI::App app("Multiplies matrices on a GPU for other programs.", "gemmd");
  app.set_version_flag("--version", "gemmd " GEMM_VERSION);

  app.add_option("--listen", listen, "unix:PATH or HOST:PORT; default: a socket private to you")
      ->type_name("ADDR")
      ->delimiter(',')
      ->envname("GEMMD_LISTEN");
  app.add_flag("--insecure", options.insecure, "Allow addresses that other machines can reach")
      ->envname("GEMMD_INSECURE");
  AddParsed(app, "--backend", options.backend, ParseBackend, "auto (the default), cuda or cpu")
      ->type_name("NAME")
      ->envname("GEMMD_BACKEND");
  app.add_option("--devices", options.devices, "The GPUs to use, such as 0,1; default: 0")
      ->delimiter(',')
      ->check(CLI::Range(0, 1023))
      ->envname("GEMMD_DEVICES");
  app.add_option("--streams", options.streams, "Jobs that run at once on each device; default: 4")
      ->check(CLI::Range(1, 64))
      ->envname("GEMMD_STREAMS");
  AddParsed(app, "--device-memory", options.device_memory, ParseBudget,
            "Budget on each device; default: 90% of what is free")
      ->type_name("SIZE")
      ->envname("GEMMD_DEVICE_MEMORY");
  AddParsed(app, "--host-memory", options.host_memory, ParseBudget,
            "Budget for operands and results; default: half of the memory")
      ->type_name("SIZE")
      ->envname("GEMMD_HOST_MEMORY");
  app.add_option("--max-jobs", options.max_jobs, "Jobs queued or running; default: 4096")
      ->check(CLI::Range(1, 1'000'000))
      ->envname("GEMMD_MAX_JOBS");
  AddParsed(app, "--result-ttl", options.result_ttl, ParseTimeToLive,
            "How long an unused result is kept; default: 1h")
      ->type_name("TIME")
      ->envname("GEMMD_RESULT_TTL");
  app.add_option("--log-level", options.log_level, "Default: info")
      ->check(CLI::IsMember({"debug", "info", "warn", "error", "off"}))
      ->envname("GEMMD_LOG_LEVEL");
  app.add_option("--parent-pid", options.parent_pid)->group("");
  app.add_option("--ready-fd", options.ready_fd)->group("");

  if (!ParseCommandLine(app, argc, argv)) return std::nullopt;
  for (const std::string& text : listen) options.listen.push_back(Address::Parse(text));
  return options;
}

}  // namespace gemm
