// Feeds steps to a lane, a few at a time.
#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "gemm/error.h"
#include "gemm/timings.h"
#include "server/device/device.h"
#include "server/engine/step.h"
#include "server/store/port.h"

namespace gemm {

/// Runs a task on the thread that owns a Run. Thread-safe.
using Poster = std::function<void(std::function<void()>)>;

/// For each of a job's inputs and outputs: its port, or null if the device can reach it.
using Ports = std::vector<PortPtr>;

/// An upload or a download of a matrix that has a port is cut into pieces. Each goes to the lane
/// only when it has its slot, and an upload its data. So a lane never waits for a client, and a
/// queue that waits for pieces holds up only what depends on it.
///
/// Not thread-safe: all that happens elsewhere comes back through `post`.
class Run {
 public:
  /// `changed` is called after each event that was posted, and may destroy this once it is over.
  Run(Steps steps, Ports ports, size_t most_in_flight, Poster post, std::function<void()> changed);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run();

  /// Gives `lane` all that it can have now. It may be another lane than before only if nothing is
  /// in flight.
  void Issue(Lane& lane);

  /// While it is paused, it asks for no pieces, and Issue gives only those that it has. So it soon
  /// leaves its rings to others.
  void SetPaused(bool paused);

  /// Issues nothing more. The first cause is kept.
  void Stop(const Error& cause);

  /// Whether Issue would give a lane anything.
  bool can_issue() const { return !ready_.empty() || NextWhole().has_value(); }

  bool in_flight() const { return in_flight_ > 0; }

  /// Whether the device and the copy threads will write nothing more of the job's.
  bool over() const;

  /// Whether it can do nothing until a slot or a piece comes.
  bool starved() const {
    return !in_flight() && !can_issue() && !over() && (!paused_ || awaits_pieces());
  }

  const std::optional<Error>& error() const { return error_; }
  /// The input that could not be split into planes, if that is what stopped it.
  std::optional<size_t> unsplittable() const { return unsplittable_; }
  int64_t info() const { return info_; }
  const Timings& timings() const { return timings_; }

 private:
  struct Mailbox;

  struct Active {
    Step step;
    Port* port = nullptr;
    int64_t uncut = 0;     // Elements that are in no piece yet. A whole step counts as one.
    int64_t unissued = 0;  // Pieces.
    int64_t unfinished = 0;
    std::optional<Ticket> ticket{};  // When that is over, so are this step and those before it.
  };

  struct Piece {
    Active* active = nullptr;
    Tile on_device;
    Strided view;  // Of the port's matrix.
    Layout layout = Layout::kRowMajor;
    Ring::Slot slot{};
  };

  // The steps of one queue. The first `issued` have been given to the lane in full.
  struct Line {
    std::deque<Active> steps;
    size_t issued = 0;
    int64_t pieces = 0;  // That have been asked for, and not issued.
    std::optional<Ticket> latest;
  };

  bool awaits_pieces() const;
  void Advance();
  void TakeSteps();
  bool MayBegin(const Active& active, std::vector<Ticket>* after = nullptr) const;
  std::optional<Queue> NextWhole() const;
  void AskForPiece(Active& active);
  void PieceArrived(Piece piece, const std::optional<Error>& error);
  void IssuePiece(Lane& lane, Piece piece);
  void Enqueue(Lane& lane, Active& active, const Operation& operation, Ring::Slot slot,
               std::function<void()> then);
  void Drain(const Piece& piece);

  Steps steps_;  // Null after the last.
  const Ports ports_;
  const size_t most_in_flight_;
  const std::shared_ptr<Mailbox> mailbox_;
  std::array<Line, kQueues> lines_;
  std::deque<Piece> ready_;
  size_t in_flight_ = 0;
  size_t whole_in_flight_ = 0;
  size_t draining_ = 0;
  bool paused_ = false;
  bool halted_ = false;
  std::optional<Error> error_;
  std::optional<size_t> unsplittable_;
  int64_t info_ = 0;
  Timings timings_;
};

}  // namespace gemm
