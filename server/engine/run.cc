#include "server/engine/run.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

namespace gemm {
namespace {

// For each queue: twice the slots that a ring has for it. More would only keep other jobs from
// their turn at it.
constexpr int64_t kMostPieces = 32;

// How far one queue may get ahead of another, in multiples of the steps that may be in flight.
constexpr size_t kLookAhead = 4;

auto PhaseOf(const Operation& operation) {
  if (std::holds_alternative<Upload>(operation) || std::holds_alternative<Gather>(operation)) {
    return &Timings::uploading;
  }
  if (std::holds_alternative<Download>(operation) || std::holds_alternative<Scatter>(operation)) {
    return &Timings::downloading;
  }
  return &Timings::computing;
}

// The two ends of an upload or a download.
struct Ends {
  explicit Ends(const Operation& operation) {
    if (const auto* upload = std::get_if<Upload>(&operation)) {
      device = upload->to;
      host = upload->from.view;
      direction = Ring::kIn;
    } else {
      device = std::get<Download>(operation).from;
      host = std::get<Download>(operation).to.view;
    }
  }

  Tile device;
  Strided host;
  Ring::Direction direction = Ring::kOut;
};

}  // namespace

// A piece may come long after its Run has gone.
struct Run::Mailbox : std::enable_shared_from_this<Mailbox> {
  Mailbox(Run& owner, Poster poster, std::function<void()> on_change)
      : run(&owner), post(std::move(poster)), changed(std::move(on_change)) {}

  void Send(std::function<void(Run&)> event) {
    const std::lock_guard lock(mutex);
    if (run == nullptr) return;
    post([self = shared_from_this(), event = std::move(event)]() mutable {
      Run* const same = self->run;
      if (same == nullptr) return;
      std::exchange(event, nullptr)(*same);
      same->Advance();
      self->changed();
    });
  }

