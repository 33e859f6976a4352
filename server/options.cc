#include "server/options.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iterator>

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

auto IntegerBetween(int least, int most) {
  return [=](std::string_view text) {
    const int64_t value = ParseInteger(text);
    if (value < least || value > most) Refuse(value, " must lie between ", least, " and ", most);
    return static_cast<int>(value);
  };
}

std::vector<int> ParseDevices(const std::string& text) {
  std::vector<int> ordinals;
  std::ranges::transform(Split(text, ','), std::back_inserter(ordinals), IntegerBetween(0, 1023));
  return ordinals;
}

std::string ParseLogLevel(const std::string& text) {
  for (const char* level : {"debug", "info", "warn", "error", "off"}) {
    if (text == level) return text;
  }
  Refuse(Quote(text), " is not debug, info, warn, error or off");
}

// --host-memory becomes GEMMD_HOST_MEMORY.
std::string VariableFor(std::string_view flag) {
  std::string name = "GEMMD";
  for (const char c : flag.substr(1)) name += c == '-' ? '_' : static_cast<char>(c - 'a' + 'A');
  return name;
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
      ->envname(VariableFor("--listen"));
  app.add_flag("--insecure", options.insecure, "Allow addresses that other machines can reach")
      ->envname(VariableFor("--insecure"));
  // Not CLI11's validators: in its later versions a variable that fails one is ignored.
  const auto add = [&](const char* flag, const char* kind, auto& target, auto parse,
                       const char* help) {
    AddParsed(app, flag, target, parse, help)->type_name(kind)->envname(VariableFor(flag));
  };
  add("--backend", "NAME", options.backend, ParseBackend, "auto (the default), cuda or cpu");
  add("--devices", "LIST", options.devices, ParseDevices, "GPUs to use, such as 0,1; default: 0");
  add("--streams", "N", options.streams, IntegerBetween(1, 64),
      "Jobs at once on each device; default: 4");
  add("--device-memory", "SIZE", options.device_memory, ParseBudget,
      "On each device; default: 90% of what is free");
  add("--host-memory", "SIZE", options.host_memory, ParseBudget,
      "For operands and results; default: half of RAM or of the cgroup's limit");
  add("--shared-memory", "SIZE", options.shared_memory, ParseSize,
      "The part of that which local clients may map; default: half; 0 for none");
  add("--max-jobs", "N", options.max_jobs, IntegerBetween(1, 1'000'000),
      "Jobs queued or running; default: 4096");
  add("--result-ttl", "TIME", options.result_ttl, ParseTimeToLive,
      "How long an unused result stays; default: 1h");
  add("--log-level", "NAME", options.log_level, ParseLogLevel,
      "debug, info (the default), warn, error or off");
  app.add_option("--parent-pid", options.parent_pid)->group("");
  app.add_option("--ready-fd", options.ready_fd)->group("");

  if (!ParseCommandLine(app, argc, argv)) return std::nullopt;
  for (const std::string& text : listen) options.listen.push_back(Address::Parse(text));
  return options;
}

}  // namespace gemm
