#include "server/frontend/loan.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <utility>

#include "common/base/text.h"

namespace gemm {

class Loan::LentPort final : public Port {
 public:
  LentPort(std::shared_ptr<Loan> loan, int matrix) : loan_(std::move(loan)), matrix_(matrix) {}

  Ring& ring() override { return *loan_->route_.pinned; }

  void Fill(const Strided& view, Layout layout, Ring::Slot slot, Done done) override {
    const wire::Piece piece{.matrix = matrix_, .runs = ByteRuns::Of(view, layout)};
    if (client_has_ring()) {
      loan_->Send({.piece = piece}, std::move(slot), WithoutData(std::move(done)));
      return;
    }
    const auto take = [slot = std::move(slot)](Pieces data) { Concatenate(data, slot->data); };
    loan_->Pull(piece, take, std::move(done));
  }

  void Drain(const Strided& view, Layout layout, Ring::Slot slot, Done done) override {
    Parcel parcel{
        .piece = {.to_client = true, .matrix = matrix_, .runs = ByteRuns::Of(view, layout)}};
    const Done ignored = [](const std::optional<Error>&) {};  // The client has left the call.
    ++loan_->pieces_to_client_;
    if (client_has_ring()) {
      loan_->Send(std::move(parcel), std::move(slot), WithoutData(ignored));
    } else {
      parcel.Carry(std::move(slot));
      loan_->Push(std::move(parcel), ignored);
    }
    done(std::nullopt);
  }

  // Behind the pieces that have yet to be sent.
  void WhenCaughtUp(const std::function<void()>& caught_up) override {
    loan_->route_.transit->Take(Ring::kOut,
                                [courier = loan_->courier_, caught_up](const Ring::Slot&) {
                                  courier->WhenCaughtUp(caught_up);
                                });
  }

 private:
  static Courier::Answered WithoutData(Done done) {
    return [done = std::move(done)](Pieces, const std::optional<Error>& error) { done(error); };
  }

  bool client_has_ring() const { return loan_->route_.pinned == loan_->route_.transit; }

  const std::shared_ptr<Loan> loan_;
  const int matrix_;
};

// Moves ranges a piece at a time, with a few under way. So other calls get their turn at the ring.
class Loan::Pump : public std::enable_shared_from_this<Pump> {
 public:
  using Move = std::function<void(const Part&, Done)>;

  Pump(std::vector<Part> parts, int64_t piece_bytes, std::stop_token stop, Move move, Done done)
      : piece_bytes_(piece_bytes),
        stop_(std::move(stop)),
        move_(std::move(move)),
        done_(std::move(done)),
        left_(parts.begin(), parts.end()) {
    std::erase_if(left_, [](const Part& part) { return part.range.count == 0; });
  }

  // `ended` pieces have just come back.
  void Turn(int ended, const std::optional<Error>& error) {
    constexpr int kMostUnderWay = 32;
    std::unique_lock lock(mutex_);
    under_way_ -= ended;
    if (!failure_) failure_ = error;
    if (stop_.stop_requested() && !failure_) failure_ = CallCancelled();
    while (!failure_ && !left_.empty() && under_way_ < kMostUnderWay) {
      ByteRange& rest = left_.front().range;
      const Part next{left_.front().matrix, {rest.offset, std::min(rest.count, piece_bytes_)}};
      rest = {next.range.end(), rest.count - next.range.count};
      if (rest.count == 0) left_.pop_front();
      ++under_way_;
      lock.unlock();
      move_(next, [self = shared_from_this()](const auto& outcome) { self->Turn(1, outcome); });
      lock.lock();
    }
    if (under_way_ > 0 || !done_) return;
    const Done done = std::exchange(done_, nullptr);
    const std::optional<Error> failure = failure_;
    lock.unlock();
    done(failure);
  }

 private:
  const int64_t piece_bytes_;
  const std::stop_token stop_;
  const Move move_;

