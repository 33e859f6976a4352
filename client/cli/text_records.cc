#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "client/cli/array.h"
#include "client/cli/records.h"
#include "client/cli/terminal.h"
#include "client/cli/transport_name.h"
#include "client/formats/binary_array.h"
#include "common/base/text.h"
#include "common/matrix/labels.h"
#include "common/matrix/view_check.h"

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

std::string StoredShapeText(const ViewSpec& spec, const ArrayShape& stored) {
  return ShapeText(ExtentsOf(spec, stored));
}

std::string HeldText(const JobStatus& job) {
  return job.has_result ? FormatSize(PackedBytes("the result", job.result)) : "-";
}

std::string PlaceText(const MatrixInfo& matrix) {
  if (!matrix.ready) return "pending";
  std::string text = matrix.on_host ? "host" : "";
  if (matrix.on_disk) text = "disk";
  for (const int device : matrix.devices) text += Cat(text.empty() ? "" : ", ", "device ", device);
  return text.empty() ? "-" : text;
}

std::string UsageText(const MemoryInfo& memory) {
  return Cat(FormatSize(memory.used_bytes), " of ", FormatSize(memory.limit_bytes), " in use");
}

std::string UsageText(const SharedMemoryInfo& memory) {
  return Cat(UsageText(MemoryInfo{memory.limit_bytes, memory.used_bytes}), "; ", memory.refusals,
             memory.refusals == 1 ? " refusal" : " refusals");
}

std::string UsageText(const DiskInfo& disk) {
  if (!disk.enabled) return "none; names go when the daemon stops";
  if (!disk.failure.empty()) return "unusable: " + disk.failure;
  return UsageText(MemoryInfo{disk.limit_bytes, disk.used_bytes});
}

std::string BenchTable(const BenchRecord& bench) {
  static constexpr std::string_view kLine = "{:>5} {:>10} {:>9} {:>7}  {:<13} {:>11} {:>9}\n";
  std::string text = fmt::format(kLine, "n", "server ms", "GFLOP/s", "GB/s", "transport",
                                 "this CPU ms", "speed-up");
  const auto fixed = [](double value, int digits) { return fmt::format("{:.{}f}", value, digits); };
  for (const BenchRecord::Size& size : bench.sizes) {
    text += fmt::format(kLine, size.n, fixed(size.server.count() * 1000, 3),
                        fixed(bench.Gigaflops(size), 1), fixed(bench.GigabytesPerSecond(size), 2),
                        TransportName(size.transport),
                        size.cpu ? fixed(size.cpu->count() * 1000, 3) : "-",
                        size.cpu ? fixed(*size.cpu / size.server, 2) + "x" : "-");
  }
  return text;
}

std::string BackendNote(const ServerInfo& info) {
  return info.backend_note.empty() ? "" : Cat(" (", info.backend_note, ")");
}

// With about three digits, and never an exponent.
std::string RateText(double rate) {
  if (rate >= 100) return fmt::format("{:.0f}", rate);
  return rate < 0.001 ? "under 0.001" : fmt::format("{:.3g}", rate);
}

}  // namespace

std::string Describe(const HealthRecord& health) {
  return health.serving ? "serving\n" : "not serving\n";
}

std::string Describe(const FileRecord& file) {
  std::vector<Row> rows = {{"NAME", "SHAPE", "TYPE", "SIZE"}};
  for (const Entry& entry : file.entries) {
    const std::string name = entry.name.empty() ? "-" : entry.name;
    rows.push_back(entry.is_readable() ? Row{name, ShapeText(entry.extents), Cat(entry.type),
                                             FormatSize(entry.bytes())}
                                       : Row{name, "-", "-", Cat("(", entry.problem, ")")});
  }
  return Align(std::move(rows));
}

