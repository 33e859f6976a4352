// Times gemmd, and those of its peers that are not in Python, for compare.py.
//
// Usage: measure cuda|cpu DURATION SUBJECT[,SUBJECT]... PROBLEM...
//        measure cuda|cpu                       prints the versions of its libraries
//        measure first-call ADDRESS PROBLEM     times one call to a daemon that is running
//
// PROBLEM is a line as in shapes.csv. Prints one JSON object a line for each measurement. One that
// fails has an "error", and makes the exit status 1.
#include <sys/prctl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <memory>

#include "bench/measure/subjects.h"
#include "common/base/text.h"
#include "common/os/descriptor.h"

namespace gemm::bench {
namespace {

using Json = nlohmann::ordered_json;
using Words = std::span<const std::string>;
using Subject = std::function<Measurements(const Trial&)>;

// Ordinary memory that nothing has touched, so that all cores share its page faults as they fill
// it.
class OperandPool {
 public:
  explicit OperandPool(size_t size) : bytes_(std::allocator<std::byte>().allocate(size), size) {}
  OperandPool(const OperandPool&) = delete;
  OperandPool& operator=(const OperandPool&) = delete;
  ~OperandPool() { std::allocator<std::byte>().deallocate(bytes_.data(), bytes_.size()); }

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

Subject FindSubject(std::string_view name, Daemons& daemons) {
  const auto locally = [&](auto time) -> Subject {
    return [&daemons, time](const Trial& trial) { return time(trial, daemons.Local().client); };
  };
  const auto over_tcp = [&](auto time) -> Subject {
    return [&daemons, time](const Trial& trial) { return time(trial, daemons.OverTcp().client); };
  };
  const std::map<std::string_view, Subject> subjects = {
      {"gemmd", locally(TimeMultiply)},
      {"gemmd-unsplit", [&](const Trial& t) { return TimeMultiply(t, daemons.Unsplit().client); }},
      {"gemmd-once", locally(TimeMultiplyOnce)},
      {"gemmd-first", [&](const Trial& t) { return TimeFirstCall(t, daemons); }},
      {"gemmd-first-seen",
       [&](const Trial& t) { return TimeFirstCallOfSeenSize(t, daemons.Local().process); }},
      {"gemmd-into", locally(TimeMultiplyInto)},
      {"gemmd-allocated", locally(TimeAllocated)},
      {"gemmd-stored", locally(TimeStored)},
      {"gemmd-stored-call", locally(TimeStoredCall)},
      {"gemmd-scaled-call", locally(TimeScaledCall)},
      {"gemmd-tcp", over_tcp(TimeMultiply)},
      {"gemmd-put", locally(TimePut)},
      {"gemmd-put-tcp", over_tcp(TimePut)},
      {"gemmd-callers", [&](const Trial& t) { return TimeCallers(t, daemons.Local()); }},
      {"gemmd-memory", [&](const Trial& t) { return WeighMultiply(t, daemons.StartUnused()); }},
      {"openblas", TimeOpenBlas},
      {"bare-tcp", TimeBareTcp},
      {"grpc-echo", TimeGrpcEcho},
#ifdef GEMM_HAS_CUDA
      {"kernels-gemmd", [&](const Trial& t) { return TimeStoredKernels(t, daemons.Local()); }},
      {"kernels-cublas", TimeCublasKernels},
      {"cublas", TimeCublas},
      {"cublas-by-row", TimeCublasByRow},
      {"cublasxt", TimeCublasXt},
      {"cuda-upload", TimeUpload},
      {"cuda-round-trip", TimeCudaRoundTrip},
#endif
  };
  const auto found = subjects.find(name);
  if (found == subjects.end()) Refuse("this build has no subject ", Quote(name));
  return found->second;
}

void Print(const Json& json) {
  std::cout << json.dump(-1, ' ', true, Json::error_handler_t::replace) << '\n' << std::flush;
}

void Print(Json json, const Measurement& measurement) {
  if (!measurement.setting.empty()) json["setting"] = measurement.setting;
  if (!measurement.transport.empty()) json["transport"] = measurement.transport;
  if (!measurement.bytes.empty()) json["bytes"] = measurement.bytes;
  if (const std::vector<double>& times = measurement.times_ms; !times.empty()) {
    json.update({{"median_ms", (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2},
                 {"first_ms", measurement.first_ms},
                 {"least_ms", times.front()},
                 {"most_ms", times.back()},
                 {"runs", times.size()}});
  }
  Print(json);
}

bool Measure(Words words) {
  Daemons daemons(words[0]);
  const std::chrono::nanoseconds duration = ParseDuration(words[1]);
  std::vector<std::pair<std::string_view, Subject>> subjects;
  for (const std::string_view name : Split(words[2], ',')) {
    subjects.emplace_back(name, FindSubject(name, daemons));
  }
  std::vector<Problem> problems;
  std::ranges::transform(words.subspan(3), std::back_inserter(problems), Problem::Parse);
  const OperandPool pool(std::ranges::max(problems, {}, &Problem::operand_bytes).operand_bytes());

  bool all_right = true;
  for (const Problem& problem : problems) {
    const Trial trial(problem, pool.bytes(), duration);
    for (const auto& [name, subject] : subjects) {
      Json json = {{"subject", name}, {"problem", problem.name}};
      try {
        for (const Measurement& measurement : subject(trial)) Print(json, measurement);
      } catch (const std::exception& error) {
        json["error"] = error.what();
        Print(json);
        all_right = false;
      }
    }
  }
  return all_right;
}

void PrintFirstCall(const std::string& address, const Problem& problem) {
  const OperandPool pool(problem.operand_bytes());
  std::cout << MakeFirstCall(problem, pool.bytes(), address) << '\n';
}

void PrintVersions([[maybe_unused]] std::string_view backend) {
  Versions versions = GrpcVersions();
  versions.merge(OpenBlasVersions());
#ifdef GEMM_HAS_CUDA
  if (backend == "cuda") versions.merge(CudaVersions());
#endif
  Print(Json(versions));
}

// As DaemonProcess starts it: --parent-pid PID --ready-fd FD SUBJECT BYTES [ADDRESS]
void Serve(Words words) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != ParseInteger(words[1])) return;
  const Ready ready = [&](const std::string& address) {
    const Descriptor pipe(static_cast<int>(ParseInteger(words[3])));
    const std::string line = address + "\n";
    if (write(pipe.get(), line.data(), line.size()) < 0) {
      Fail(ErrorCode::kSystem, "cannot write to --ready-fd: ", SystemMessage(errno));
    }
  };
  if (words[4] == "bare-tcp") {
    ServeBareTcp(ParseInteger(words[5]), ready);
  } else {
    ServeGrpcEcho(words.back(), ParseInteger(words[5]), ready);
  }
}

bool Run(const std::vector<std::string>& words) {
  const bool has_backend = !words.empty() && (words[0] == "cuda" || words[0] == "cpu");
  if (has_backend && words.size() >= 4) return Measure(words);
  if (has_backend && words.size() == 1) {
    PrintVersions(words[0]);
  } else if (words.size() == 3 && words[0] == "first-call") {
    PrintFirstCall(words[1], Problem::Parse(words[2]));
  } else if (words.size() >= 6 && words[0] == "--parent-pid") {
    Serve(words);
  } else {
    Refuse("usage: measure cuda|cpu [DURATION SUBJECT[,SUBJECT]... PROBLEM...]");
  }
  return true;
}

}  // namespace
}  // namespace gemm::bench

int main(int argc, char** argv) {
  try {
    return gemm::bench::Run({argv + 1, argv + argc}) ? 0 : 1;
  } catch (const std::exception&) {
    return gemm::ReportFailure("measure");
  }
}
