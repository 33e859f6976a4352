#include "server/frontend/intake.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "common/base/text.h"
#include "common/matrix/labels.h"
#include "common/matrix/type_rules.h"
#include "common/matrix/view_check.h"
#include "server/frontend/fingerprint.h"
#include "server/frontend/log_limit.h"

namespace gemm {
namespace {

// What the log and the metrics tell of a job.
struct Summary {
  Summary(std::string job_id, const JobRequest& job, bool is_blocking)
      : id(std::move(job_id)),
        caller(job.owner.caller),
        shape(job.product.d.shape),
        k(job.product.k()),
        type(job.product.compute_type),
        blocking(is_blocking) {}

  double flops() const {
    return (IsComplex(type) ? 8 : 2) * static_cast<double>(shape.elements()) *
           static_cast<double>(k);
  }

  // The id of a blocking job that succeeds is of no use to anyone.
  spdlog::level::level_enum LevelFor(const JobOutcome& outcome) const {
    if (!outcome.error) return blocking ? spdlog::level::debug : spdlog::level::info;
    const ErrorCode code = outcome.error->code();
    const bool our_fault = code == ErrorCode::kDeviceFailure || code == ErrorCode::kInternal;
    return our_fault ? spdlog::level::err : spdlog::level::info;
  }

  void Log(const JobOutcome& outcome) const {
    static LogLimit limit("jobs");
    const spdlog::level::level_enum level = LevelFor(outcome);
    if (!limit.Allows(level)) return;
    const Timings& times = outcome.timings;
    spdlog::log(level, "job {} of {} {}: {} {}, k = {}; queued {}, computing {}{}", id,
                Quote(caller), Name(outcome.state()), ToText(shape), Name(type), k,
                FormatDuration(times.queued), FormatDuration(times.computing),
                outcome.error ? Cat("; ", outcome.error->what()) : "");
  }

  std::string id;
  std::string caller;
  Shape shape;
  int64_t k;
  ElementType type;
  bool blocking;
};

// The least that its operands take of their regions.
int64_t SharedBytes(const wire::ProductMessage& product) {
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

bool Lends(const wire::ProductMessage& product) {
  return product.output.lent || std::ranges::any_of(product.inputs, [](const auto& operand) {
           return operand && operand->lent;
         });
}

bool IsSingleUseOperand(const MatrixPtr& matrix) { return !matrix->buffer().reusable(); }

// No request id has a control character, so no retry id is taken for one.
std::string RepeatKey(const wire::Submission& submission) {
  return submission.retry_id.empty() ? submission.request_id : "\n" + submission.retry_id;
}

void CheckCall(const IncomingProduct& call, bool blocking) {
  if (const int64_t bytes = InlineBytes(call.product); bytes > wire::kMaxInlineBytes) {
    Fail(ErrorCode::kTooLarge, "the product has ", bytes, " bytes inline, but at most ",
         wire::kMaxInlineBytes, " may be; send operands with CreateMatrix and WriteMatrix");
  }
  const wire::Submission& submission = call.submission;
  CheckRequestId(submission.request_id);
  About("retry_id", [&] { CheckRequestId(submission.retry_id); });
  if (!submission.request_id.empty() && !submission.retry_id.empty()) {
    Refuse("the request has both a request_id and a retry_id, but may have only one");
  }
  if (submission.ends_with_session && call.owner.session.empty()) {
    Refuse("the job would end with its session, but has no session_id");
  }
  const wire::OutputMessage& output = call.product.output;
  if (output.name) About("the output", [&] { CheckName(*output.name); });
  if (output.matrix_id && output.array_shape) {
    Refuse("the output: a matrix gets its array shape when it is created");
  }
  if (output.region &&
      (!blocking || output.matrix_id || output.name || output.keep || output.array_shape)) {
    Refuse("the output: a region is for Multiply, and what is written there is not stored");
  }
  if (output.lent &&
      (output.region || output.matrix_id || output.name || output.keep || output.array_shape)) {
    Refuse("the output: one that is lent is not stored, and lies in no region");
  }
  if (Lends(call.product) && !call.loan)
    Refuse("only a multiply on a MultiplyStream can lend a matrix");
}

// The ranges have been checked against their regions.
void RefuseOverlap(const wire::ProductMessage& product) {
  for (const Input input : kInputs) {
    const std::optional<wire::OperandMessage>& operand = product.inputs[input];
    if (operand && operand->region && operand->region->Overlaps(product.output.region->range)) {
      Refuse("its range overlaps that of ", kInputNames[input], ", and inputs never change");
    }
  }
}

}  // namespace

struct Intake::Resolved {
  JobRequest job;
  Budget::Share place;
  Budget::Share place_in_table;
  std::vector<MatrixPtr> stored;
  MatrixPtr result;  // Given, or else made by Reserve.
  bool result_is_reusable = false;
};

// Gives a job's new buffers their memory, and copies its inline data in.
struct Intake::Preparation {
  void Run() {
    std::optional<Error> failure;
    try {
      for (const BufferPtr& buffer : buffers) buffer->Allocate();
      for (size_t i = 0; i < data.size(); ++i) {
        CopyBytes(data[i], buffers[i]->data());
        buffers[i]->Settle();
      }
    } catch (const std::exception&) {
      failure = CurrentError();
    }
    buffers.clear();
    storage.reset();
    arriving = {};
    prepared->Settle(failure);
  }

