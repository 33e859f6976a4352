// What several commands share.
#pragma once

#include <chrono>
#include <cstdio>
#include <string>

#include "client/cli/commands.h"
#include "client/cli/progress.h"
#include "client/cli/records.h"
#include "client/formats/output_file.h"
#include "common/base/text.h"

namespace gemm {

/// For commands whose output is not a record: prints one only if --json asks for it.
template <class Record>
void PrintIfJson(const Arguments& arguments, const Record& record) {
  if (arguments.json) StandardOutput().Write(ToJson(record) + "\n");
}

template <class Record>
void Print(const Arguments& arguments, const Record& record) {
  StandardOutput().Write(arguments.json ? ToJson(record) + "\n" : Describe(record));
}

/// With --json and no -o, the result is one of the record's keys.
template <class Record>
void Deliver(const Arguments& arguments, ResultWriter& writer, const Matrix& result,
             const Record& record) {
  if (arguments.json && arguments.output.is_standard_output()) {
    PrintWithValues(ToJson(record), {{"values", result.view()}}, writer.extents());
  } else {
    writer.Write(result);
    PrintIfJson(arguments, record);
  }
}

inline void PrintSummary(const std::string& line) { std::fputs(line.c_str(), stderr); }

/// Runs `body` under a progress bar, and sets `time` to how long it took.
template <class Body>
auto Timed(std::string_view activity, const Client& client, std::chrono::nanoseconds& time,
           Body body) {
  const ProgressBar bar(activity, &client);
  const auto start = std::chrono::steady_clock::now();
  auto result = body();
  time = std::chrono::steady_clock::now() - start;
  return result;
}

/// Waits for as long as `limit`, or else until the job has ended.
JobStatus Await(const Client& client, const Job& job,
                const std::optional<std::chrono::nanoseconds>& limit);

}  // namespace gemm
