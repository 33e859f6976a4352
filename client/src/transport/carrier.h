// What moves the messages of a MultiplyStream, and the pieces that they name.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "client/src/transport/credentials.h"
#include "client/src/transport/lending.h"
#include "common/base/text.h"
#include "common/os/address.h"
#include "common/os/descriptor.h"

namespace gemm {
namespace v1 {
class MultiplyStreamRequest;
class MultiplyStreamResponse;
}  // namespace v1

struct CarrierOptions {
  Address address;
  Credentials credentials{};
  int connections = 1;

  /// All connections but the first are closed when they have carried nothing for this long.
  std::chrono::nanoseconds stripe_idle_time = std::chrono::seconds(10);

  /// The Error of a connection that ended, before the daemon was `heard` or after.
  Error Loss(bool heard, std::string_view cause) const {
    return {ErrorCode::kUnavailable, Cat(heard ? "lost" : "cannot reach", " gemmd at ",
                                         Quote(address.Describe()), ": ", cause)};
  }
};

/// Called on a carrier's threads, and must not block.
class Receiver {
 public:
  virtual ~Receiver() = default;

  /// `file` may be empty.
  virtual void OnAnswer(v1::MultiplyStreamResponse answer, Descriptor file) = 0;

  /// What the call has lent, or null if it is over.
  virtual std::shared_ptr<Lending> LendingOf(uint64_t tag) = 0;
  virtual bool is_lending() = 0;

  /// No more answers will come. The first cause counts.
  virtual void OnLost(const Error& cause) = 0;
};

/// Thread-safe, and no call blocks. It connects in the background. Destroying it gives what has
/// been sent a moment to arrive.
class Carrier {
 public:
  virtual ~Carrier() = default;

  virtual void Send(v1::MultiplyStreamRequest request) = 0;

  /// A call is about to move this many bytes in pieces.
  virtual void Expect(int64_t bytes) = 0;

  /// Ends the connection at once.
  virtual void Break() = 0;

  /// Whether it is known to have ended, though the receiver may not have been told yet.
  virtual bool HasEnded() const { return false; }
};

}  // namespace gemm
