#include "server/frontend/intake.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>
#include <vector>

#include "common/base/text.h"
#include "common/matrix/labels.h"
#include "common/matrix/view_check.h"
#include "server/frontend/fingerprint.h"
#include "server/frontend/job_summary.h"
#include "server/frontend/saving.h"

namespace gemm {
namespace {

// The least that its operands take of their regions.
int64_t SharedBytes(const wire::JobMessage& product) {
  std::map<std::string_view, int64_t> longest;
  for (const auto& operand : product.inputs) {
    if (!operand || !operand->region) continue;
    int64_t& bytes = longest[operand->region->id];
    bytes = std::max(bytes, operand->region->bytes.count);
  }
  int64_t total = 0;
  for (const auto& [id, bytes] : longest) total += bytes;
  return total;
}

bool IsSingleUseOperand(const MatrixPtr& matrix) { return !matrix->buffer().reusable(); }

bool IsDurable(const wire::Submission& submission) {
  return submission.durable || !submission.request_id.empty();
}

// No request id has a control character, so no retry id is taken for one.
std::string RepeatKey(const wire::Submission& submission) {
  return submission.retry_id.empty() ? submission.request_id : "\n" + submission.retry_id;
}

// All of them, or none that can be used again: the first to be refused fails those before it.
std::vector<BufferPtr> ClaimOutputs(const std::vector<Resolution::Result>& results) {
  std::vector<BufferPtr> outputs;
  try {
    for (const Resolution::Result& result : results) {
      const wire::OutputMessage& output = result.output;
      const auto claim = [&same = *result.matrix] { return same.ClaimAsOutput(); };
      outputs.push_back(output.matrix_id
                            ? About(Cat("the output: ", Describe(*output.matrix_id)), claim)
                            : claim());
    }
  } catch (const Error& error) {
    for (const BufferPtr& output : outputs) output->Settle(error);
    throw;
  }
  return outputs;
}

}  // namespace

struct Intake::Admitted : Resolution {
  Budget::Share place{};
  Budget::Share place_in_table{};
};

// Gives a job's new buffers their memory, copies its inline data in, and sizes a routine's
// workspace.
struct Intake::Preparation {
  void Run() {
    const std::optional<Error> failure = FailureOf([this] {
      for (const BufferPtr& buffer : buffers) buffer->Allocate();
      for (size_t i = 0; i < data.size(); ++i) {
        CopyBytes(data[i], buffers[i]->data());
        buffers[i]->Settle();
      }
      for (const auto& device : routine ? devices : Devices()) {
        routine->workspace_bytes =
            std::max(routine->workspace_bytes, device->WorkspaceBytes(routine->problem));
      }
    });
    buffers.clear();
    storage.reset();
    arriving = {};
    prepared->Settle(failure);
  }

