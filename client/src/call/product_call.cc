#include "client/src/call/product_call.h"

#include <algorithm>
#include <map>

#include "client/src/call/routing.h"
#include "common/matrix/labels.h"
#include "common/os/random.h"
#include "common/os/spin.h"

namespace gemm {
namespace {

// Beyond this much in all, pieces repay their extra round trip.
constexpr int64_t kMostInlineOperands = 1 * kMiB;

// From this size on, a matrix goes faster through the ring than in a message.
constexpr int64_t kLeastLentBytes = 64 * kKiB;

// A product that brings down its daemon is not sent for ever.
constexpr int kMostLosses = 3;

void CheckOptions(const MultiplyOptions& options, const ViewSpec& result) {
  if (!options.name.empty()) CheckName(options.name);
  CheckRequestId(options.request_id);
  CheckArrayShape(options.array_shape, result);
  if (options.timeout && options.timeout->count() < 0) {
    Refuse("the timeout is ", options.timeout->count(), " ns, but must not be negative");
  }
}

std::string NewRetryId() {
  struct Source {
    const std::string prefix = RandomName() + "-";
    std::atomic<int64_t> count = 0;
  };
  auto& source = ProcessWide<Source>();
  return Cat(source.prefix, ++source.count);
}

// A submission to one server, which is released with this object unless a Job takes that over. The
// server may have the job though its answer never came.
struct TiedSubmission {
  explicit TiedSubmission(const Fleet::SessionPtr& session)
      : release(session, {Cat(wire::kReleasePrefix, submission.retry_id)}) {}

  const wire::Submission submission{.retry_id = NewRetryId(), .ends_with_session = true};
  OwnedIds release;
};

const Operand* MatrixOf(const std::optional<Scale>& scale) {
  return scale ? std::get_if<Operand>(&*scale) : nullptr;
}

// From its first element to its last.
std::span<const std::byte> SpanOf(const View& view) {
  const int64_t size = SizeOf(view.spec().type);
  const int64_t end = CheckView("the matrix", view.spec()).End() * size;
  return end == 0 ? view.bytes().first(0)
                  : view.bytes().first(end).subspan(view.spec().offset * size);
}

}  // namespace

// The sendings of one product, and what a server holds for it from one to the next.
class ProductCall::Attempts {
 public:
  // `out` is absent if the result stays with the daemon.
  Attempts(const ProductCall& call, Retry& retry, const std::optional<MutableView>& out)
      : call_(call), retry_(retry), out_(out) {}

  // Returns the id of the result, if that stays.
  std::string Multiply(Link& link) {
    Begin(link,
          !call_.options_.reproducible);  // A view with gaps may be cut up otherwise than its copy.
    // What was lent is lost with its connection. If that happens to a session that lives on, the
    // link may never last for a whole product, so the daemon is made to hold the matrices.
    const bool resumes = lent_in_ == link.session_id() && !link.is_local();
    const Link::Answer answer = resumes ? MultiplyHeld(link) : MultiplyLent(link);
    if (link.backend() == "cuda") AdaptSpinTime(answer.timings);
    if (Report* const report = call_.options_.report) {
      *report = {link.backend(), in_place_.empty() ? transport_ : Transport::kSharedMemory,
                 answer.timings, retry_.session()->has_private_daemon(),
                 link.address().Direct().ToString()};
    }
    return answer.matrix_id;
  }

  JobStatus Submit(Link& link, const wire::Submission& submission) {
    // A job that is submitted again must look the same with allocations as without.
    const bool large = call_.local_bytes_ > kMostInlineOperands;
    Begin(link, large && !call_.options_.reproducible);
    message_.output.keep = false;
    const auto submit = [&] {
      PackTheRest();
      try {
        JobStatus job = link.SubmitJob(message_, submission, retry_.deadline());
        CheckResult(job.result);
        return job;
      } catch (const Error&) {
        if (!link.alive()) retry_.AskAgain();
        throw;
      }
    };
    const bool uploads =
        large && std::ranges::any_of(kInputs, [this](Input input) { return IsLeft(input); });
    return uploads ? WithUpload(link, submit) : submit();
  }

 private:
  bool IsLeft(Input input) const {
    const std::optional<wire::OperandMessage>& operand = message_.inputs[input];
    return operand && !operand->matrix_id && !operand->region && !operand->lent;
  }

  int64_t result_bytes() const { return out_ ? PackedBytes("the result", call_.result_) : 0; }

