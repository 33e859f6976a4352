#include "server/engine/run.h"

#include <utility>
#include <vector>

namespace gemm {
namespace {

auto PhaseOf(const Operation& operation) {
  if (std::holds_alternative<Upload>(operation)) return &Timings::uploading;
  return std::holds_alternative<Download>(operation) ? &Timings::downloading : &Timings::computing;
}

}  // namespace

Run::Run(const Tiling& tiling, const Addresses& addresses, size_t most_in_flight, Notify notify)
    : plan_(tiling, addresses),
      most_in_flight_(most_in_flight),
      notify_(std::move(notify)),
      next_(plan_.Next()) {}

void Run::Issue(Lane& lane) {
  for (; next_ && in_flight_.size() < most_in_flight_; next_ = plan_.Next()) {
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