  std::vector<BufferPtr> buffers;  // For `data`, and then the result.
  std::vector<std::span<const std::byte>> data;
  std::shared_ptr<const void> storage;
  bool allocated = false;
  Budget::Share arriving;
  std::shared_ptr<Settlement> prepared = std::make_shared<Settlement>();
};

JobStatus Intake::Accept(IncomingProduct call, std::optional<Blocking> blocking) {
  CheckCall(call, blocking.has_value());
  const Fingerprint fingerprint = call.submission.request_id.empty()
                                      ? Fingerprint()
                                      : FingerprintOf(call.product, call.owner, holdings_);
  const std::string key = RepeatKey(call.submission);
  const auto preparation = std::make_shared<Preparation>();
  preparation->storage = std::move(call.storage);

  std::unique_lock lock(mutex_);
  holdings_.catalog.CheckOwner(call.owner);
  if (auto repeat = holdings_.jobs.FindRepeat(call.owner.caller, key, fingerprint)) {
    return std::move(*repeat);
  }
  Resolved resolved = Resolve(call, blocking.has_value());
  holdings_.lifecycle.CheckAdmits(call.product.output.matrix_id ||
                                  std::ranges::any_of(resolved.stored, IsSingleUseOperand));
  if (!blocking) resolved.place_in_table = holdings_.jobs.TakePlace(call.owner.caller);
  Reserve(call, resolved, *preparation);
  JobStatus status = Queue(call, std::move(resolved), fingerprint, std::move(blocking));
  lock.unlock();

  metrics_.CountBytes(Metrics::kInline, Metrics::kIn, InlineBytes(call.product));
  for (const auto& operand : call.product.inputs) {
    if (!operand || !operand->region) continue;
    metrics_.CountBytes(Metrics::kSharedMemory, Metrics::kIn, operand->region->bytes.count);
  }
  if (preparation->allocated) {
    preparation->Run();
  } else {
    PostAllocation(preparation->buffers, [preparation] { preparation->Run(); });
  }
  return status;
}

void Intake::EndJobsOf(const std::string& session) {
  const std::lock_guard lock(mutex_);
  scheduler_.CancelUnlessAwaited(holdings_.jobs.EndSession(session));
}

bool Intake::Release(const std::string& caller, const std::string& retry_id) {
  if (retry_id.empty() || retry_id.size() > kLongestLabel) return false;
  const std::lock_guard lock(mutex_);
  return holdings_.jobs.Release(caller, RepeatKey({.retry_id = retry_id}));
}

void Intake::PostAllocation(std::span<const BufferPtr> buffers, std::function<void()> task) {
  const auto large = [](const BufferPtr& buffer) { return buffer->size() > wire::kMaxInlineBytes; };
  const bool slow = buffers.size() > kInputs.size() + 1 || std::ranges::any_of(buffers, large);
  (slow ? large_allocations_ : small_allocations_).Post(std::move(task));
}

// Looks up the stored matrices and regions, and checks the product.
Intake::Resolved Intake::Resolve(const IncomingProduct& call, bool blocking) {
  const wire::ProductMessage& message = call.product;
  const std::string& caller = call.owner.caller;
  Resolved resolved;
  ProductRequest request{.settings = message.settings};
  PerInput<BufferPtr> stored;
  for (const Input input : kInputs) {
    const std::optional<wire::OperandMessage>& operand = message.inputs[input];
    if (!operand) continue;
    if (operand->region) {
      stored[input] = About(kInputNames[input],
                            [&] { return holdings_.regions.Borrow(call.owner, *operand->region); });
      stored[input]->Settle();
      request.inputs[input] = {operand->view.value(), stored[input]->size()};
      continue;
    }
    if (operand->lent) {
      const ViewSpec& view = operand->view.value();
      if (view != PackedSpec(view)) Refuse(kInputNames[input], ": a lent matrix is packed");
      CheckView(kInputNames[input], view);
      stored[input] =
          std::make_shared<Buffer>(PackedBytes(kInputNames[input], view), call.loan->PortTo(input));
      stored[input]->Settle();
      request.inputs[input] = {view, stored[input]->size()};
      continue;
    }
    if (!operand->matrix_id) {
      request.inputs[input] = {operand->view.value(), std::ssize(operand->data)};
      continue;
    }
    About(kInputNames[input], [&] {
      const std::string& reference = *operand->matrix_id;
      const MatrixPtr matrix = holdings_.Find(caller, reference);
      const ViewSpec view = operand->view.value_or(matrix->view());
      if (view.type != matrix->view().type) {
        Refuse("the view's type is ", view.type, ", but ", Describe(reference), " holds ",
               matrix->view().type);
      }
      resolved.stored.push_back(matrix);
      stored[input] = About(Describe(reference), [&] { return matrix->AsInput(); });
      request.inputs[input] = {view, matrix->size()};
    });
  }
  const wire::OutputMessage& output = message.output;
  if (output.matrix_id) {
    resolved.result =
        About("the output", [&] { return holdings_.Find(caller, *output.matrix_id); });
    resolved.stored.push_back(resolved.result);
  } else if (output.region) {
    About("the output", [&] {
      resolved.result =
          std::make_shared<MatrixEntry>(output.region->view, std::nullopt,
                                        holdings_.regions.Borrow(call.owner, output.region->range));
      RefuseOverlap(message);
    });
  }
  if (resolved.result) request.output = {resolved.result->view(), resolved.result->size()};
  resolved.result_is_reusable = !blocking || output.keep || output.name;

  resolved.job = {.owner = call.owner,
                  .connection = call.owner.session.empty() ? call.connection : "",
                  .product = Canonicalize(request),
                  .priority = message.priority,
                  .timeout = message.timeout,
                  .reproducible = message.reproducible};
  About("the output", [&] { CheckArrayShape(output.array_shape, resolved.job.product.result); });
  if (output.lent) {
    const ViewSpec& view = resolved.job.product.result;
    resolved.result = std::make_shared<MatrixEntry>(
        view, std::nullopt,
        std::make_shared<Buffer>(PackedBytes("the result", view), call.loan->PortTo(kResult)));
  }
  for (const Input input : kInputs) {
    if (resolved.job.product.inputs[input]) resolved.job.inputs[input] = stored[input];
  }
  return resolved;
}

// Takes a place in the queue, and one reservation for the inline operands and the result.
void Intake::Reserve(const IncomingProduct& call, Resolved& resolved, Preparation& preparation) {
  JobRequest& job = resolved.job;
  std::vector<Input> inline_inputs;
  std::vector<BufferSpec> specs;
  for (const Input input : kInputs) {
    if (!job.product.inputs[input] || job.inputs[input]) continue;
    inline_inputs.push_back(input);
    preparation.data.push_back(call.product.inputs[input].value().data);
    specs.push_back({std::ssize(preparation.data.back())});
  }
  if (!resolved.result) {
    specs.push_back({PackedBytes("the result", job.product.result), resolved.result_is_reusable});
  }
  // First, so that a job that can never fit is not told to come back.
  preparation.buffers =
      holdings_.Reserve(call.owner, specs, resolved.stored, SharedBytes(call.product));
  resolved.place = scheduler_.Admit(call.owner.caller);
  if (Lends(call.product)) call.loan->Open(call.owner, kMaxBufferBytes, true);

  // An empty result is read without waiting for its job, so it gets its block before anyone can.
  if (!resolved.result && specs.back().bytes == 0) preparation.buffers.back()->Allocate();
  preparation.allocated = std::ranges::all_of(preparation.buffers, &Buffer::TryAllocate);
  if (!preparation.allocated) {
    std::optional<Budget::Share> share = arriving_.TryTake(InlineBytes(call.product));
    if (!share) {
      Fail(ErrorCode::kOverloaded,
           "inline data arrives faster than the daemon takes it in: ", FormatSize(arriving_.used()),
           " are waiting");
    }
    preparation.arriving = std::move(*share);
  }
  for (size_t i = 0; i < inline_inputs.size(); ++i) {
    job.inputs[inline_inputs[i]] = preparation.buffers[i];
  }
  if (!resolved.result) {
    resolved.result = std::make_shared<MatrixEntry>(
        job.product.result, call.product.output.array_shape, preparation.buffers.back());
  }
  job.prepared = preparation.prepared;
}

JobStatus Intake::Queue(const IncomingProduct& call, Resolved resolved, Fingerprint fingerprint,
                        std::optional<Blocking> blocking) {
  JobRequest& job = resolved.job;
  const wire::OutputMessage& output = call.product.output;
  // The last that can fail: from here on others may wait for this job, so it must be submitted.
  const auto claim = [&] { return resolved.result->ClaimAsOutput(); };
  job.outputs = {output.matrix_id ? About(Cat("the output: ", Describe(*output.matrix_id)), claim)
                                  : claim()};
  if (output.name) fingerprint.result = FingerprintOf(*resolved.result);
  Lifecycle& lifecycle = holdings_.lifecycle;
  for (const MatrixPtr& matrix : resolved.stored) {
    if (IsSingleUseOperand(matrix)) matrix->buffer().delivery().Finish();
  }
  if (!blocking || output.matrix_id) {
    job.result()->delivery().Expect(lifecycle.NewErrand(), job.result()->size());
  }

  std::stop_source stop;  // NOLINT(misc-const-correctness): only old libstdc++ allows const.
  job.cancel = stop.get_token();
  JobTable& jobs = holdings_.jobs;
  const auto [number, status] =
      jobs.Add({.caller = call.owner.caller,
                .status = {.priority = job.priority,
                           .result = job.product.result,
                           .array_shape = resolved.result->array_shape(),
                           .name = output.name.value_or("")},
                .result = resolved.result,
                .stop = stop,
                .blocking = blocking.has_value(),
                .session = call.submission.ends_with_session ? call.owner.session : "",
                .request_id = RepeatKey(call.submission),
                .fingerprint = fingerprint,
                .place = std::move(resolved.place_in_table),
                .errand = lifecycle.NewErrand()});
  for (const auto& operand : call.product.inputs) {
    if (operand && operand->matrix_id && Ids::Is(Ids::kJob, *operand->matrix_id)) {
      jobs.NotePassedOn(*operand->matrix_id);
    }
  }
  if (output.name) holdings_.names.Bind(call.owner.caller, *output.name, resolved.result);
  job.on_start = [&jobs, number](Duration queued) { jobs.Start(number, queued); };

  JobDone done = [&jobs, &metrics = metrics_, number,
                  summary =
                      Summary(status.id, job, blocking.has_value())](const JobOutcome& outcome) {
    summary.Log(outcome);
    metrics.CountJob(outcome, summary.type, summary.flops());
    jobs.End(number, outcome);
  };
  if (blocking) {
    auto abandoned = std::make_shared<std::stop_callback<std::function<void()>>>(
        blocking->cancel, [stop]() mutable { stop.request_stop(); });
    done = [end = std::move(done), reply = std::move(blocking->done), abandoned,
            result = std::move(resolved.result)](JobOutcome outcome) mutable {
      end(outcome);
      reply(std::move(outcome), std::move(result));
    };
  }
  resolved.stored.clear();
  resolved.result.reset();
  scheduler_.Submit(std::move(resolved.place), std::move(job), std::move(done));
  return status;
}

}  // namespace gemm