  std::mutex mutex;  // Held to clear `run`, and to post.
  std::atomic<Run*> run;
  const Poster post;
  const std::function<void()> changed;
};

Run::Run(Steps steps, Ports ports, size_t most_in_flight, Poster post,
         std::function<void()> changed)
    : steps_(std::move(steps)),
      ports_(std::move(ports)),
      most_in_flight_(most_in_flight),
      mailbox_(std::make_shared<Mailbox>(*this, std::move(post), std::move(changed))) {
  Advance();
}

Run::~Run() {
  const std::lock_guard lock(mailbox_->mutex);
  mailbox_->run = nullptr;
}

bool Run::over() const {
  const auto empty = [](const Line& line) { return line.steps.empty(); };
  return in_flight_ + draining_ == 0 &&
         (halted_ || (!steps_ && std::ranges::all_of(lines_, empty)));
}

bool Run::awaits_pieces() const {
  return std::ranges::any_of(lines_, [](const Line& line) { return line.pieces > 0; });
}

void Run::SetPaused(bool paused) {
  if (std::exchange(paused_, paused) && !paused) Advance();
}

void Run::Stop(const Error& cause) {
  if (!error_) error_ = cause;
  halted_ = true;
  ready_.clear();
}

// Notes what has been issued, forgets what is over, and asks for the pieces that come next. A piece
// gets a slot only when no other step can keep it from the lane, so no two jobs wait for each
// other's.
void Run::Advance() {
  for (Line& line : lines_) {
    for (; line.issued < line.steps.size(); ++line.issued) {
      Active& next = line.steps[line.issued];
      if (next.uncut + next.unissued > 0) break;
      next.ticket = line.latest;
    }
    for (; line.issued > 0 && line.steps.front().unfinished == 0; --line.issued) {
      line.steps.pop_front();
    }
  }
  if (halted_) return;
  TakeSteps();
  if (paused_) return;
  for (Line& line : lines_) {
    for (size_t i = line.issued; i < line.steps.size() && line.pieces < kMostPieces; ++i) {
      Active& active = line.steps[i];
      if (!MayBegin(active)) break;
      while (active.port != nullptr && active.uncut > 0 && line.pieces < kMostPieces) {
        AskForPiece(active);
      }
    }
  }
}

void Run::TakeSteps() {
  size_t taken = 0;
  for (const Line& line : lines_) taken += line.steps.size();
  for (; steps_ && taken < kLookAhead * most_in_flight_; ++taken) {
    std::optional<Step> step = steps_();
    if (!step) {
      steps_ = nullptr;
      return;
    }
    const bool copies = PhaseOf(step->operation) != &Timings::computing;
    Port* const port =
        copies && step->matrix < ports_.size() ? ports_[step->matrix].get() : nullptr;
    const int64_t parts = port != nullptr ? Ends(step->operation).host.shape.elements() : 1;
    std::deque<Active>& steps = lines_[step->queue].steps;
    steps.push_back({std::move(*step), port, parts});
  }
}

// Whether the steps that it waits for have been issued. `after` gets their tickets. A download to a
// port waits until they have succeeded, or a client could see what an earlier job left on the
// device.
bool Run::MayBegin(const Active& active, std::vector<Ticket>* after) const {
  const bool needs_success =
      active.step.needs_success ||
      (active.port != nullptr && std::holds_alternative<Download>(active.step.operation));
  for (const int64_t number : active.step.after) {
    if (number == kNoStep) continue;
    for (const Line& line : lines_) {
      const auto found = std::ranges::lower_bound(
          line.steps, number, {}, [](const Active& one) { return one.step.number; });
      if (found == line.steps.end() || found->step.number != number) continue;
      if (needs_success || std::cmp_greater_equal(found - line.steps.begin(), line.issued))
        return false;
      if (after != nullptr && found->ticket) after->push_back(*found->ticket);
    }
  }
  return true;
}

// The queue with the earliest step that needs no pieces and can be issued.
std::optional<Queue> Run::NextWhole() const {
  if (halted_ || paused_ || whole_in_flight_ >= most_in_flight_) return std::nullopt;
  const Step* earliest = nullptr;
  for (const Line& line : lines_) {
    if (line.issued == line.steps.size()) continue;
    const Active& next = line.steps[line.issued];
    if (next.port != nullptr || !MayBegin(next)) continue;
    if (earliest == nullptr || next.step.number < earliest->number) earliest = &next.step;
  }
  return earliest != nullptr ? std::optional(earliest->queue) : std::nullopt;
}

void Run::AskForPiece(Active& active) {
  const Ends ends(active.step.operation);
  const Layout layout = ends.device.view.layout();
  const auto by_lines = [&](const Shape& shape) {
    return layout == Layout::kRowMajor ? shape : Shape{shape.batch, shape.cols, shape.rows};
  };
  const Shape whole = by_lines(ends.host.shape);
  Ring& ring = active.port->ring();
  const Box box =
      BoxFrom(whole, whole.elements() - active.uncut, ring.slot_bytes() / SizeOf(ends.host.type));
  const Shape origin = by_lines(box.origin);
  const Shape extent = by_lines(box.extent);
  active.uncut -= extent.elements();
  ++active.unissued;
  ++lines_[active.step.queue].pieces;

  Piece piece{&active, ends.device.Block(origin, extent), ends.host.Block(origin, extent), layout};
  ring.Take(ends.direction, [mailbox = mailbox_, port = std::weak_ptr(ports_[active.step.matrix]),
                             piece, fills = ends.direction == Ring::kIn](Ring::Slot slot) mutable {
    piece.slot = slot;
    const auto arrive = [mailbox, piece](const std::optional<Error>& error) {
      mailbox->Send([piece, error](Run& run) { run.PieceArrived(piece, error); });
    };
    if (!slot || !slot->pinned) {
      arrive(Error(ErrorCode::kOverloaded, "the daemon could not pin memory for the transfer"));
    } else if (!fills) {
      arrive(std::nullopt);
    } else if (const PortPtr source = port.lock(); source && mailbox->run != nullptr) {
      source->Fill(piece.view, piece.layout, std::move(slot), arrive);
    }
  });
}

void Run::PieceArrived(Piece piece, const std::optional<Error>& error) {
  if (error) Stop(*error);
  if (!halted_) ready_.push_back(std::move(piece));
}

void Run::Issue(Lane& lane) {
  while (can_issue()) {
    if (const std::optional<Queue> queue = NextWhole()) {
      Active& next = lines_[*queue].steps[lines_[*queue].issued];
      next.uncut = 0;
      ++whole_in_flight_;
      Enqueue(lane, next, next.step.operation, nullptr, [this] { --whole_in_flight_; });
    } else {
      Piece piece = std::move(ready_.front());
      ready_.pop_front();
      IssuePiece(lane, std::move(piece));
    }
    Advance();
  }
}

void Run::IssuePiece(Lane& lane, Piece piece) {
  Active& active = *piece.active;
  --active.unissued;
  --lines_[active.step.queue].pieces;
  const Tile in_slot{piece.slot->data,
                     Strided::Packed(piece.view.type, piece.view.shape, piece.layout)};
  if (std::holds_alternative<Upload>(active.step.operation)) {
    Enqueue(lane, active, Upload{piece.on_device, in_slot}, std::move(piece.slot), [] {});
  } else {
    Enqueue(lane, active, Download{in_slot, piece.on_device}, nullptr,
            [this, piece] { Drain(piece); });
  }
}

// `slot` goes back as soon as the operation is over. `then` runs after that, on the owner's thread.
void Run::Enqueue(Lane& lane, Active& active, const Operation& operation, Ring::Slot slot,
                  std::function<void()> then) {
  std::vector<Ticket> after;
  MayBegin(active, &after);
  auto done = [mailbox = mailbox_, &active, slot = std::move(slot),
               then = std::move(then)](Completion completion) mutable {
    slot.reset();
    mailbox->Send(
        [&active, then = std::exchange(then, nullptr), end = std::move(completion)](Run& run) {
          run.timings_.*PhaseOf(active.step.operation) += end.busy;
          --active.unfinished;
          if (end.info != 0) run.info_ = end.info;
          if (end.error) run.Stop(*end.error);
          if (end.unsplittable && !run.error_) {
            run.unsplittable_ = active.step.matrix;
            run.Stop({ErrorCode::kInternal, "an element could not be split into planes"});
          }
          then();
          if (--run.in_flight_ > 0) return;
          for (Line& line : run.lines_) {  // They would mean nothing to another lane.
            line.latest.reset();
            for (size_t i = 0; i < line.issued; ++i) line.steps[i].ticket.reset();
          }
        });
  };
  const Ticket ticket = lane.Enqueue(active.step.queue, operation, after, std::move(done));
  lines_[active.step.queue].latest = ticket;
  ++active.unfinished;
  ++in_flight_;
  if (!ticket.refused) return;
  halted_ = true;
  ready_.clear();
}

void Run::Drain(const Piece& piece) {
  if (halted_) return;
  ++draining_;
  const auto done = [mailbox = mailbox_](const std::optional<Error>& error) {
    mailbox->Send([error](Run& run) {
      --run.draining_;
      if (error) run.Stop(*error);
    });
  };
  piece.active->port->Drain(piece.view, piece.layout, piece.slot, done);
}

}  // namespace gemm
