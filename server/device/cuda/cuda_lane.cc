#include "server/device/cuda/cuda_lane.h"

#include <utility>

#include "common/base/text.h"
#include "server/device/cuda/copy_kernel.h"
#include "server/device/cuda/kernels.h"
#include "server/device/ranking.h"
#include "server/device/routines.h"

namespace gemm {
namespace {

using std::chrono::steady_clock;

// An event costs about half as much as a launch. So the end of one operation is the start of the
// next if that follows within this time, which is the most that it can be charged too much.
constexpr std::chrono::microseconds kBackToBack(5);

Stream NewStream(bool urgent) {
  int usual = 0;
  int highest = 0;
  Check(cudaDeviceGetStreamPriorityRange(&usual, &highest), "cudaDeviceGetStreamPriorityRange");
  return Make<Stream>("cudaStreamCreate", cudaStreamCreateWithPriority, cudaStreamNonBlocking,
                      urgent ? highest : usual);
}

}  // namespace

CudaLane::CudaLane(const GpuInfo& gpu, const Workarounds& workarounds, bool urgent,
                   int64_t max_pitch, std::function<void()> on_enqueued)
    : ordinal_(gpu.ordinal),
      multiprocessors_(gpu.multiprocessors),
      urgent_(urgent),
      max_pitch_(max_pitch),
      on_enqueued_(std::move(on_enqueued)),
      streams_{NewStream(urgent), NewStream(urgent), NewStream(urgent)},
      blas_(streams_[kComputeQueue].get(), workarounds),
      planes_(streams_[kComputeQueue].get(), gpu),
      flags_(Make<decltype(flags_)>("cudaHostAlloc", cudaHostAlloc, kFlags * sizeof(int),
                                    cudaHostAllocDefault)) {
  // Now and then a new event takes milliseconds, so it has as many as a large job needs.
  constexpr size_t kEvents = 128;
  std::vector<Event> events;
  while (events.size() < kEvents) events.push_back(Record(streams_[events.size() % kQueues].get()));
  spare_events_ = std::move(events);
}

Ticket CudaLane::Enqueue(Queue queue, const Operation& operation, std::span<const Ticket> after,
                         std::function<void(Completion)> done) {
  if (const auto* routine = std::get_if<RoutineStep>(&operation)) {
    routine_thread_.Post([this, step = *routine, done = std::move(done)]() mutable {
      std::exchange(done, nullptr)(RunAndWait(step));
    });
    return {queue, issued_[queue]};
  }
  cudaStream_t stream = streams_[queue].get();
  Ticket ticket{queue, ++issued_[queue]};
  InFlight entry;
  entry.number = ticket.number;
  entry.done = std::move(done);
  const bool follows =
      steady_clock::now() - kBackToBack < std::exchange(end_recorded_at_[queue], {});
  try {
    Check(cudaSetDevice(ordinal_), "cudaSetDevice");
    for (const Ticket& earlier : after) WaitFor(stream, earlier);
    if (!follows || !after.empty()) entry.start = Record(stream);
    Launch(stream, operation, ticket.number);
    entry.splits = std::holds_alternative<SplitPlanes>(operation);
    if (const auto* rank = std::get_if<RankRows>(&operation))
      entry.ranks_as = rank->lists.score_type;
    entry.end = Record(stream);
    end_recorded_at_[queue] = steady_clock::now();
  } catch (const std::exception&) {
    // Part of it may have been queued, so it completes only when the stream has drained.
    entry.error = CurrentError();
    ticket.refused = true;
  }
  {
    const std::lock_guard lock(mutex_);
    in_flight_[queue].push_back(std::move(entry));
  }
  on_enqueued_();
  return ticket;
}

Completion CudaLane::RunAndWait(const RoutineStep& step) {
  const auto start = steady_clock::now();
  cudaStream_t stream = streams_[kComputeQueue].get();
  Completion completion;
  try {
    Check(cudaSetDevice(ordinal_), "cudaSetDevice");
    completion.info = RunRoutine(step, *routines_);
    Check(cudaStreamSynchronize(stream), "a routine on the GPU");
  } catch (const std::exception&) {
    completion.error = CurrentError();
    CheckRelease(cudaStreamSynchronize(stream));  // Part of it may have been queued.
  }
  completion.busy = steady_clock::now() - start;
  return completion;
}

Event CudaLane::Record(cudaStream_t stream) {
  Event event;
  {
    const std::lock_guard lock(mutex_);
    if (!spare_events_.empty()) {
      event = std::move(spare_events_.back());
      spare_events_.pop_back();
    }
  }
  if (!event) event = Make<Event>("cudaEventCreate", cudaEventCreateWithFlags, cudaEventDefault);
  Check(cudaEventRecord(event.get(), stream), "cudaEventRecord");
  return event;
}

void CudaLane::WaitFor(cudaStream_t stream, const Ticket& ticket) {
  const std::lock_guard lock(mutex_);
  const std::deque<InFlight>& queue = in_flight_[ticket.queue];
  if (queue.empty() || ticket.number < queue.front().number) return;
  const InFlight& earlier = queue[ticket.number - queue.front().number];
  if (earlier.error) throw Error(*earlier.error);
  Check(cudaStreamWaitEvent(stream, earlier.end.get()), "cudaStreamWaitEvent");
}

void CudaLane::Launch(cudaStream_t stream, const Operation& operation, uint64_t number) {
  if (const auto* upload = std::get_if<Upload>(&operation)) {
    Transfer(stream, {upload->to, upload->from}, cudaMemcpyHostToDevice);
  } else if (const auto* download = std::get_if<Download>(&operation)) {
    Transfer(stream, {download->to, download->from}, cudaMemcpyDeviceToHost);
  } else if (const auto* gather = std::get_if<Gather>(&operation)) {
    Check(LaunchCopies(gather->copies, cudaMemcpyHostToDevice, stream), "the copy kernel");
  } else if (const auto* scatter = std::get_if<Scatter>(&operation)) {
    Check(LaunchCopies(scatter->copies, cudaMemcpyDeviceToHost, stream), "the copy kernel");
  } else if (const auto* repack = std::get_if<Repack>(&operation)) {
    Check(LaunchRepack(*repack, stream), "the repack kernel");
  } else if (const auto* split = std::get_if<SplitPlanes>(&operation)) {
    planes_.Run(*split, &(FlagOf(number) = 0));
  } else if (const auto* finish = std::get_if<Finish>(&operation)) {
    Check(LaunchFinish(*finish, stream), "the finish kernel");
  } else if (const auto* measure = std::get_if<MeasureRows>(&operation)) {
    Check(LaunchMeasureRows(*measure, stream), "the norm kernel");
  } else if (const auto* select = std::get_if<SelectRows>(&operation)) {
    Check(LaunchSelectRows(*select, multiprocessors_, stream), "the selection kernels");
  } else if (const auto* rank = std::get_if<RankRows>(&operation)) {
    Check(LaunchRankRows(*rank, &(FlagOf(number) = 0), stream), "the ranking kernel");
  } else {
    const auto& multiply = std::get<Multiply>(operation);
    const ElementType type = multiply.a.view.type;
    if (multiply.planes) {
      planes_.Run(multiply);
    } else if (type == ElementType::kI32 || type == ElementType::kI64) {
      Check(LaunchIntegerMultiply(multiply, multiprocessors_, stream), "the integer kernel");
    } else {
      blas_.Run(multiply);
    }
  }
}

void CudaLane::Transfer(cudaStream_t stream, const TileCopy& copy, cudaMemcpyKind kind) const {
  // The copy engines know no priorities, so a small urgent copy would wait there for milliseconds
  // behind large ones.
  if (urgent_ && copy.bytes() <= kSmallCopyBytes) {
    Check(LaunchCopies({&copy, 1}, kind, stream), "the copy kernel");
    return;
  }
  const auto& [to, from] = copy;
  const CopyRuns runs = FindRuns(to.view, from.view);
  const auto width = static_cast<size_t>(runs.run_bytes);

  // One call takes the longest dimension whose pitches CUDA accepts; the others are looped over.
  auto loops = runs.repeats;
  CopyRuns::Repeat* longest = nullptr;
  for (CopyRuns::Repeat& repeat : loops) {
    const auto [least, most] = std::minmax(repeat.to_pitch, repeat.from_pitch);
    if (least >= runs.run_bytes && most <= max_pitch_ &&
        (longest == nullptr || repeat.count > longest->count)) {
      longest = &repeat;
    }
  }
  const CopyRuns::Repeat rows =
      longest != nullptr ? std::exchange(*longest, {}) : CopyRuns::Repeat{};

  for (int64_t i = 0; i < loops[0].count * loops[1].count * loops[2].count; ++i) {
    std::byte* target = to.first();
    const std::byte* source = from.first();
    int64_t rest = i;
    for (const CopyRuns::Repeat& loop : loops) {
      target += rest % loop.count * loop.to_pitch;
      source += rest % loop.count * loop.from_pitch;
      rest /= loop.count;
    }
    if (rows.count == 1) {
      Check(cudaMemcpyAsync(target, source, width, kind, stream), "cudaMemcpyAsync");
    } else {
      Check(cudaMemcpy2DAsync(target, static_cast<size_t>(rows.to_pitch), source,
                              static_cast<size_t>(rows.from_pitch), width,
                              static_cast<size_t>(rows.count), kind, stream),
            "cudaMemcpy2DAsync");
    }
  }
}

int CudaLane::Poll() {
  int completed = 0;
  for (const Queue queue : {kUploadQueue, kComputeQueue, kDownloadQueue}) {
    while (CompleteOldest(queue)) ++completed;
  }
  return completed;
}

bool CudaLane::CompleteOldest(Queue queue) {
  std::unique_lock lock(mutex_);
  if (in_flight_[queue].empty()) return false;
  InFlight& oldest = in_flight_[queue].front();  // Stays put: only this thread removes entries.
  lock.unlock();

  const cudaError_t status =
      oldest.end ? cudaEventQuery(oldest.end.get()) : cudaStreamQuery(streams_[queue].get());
  if (status == cudaErrorNotReady) return false;
  Completion completion{.error = oldest.error,
                        .unsplittable = oldest.splits && FlagOf(oldest.number) != 0};
  if (completion.unsplittable) planes_.NoteInexact();
  if (!completion.error) {
    try {
      Check(status, "an operation on the GPU");
      if (oldest.ranks_as && FlagOf(oldest.number) != 0) throw ScoreOutOfRange(*oldest.ranks_as);
      float milliseconds = 0;
      const Event& start = oldest.start ? oldest.start : latest_end_[queue];
      Check(cudaEventElapsedTime(&milliseconds, start.get(), oldest.end.get()),
            "cudaEventElapsedTime");
      completion.busy = std::chrono::nanoseconds(static_cast<int64_t>(milliseconds * 1e6));
    } catch (const Error& error) {
      completion.error = error;
    }
  }

  lock.lock();
  std::swap(oldest.end, latest_end_[queue]);
  for (Event* event : {&oldest.start, &oldest.end}) {
    if (*event) spare_events_.push_back(std::move(*event));
  }
  const std::function<void(Completion)> done = std::move(oldest.done);
  in_flight_[queue].pop_front();
  lock.unlock();
  done(std::move(completion));
  return true;
}

}  // namespace gemm
