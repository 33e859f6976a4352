// Chunks of large matrices, on several connections at once: one is limited by a core at each end.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "client/src/link.h"
#include "common/os/clock.h"

namespace gemm {

/// Thread-safe. The further connections are made when a transfer first needs them. Each resumes the
/// session of the first, so one that leads to another daemon is refused there, and is left out.
/// Idle ones are closed, because gRPC keeps megabytes of buffers for each, at both ends.
class Stripes {
 public:
  Stripes(Channel& first, LinkOptions options);
  ~Stripes() {
    if (clock_) clock_->Close();
  }

  /// As Link's.
  void Write(std::span<const Link::Outgoing> parts, const Deadline& deadline,
             const Link::OnChunk& sent);
  void Read(const std::string& id, const ViewSpec& view, std::span<std::byte> out,
            std::vector<ByteRange>& missing, const Link::OnChunk& received);

 private:
  struct Extra {
    std::mutex mutex;  // Guards the others.
    std::shared_ptr<Channel> channel;
    Deadline left_out_until;
    Clock::Alarm closing;
  };
  class Progress;

  int64_t CountFor(int64_t bytes) const;
  std::shared_ptr<Channel> Connect(Extra& extra);
  void StartClock();
  void CloseWhenIdle(Extra& extra);
  void Run(int64_t count, Progress& progress, const std::function<void(Channel&)>& work);

  Channel& first_;
  LinkOptions options_;
  std::mutex starting_clock_;
  std::unique_ptr<SteadyClock> clock_;  // It has a thread, which most links never need.
  std::vector<Extra> extras_;
};

}  // namespace gemm