  void Begin(Link& link, bool uses_allocations) {
    if (upload_ && upload_->session() != retry_.session()) upload_.reset();
    message_ = call_.message_;
    message_.output = {.keep = !out_, .array_shape = call_.options_.array_shape};
    if (!call_.options_.name.empty()) message_.output.name = call_.options_.name;
    in_place_.clear();
    if (!uses_allocations) return;
    const auto locate = [&](const View& view) -> std::optional<wire::ViewInRegion> {
      std::shared_ptr<Allocation> allocation = link.FindAllocation(view.bytes());
      auto place = allocation ? allocation->Locate(view) : std::nullopt;
      if (place) in_place_.push_back(std::move(allocation));
      return place;
    };
    for (const Input input : kInputs) {
      const auto place =
          call_.local_[input] != nullptr ? locate(*call_.local_[input]) : std::nullopt;
      if (place) message_.inputs[input] = {.view = place->view, .region = place->range};
    }
    if (!out_) return;
    // Ranges begin at a multiple of 256 bytes, so they can overlap though their matrices do not.
    const std::optional<wire::ViewInRegion> place = locate(*out_);
    const auto overlaps = [&](const std::optional<wire::OperandMessage>& operand) {
      return operand && operand->region && operand->region->Overlaps(place->range);
    };
    if (place && std::ranges::none_of(message_.inputs, overlaps)) message_.output.region = place;
  }

  // Small products with a stored operand go inline, since the daemon can then join them.
  bool Lends(const Link& link) const {
    const bool any_stored = std::ranges::count(call_.stored_, nullptr) < std::ssize(call_.stored_);
    return (link.is_local() && !any_stored) || call_.local_bytes_ > kMostInlineOperands ||
           result_bytes() > (link.is_local() ? kMostInlineOperands : wire::kMaxInlineBytes);
  }

  Link::Answer MultiplyLent(Link& link) {
    const int64_t least = Lends(link) ? kLeastLentBytes : INT64_MAX;
    std::vector<std::optional<Packer>> sources(kResult + 1);
    int64_t lent_bytes = 0;
    for (const Input input : kInputs) {
      if (!IsLeft(input) || Packer(*call_.local_[input]).size() < least) continue;
      lent_bytes += sources[wire::NumberInPieces(input)].emplace(*call_.local_[input]).size();
      message_.inputs[input].value().lent = true;
    }
    std::optional<Unpacker> sink;
    message_.output.lent = !message_.output.region && result_bytes() >= least;
    if (message_.output.lent) sink.emplace(out_.value());
    PackTheRest();

    Tally tally(retry_.session()->settings().meter, lent_bytes, sink ? sink->size() : 0);
    const auto lending = lent_bytes > 0 || sink
                             ? std::make_shared<Lending>(std::move(sources), sink, tally)
                             : nullptr;
    const std::shared_ptr<Allocation> written = message_.output.region ? in_place_.back() : nullptr;
    std::function<void()> detach;
    if (written) detach = [&] { written->Detach(); };
    Link::Answer answer;
    try {
      answer = link.Multiply(message_, lending, retry_.deadline(), detach);
    } catch (const Error&) {
      if (!link.alive() && lending && !too_large_to_hold_) lent_in_ = link.session_id();
      throw;
    }
    CheckResult(answer.view);
    transport_ = tally.transport();
    if (written && !written->Shares(out_.value().bytes())) {
      Fail(ErrorCode::kUnavailable, "lost the memory that was shared with gemmd");
    }
    if (out_ && !written && !sink) Unpack(answer.data, *out_);
    return answer;
  }

  Link::Answer MultiplyHeld(Link& link) {
    bool computing = false;
    try {
      return WithUpload(link, [&] {
        const std::string id = message_.output.matrix_id.value();
        if (id != computed_id_) {
          computing = true;
          computed_ = link.Multiply(message_, nullptr, retry_.deadline(), nullptr);
          computing = false;
          CheckResult(computed_.view);
          computed_id_ = id;
          if (out_) download_.emplace(*retry_.session(), id, call_.result_, *out_);
        }
        if (download_) download_->Continue(link, retry_);
        transport_ = Transport::kStream;
        return computed_;
      });
    } catch (const Error& error) {
      // The daemon may have used the output up, though its answer never came.
      if (computing && !link.alive()) upload_.reset();
      if (error.code() != ErrorCode::kTooLarge) throw;
      too_large_to_hold_ = true;
      lent_in_.clear();
      return MultiplyLent(link);
    }
  }

  // Calls `send` when the daemon holds the operands that are left, and has room for the result.
  template <class Send>
  std::invoke_result_t<Send> WithUpload(Link& link, Send send) {
    std::vector<Input> left;
    std::ranges::copy_if(kInputs, std::back_inserter(left),
                         [this](Input input) { return IsLeft(input); });
    // Allocations end with their link, so another link may leave other operands.
    if (!upload_ || left != uploaded_) {
      std::vector<wire::NewMatrix> matrices;
      std::vector<View> sources;
      std::vector<std::string> used_with;
      for (const Input input : left) {
        sources.push_back(*call_.local_[input]);
        matrices.push_back({.view = PackedSpec(sources.back().spec()), .single_use = true});
      }
      for (const RemoteMatrix* stored : call_.stored_) {
        if (stored != nullptr) used_with.push_back(stored->id());
      }
      matrices.push_back({.view = call_.result_,
                          .single_use = out_.has_value(),
                          .array_shape = call_.options_.array_shape});
      upload_.emplace(retry_.session(), std::move(matrices), sources, std::move(used_with));
      uploaded_ = left;
    }
    return upload_->Continue(link, retry_, [&](const std::vector<std::string>& ids) {
      for (size_t i = 0; i < left.size(); ++i) message_.inputs[left[i]].value().matrix_id = ids[i];
      message_.output.matrix_id = ids.back();
      message_.output.array_shape.reset();
      return send();
    });
  }

