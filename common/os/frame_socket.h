// Messages on a unix stream socket.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "common/os/guarded_descriptor.h"

namespace gemm {

/// Any number of threads may send, while one receives.
/// If the program closes the descriptor, the connection counts as ended.
class FrameSocket {
 public:
  /// Valid until the next Receive.
  struct Frame {
    std::span<const std::byte> head;
    std::span<const std::byte> data;
    Descriptor file;
  };

  /// A frame whose head or data has more than `most_bytes` ends the connection.
  FrameSocket(Descriptor socket, int64_t most_bytes);
  ~FrameSocket();

  /// Never blocks. If the socket has no room, a thread sends the frame later, and then calls
  /// `sent`. Otherwise this returns whether it was sent, and `sent` is not called. `file` may be
  /// null.
  std::optional<bool> Send(std::string_view head, std::span<const std::byte> data,
                           std::shared_ptr<const Descriptor> file = nullptr,
                           std::function<void(bool)> sent = nullptr);

  /// Blocks, at first without sleeping. Nothing once the connection has ended.
  std::optional<Frame> Receive();

  /// Whether the connection has ended, though there may be more to receive.
  bool HasEnded() const;

  bool WasClosedByProgram() const { return socket_.get() < 0; }

  /// Ends the connection, and wakes those who wait for it.
  void Shutdown();

  /// Closes this process's descriptor, and leaves the connection to the others. Safe in the child
  /// of a fork.
  void Close() noexcept { socket_.Close(); }

 private:
  struct Unsent {
    std::string bytes;
    size_t done = 0;
    std::shared_ptr<const Descriptor> file;
    std::function<void(bool)> sent;
  };

  bool Await(int16_t events) const;
  bool Fill(size_t bytes);
  bool ReadSome();
  void SendBacklog();

  GuardedDescriptor socket_;
  const int64_t most_bytes_;
  std::atomic<bool> ended_ = false;

  // The receiving thread's. What has come and is not yet a frame lies from begin_ to end_.
  std::vector<std::byte> inbox_;
  size_t begin_ = 0;
  size_t end_ = 0;
  std::deque<Descriptor> files_;

  std::mutex mutex_;  // Guards all that follows.
  std::deque<Unsent> backlog_;
  bool has_sender_ = false;
  std::jthread sender_;
};

}  // namespace gemm
