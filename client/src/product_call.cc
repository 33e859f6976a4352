#include "client/src/product_call.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <random>
#include <type_traits>
#include <vector>

#include "client/src/staging.h"
#include "client/src/stored_access.h"
#include "client/src/transfer.h"
#include "common/base/text.h"
#include "common/matrix/labels.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

// Beyond this, chunks repay their three extra round trips.
constexpr int64_t kInlineThreshold = 1 * kMiB;

// A product that brings down its daemon is not sent for ever.
constexpr int kMostLosses = 3;

// A result that stays with the daemon is reserved apart from the regions of its operands. A call
// that has had to give back regions this often streams, so that one reservation covers both.
constexpr int kMostShortages = 2;

ProductSettings SettingsOf(const MultiplyOptions& options) {
  return {.alpha = options.alpha,
          .beta = options.beta,
          .transpose_a = options.transpose_a,
          .transpose_b = options.transpose_b,
          .conjugate_a = options.conjugate_a,
          .conjugate_b = options.conjugate_b,
          .activation = options.activation,
          .compute_type = options.compute_type,
          .result_type = options.result_type,
          .result_layout = options.result_layout,
          .tf32 = options.tf32};
}

void CheckOptions(const MultiplyOptions& options, const ViewSpec& result) {
  if (!options.name.empty()) CheckName(options.name);
  CheckRequestId(options.request_id);
  CheckArrayShape(options.array_shape, result);
  if (options.timeout && options.timeout->count() < 0) {
    Refuse("the timeout is ", options.timeout->count(), " ns, but must not be negative");
  }
}

// Call it only once connected: a process that forks before that must not share its prefix.
std::string NewRetryId() {
  static const std::string prefix = [] {
    std::random_device random;
    return Cat(random(), "-", random(), "-", random(), "-", random(), "-");
  }();
  static std::atomic<int64_t> count = 0;
  return Cat(prefix, ++count);
}

// A submission to one server, which is released with this object unless a Job takes that over. The
// server may have the job though its answer never came.
struct TiedSubmission {
  explicit TiedSubmission(Session& session) : unclaimed(session) { unclaimed.Add(release_id); }

  const wire::Submission submission{.retry_id = NewRetryId(), .ends_with_session = true};
  const std::string release_id = Cat(wire::kReleasePrefix, submission.retry_id);
  Temporaries unclaimed;
};

}  // namespace

// One sending of the operands, and the matrices that the daemon holds for it meanwhile.
class ProductCall::Attempt {
 public:
  Attempt(const ProductCall& call, Session& session, Retry& retry, Purpose purpose)
      : call_(call), session_(session), retry_(retry), message_(call.message_), held_(session) {
    const MultiplyOptions& options = call.options_;
    message_.output = {.keep = purpose == Purpose::kKeep, .array_shape = options.array_shape};
    if (!options.name.empty()) message_.output.name = options.name;
    Share(purpose);
    if (staging_) transport_ = Transport::kSharedMemory;
    if (NeedsChunks(purpose)) {
      transport_ = Transport::kStream;
      SendInChunks(purpose);
    }
    PackTheRest();
  }

  Temporaries& held() { return held_; }
  Transport transport() const { return transport_; }

  /// The link that the last call went on.
  const Link& link() const { return *link_; }

  /// The matrix that the answer names, if any, joins those that are held.
  Link::Answer Multiply() {
    const wire::OutputMessage& output = message_.output;
    const bool comes_inline = !output.region && !output.matrix_id && !output.keep;
    const int64_t bytes = comes_inline ? PackedBytes("the result", call_.result_) : 0;
    const auto send = [&](Link& link) {
      return retry_.Await([&] { return link.Multiply(message_, bytes, retry_.deadline()); },
                          kMostLosses);
    };
    Link::Answer answer = UntilAdmitted(send, false);
    if (!answer.matrix_id.empty() && !message_.output.matrix_id) held_.Add(answer.matrix_id);
    CheckResult(answer.view);
    return answer;
  }

