// The caller's memory, while the daemon asks for pieces of it and sends pieces to it.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <shared_mutex>
#include <vector>

#include "common/matrix/packing.h"
#include "common/os/pages.h"
#include "gemm/client.h"
#include "proto/wire/messages.h"

namespace gemm {

/// How far a client's latest transfer has come. It takes no lock, so a fork does it no harm.
struct Meter {
  std::atomic<bool> sending = false;
  std::atomic<int64_t> done = 0;
  std::atomic<int64_t> total = 0;
};

/// What one call has moved, over all of its attempts on one server. Thread-safe.
class Tally {
 public:
  Tally(Meter& meter, int64_t to_send, int64_t to_fetch)
      : meter_(meter), totals_{to_send, to_fetch} {}
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;
  /// A call may end short of its totals. Another's next piece sets the meter again.
  ~Tally() {
    if (transport_ != Transport::kInline) meter_.total = 0;
  }

  void Count(const wire::Piece& piece);
  void Restart() { done_[0] = done_[1] = 0; }
  int64_t done() const { return done_[0] + done_[1]; }
  Transport transport() const { return transport_; }

 private:
  Meter& meter_;
  const std::array<int64_t, 2> totals_;
  std::array<std::atomic<int64_t>, 2> done_{};
  std::atomic<Transport> transport_ = Transport::kInline;
};

/// Thread-safe. Matrices are numbered as the call's pieces number them.
class Lending {
 public:
  using Sources = std::vector<std::optional<Packer>>;
  using Sinks = std::vector<std::optional<Unpacker>>;

  Lending(Sources sources, Sinks sinks, Tally& tally);

  /// Of all its matrices.
  int64_t bytes() const;

  /// Throws unless the piece lies in what is lent. The two below rely on it.
  void Check(const wire::Piece& piece) const;

  /// False if the call is over, and nothing was copied.
  bool Read(const wire::Piece& piece, std::byte* to);
  bool Write(const wire::Piece& piece, Pieces data);

  /// The daemon has been told that this piece was written. Only then does it count.
  void Confirm(const wire::Piece& piece);

  /// Calls `done` when that many pieces have been confirmed.
  void WhenConfirmed(int64_t pieces, std::function<void()> done);

  /// Waits for the copies that are under way. The memory is never touched again.
  void End();

  /// Where the first gap in the one sink is, of those from `offset` on. For pieces that are one
  /// run.
  int64_t WrittenUpTo(int64_t offset) const;

 private:
  void TellIfConfirmed(std::unique_lock<std::mutex>& lock);

  const Sources sources_;
  const Sinks sinks_;
  Tally& tally_;
  std::deque<FirstTouch> first_touches_;  // One for each sink.
  std::atomic<bool> ended_ = false;
  std::shared_mutex copying_;

  mutable std::mutex mutex_;  // Guards all that follows.
  std::set<uint64_t> begun_;
  std::set<uint64_t> confirmed_;
  std::map<int64_t, int64_t> written_;  // Begin to end.
  int64_t expected_ = 0;
  std::function<void()> when_confirmed_;
};

}  // namespace gemm
