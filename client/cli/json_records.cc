#include <nlohmann/json.hpp>

#include <array>

#include "client/cli/records.h"
#include "client/cli/transport_name.h"
#include "common/matrix/labels.h"

namespace gemm {
namespace {

using Json = nlohmann::ordered_json;

std::string Dump(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

double SecondsOf(std::chrono::nanoseconds time) {
  return std::chrono::duration<double>(time).count();
}

Json Fields(const Timings& timings) {
  return {{"queued", SecondsOf(timings.queued)},
          {"uploading", SecondsOf(timings.uploading)},
          {"computing", SecondsOf(timings.computing)},
          {"downloading", SecondsOf(timings.downloading)}};
}

Json Fields(const ArrayRecord& array) {
  return {{"shape", array.extents}, {"dtype", Name(array.type)}};
}

Json Fields(const Entry& entry) {
  Json json = {{"name", entry.name.empty() ? Json() : Json(entry.name)}};
  json.update(entry.is_readable() ? Fields(ArrayRecord{entry.extents, entry.type})
                                  : Json{{"reason", entry.problem}});
  if (entry.is_readable()) json["bytes"] = entry.bytes();
  return json;
}

Json Fields(const Error& error) {
  return {{"reason", ReasonOf(error.code())}, {"message", error.what()}};
}

Json Fields(const JobStatus& job) {
  return {{"id", job.id},
          {"state", Name(job.state)},
          {"priority", Name(job.priority)},
          {"shape", ExtentsOf(job.result, job.array_shape)},
          {"dtype", Name(job.result.type)},
          {"name", job.name.empty() ? Json() : Json(job.name)},
          {"has_result", job.has_result},
          {"submitted", FormatTime(job.submitted)},
          {"seconds", Fields(job.timings)},
          {"error", job.error ? Fields(*job.error) : Json()}};
}

Json Fields(const MatrixInfo& matrix) {
  const bool held = !matrix.handle.empty();
  return {{held ? "handle" : "name", held ? matrix.handle : matrix.name},
          {"shape", ExtentsOf(matrix.spec, matrix.array_shape)},
          {"dtype", Name(matrix.spec.type)},
          {"bytes", matrix.bytes},
          {"ready", matrix.ready},
          {"on_host", matrix.on_host},
          {"devices", matrix.devices},
          {"shared", matrix.shared},
          {"on_disk", matrix.on_disk}};
}

Json Fields(const CallerUsage& usage) {
  return {{"caller", usage.caller},
          {"memory_bytes", usage.memory_bytes},
          {"disk_bytes", usage.disk_bytes},
          {"jobs", usage.jobs},
          {"device_seconds", SecondsOf(usage.device_time)}};
}

Json Fields(const DiskInfo& disk) {
  if (!disk.enabled) return {};
  return {{"limit_bytes", disk.limit_bytes},
          {"used_bytes", disk.used_bytes},
          {"failure", disk.failure.empty() ? Json() : Json(disk.failure)}};
}

Json Fields(const MemoryInfo& memory) {
  return {{"limit_bytes", memory.limit_bytes},
          {"used_bytes", memory.used_bytes},
          {"pooled_bytes", memory.pooled_bytes}};
}

Json Fields(const SharedMemoryInfo& memory) {
  return {{"limit_bytes", memory.limit_bytes},
          {"used_bytes", memory.used_bytes},
          {"refusals", memory.refusals}};
}

Json Fields(const DeviceInfo& device) {
  return {{"name", device.name}, {"streams", device.streams}, {"memory", Fields(device.memory)}};
}

Json Fields(const Verification& verification) {
  constexpr std::array kMethods = {"recomputed", "random-vectors", "sampled"};
  return {{"method", kMethods.at(static_cast<size_t>(verification.method))},
          {"compared", verification.compared},
          {"skipped", verification.skipped}};
}

template <class Value>
Json OrNull(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

template <class Item>
Json List(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(Fields(item));
  return list;
}

}  // namespace

std::string ToJson(const ArrayRecord& array) { return Dump(Fields(array)); }

std::string ToJson(const FileRecord& file) {
  Json json = {{"matrices", Json::array()}, {"skipped", Json::array()}};
  for (const Entry& entry : file.entries) {
    json[entry.is_readable() ? "matrices" : "skipped"].push_back(Fields(entry));
  }
  return Dump(json);
}

std::string ToJson(const ProductRecord& product) {
  Json json = Fields(product.result);
  json["backend"] = product.report.backend;
  json["transport"] = TransportName(product.report.transport);
  json["server"] = product.report.server;
  json["seconds"]["total"] = SecondsOf(product.total);
  json["seconds"].update(Fields(product.report.timings));
  json["gflops"] = product.Gigaflops();
  if (product.verification) json["verified"] = Fields(*product.verification);
  return Dump(json);
}

std::string ToJson(const RemovalRecord& removal) {
  return Dump({{"removed", removal.removed}, {"missing", removal.missing}});
}

std::string ToJson(const HealthRecord& health) { return Dump({{"serving", health.serving}}); }

std::string ToJson(const VersionRecord& version) { return Dump({{"version", version.version}}); }

std::string ToJson(const Error& error) { return Dump({{"error", Fields(error)}}); }

std::string ToJson(const JobStatus& job, const std::optional<Verification>& verification) {
  Json json = Fields(job);
  if (verification) json["verified"] = Fields(*verification);
  return Dump(json);
}

std::string ToJson(const std::vector<JobStatus>& jobs) { return Dump({{"jobs", List(jobs)}}); }

std::string ToJson(const std::vector<MatrixInfo>& matrices) {
  return Dump({{"matrices", List(matrices)}});
}

std::string ToJson(const std::vector<CallerUsage>& callers) {
  return Dump({{"callers", List(callers)}});
}

std::string ToJson(const ServerInfo& info) {
  return Dump({{"version", info.version},
               {"boot_id", info.boot_id},
               {"backend", info.backend},
               {"backend_note", info.backend_note},
               {"devices", List(info.devices)},
               {"host_memory", Fields(info.host_memory)},
               {"jobs", info.jobs},
               {"max_jobs", info.max_jobs},
               {"max_inline_bytes", info.max_inline_bytes},
               {"shared_memory", Fields(info.shared_memory)},
               {"caller", info.caller},
               {"address", info.address},
               {"disk", Fields(info.disk)}});
}

std::string ToJson(const BenchRecord& bench) {
  Json sizes = Json::array();
  for (const BenchRecord::Size& size : bench.sizes) {
    sizes.push_back({{"n", size.n},
                     {"seconds", size.server.count()},
                     {"gflops", bench.Gigaflops(size)},
                     {"gb_per_second", bench.GigabytesPerSecond(size)},
                     {"transport", TransportName(size.transport)},
                     {"cpu_seconds", size.cpu ? Json(size.cpu->count()) : Json()}});
  }
  return Dump({{"dtype", Name(bench.type)},
               {"backend", bench.server.backend},
               {"blas", OrNull(bench.blas)},
               {"sizes", sizes},
               {"faster_from", OrNull(bench.FasterFrom())},
               {"notes", bench.notes}});
}

}  // namespace gemm
