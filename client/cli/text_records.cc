#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "client/cli/records.h"
#include "common/labels.h"
#include "common/text.h"
#include "common/view_check.h"

namespace gemm {
namespace {

using Row = std::vector<std::string>;

// The rows are equally long.
std::string Align(std::vector<Row> rows) {
  std::vector<size_t> widths(rows.front().size());
  for (Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = EscapeWhole(row[i]);
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) text += fmt::format("{:<{}}  ", row[i], widths[i]);
    text += row.back() + '\n';
  }
  return text;
}

std::string ShapeText(const ViewSpec& spec, const ArrayShape& stored) {
  std::string text;
  for (const int64_t extent : ExtentsOf(spec, stored)) text += Cat(text.empty() ? "" : "x", extent);
  return text.empty() ? "scalar" : text;
}

std::string HeldText(const JobStatus& job) {
  return job.has_result ? FormatSize(PackedBytes("the result", job.result)) : "-";
}

std::string PlaceText(const MatrixInfo& matrix) {
  if (!matrix.ready) return "pending";
  std::string text = matrix.on_host ? "host" : "";
  for (const int device : matrix.devices) text += Cat(text.empty() ? "" : ", ", "device ", device);
  return text.empty() ? "-" : text;
}

std::string UsageText(const MemoryInfo& memory) {
  return Cat(FormatSize(memory.used_bytes), " of ", FormatSize(memory.limit_bytes), " in use");
}

std::string BackendNote(const ServerInfo& info) {
  return info.backend_note.empty() ? "" : Cat(" (", info.backend_note, ")");
}

}  // namespace

std::string EscapeWhole(std::string_view text) {
  constexpr size_t kPiece = 64;
  std::string escaped;
  for (size_t at = 0; at < text.size(); at += kPiece) escaped += Escape(text.substr(at, kPiece));
  return escaped;
}

std::string Describe(const HealthRecord& health) {
  return health.serving ? "serving\n" : "not serving\n";
}

std::string Describe(const JobStatus& job) {
  std::vector<Row> rows = {
      {"id", job.id},
      {"state", Cat(Name(job.state))},
      {"priority", Cat(Name(job.priority))},
      {"result", Cat(ShapeText(job.result, job.array_shape), " ", job.result.type)},
      {"submitted", FormatTime(job.submitted)}};
  if (!job.name.empty()) rows.push_back({"name", "@" + job.name});
  if (job.state != JobState::kQueued) {
    rows.push_back({"queued", FormatDuration(job.timings.queued)});
  }
  if (job.ended()) {
    rows.push_back({"held", HeldText(job)});
    rows.push_back({"uploading", FormatDuration(job.timings.uploading)});
    rows.push_back({"computing", FormatDuration(job.timings.computing)});
    rows.push_back({"downloading", FormatDuration(job.timings.downloading)});
  }
  if (job.error) rows.push_back({"error", job.error->what()});
  return Align(std::move(rows));
}

std::string Describe(const std::vector<JobStatus>& jobs) {
  std::vector<Row> rows = {
      {"ID", "STATE", "PRIORITY", "SHAPE", "TYPE", "HELD", "SUBMITTED", "NAME"}};
  for (const JobStatus& job : jobs) {
    rows.push_back({job.id, Cat(Name(job.state)), Cat(Name(job.priority)),
                    ShapeText(job.result, job.array_shape), Cat(job.result.type), HeldText(job),
                    FormatTime(job.submitted), job.name.empty() ? "-" : "@" + job.name});
  }
  return Align(std::move(rows));
}

std::string Describe(const std::vector<MatrixInfo>& matrices) {
  std::vector<Row> rows = {{"NAME", "SHAPE", "TYPE", "SIZE", "PLACE"}};
  for (const MatrixInfo& matrix : matrices) {
    rows.push_back({"@" + matrix.name, ShapeText(matrix.spec, matrix.array_shape),
                    Cat(matrix.spec.type), FormatSize(matrix.bytes), PlaceText(matrix)});
  }
  return Align(std::move(rows));
}

std::string Describe(const ServerInfo& info) {
  std::vector<Row> rows = {{"version", info.version},
                           {"backend", info.backend + BackendNote(info)}};
  for (size_t i = 0; i < info.devices.size(); ++i) {
    const DeviceInfo& device = info.devices[i];
    rows.push_back({Cat("device ", i), Cat(device.name, "; ", device.streams, " streams; ",
                                           UsageText(device.memory))});
  }
  rows.push_back({"host memory", UsageText(info.host_memory)});
  rows.push_back({"jobs", Cat(info.jobs, " of ", info.max_jobs)});
  return Align(std::move(rows));
}

void NoteResult(const ViewSpec& result, const ServerInfo& server, const std::string& details) {
  fmt::print(stderr, "{} {} on {}\n", ToText(Shape{result.batch, result.rows, result.cols}),
             Name(result.type), EscapeWhole(server.backend + details + BackendNote(server)));
}

std::string FormatTime(std::chrono::system_clock::time_point time) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(time);
  std::tm utc{};
  gmtime_r(&seconds, &utc);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", &utc)};
}

}  // namespace gemm