  std::vector<BufferPtr> buffers;  // For `data`, and then the results.
  std::vector<std::span<const std::byte>> data;
  std::shared_ptr<const void> storage;
  std::shared_ptr<RoutineJob> routine;
  Devices devices;
  bool is_quick = false;
  Budget::Share arriving;
  Receipt recorded;  // If the job is durable.
  std::shared_ptr<Settlement> prepared = std::make_shared<Settlement>();
};

JobStatus Intake::Accept(IncomingJob call, std::optional<Blocking> blocking, Receipts* receipts) {
  CheckCall(call, blocking.has_value());
  // Hashing the operands is the one slow thing that a handler does. It takes one of the few worker
  // threads, and later calls on the same stream wait for it.
  const Fingerprint fingerprint = call.submission.request_id.empty()
                                      ? Fingerprint()
                                      : FingerprintOf(call.job, call.owner, holdings_);
  const std::string key = RepeatKey(call.submission);
  const auto preparation = std::make_shared<Preparation>();
  preparation->storage = std::move(call.storage);

  JobStatus status;
  bool is_repeat = false;
  in_order_.Run([&] {
    holdings_.catalog.CheckOwner(call.owner);
    auto repeat = holdings_.jobs.FindRepeat(call.owner.caller, key, fingerprint);
    if (!repeat) {
      repeat = holdings_.saved_jobs.FindRepeat(call.owner.caller, call.submission.request_id,
                                               fingerprint);
    }
    is_repeat = repeat.has_value();
    status =
        repeat ? std::move(*repeat) : Admit(call, fingerprint, std::move(blocking), *preparation);
  });
  if (is_repeat) return status;
  if (receipts != nullptr && preparation->recorded) receipts->push_back(preparation->recorded);

  metrics_.CountBytes(Metrics::kInline, Metrics::kIn, InlineBytes(call.job));
  for (const auto& operand : call.job.inputs) {
    if (!operand || !operand->region) continue;
    metrics_.CountBytes(Metrics::kSharedMemory, Metrics::kIn, operand->region->bytes.count);
  }
  if (preparation->is_quick) {
    preparation->Run();
  } else if (preparation->routine) {  // The first one loads a library.
    large_allocations_.Post([preparation] { preparation->Run(); });
  } else {
    PostAllocation(preparation->buffers, [preparation] { preparation->Run(); });
  }
  return status;
}

void Intake::EndJobsOf(const std::string& session) {
  in_order_.Run([&] { scheduler_.CancelUnlessAwaited(holdings_.jobs.EndSession(session)); });
}

bool Intake::Release(const std::string& caller, const std::string& retry_id) {
  if (retry_id.empty() || retry_id.size() > kLongestLabel) return false;
  bool found = false;
  in_order_.Run([&] { found = holdings_.jobs.Release(caller, RepeatKey({.retry_id = retry_id})); });
  return found;
}

void Intake::PostAllocation(std::span<const BufferPtr> buffers, std::function<void()> task) {
  const auto large = [](const BufferPtr& buffer) {
    return buffer->size() > wire::kMaxInlineBytes || buffer->file() != nullptr;
  };
  const bool slow = buffers.size() > kInputs.size() + 1 || std::ranges::any_of(buffers, large);
  (slow ? large_allocations_ : small_allocations_).Post(std::move(task));
}

JobStatus Intake::Admit(const IncomingJob& call, const Fingerprint& fingerprint,
                        std::optional<Blocking> blocking, Preparation& preparation) {
  Admitted admitted{Resolve(call, holdings_)};
  // The name moves now, and others may use it at once, so the caller's going must not undo that.
  if (blocking && call.job.row_copy && call.job.row_copy->appends) blocking->cancel = {};
  holdings_.lifecycle.CheckAdmits(
      std::ranges::any_of(call.job.outputs,
                          [](const auto& output) { return output.matrix_id.has_value(); }) ||
      std::ranges::any_of(admitted.stored, IsSingleUseOperand));
  if (!blocking) admitted.place_in_table = holdings_.jobs.TakePlace(call.owner.caller);
  Reserve(call, blocking.has_value(), admitted, preparation);
  return Queue(call, std::move(admitted), fingerprint, std::move(blocking), preparation);
}

// Results with a name, and that of a durable job, lie in files. Returns what the new ones need.
std::vector<BufferSpec> Intake::ReserveFiles(const IncomingJob& call, bool blocking,
                                             Admitted& admitted) {
  std::vector<BufferSpec> specs;
  for (Resolution::Result& result : admitted.results) {
    const bool on_disk =
        holdings_.disk.enabled() && (result.output.name || IsDurable(call.submission));
    if (on_disk && (!result.matrix || result.matrix->buffer().file() == nullptr)) {
      result.file = holdings_.disk.Reserve(call.owner.caller, {&result.view, 1}).front();
    }
    const bool reusable = !blocking || result.output.keep || result.output.name;
    if (!result.matrix)
      specs.push_back({PackedBytes("the result", result.view), reusable, on_disk});
  }
  return specs;
}

// Takes a place in the queue, and one reservation for the inline operands and the new results.
void Intake::Reserve(const IncomingJob& call, bool blocking, Admitted& admitted,
                     Preparation& preparation) {
  std::vector<BufferSpec> specs;
  for (const size_t input : admitted.inline_inputs) {
    preparation.data.push_back(call.job.inputs[input].value().data);
    specs.push_back({std::ssize(preparation.data.back())});
  }
  std::ranges::copy(ReserveFiles(call, blocking, admitted), std::back_inserter(specs));
  // First, so that a job that can never fit is not told to come back.
  preparation.buffers =
      holdings_.Reserve(call.owner, specs, admitted.stored, SharedBytes(call.job));
  admitted.place = scheduler_.Admit(call.owner.caller);
  if (admitted.lends) call.loan->Open(call.owner, kMaxBufferBytes, true);

  auto buffer = preparation.buffers.begin();
  for (const size_t input : admitted.inline_inputs) admitted.job.inputs[input] = *buffer++;
  bool creates_files = false;
  for (Resolution::Result& result : admitted.results) {
    creates_files = creates_files || result.file;
    if (result.matrix) continue;
    // An empty result is read without waiting for its job, so it gets its block before anyone can.
    if ((*buffer)->size() == 0 && !result.file) (*buffer)->Allocate();
    result.matrix = std::make_shared<MatrixEntry>(result.view, result.output.array_shape, *buffer++,
                                                  result.shared_by);
  }
  preparation.routine = std::move(admitted.routine);
  preparation.devices = devices_;
  preparation.is_quick = !preparation.routine && !creates_files &&
                         std::ranges::all_of(preparation.buffers, &Buffer::TryAllocate);
  if (!preparation.is_quick) {
    std::optional<Budget::Share> share = arriving_.TryTake(InlineBytes(call.job));
    if (!share) {
      Fail(ErrorCode::kOverloaded,
           "inline data arrives faster than the daemon takes it in: ", FormatSize(arriving_.used()),
           " are waiting");
    }
    preparation.arriving = std::move(*share);
  }
  admitted.job.prepared = {preparation.prepared};
  for (const BufferPtr& input : admitted.job.inputs) {
    if (Receipt verified = input ? input->Verify() : nullptr) {
      admitted.job.prepared.push_back(std::move(verified));
    }
  }
}

// The table of jobs knows a job by its first result.
JobStatus Intake::Queue(const IncomingJob& call, Admitted admitted, Fingerprint fingerprint,
                        std::optional<Blocking> blocking, Preparation& preparation) {
  JobRequest& job = admitted.job;
  const Resolution::Result& first = admitted.results.front();
  // The last that can fail: from here on others may wait for this job, so it must be submitted.
  job.outputs = ClaimOutputs(admitted.results);
  for (size_t i = 0; i < job.outputs.size(); ++i) {
    Resolution::Result& result = admitted.results[i];
    if (!result.file) continue;
    job.outputs[i]->MoveTo(std::move(result.file), holdings_.store.StagerOfUnpinned());
    if (result.output.matrix_id) preparation.buffers.push_back(job.outputs[i]);
  }
  if (first.output.name) fingerprint.result = FingerprintOf(*first.matrix);
  Lifecycle& lifecycle = holdings_.lifecycle;
  for (const MatrixPtr& matrix : admitted.stored) {
    if (IsSingleUseOperand(matrix)) matrix->buffer().delivery().Finish();
  }
  for (const Resolution::Result& result : admitted.results) {
    if (blocking && !result.output.matrix_id) continue;
    result.matrix->buffer().delivery().Expect(lifecycle.NewErrand(), result.matrix->size());
  }

  std::stop_source stop;  // NOLINT(misc-const-correctness): only old libstdc++ allows const.
  job.cancel = stop.get_token();
  JobTable& jobs = holdings_.jobs;
  const auto row = holdings_.disk.enabled() && IsDurable(call.submission)
                       ? std::make_shared<JobRow>(holdings_.disk, call.submission.request_id)
                       : nullptr;
  const auto [number, status] =
      jobs.Add({.caller = call.owner.caller,
                .status = {.priority = job.priority,
                           .result = first.view,
                           .array_shape = first.matrix->array_shape(),
                           .name = first.output.name.value_or("")},
                .result = first.matrix,
                .stop = stop,
                .blocking = blocking.has_value(),
                .session = call.submission.ends_with_session ? call.owner.session : "",
                .request_id = RepeatKey(call.submission),
                .fingerprint = fingerprint,
                .row = row,
                .place = std::move(admitted.place_in_table),
                .errand = lifecycle.NewErrand()});
  for (const auto& operand : call.job.inputs) {
    if (operand && operand->matrix_id) jobs.NotePassedOn(*operand->matrix_id);
  }
  if (row) job.prepared.push_back(preparation.recorded = row->inserted());
  BindNames(status.id, row, admitted);
  job.on_start = [&jobs, number](Duration queued) { jobs.Start(number, queued); };

  JobDone done = [&jobs, &metrics = metrics_, number,
                  summary =
                      JobSummary(status.id, job, blocking.has_value())](const JobOutcome& outcome) {
    summary.Log(outcome);
    metrics.CountJob(outcome, summary.type, summary.flops);
    jobs.End(number, outcome);
  };
  if (blocking) done = WithAnswer(std::move(done), std::move(*blocking), stop, admitted);
  admitted.stored.clear();
  admitted.results.clear();
  scheduler_.Submit(std::move(admitted.place), std::move(job), std::move(done));
  return status;
}

// Also has the job save its results, if they have names or it is durable.
void Intake::BindNames(const std::string& job_id, const std::shared_ptr<JobRow>& row,
                       Admitted& admitted) {
  const auto is_named = [](const Resolution::Result& result) {
    return result.output.name || !result.matrix->name().empty();
  };
  if (!row && std::ranges::none_of(admitted.results, is_named)) return;
  Saving saving{.caller = admitted.job.owner.caller, .job_id = job_id, .job = row};
  for (const Resolution::Result& result : admitted.results) {
    saving.matrices.push_back(result.matrix);
    if (!result.output.name) continue;
    saving.names.push_back(holdings_.names.Bind(saving.caller, *result.output.name, result.matrix));
    saving.names.back().replaces = result.replaces;
  }
  admitted.job.save = [&holdings = holdings_, saving](const Timings& timings) {
    Saving ended = saving;
    ended.timings = timings;
    return Save(holdings, std::move(ended));
  };
}

// With many callers the scheduler's thread sets the pace, so a worker does all that follows the
// job.
JobDone Intake::WithAnswer(JobDone end, Blocking blocking, std::stop_source stop,
                           Admitted& admitted) {
  auto abandoned = std::make_shared<std::stop_callback<std::function<void()>>>(
      blocking.cancel, [stop = std::move(stop)]() mutable { stop.request_stop(); });
  std::vector<BufferPtr> inline_inputs;
  inline_inputs.reserve(admitted.inline_inputs.size());
  for (const size_t input : admitted.inline_inputs)
    inline_inputs.push_back(admitted.job.inputs[input]);
  auto conclude = [end = std::move(end), reply = std::move(blocking.done),
                   abandoned = std::move(abandoned), inputs = std::move(inline_inputs),
                   results = std::move(admitted.results)](JobOutcome outcome) mutable {
    inputs.clear();
    end(outcome);
    for (const Resolution::Result& result : results) {
      if (outcome.error) result.matrix->buffer().delivery().Finish();
    }
    reply(std::move(outcome), std::move(results));
  };
  return [&workers = workers_, conclude = std::move(conclude)](JobOutcome outcome) mutable {
    workers.Post([conclude = std::move(conclude), outcome = std::move(outcome)]() mutable {
      conclude(std::move(outcome));
    });
  };
}

}  // namespace gemm
