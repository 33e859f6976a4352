#include "server/engine/run.h"

#include <utility>
#include <vector>

namespace gemm {
namespace {

// Numbers that no plan gives.
constexpr int64_t kGatherStep = kNoStep - 1;
constexpr int64_t kScatterStep = kNoStep - 2;

auto PhaseOf(const Operation& operation) {
  if (std::holds_alternative<Upload>(operation) || std::holds_alternative<Gather>(operation)) {
    return &Timings::uploading;
  }
  if (std::holds_alternative<Download>(operation) || std::holds_alternative<Scatter>(operation)) {
    return &Timings::downloading;
  }
  return &Timings::computing;
}

std::optional<TileCopy> AsSmallUpload(const std::optional<Step>& step) {
  const auto* upload = step ? std::get_if<Upload>(&step->operation) : nullptr;
  if (upload == nullptr) return std::nullopt;
  const TileCopy copy{upload->to, upload->from};
  return copy.bytes() <= kSmallCopyBytes ? std::optional(copy) : std::nullopt;
}

}  // namespace

Run::Run(const Tiling& tiling, const Addresses& addresses, Envelope envelope, size_t most_in_flight,
         Notify notify)
    : plan_(tiling, addresses),
      after_(std::move(envelope.after)),
      most_in_flight_(most_in_flight),
      notify_(std::move(notify)),
      planned_(plan_.Next()) {
  // Where all steps go to one queue, the small uploads at the start can be one step.
  for (; tiling.single_piece; planned_ = plan_.Next()) {
    const std::optional<TileCopy> copy = AsSmallUpload(planned_);
    if (!copy) break;
    envelope.before.copies.push_back(*copy);
  }
  if (envelope.before.copies.empty()) {
    Advance();
  } else {
    next_ = Step{.number = kGatherStep, .operation = std::move(envelope.before)};
  }
}

void Run::Advance() {
  if (planned_) {
    next_ = std::exchange(planned_, plan_.Next());
  } else if (!after_.copies.empty()) {
    next_ = Step{.number = kScatterStep, .operation = std::exchange(after_, {})};
  } else {
    next_.reset();
  }
}

void Run::Issue(Lane& lane) {
  for (; next_ && in_flight_.size() < most_in_flight_; Advance()) {
    std::vector<Ticket> after;
    for (const int64_t earlier : next_->after) {
      if (const auto found = in_flight_.find(earlier); found != in_flight_.end()) {
        after.push_back(found->second.ticket);
      }
    }
    const Ticket ticket = lane.Enqueue(next_->queue, next_->operation, after,
                                       [notify = notify_, step = next_->number](Completion done) {
                                         notify(step, std::move(done));
                                       });
    in_flight_.emplace(next_->number, InFlight{ticket, PhaseOf(next_->operation)});
    if (ticket.refused) {
      next_.reset();
      return;
    }
  }
}

void Run::Complete(int64_t step, const Completion& completion) {
  timings_.*in_flight_.at(step).phase += completion.busy;
  in_flight_.erase(step);
  if (completion.error) Stop(*completion.error);
}

void Run::Stop(const Error& cause) {
  if (!error_) error_ = cause;
  next_.reset();
}

}  // namespace gemm
