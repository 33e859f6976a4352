// Messages on a unix stream socket.
#pragma once

#include <sys/types.h>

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

#include "common/os/descriptor.h"

namespace gemm {

/// Any number of threads may send, while one receives.
///
/// A program that does not know of this socket may close its descriptor, and open another file
/// under the same number. The connection then counts as ended, and that file is left alone.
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

  bool WasClosedByProgram() const { return OwnDescriptor() < 0; }

  /// Ends the connection, and wakes those who wait for it.
  void Shutdown();

  /// Closes this process's descriptor, and leaves the connection to the others. Safe in the child
  /// of a fork.
  void Close() noexcept;

 private:
  struct Unsent {
    std::string bytes;
    size_t done = 0;
    std::shared_ptr<const Descriptor> file;
    std::function<void(bool)> sent;
  };

  int OwnDescriptor() const;
  bool Await(int16_t events) const;
  bool Fill(size_t bytes);
  bool ReadSome();
  void SendBacklog();

  std::atomic<int> descriptor_;
  dev_t device_ = 0;
  ino_t inode_ = 0;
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
