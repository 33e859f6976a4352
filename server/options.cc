#include "server/options.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <iterator>

#include "common/base/text.h"
#include "common/os/command_line.h"
#include "server/config_file.h"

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

std::chrono::nanoseconds ParseLongerThanZero(const std::string& text) {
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

bool ParseSwitch(const std::string& text) {
  if (text != "on" && text != "off") Refuse(Quote(text), " is not on or off");
  return text == "on";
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

LogFormat ParseLogFormat(const std::string& text) {
  if (text == "text") return LogFormat::kText;
  if (text == "json") return LogFormat::kJson;
  Refuse(Quote(text), " is not text or json");
}

mode_t ParseSocketMode(const std::string& text) {
  const std::string_view digits = std::string_view(text).substr(text.starts_with('0') ? 1 : 0);
  if (digits.size() != 3 || digits.find_first_not_of("01234567") != std::string_view::npos ||
      digits.front() < '6') {
    Refuse(Quote(text), " is not a mode such as 600, 660 or 666");
  }
  return static_cast<mode_t>(std::stoul(text, nullptr, 8));
}

Address ParseTcpAddress(const std::string& text) {
  Address address = Address::Parse(text);
  if (address.is_unix()) Refuse(Quote(text), " is not HOST:PORT");
  return address;
}

// An empty one, as from a shell's variable that is not set, must not turn a check off.
std::string ParsePath(const std::string& text) {
  if (text.empty()) Refuse("the path is empty");
  return text;
}

// A certificate's subject has commas of its own.
std::vector<std::string> ParseCallers(const std::string& text) {
  if (text.find('=') != std::string::npos) return {text};
  std::vector<std::string> callers;
  for (const std::string_view caller : Split(text, ',')) {
    if (Trim(caller).empty())
      Refuse("--admin: ", Quote(text), " lacks a caller, such as alice or uid:1000");
    callers.emplace_back(Trim(caller));
  }
  return callers;
}

// The library takes an empty variable for none, so that ParsePath never sees it.
void RefuseEmptyPathVariables(const CLI::App& app) {
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_type_name() != "FILE" || option->count() > 0) continue;
    if (std::getenv(option->get_envname().c_str()) != nullptr) {
      Refuse(option->get_envname(), " is empty; give it a path, or unset it");
    }
  }
}

void CheckCombination(const DaemonOptions& options) {
  if (options.access.opens_socket() && options.listen.empty()) {
    Refuse(
        "--socket-mode opens nothing, since the default socket's folder is private; add "
        "--listen unix:PATH, in a folder that the others can enter");
  }
}

