#include "client/cli/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "client/cli/terminal.h"
#include "common/base/text.h"

namespace gemm {
namespace {

constexpr std::chrono::milliseconds kFrame(100);
constexpr int64_t kQuietFrames = 4;
constexpr int64_t kBarWidth = 30;

std::string Line(std::string_view activity, const std::optional<Progress>& transfer,
                 int64_t frame) {
  std::string bar;
  std::string amount;
  if (transfer) {
    const int64_t percent = transfer->done_bytes * 100 / transfer->total_bytes;
    activity = transfer->sending ? "sending" : "fetching";
    bar = std::string(percent * kBarWidth / 100, '=') + '>';
    amount = fmt::format("{:>2}% of {}, ", percent, FormatSize(transfer->total_bytes));
  } else {  // How much is left is not known, so a mark goes to and fro.
    constexpr int64_t kRoom = kBarWidth - 3;
    bar = std::string(kRoom - std::abs((frame % (2 * kRoom)) - kRoom), ' ') + "<=>";
  }
  return fmt::format("{:<9} [{:<{}}] {}", activity, bar, kBarWidth, amount);
}

// In the background it would write over what the user types.
void Show(const std::string& line) {
  const pid_t foreground = tcgetpgrp(STDERR_FILENO);
  if (foreground > 0 && foreground != getpgrp()) return;
  const int width = TerminalWidth(STDERR_FILENO).value_or(80);
  std::fputs(Cat("\r", line.substr(0, width - 1), "\x1b[K").c_str(), stderr);
}

void Paint(const std::stop_token& stop, std::string_view activity, const Client* client) {
  const auto start = std::chrono::steady_clock::now();
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopped;
  int64_t frame = 0;
  for (; !stopped.wait_for(lock, stop, kFrame, [&] { return stop.stop_requested(); }); ++frame) {
    if (frame < kQuietFrames) continue;
    const auto seconds = (std::chrono::steady_clock::now() - start) / std::chrono::seconds(1);
    const auto transfer = client != nullptr ? client->LatestTransfer() : std::nullopt;
    Show(Cat(Line(activity, transfer, frame - kQuietFrames), seconds, " s"));
  }
  if (frame > kQuietFrames) Show("");
}

}  // namespace

ProgressBar::ProgressBar(std::string_view activity, const Client* client) {
  const char* terminal = std::getenv("TERM");
  if (!TerminalWidth(STDERR_FILENO) ||
      (terminal != nullptr && std::string_view(terminal) == "dumb"))
    return;
  painter_ = std::jthread(Paint, activity, client);
}

}  // namespace gemm