  // What has no other way goes inline.
  void PackTheRest() {
    for (const Input input : kInputs) {
      if (!IsLeft(input)) continue;
      const Packer bytes(*call_.local_[input]);
      std::span<const std::byte>& data = message_.inputs[input].value().data;
      data = bytes.InPlace({0, bytes.size()});
      if (!data.empty()) continue;
      packed_[input].resize(bytes.size());
      bytes.Read(0, packed_[input]);
      data = packed_[input];
    }
  }

  void CheckResult(const ViewSpec& view) const {
    if (PackedSpec(view) == call_.result_) return;
    Fail(ErrorCode::kInternal,
         "gemmd's result does not have the shape and type that were asked for");
  }

  const ProductCall& call_;
  Retry& retry_;
  const std::optional<MutableView> out_;

  // Of the present attempt.
  wire::ProductMessage message_;
  PerInput<std::vector<std::byte>> packed_;
  std::vector<std::shared_ptr<Allocation>> in_place_;
  Transport transport_ = Transport::kInline;

  std::string lent_in_;  // The session whose link was lost while it had lent matrices.
  bool too_large_to_hold_ = false;
  std::optional<Upload> upload_;
  std::vector<Input> uploaded_;
  std::string computed_id_;
  Link::Answer computed_;
  std::optional<Download> download_;
};

ProductCall::ProductCall(const Operand& a, const Operand& b, const MultiplyOptions& options,
                         const std::optional<MutableView>& out)
    : options_(options) {
  const PerInput<const Operand*> operands = {&a,
                                             &b,
                                             options.c ? &*options.c : nullptr,
                                             options.bias ? &*options.bias : nullptr,
                                             MatrixOf(options.scale_a),
                                             MatrixOf(options.scale_b)};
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

bool ProductCall::Reads(const View& out) const {
  const std::span<const std::byte> written = SpanOf(out);
  return std::ranges::any_of(local_, [&](const View* view) {
    if (view == nullptr) return false;
    const std::span<const std::byte> read = SpanOf(*view);
    const std::less before;
    return before(read.data(), written.data() + written.size()) &&
           before(written.data(), read.data() + read.size());
  });
}

Retry ProductCall::NewRetry(Fleet& fleet, Fleet::Preference preference) const {
  Retry retry(fleet, OnlyServerFor(fleet, stored_, kInputNames, options_), preference,
              options_.timeout);
  retry.ForgiveLosses(kMostLosses);
  return retry;
}

void ProductCall::Fetch(Fleet& fleet, const MutableView& out) const {
  RefuseRequestId();
  if (!options_.name.empty() || options_.array_shape) {
    Refuse(options_.name.empty() ? "array_shape" : "name",
           " is set, but only Submit and MultiplyAndKeep store their result");
  }
  Retry retry = NewRetry(fleet, Fleet::Preference::kLeastBusy);
  Attempts attempts(*this, retry, out);
  retry.Run([&](const auto& link) { return attempts.Multiply(*link); });
}

StoredMatrix ProductCall::Keep(Fleet& fleet) const {
  RefuseRequestId();
  Retry retry = NewRetry(fleet, Fleet::Preference::kSameAsBefore);
  Attempts attempts(*this, retry, std::nullopt);
  const std::string id = retry.Run([&](const auto& link) { return attempts.Multiply(*link); });
  StoredMatrix kept = StoredAccess::Own(retry.session(), id, result_, options_.array_shape);
  fleet.DeleteElsewhere(options_.name, *retry.session(), id, retry.deadline());
  return kept;
}

Job ProductCall::Submit(Fleet& fleet) const {
  Retry retry = NewRetry(fleet, Fleet::Preference::kLeastBusy);
  std::map<Fleet::SessionPtr, TiedSubmission> sent;
  Attempts attempts(*this, retry, std::nullopt);
  const wire::HeldJob held = retry.Run([&](const auto& link) -> wire::HeldJob {
    if (!options_.request_id.empty()) {
      return link->HoldJob(attempts.Submit(*link, {.request_id = options_.request_id}).id);
    }
    TiedSubmission& tied = sent.try_emplace(retry.session(), retry.session()).first->second;
    JobStatus job = attempts.Submit(*link, tied.submission);
    return {std::move(job), tied.release.Take().front()};
  });
  const Job job = StoredAccess::MakeJob(retry.session(), held);
  fleet.DeleteElsewhere(options_.name, *retry.session(), held.job.id, retry.deadline());
  return job;
}

void ProductCall::RefuseRequestId() const {
  if (!options_.request_id.empty()) Refuse("request_id is set, but only Submit makes a job");
}

}  // namespace gemm
