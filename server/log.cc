#include "server/log.h"

#include <spdlog/async.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <memory>
#include <nlohmann/json.hpp>
#include <string_view>

#include "common/os/process_limits.h"
#include "server/store/ids.h"

namespace gemm {
namespace {

// The message as JSON members. One about a job begins with "job" and its id.
class JsonMembers final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& entry, const std::tm& /*time*/,
              spdlog::memory_buf_t& out) override {
    constexpr std::string_view kJob = "job ";
    const std::string_view message(entry.payload.data(), entry.payload.size());
    nlohmann::ordered_json members;
    if (message.starts_with(kJob)) {
      const std::string_view rest = message.substr(kJob.size());
      const std::string_view id = rest.substr(0, rest.find(' '));
      if (Ids::Is(Ids::kJob, id)) members["job"] = id;
    }
    members["message"] = message;
    const std::string object =
        members.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
    out.append(object.data() + 1, object.data() + object.size() - 1);
  }

  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<JsonMembers>();
  }
};

}  // namespace

Log::Log(const std::string& level, LogFormat format) {
  CheckRoomForThreads(1);  // The library's own error would not name the limit.
  spdlog::set_default_logger(spdlog::create_async_nb<spdlog::sinks::stderr_color_sink_mt>("gemmd"));
  spdlog::set_level(spdlog::level::from_str(level));
  if (format != LogFormat::kJson) return;
  auto formatter = std::make_unique<spdlog::pattern_formatter>(spdlog::pattern_time_type::utc);
  formatter->add_flag<JsonMembers>('*').set_pattern(
      R"({"time":"%Y-%m-%dT%H:%M:%S.%fZ","level":"%l",%*})");
  spdlog::set_formatter(std::move(formatter));
}

Log::~Log() { spdlog::shutdown(); }

}  // namespace gemm
