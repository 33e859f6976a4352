// What the commands report, for programs (json_records.cc) and for people (text_records.cc).
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/cli/axes.h"
#include "client/cli/bench_record.h"
#include "client/cli/verify.h"
#include "client/formats/collection.h"
#include "gemm/client.h"

namespace gemm {

struct ArrayRecord {
  Extents extents;
  ElementType type;
};

struct ProductRecord {
  ArrayRecord result;
  Report report;
  std::chrono::nanoseconds total;  ///< As the client saw it.
  double operations = 0;           ///< Real multiplications and additions.
  std::optional<Verification> verification{};

  double Gigaflops() const { return operations / static_cast<double>(total.count()); }
};

/// What a file holds. After put --all, the matrices have their new names.
struct FileRecord {
  std::vector<Entry> entries;
};

struct RemovalRecord {
  std::vector<std::string> removed;
  std::vector<std::string> missing;
};

struct VersionRecord {
  std::string_view version;
};

struct HealthRecord {
  bool serving = false;
};

/// One object, on one line without its line break.
std::string ToJson(const ArrayRecord& array);
std::string ToJson(const ProductRecord& product);
std::string ToJson(const FileRecord& file);
std::string ToJson(const RemovalRecord& removal);
std::string ToJson(const HealthRecord& health);
std::string ToJson(const VersionRecord& version);
std::string ToJson(const Error& error);
std::string ToJson(const JobStatus& job, const std::optional<Verification>& verification = {});
std::string ToJson(const std::vector<JobStatus>& jobs);
std::string ToJson(const std::vector<MatrixInfo>& matrices);
std::string ToJson(const std::vector<CallerUsage>& callers);
std::string ToJson(const ServerInfo& info);
std::string ToJson(const BenchRecord& bench);

/// Whole lines, with no control characters from the daemon.
std::string Describe(const HealthRecord& health);
std::string Describe(const FileRecord& file);
std::string Describe(const JobStatus& job);
std::string Describe(const std::vector<JobStatus>& jobs);
std::string Describe(const std::vector<MatrixInfo>& matrices);
std::string Describe(const std::vector<CallerUsage>& callers);
std::string Describe(const ServerInfo& info);
std::string Describe(const BenchRecord& bench);

/// The line that sums up a command, for standard error.
std::string Summary(const ProductRecord& product, ServerInfo server);
std::string Summary(const JobStatus& job, const ServerInfo& server, const std::string& details);
std::string Summary(const ArrayRecord& array, const std::string& details);

/// Parts of it: "in 12 ms, 3.4 GB/s", and "verified with random vectors".
std::string TransferText(const ViewSpec& matrix, std::chrono::nanoseconds time);
std::string VerdictText(const Verification& verification);

/// "2026-01-31T12:00:00Z".
std::string FormatTime(std::chrono::system_clock::time_point time);

}  // namespace gemm
