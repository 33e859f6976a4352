#pragma once

#include <grpcpp/generic/generic_stub.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "client/src/transport/grpc/channel.h"
#include "client/src/transport/waiting.h"
#include "proto/wire/convert.h"

namespace gemm {

/// A MultiplyStream on a connection of its own, and the thread that reads it and copies its pieces.
/// Thread-safe, and no call blocks.
class Stream {
 public:
  /// A stripe is one that `joins` another stream. Its end is nothing to the receiver.
  Stream(const CarrierOptions& options, Receiver& receiver, const std::string& joins);

  /// Closes it, and waits briefly for the daemon to have read all.
  ~Stream();

  void Send(const v1::MultiplyStreamRequest& request);

  /// Sends no more than what is waiting.
  void Close();
  void Cancel();

  /// For a stripe to join. It is there once the session is open.
  std::string id() const;

  /// Whether it has ended, and another stripe is worth a try.
  bool may_be_replaced() const;

 private:
  void Run();
  bool AwaitEvent(void*& event, bool& ok);
  void Take();
  void TakePiece(uint64_t tag, const wire::Piece& piece, Pieces data);
  void Write(const grpc::ByteBuffer& message);
  void WriteNextLocked();
  Error Finish();

  const CarrierOptions& options_;
  Receiver& receiver_;
  const bool is_stripe_;
  std::optional<Channel> channel_;
  grpc::CompletionQueue events_;
  std::optional<grpc::ClientContext> context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;

  // The thread's. The address of incoming_ marks the event of a read.
  grpc::ByteBuffer incoming_;
  bool heard_ = false;
  Duration pause_ = std::chrono::seconds(1);  // Before its successor.

  mutable std::mutex mutex_;  // Guards all that follows but the thread.
  std::condition_variable ended_;
  std::string id_;
  std::deque<grpc::ByteBuffer> unwritten_;
  bool writing_ = true;  // The start of the call counts as a write.
  bool writable_ = true;
  Deadline closed_by_;
  Deadline replaceable_at_;  // Set at its end.

  std::jthread thread_;
};

}  // namespace gemm
