#include "tests/support/watched_daemon.h"

#include <gtest/gtest.h>
#include <httplib.h>

#include <csignal>

#include "common/base/text.h"

namespace gemm::test {
namespace {

std::vector<std::string> Command(const std::string& program, std::vector<std::string> flags,
                                 const std::string& limits) {
  flags.insert(flags.begin(), {program, "--parent-pid", Cat(getpid())});
  return limits.empty() ? flags : Limited(limits, flags);
}

}  // namespace

WatchedDaemon::WatchedDaemon(std::vector<std::string> flags, const std::string& program,
                             const std::string& limits)
    : process_(
          folder_, Command(program, std::move(flags), limits),
          {"GEMMD_BACKEND=cpu", "GEMMD_LISTEN=unix:" + folder_ / "s", "GEMMD_METRICS=127.0.0.1:0"}),
      address_(Logged("listening on ")),
      metrics_address_(Logged("metrics on ")) {}

std::string WatchedDaemon::Logged(const std::string& words) const {
  if (!Eventually([&] { return log().find(words) != std::string::npos; })) {
    Fail(ErrorCode::kSystem, "gemmd has not logged ", Quote(words), ": ", log());
  }
  const std::string rest = log().substr(log().find(words) + words.size());
  return rest.substr(0, rest.find_first_of("\"\n"));
}

HttpAnswer WatchedDaemon::Get(const std::string& path) const {
  httplib::Client client("http://" + metrics_address_);
  client.set_read_timeout(60);
  const httplib::Result result = client.Get(path);
  return result ? HttpAnswer{result->status, result->body} : HttpAnswer();
}

double WatchedDaemon::Metric(const std::string& series) const {
  const std::string text = Get("/metrics").body;
  const size_t at = text.find("\n" + series + " ");
  return at == std::string::npos ? -1 : std::stod(text.substr(at + series.size() + 2));
}

void WatchedDaemon::Signal(int signal) const {
  ASSERT_NE(process_.pid(), 0);
  kill(process_.pid(), signal);
}

void WatchedDaemon::Reload() const {
  const int before = Count("SIGHUP");
  Signal(SIGHUP);
  EXPECT_TRUE(Eventually([&] { return Count("SIGHUP") > before; }));
}

int WatchedDaemon::Count(const std::string& words) const {
  const std::string text = log();
  int count = 0;
  for (size_t at = text.find(words); at != std::string::npos; at = text.find(words, at + 1))
    ++count;
  return count;
}

void WatchedDaemon::Terminate() const {
  Signal(SIGTERM);
  Logged("stopping");
}

}  // namespace gemm::test