  /// The result of Multiply, from wherever it is. Nothing if that is the caller's output.
  std::optional<Matrix> Collect(const Link::Answer& answer) {
    if (OutputIsInPlace()) return std::nullopt;
    if (message_.output.region) return staging_->TakeResult(call_.result_);
    if (answer.matrix_id.empty()) return Unpack(answer.data, call_.result_);
    transport_ = Transport::kStream;
    return Download(session_, retry_, answer.matrix_id, call_.result_);
  }

  JobStatus Submit(const wire::Submission& submission) {
    JobStatus job = UntilAdmitted(
        [&](Link& link) { return link.SubmitJob(message_, submission, retry_.deadline()); }, true);
    CheckResult(job.result);
    return job;
  }

 private:
  bool OutputIsInPlace() const { return staging_ && staging_->output_in_place(); }
  bool IsLeft(Input input) const {
    const std::optional<wire::OperandMessage>& operand = message_.inputs[input];
    return operand && !operand->matrix_id && !operand->region;
  }
  int64_t BytesOf(Input input) const {
    return PackedBytes(kInputNames[input], call_.local_[input]->spec());
  }

  // Uses what lies in shared memory, and puts there all else that is worth it, or none of that.
  void Share(Purpose purpose) {
    // A job that is submitted again must look the same with shared memory as without.
    if (purpose == Purpose::kSubmit && call_.local_bytes_ <= kInlineThreshold) return;
    const int64_t least = purpose == Purpose::kSubmit ? 0 : kLeastSharedBytes;
    const bool large_result =
        purpose == Purpose::kFetch && PackedBytes("the result", call_.result_) >= least;
    if (!large_result && call_.local_bytes_ < least && !session_.has_shared()) return;
    const std::shared_ptr<SharedMemory> memory = session_.shared_memory(*session_.link());
    if (!memory) return;

    staging_.emplace(memory);
    // A view with gaps may be cut up otherwise than its packed copy.
    if (!call_.options_.reproducible) UseInPlace(purpose);
    const wire::ProductMessage in_place = message_;
    const bool may_take_room =
        purpose == Purpose::kFetch || retry_.times_made_room() < kMostShortages;
    if (TakeRoom(may_take_room ? memory->limit_bytes() : 0, least,
                 large_result && !OutputIsInPlace())) {
      staging_->Fill();
    } else {
      message_ = in_place;
      staging_->DropRoom();
      memory->GiveUp();
    }
    if (staging_->empty()) staging_.reset();
  }

  bool NeedsChunks(Purpose purpose) const {
    int64_t left = 0;
    for (const Input input : kInputs) {
      if (!IsLeft(input)) continue;
      if (purpose == Purpose::kSubmit) return call_.local_bytes_ > kInlineThreshold;
      left += BytesOf(input);
    }
    return left > kInlineThreshold;
  }

  void UseInPlace(Purpose purpose) {
    for (const Input input : kInputs) {
      if (call_.local_[input] == nullptr) continue;
      const auto place = staging_->InputInPlace(*call_.local_[input], purpose != Purpose::kSubmit);
      if (place) message_.inputs[input] = {.view = place->view, .region = place->range};
    }
    if (call_.out_) message_.output.region = staging_->OutputInPlace(*call_.out_);
  }

  // For the other operands of at least `least_bytes`, and perhaps the result. False if there is
  // none.
  bool TakeRoom(int64_t most_bytes, int64_t least_bytes, bool for_result) {
    std::vector<Input> copied;
    int64_t total = for_result ? PackedBytes("the result", call_.result_) : 0;
    for (const Input input : kInputs) {
      if (!IsLeft(input) || BytesOf(input) < least_bytes) continue;
      copied.push_back(input);
      total += BytesOf(input);
    }
    if (total > most_bytes) return false;
    for (const Input input : copied) {
      const auto place = staging_->RoomForInput(*call_.local_[input]);
      if (!place) return false;
      message_.inputs[input] = {.view = place->view, .region = place->range};
    }
    if (for_result) message_.output.region = staging_->RoomForResult(call_.result_);
    return !for_result || message_.output.region;
  }

  // What has no other way goes inline.
  void PackTheRest() {
    for (const Input input : kInputs) {
      if (!IsLeft(input)) continue;
      std::optional<wire::OperandMessage>& operand = message_.inputs[input];
      const View& view = *call_.local_[input];
      operand->data = view.bytes();
      if (view.spec() == operand->view) continue;
      const Packer bytes(view);
      packed_[input].resize(bytes.size());
      bytes.Read(0, packed_[input]);
      operand->data = packed_[input];
    }
  }