// --host-memory becomes GEMMD_HOST_MEMORY.
std::string VariableFor(std::string_view flag) {
  std::string name = "GEMMD";
  for (const char c : flag.substr(1)) name += c == '-' ? '_' : static_cast<char>(std::toupper(c));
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
  AccessOptions& access = options.access;
  app.add_flag("--insecure", access.insecure, "Let other machines in without TLS or credentials")
      ->envname(VariableFor("--insecure"));
  // Not CLI11's validators: in its later versions a variable that fails one is ignored.
  const auto add = [&](const char* flag, const char* kind, auto& target, auto parse,
                       const char* help) {
    return AddParsed(app, flag, target, parse, help)->type_name(kind)->envname(VariableFor(flag));
  };
  add("--socket-mode", "MODE", access.socket_mode, ParseSocketMode,
      "Of unix sockets; 660 or 666 lets other users in; default: 600");
  add("--tls-cert", "FILE", access.tls_cert, ParsePath, "The PEM certificate chain, for TCP");
  add("--tls-key", "FILE", access.tls_key, ParsePath, "Its PEM key");
  add("--tls-client-ca", "FILE", access.tls_client_ca, ParsePath,
      "Demand client certificates that these authorities have signed");
  add("--tokens", "FILE", access.tokens, ParsePath, "Demand tokens; it has NAME TOKEN lines");
  std::vector<std::string> admins;
  app.add_option("--admin", admins, "Who may see and remove what others hold, besides you")
      ->type_name("CALLER")
      ->envname(VariableFor("--admin"));
  add("--backend", "NAME", options.backend, ParseBackend, "auto (the default), cuda or cpu");
  add("--devices", "LIST", options.devices, ParseDevices,
      "Such as 0,1, among CUDA_VISIBLE_DEVICES or else in PCI order; default: 0");
  add("--streams", "N", options.streams, IntegerBetween(1, 64),
      "Jobs at once on each device; default: 4");
  add("--split-f32", "on|off", options.split_f32, ParseSwitch,
      "Large f32 and c64 products on tensor cores, at full precision; default: on");
  add("--device-memory", "SIZE", options.device_memory, ParseBudget,
      "On each device; default: 90% of what is free");
  add("--host-memory", "SIZE", options.host_memory, ParseBudget,
      "For operands and results; default: half of RAM or of the cgroup's limit");
  add("--shared-memory", "SIZE", options.shared_memory, ParseSize,
      "The part of that which local clients may map; default: half; 0 for none");
  add("--caller-memory", "SIZE", options.caller_memory, ParseBudget,
      "The part of --host-memory that one caller may hold; default: all");
  add("--data-dir", "DIR|none", options.data_dir, ParsePath,
      "Where names and results outlast a restart; default: under XDG_STATE_HOME");
  add("--disk", "SIZE", options.disk, ParseBudget,
      "For that folder; default: half of what is free, up to 32GiB");
  add("--caller-disk", "SIZE", options.caller_disk, ParseBudget,
      "The part of --disk that one caller may hold; default: as of --host-memory");
  add("--max-jobs", "N", options.max_jobs, IntegerBetween(1, 1'000'000),
      "Jobs queued or running; default: 4096");
  add("--result-ttl", "TIME", options.result_ttl, ParseLongerThanZero,
      "How long an unused result stays; default: 1h");
  add("--upload-timeout", "TIME", options.upload_timeout, ParseLongerThanZero,
      "How long an upload may stall; default: 1m");
  add("--grace", "TIME", options.grace, ParseDuration,
      "How long accepted work goes on after SIGTERM; default: 30s");
  add("--metrics", "HOST:PORT", options.metrics, ParseTcpAddress,
      "Serve /metrics, /healthz and /readyz there, over plain HTTP");
  add("--log-level", "NAME", options.log_level, ParseLogLevel,
      "debug, info (the default), warn, error or off");
  add("--log-format", "NAME", options.log_format, ParseLogFormat, "text (the default) or json");
  std::string config;
  add("--config", "FILE", config, ParsePath, "Settings, as in 'host-memory = 8GiB'")
      ->configurable(false);
  app.add_flag("--check", options.check, "Test the configuration, and exit")->configurable(false);
  app.footer(
      "Each flag is also a variable, as GEMMD_HOST_MEMORY is for --host-memory.\n"
      "A flag beats its variable, which beats the config file.");
  add("--access-hint", "FILE", access.hint, ParsePath, "")->group("");
  app.add_flag("--private", options.is_private)->group("");
  app.add_option("--parent-pid", options.parent_pid)->group("");
  app.add_option("--ready-fd", options.ready_fd)->group("");

  if (!ParseCommandLine(app, argc, argv)) return std::nullopt;
  if (!config.empty()) ApplyConfigFile(app, config);
  for (const std::string& text : listen) options.listen.push_back(Address::Parse(Trim(text)));
  for (const std::string& text : admins) {
    std::ranges::copy(ParseCallers(text), std::back_inserter(options.admins));
  }
  if (options.is_private) {  // What the environment says of these is meant for a lasting daemon.
    access = {};
    options.metrics.reset();
  } else {
    RefuseEmptyPathVariables(app);
  }
  CheckCombination(options);
  return options;
}

}  // namespace gemm
