#include "server/rpc/grpc_log.h"

#include <spdlog/spdlog.h>

#include <mutex>
#include <string_view>

#include "common/base/text.h"
#include "server/log_limit.h"

#ifdef GEMM_GRPC_LOGS_TO_ABSEIL
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink.h>
#include <absl/log/log_sink_registry.h>
#else
#include <grpc/support/log.h>
#endif

namespace gemm {
namespace {

// gRPC's threads run until the process ends, and so outlive the log.
constinit std::mutex mutex;
constinit bool forwarding = false;

// Most are about a stranger's handshake, which is no fault of the daemon's.
void Forward(bool serious, std::string_view message) {
  const std::lock_guard lock(mutex);
  if (!forwarding) return;
  static LogLimit limit("gRPC");
  const spdlog::level::level_enum level = serious ? spdlog::level::warn : spdlog::level::info;
  if (limit.Allows(level)) spdlog::log(level, "gRPC: {}", EscapeWhole(message));
}

#ifdef GEMM_GRPC_LOGS_TO_ABSEIL
class Sink final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    Forward(entry.log_severity() >= absl::LogSeverity::kWarning, entry.text_message());
  }
};

void Redirect() {
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new Sink);
}
#else
void Redirect() {
  gpr_set_log_function([](gpr_log_func_args* entry) {
    Forward(entry->severity == GPR_LOG_SEVERITY_ERROR, entry->message);
  });
}
#endif

}  // namespace

GrpcLog::GrpcLog() {
  Redirect();
  const std::lock_guard lock(mutex);
  forwarding = true;
}

GrpcLog::~GrpcLog() {
  const std::lock_guard lock(mutex);
  forwarding = false;
}

}  // namespace gemm