std::string Describe(const JobStatus& job) {
  std::vector<Row> rows = {
      {"id", job.id},
      {"state", Cat(Name(job.state))},
      {"priority", Cat(Name(job.priority))},
      {"result", Cat(StoredShapeText(job.result, job.array_shape), " ", job.result.type)},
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
  std::vector<Row> rows = {{"ID", "STATE", "PRIORITY", "SHAPE", "TYPE", "HELD", "NAME"}};
  for (const JobStatus& job : jobs) {
    rows.push_back({job.id, Cat(Name(job.state)), Cat(Name(job.priority)),
                    StoredShapeText(job.result, job.array_shape), Cat(job.result.type),
                    HeldText(job), job.name.empty() ? "-" : "@" + job.name});
  }
  return Align(std::move(rows));
}

std::string Describe(const std::vector<MatrixInfo>& matrices) {
  std::vector<Row> rows = {{"NAME", "SHAPE", "TYPE", "SIZE", "PLACE"}};
  for (const MatrixInfo& matrix : matrices) {
    rows.push_back({matrix.handle.empty() ? "@" + matrix.name : Cat(kHandlePrefix, matrix.handle),
                    StoredShapeText(matrix.spec, matrix.array_shape), Cat(matrix.spec.type),
                    FormatSize(matrix.bytes),
                    PlaceText(matrix) + (matrix.shared ? "; shared" : "")});
  }
  return Align(std::move(rows));
}

std::string Describe(const std::vector<CallerUsage>& callers) {
  std::vector<Row> rows = {{"CALLER", "MEMORY", "DISK", "JOBS", "DEVICE TIME"}};
  for (const CallerUsage& one : callers) {
    rows.push_back({one.caller, FormatSize(one.memory_bytes), FormatSize(one.disk_bytes),
                    Cat(one.jobs), FormatDuration(one.device_time)});
  }
  return Align(std::move(rows));
}

std::string Describe(const ServerInfo& info) {
  std::vector<Row> rows = {{"address", info.address},
                           {"caller", info.caller},
                           {"version", info.version},
                           {"backend", info.backend + BackendNote(info)}};
  for (size_t i = 0; i < info.devices.size(); ++i) {
    const DeviceInfo& device = info.devices[i];
    rows.push_back({Cat("device ", i), Cat(device.name, "; ", device.streams, " streams; ",
                                           UsageText(device.memory))});
  }
  rows.push_back({"host memory", UsageText(info.host_memory)});
  rows.push_back({"shared memory", UsageText(info.shared_memory)});
  rows.push_back({"disk", UsageText(info.disk)});
  rows.push_back({"jobs", Cat(info.jobs, " of ", info.max_jobs)});
  return Align(std::move(rows));
}

std::string Describe(const BenchRecord& bench) {
  const ServerInfo& server = bench.server;
  std::string text = Wrap(Cat("product   ", bench.type, ", n x n, from ordinary memory"));
  text += Wrap(Cat("server    ", server.backend, BackendNote(server),
                   server.devices.empty() ? "" : ": " + server.devices.front().name));
  if (bench.blas) text += Wrap("this CPU  " + *bench.blas);
  text += '\n' + BenchTable(bench) + '\n';
  if (const std::optional<int64_t> n = bench.FasterFrom()) {
    text += Cat("The server beats this CPU from n = ", *n, ".\n");
  } else if (bench.blas) {
    text += "The server does not beat this CPU at the largest size that both ran.\n";
  }
  for (const std::string& note : bench.notes) text += Wrap(note);
  return text;
}

std::string Summary(const ArrayRecord& array, const std::string& details) {
  return Cat(ShapeText(array.extents), " ", array.type, " ", EscapeWhole(details), "\n");
}

std::string Summary(const ProductRecord& product, ServerInfo server) {
  if (product.report.server != server.address) {
    server.backend = product.report.backend;
    server.backend_note.clear();
  }
  return Summary(
      product.result,
      Cat("on ", server.backend, " in ", FormatDuration(product.total), ", ",
          RateText(product.Gigaflops()), " GFLOP/s",
          product.verification ? ", " + VerdictText(*product.verification) : "",
          product.report.private_daemon ? ", with a private daemon" : "", BackendNote(server)));
}

std::string Summary(const JobStatus& job, const ServerInfo& server, const std::string& details) {
  return Summary({ExtentsOf(job.result, job.array_shape), job.result.type},
                 Cat("on ", server.backend, " in ", FormatDuration(job.timings.computing), ", ",
                     details, BackendNote(server)));
}

std::string TransferText(const ViewSpec& matrix, std::chrono::nanoseconds time) {
  const double rate =
      static_cast<double>(PackedBytes("the matrix", matrix)) / static_cast<double>(time.count());
  return Cat("in ", FormatDuration(time), ", ", RateText(rate), " GB/s");
}

std::string VerdictText(const Verification& verification) {
  const auto& [method, compared, skipped] = verification;
  if (compared == 0 && skipped > 0)
    return "NOT verified: its terms are not finite, or may overflow";
  std::string text = "verified";
  if (method == Verification::Method::kRandomVectors) text += " with random vectors";
  if (method == Verification::Method::kSampled)
    text += Cat(" in a sample of ", compared, " elements");
  return skipped == 0
             ? text
             : Cat(text, " but for ", skipped, " whose terms are not finite, or may overflow");
}

std::string FormatTime(std::chrono::system_clock::time_point time) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(time);
  std::tm utc{};
  gmtime_r(&seconds, &utc);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", &utc)};
}

}  // namespace gemm
