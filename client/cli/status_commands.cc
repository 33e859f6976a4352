#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "client/cli/commands.h"
#include "client/formats/file.h"
#include "common/text.h"

namespace gemm {
namespace {

using Json = nlohmann::ordered_json;

Json ToJson(const MemoryInfo& memory) {
  return {{"limit_bytes", memory.limit_bytes},
          {"used_bytes", memory.used_bytes},
          {"pooled_bytes", memory.pooled_bytes}};
}

Json ToJson(const ServerInfo& info) {
  Json devices = Json::array();
  for (const DeviceInfo& device : info.devices) {
    devices.push_back(
        {{"name", device.name}, {"streams", device.streams}, {"memory", ToJson(device.memory)}});
  }
  return {{"version", info.version},
          {"boot_id", info.boot_id},
          {"backend", info.backend},
          {"backend_note", info.backend_note},
          {"devices", devices},
          {"host_memory", ToJson(info.host_memory)},
          {"jobs", info.jobs},
          {"max_jobs", info.max_jobs},
          {"max_inline_bytes", info.max_inline_bytes}};
}

std::string Describe(const MemoryInfo& memory) {
  return Cat(FormatSize(memory.used_bytes), " of ", FormatSize(memory.limit_bytes), " in use");
}

std::string Describe(const ServerInfo& info) {
  std::string text;
  const auto line = [&](std::string_view label, const std::string& value) {
    text += fmt::format("{:<13}{}\n", label, Escape(value));
  };
  line("version", info.version);
  line("backend", info.backend + (info.backend_note.empty() ? "" : " (" + info.backend_note + ")"));
  for (size_t i = 0; i < info.devices.size(); ++i) {
    const DeviceInfo& device = info.devices[i];
    line(Cat("device ", i),
         Cat(device.name, "; ", device.streams, " streams; ", Describe(device.memory)));
  }
  line("host memory", Describe(info.host_memory));
  line("jobs", Cat(info.jobs, " of ", info.max_jobs));
  return text;
}

}  // namespace

void RunInfo(const GlobalArguments& global) {
  const ServerInfo info = Client(global.server).Info();
  StandardOutput().Write(global.json ? ToJson(info).dump() + "\n" : Describe(info));
}

bool RunHealth(const GlobalArguments& global) {
  const Client client(global.server);
  bool serving = false;
  try {
    serving = client.IsServing();
  } catch (const Error&) {
    ReportFailure("gemm-client");
  }
  const std::string plain = serving ? "serving" : "not serving";
  StandardOutput().Write((global.json ? Json{{"serving", serving}}.dump() : plain) + "\n");
  return serving;
}

}  // namespace gemm
