// Keeps a daemon of its own busy with many clients, checks every result, and watches its memory.
//
// Usage: soak [--seconds N] [-- GEMMD_FLAG...]   Exits with 1 if a result is wrong or lost, or if
// the line fitted to the daemon's resident memory moves by more than 10% after the first quarter.
#include <chrono>
#include <cstdio>
#include <fstream>
#include <thread>

#include "bench/harness.h"
#include "bench/soak_user.h"
#include "common/base/arithmetic.h"
#include "common/base/text.h"

namespace gemm::bench {
namespace {

constexpr int kClients = 64;
constexpr int64_t kReadings = 50;
constexpr double kMostDrift = 0.1;

struct Settings {
  std::chrono::seconds duration{120};
  std::vector<std::string> flags;
};

Settings ParseSettings(std::span<char*> given) {
  Settings settings;
  if (given.size() >= 2 && std::string_view(given[0]) == "--seconds") {
    settings.duration = std::chrono::seconds(ParseInteger(given[1]));
    given = given.subspan(2);
  }
  if (settings.duration.count() < 1 || (!given.empty() && std::string_view(given[0]) != "--")) {
    Refuse("usage: soak [--seconds N] [-- GEMMD_FLAG...]");
  }
  if (!given.empty()) settings.flags.assign(given.begin() + 1, given.end());

  const auto by_default = [&](const std::string& flag, const char* value) {
    const auto sets_it = [&](const std::string& word) { return word.starts_with(flag); };
    if (std::ranges::none_of(settings.flags, sets_it)) {
      settings.flags.insert(settings.flags.end(), {flag, value});
    }
  };
  // The pool keeps freed blocks up to the budget, and this load soon takes it there.
  by_default("--host-memory", "256MiB");
  by_default("--result-ttl", "5s");
  return settings;
}

int64_t ResidentBytes(pid_t pid) {
  std::ifstream status(Cat("/proc/", pid, "/status"));
  for (std::string word; status >> word;) {
    if (int64_t kib = 0; word == "VmRSS:" && status >> kib) return kib * kKiB;
  }
  return 0;  // It has died.
}

// From the first to the last of evenly spaced readings, on the line that fits them best. Single
// readings differ by a tenth, with the messages that are under way.
double Drift(std::span<const int64_t> readings) {
  const double middle = static_cast<double>(readings.size() - 1) / 2;
  double sum = 0;
  double moment = 0;
  double spread = 0;
  for (size_t i = 0; i < readings.size(); ++i) {
    const double x = static_cast<double>(i) - middle;
    sum += static_cast<double>(readings[i]);
    moment += x * static_cast<double>(readings[i]);
    spread += x * x;
  }
  const double half_rise = moment / spread * middle;
  return 2 * half_rise / ((sum / static_cast<double>(readings.size())) - half_rise);
}

// The daemon's resident bytes, kReadings times in each quarter.
std::vector<int64_t> Run(const DaemonProcess& daemon, const std::string& local,
                         std::chrono::milliseconds duration, Crowd& crowd) {
  const std::string tcp = daemon.address().ToString();
  const Client observer(local);
  std::vector<std::jthread> users;
  users.reserve(kClients);
  for (int number = 0; number < kClients; ++number) {
    users.emplace_back([&, number](const std::stop_token& stop) {
      SoakUser user(number % 4 == 0 ? tcp : local, local, number, crowd);
      while (!stop.stop_requested()) user.PlayRound();
    });
  }

  std::puts("quarter    results     resident       pooled       in use");
  std::vector<int64_t> resident;
  const auto start = std::chrono::steady_clock::now();
  for (int quarter = 1; quarter <= 4; ++quarter) {
    while (std::ssize(resident) < quarter * kReadings) {
      std::this_thread::sleep_until(start +
                                    duration * (std::ssize(resident) + 1) / (4 * kReadings));
      resident.push_back(ResidentBytes(daemon.pid()));
    }
    const MemoryInfo host = observer.Info().host_memory;
    std::printf("%7d %10ld %12s %12s %12s\n", quarter, crowd.right.load(),
                FormatSize(resident.back()).c_str(), FormatSize(host.pooled_bytes).c_str(),
                FormatSize(host.used_bytes).c_str());
    std::fflush(stdout);
  }
  for (std::jthread& user : users) user.request_stop();
  return resident;
}

bool Soak(const Settings& settings) {
  const std::string local = PrivateAddress();
  DaemonProcess daemon = StartDaemon("127.0.0.1:0," + local, settings.flags);
  std::string command = "gemmd";
  for (const std::string& flag : settings.flags) command += " " + flag;
  std::printf("%d clients for %ld s on %s; %s\n", kClients, settings.duration.count(),
              Client(local).Info().devices.at(0).name.c_str(), command.c_str());

  Crowd crowd;
  const std::vector<int64_t> resident = Run(daemon, local, settings.duration, crowd);
  const double drift = Drift(std::span(resident).subspan(kReadings - 1));
  std::printf(
      "%ld right, %ld wrong, %ld lost; %ld cancelled, %ld found no room in time, %ld killed, "
      "%ld never collected; %ld large\n",
      crowd.right.load(), crowd.wrong.load(), crowd.lost.load(), crowd.cancelled.load(),
      crowd.refused.load(), crowd.killed.load(), crowd.uncollected.load(),
      crowd.large_rounds.load());
  std::printf("resident memory changed by %+.1f%% after the first quarter (at most %.0f%%)\n",
              100 * drift, 100 * kMostDrift);
  if (daemon.Stop() != 0) Fail(ErrorCode::kInternal, "the daemon did not stop cleanly");
  return crowd.right > 0 && crowd.wrong == 0 && crowd.lost == 0 && std::abs(drift) <= kMostDrift;
}

}  // namespace
}  // namespace gemm::bench

int main(int argc, char** argv) {
  try {
    return gemm::bench::Soak(gemm::bench::ParseSettings({argv + 1, argv + argc})) ? 0 : 1;
  } catch (const std::exception&) {
    return gemm::ReportFailure("soak");
  }
}