  // The operands and the result are created in one call, so that they share one reservation.
  void SendInChunks(Purpose purpose) {
    std::vector<wire::NewMatrix> matrices;
    std::vector<std::string> used_with;
    for (const Input input : kInputs) {
      if (call_.stored_[input] != nullptr) used_with.push_back(call_.stored_[input]->id());
      if (!IsLeft(input)) continue;
      matrices.push_back({.view = *message_.inputs[input]->view, .single_use = true});
    }
    if (!OutputIsInPlace()) {
      matrices.push_back({.view = call_.result_,
                          .single_use = purpose == Purpose::kFetch,
                          .array_shape = call_.options_.array_shape});
    }
    const std::vector<std::string> ids =
        session_.link()->Create(matrices, used_with, retry_.deadline());
    for (const std::string& id : ids) held_.Add(id);
    if (!OutputIsInPlace()) {
      message_.output = {.matrix_id = ids.back(), .name = message_.output.name};
    }

    std::vector<Link::Outgoing> parts;
    for (const Input input : kInputs) {
      if (!IsLeft(input)) continue;
      const Packer bytes(*call_.local_[input]);
      parts.push_back({ids[parts.size()], bytes, {0, bytes.size()}});
      message_.inputs[input]->matrix_id = parts.back().matrix_id;
    }
    Upload(session_, retry_, parts);
  }

  // Tries again with the operands that have been sent. If the output may have been used up, it
  // leaves that to the next Attempt.
  template <class Send>
  std::invoke_result_t<Send, Link&> UntilAdmitted(Send send, bool submits) {
    std::optional<Error> overload;
    while (true) {
      try {
        link_ = session_.link();
        if (!staging_) return send(*link_);
        return staging_->Call(*link_, submits, [&] { return send(*link_); });
      } catch (const Error& error) {
        // Its job was accepted, and then ran out of memory.
        if (overload && error.code() == ErrorCode::kOutputUsedUp) throw Error(*overload);
        // No attempt waits for memory while it holds regions.
        const bool overloaded = error.code() == ErrorCode::kOverloaded;
        const bool may_repeat =
            staging_ ? submits && !overloaded && staging_->intact() : submits || overloaded;
        if (!held_.empty()) ThrowIfReclaimed(error);
        if (!may_repeat) throw;
        overload = error;
        // Only this server can tell whether it has the job whose answer was lost.
        if (submits && link_ && !link_->alive() && retry_.TakeLastWord()) continue;
        retry_.Pause(error);
      }
    }
  }

  void CheckResult(const ViewSpec& view) const {
    if (PackedSpec(view) == call_.result_) return;
    Fail(ErrorCode::kInternal,
         "gemmd's result does not have the shape and type that were asked for");
  }

  const ProductCall& call_;
  Session& session_;
  Retry& retry_;
  wire::ProductMessage message_;
  PerInput<std::vector<std::byte>> packed_;
  Transport transport_ = Transport::kInline;
  std::optional<Staging> staging_;
  std::shared_ptr<Link> link_;
  Temporaries held_;
};

ProductCall::ProductCall(const Operand& a, const Operand& b, const MultiplyOptions& options,
                         const std::optional<MutableView>& out)
    : options_(options), out_(out) {
  const PerInput<const Operand*> operands = {&a, &b, options.c ? &*options.c : nullptr,
                                             options.bias ? &*options.bias : nullptr};
  ProductRequest request{.settings = SettingsOf(options)};
  for (const Input input : kInputs) {
    if (operands[input] == nullptr) continue;
    const auto& source = StoredAccess::Source(*operands[input]);
    if (const auto* view = std::get_if<View>(&source)) {
      request.inputs[input] = {view->spec(), std::ssize(view->bytes())};
      message_.inputs[input] = {.view = PackedSpec(view->spec())};
      local_[input] = view;
    } else {
      const auto& stored = std::get<StoredMatrix>(source);
      stored_[input] = &StoredAccess::Remote(stored);
      request.inputs[input] = {stored.spec(),
                               StoredAccess::CheckedBytes(kInputNames[input], stored)};
      message_.inputs[input] = {.view = stored.spec(), .matrix_id = stored_[input]->id()};
    }
  }
  if (out) request.output = {out->spec(), std::ssize(out->bytes())};
  result_ = PackedSpec(Canonicalize(request).result);
  CheckOptions(options, result_);

  message_.settings = request.settings;
  message_.settings.result_type = result_.type;
  message_.settings.result_layout = result_.layout;
  message_.priority = options.priority;
  message_.reproducible = options.reproducible;
  for (const View* view : local_) {
    if (view != nullptr) local_bytes_ += PackedBytes("the operand", view->spec());
  }
}