  std::mutex mutex_;  // Guards all that follows.
  Done done_;
  std::deque<Part> left_;
  int under_way_ = 0;
  std::optional<Error> failure_;
};

PortPtr Loan::PortTo(int matrix) { return std::make_shared<LentPort>(shared_from_this(), matrix); }

void Loan::Collect(std::vector<Part> parts, std::stop_token stop,
                   std::function<void(const Part&, Pieces)> write, Done done) {
  const auto move = [self = shared_from_this(), write = std::move(write)](const Part& part,
                                                                          Done moved) {
    self->Pull(
        {.matrix = part.matrix, .runs = ByteRuns::Of(part.range)},
        [write, part](Pieces data) { write(part, data); }, std::move(moved));
  };
  std::make_shared<Pump>(std::move(parts), route_.transit->slot_bytes(), std::move(stop), move,
                         std::move(done))
      ->Turn(0, std::nullopt);
}

void Loan::Hand(const Packer& bytes, const ByteRange& range, std::shared_ptr<const void> keeper,
                std::stop_token stop, std::function<void(int64_t)> delivered, Done done) {
  const int64_t piece_bytes = route_.transit->slot_bytes();
  pieces_to_client_ += CeilDiv(range.count, piece_bytes);
  auto move = [self = shared_from_this(), bytes, keeper = std::move(keeper),
               delivered = std::move(delivered)](const Part& part, Done moved) {
    self->Push(
        {0, {.to_client = true, .runs = ByteRuns::Of(part.range)}, bytes, part.range, keeper},
        [delivered, part, moved = std::move(moved)](const std::optional<Error>& error) {
          if (!error) delivered(part.range.count);
          moved(error);
        });
  };
  std::make_shared<Pump>(std::vector{Part{0, range}}, piece_bytes, std::move(stop), std::move(move),
                         std::move(done))
      ->Turn(0, std::nullopt);
}

// Has `take` copy the piece from where the client has put it.
void Loan::Pull(wire::Piece piece, std::function<void(Pieces)> take, Done done) {
  route_.transit->Take(Ring::kIn, [self = shared_from_this(), piece, take = std::move(take),
                                   done = std::move(done)](const Ring::Slot& slot) {
    self->Send({.piece = piece}, slot, [=](Pieces data, const std::optional<Error>& error) {
      if (error || !self->route_.shared) {
        done(error ? error : FailureOf([&] { take(data); }));
        return;
      }
      self->stager_.Post([self, slot, piece, take, done] {
        const std::span<const std::byte> whole(slot->data, piece.runs.bytes());
        done(FailureOf([&] { take({&whole, 1}); }));
      });
    });
  });
}

// Puts the parcel's bytes where the client takes them from.
void Loan::Push(Parcel parcel, Done done) {
  route_.transit->Take(Ring::kOut, [self = shared_from_this(), parcel = std::move(parcel),
                                    done = std::move(done)](const Ring::Slot& slot) {
    const auto answered = [done](Pieces, const std::optional<Error>& error) { done(error); };
    // Sending a message copies it too, on the thread that sends it.
    self->stager_.Post([self, parcel, slot, answered] {
      if (self->route_.shared) parcel.bytes.value().Read(ByteRuns::Of(parcel.range), slot->data);
      self->Send(self->route_.shared ? Parcel{.piece = parcel.piece} : parcel, slot, answered);
    });
  });
}

// The call is kept until the client has answered.
void Loan::Send(Parcel parcel, Ring::Slot slot, Courier::Answered answered) {
  parcel.tag = tag_;
  metrics_.CountBytes(route_.shared ? Metrics::kSharedMemory : Metrics::kStream,
                      parcel.piece.to_client ? Metrics::kOut : Metrics::kIn,
                      parcel.piece.runs.bytes());
  courier_->Send(std::move(parcel), std::move(slot), route_.shared,
                 [self = shared_from_this(), answered = std::move(answered)](
                     Pieces data, const std::optional<Error>& error) { answered(data, error); });
}

}  // namespace gemm