template <class Body>
auto ProductCall::Run(Fleet& fleet, Fleet::Preference preference, Body attempt) const {
  return fleet.Run({fleet.OnlyFor(stored_, options_), preference}, options_.timeout,
                   [&](const Fleet::SessionPtr& session, Retry& retry) {
                     return RunWhole(*session, retry, [&] { return attempt(session, retry); });
                   });
}

std::optional<Matrix> ProductCall::Fetch(Fleet& fleet) const {
  RefuseRequestId();
  if (!options_.name.empty() || options_.array_shape) {
    Refuse(options_.name.empty() ? "array_shape" : "name",
           " is set, but only Submit and MultiplyAndKeep store their result");
  }
  return Run(fleet, Fleet::Preference::kLeastBusy, [&](const auto& session, Retry& retry) {
    Attempt attempt(*this, *session, retry, Purpose::kFetch);
    const Link::Answer answer = attempt.Multiply();
    std::optional<Matrix> result = attempt.Collect(answer);
    Succeeded(*session, attempt, answer.timings);
    return result;
  });
}

StoredMatrix ProductCall::Keep(Fleet& fleet) const {
  RefuseRequestId();
  const Deadline deadline = DeadlineAfter(options_.timeout);
  StoredMatrix kept =
      Run(fleet, Fleet::Preference::kSameAsBefore, [&](const auto& session, Retry& retry) {
        Attempt attempt(*this, *session, retry, Purpose::kKeep);
        const Link::Answer answer = attempt.Multiply();
        Succeeded(*session, attempt, answer.timings);
        attempt.held().Spare(answer.matrix_id);
        return StoredAccess::Own(session, answer.matrix_id, result_, options_.array_shape);
      });
  const RemoteMatrix& remote = StoredAccess::Remote(kept);
  fleet.DeleteElsewhere(options_.name, remote.session(), remote.id(), deadline);
  return kept;
}

Job ProductCall::Submit(Fleet& fleet) const {
  const Deadline deadline = DeadlineAfter(options_.timeout);
  std::map<Fleet::SessionPtr, TiedSubmission> sent;
  const Job job = Run(fleet, Fleet::Preference::kLeastBusy, [&](const auto& session, Retry& retry) {
    Attempt attempt(*this, *session, retry, Purpose::kSubmit);
    wire::HeldJob held;
    if (options_.request_id.empty()) {
      TiedSubmission& tied = sent.try_emplace(session, *session).first->second;
      held = {attempt.Submit(tied.submission), tied.release_id};
      tied.unclaimed.Spare(tied.release_id);
    } else {
      const std::string id = attempt.Submit({.request_id = options_.request_id}).id;
      held = retry.Run([&] { return session->link()->HoldJob(id); });
    }
    return StoredAccess::MakeJob(session, held);
  });
  const StoredMatrix result = job.result();
  const RemoteMatrix& remote = StoredAccess::Remote(result);
  fleet.DeleteElsewhere(options_.name, remote.session(), remote.id(), deadline);
  return job;
}

void ProductCall::RefuseRequestId() const {
  if (!options_.request_id.empty()) Refuse("request_id is set, but only Submit makes a job");
}

void ProductCall::Succeeded(Session& session, const Attempt& attempt,
                            const Timings& timings) const {
  if (options_.report == nullptr) return;
  *options_.report = {attempt.link().backend(), attempt.transport(), timings,
                      session.has_private_daemon(), attempt.link().address().Direct().ToString()};
}

}  // namespace gemm
