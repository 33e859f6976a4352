#include "client/src/call/job_call.h"

#include <algorithm>
#include <list>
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
constexpr int64_t kLeastLentSearchResult = 512 * kKiB;

// A job that brings down its daemon is not sent for ever.
constexpr int kMostLosses = 3;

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
  TiedSubmission(const Fleet::SessionPtr& session, bool durable)
      : submission{.retry_id = NewRetryId(), .ends_with_session = true, .durable = durable},
        release(session, {Cat(wire::kReleasePrefix, submission.retry_id)}) {}

  const wire::Submission submission;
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

// The sendings of one job, and what a server holds for it from one to the next.
class JobCall::Attempts {
 public:
  // `out` is empty if the results stay with the daemon.
  Attempts(const JobCall& call, Retry& retry, std::span<const MutableView> out)
      : call_(call), retry_(retry), out_(out) {}

  Link::Answer Run(Link& link) {
    // A view with gaps may be cut up otherwise than its copy.
    Begin(link, !call_.message_.reproducible);
    // What was lent is lost with its connection. If that happens to a session that lives on, the
    // link may never last for a whole job, so the daemon is made to hold the matrices.
    const bool resumes = lent_in_ == link.session_id() && !link.is_local();
    Link::Answer answer = resumes ? RunHeld(link) : RunLent(link);
    if (link.backend() == "cuda") AdaptSpinTime(answer.timings);
    if (call_.info_ != nullptr) *call_.info_ = answer.info;
    if (Report* const report = call_.report_) {
      *report = {link.backend(), in_place_.empty() ? transport_ : Transport::kSharedMemory,
                 answer.timings, retry_.session()->has_private_daemon(),
                 link.address().Direct().ToString()};
    }
    return answer;
  }

  JobStatus Submit(Link& link, const wire::Submission& submission) {
    // A job that is submitted again must look the same with allocations as without.
    const bool large = call_.local_bytes_ > kMostInlineOperands;
    Begin(link, large && !call_.message_.reproducible);
    message_.outputs.front().keep = false;
    const auto submit = [&] {
      PackTheRest();
      try {
        JobStatus job = link.SubmitJob(message_, submission, retry_.deadline());
        CheckResult(0, job.result);
        return job;
      } catch (const Error&) {
        if (!link.alive()) retry_.AskAgain();
        throw;
      }
    };
    return large && !Left().empty() ? WithUpload(link, submit) : submit();
  }

 private:
  // The inputs that have no way to the daemon yet.
  std::vector<size_t> Left() const {
    std::vector<size_t> left;
    for (size_t input = 0; input < message_.inputs.size(); ++input) {
      const std::optional<wire::OperandMessage>& operand = message_.inputs[input];
      if (operand && !operand->matrix_id && !operand->region && !operand->lent)
        left.push_back(input);
    }
    return left;
  }

  Unpacker SinkOf(size_t output) const {
    return Unpacker(out_[output], call_.results_[output].part);
  }

  void Begin(Link& link, bool uses_allocations) {
    if (upload_ && upload_->session() != retry_.session()) upload_.reset();
    message_ = call_.message_;
    message_.outputs.assign(call_.results_.size(),
                            {.keep = out_.empty(), .array_shape = call_.array_shape_});
    if (!call_.name_.empty()) message_.outputs.front().name = call_.name_;
    in_place_.clear();
    written_.clear();
    if (!uses_allocations) return;
    const auto locate = [&](const View& view) -> std::optional<wire::ViewInRegion> {
      std::shared_ptr<Allocation> allocation = link.FindAllocation(view.bytes());
      auto place = allocation ? allocation->Locate(view) : std::nullopt;
      if (place) in_place_.push_back(std::move(allocation));
      return place;
    };
    for (size_t input = 0; input < message_.inputs.size(); ++input) {
      const auto place =
          call_.local_[input] != nullptr ? locate(*call_.local_[input]) : std::nullopt;
      if (place) message_.inputs[input] = {.view = place->view, .region = place->range};
    }
    for (size_t output = 0; output < out_.size(); ++output) {
      if (!call_.results_[output].part.whole) continue;
      // Ranges begin at a multiple of 256 bytes, so they can overlap though their matrices do not.
      const std::optional<wire::ViewInRegion> place = locate(out_[output]);
      const auto overlaps = [&](const std::optional<wire::OperandMessage>& operand) {
        return operand && operand->region && operand->region->Overlaps(place->range);
      };
      if (!place || std::ranges::any_of(message_.inputs, overlaps)) continue;
      message_.outputs[output].region = place;
      written_.emplace(output, in_place_.back());
    }
  }

  // Small products with a stored operand go inline, since the daemon can then join them.
  bool Lends(const Link& link) const {
    const bool any_stored = std::ranges::count(call_.stored_, nullptr) < std::ssize(call_.stored_);
    int64_t result_bytes = 0;
    for (const MutableView& view : out_) result_bytes += PackedBytes("the result", view.spec());
    return (link.is_local() && !any_stored) || call_.local_bytes_ > kMostInlineOperands ||
           result_bytes > (link.is_local() ? kMostInlineOperands : wire::kMaxInlineBytes);
  }

  Link::Answer RunLent(Link& link) {
    int64_t least = Lends(link) ? kLeastLentBytes : INT64_MAX;
    Lending::Sources sources;
    int64_t to_send = 0;
    for (const size_t input : Left()) {
      if (Packer(*call_.local_[input]).size() < least) continue;
      sources.resize(message_.NumberOfInput(input) + 1);
      to_send += sources.back().emplace(*call_.local_[input]).size();
      message_.inputs[input].value().lent = true;
    }
    Lending::Sinks sinks;
    int64_t to_fetch = 0;
    // A search's results come all at once at its end, when the threads on a piece's way sleep.
    if (message_.search) least = std::max(least, kLeastLentSearchResult);
    for (size_t output = 0; output < out_.size(); ++output) {
      if (written_.contains(output) || SinkOf(output).size() < least) continue;
      sinks.resize(message_.NumberOfOutput(output) + 1);
      to_fetch += sinks.back().emplace(SinkOf(output)).size();
      message_.outputs[output].lent = true;
      message_.outputs[output].only_triangle = !call_.results_[output].part.whole;
    }
    PackTheRest();

    Tally tally(retry_.session()->settings().meter, to_send, to_fetch);
    const auto lending = to_send + to_fetch > 0 ? std::make_shared<Lending>(std::move(sources),
                                                                            std::move(sinks), tally)
                                                : nullptr;
    std::function<void()> detach;
    if (!written_.empty()) {
      detach = [this] {
        for (const auto& [output, allocation] : written_) allocation->Detach();
      };
    }
    Link::Answer answer;
    try {
      answer = link.Run(message_, lending, retry_.deadline(), detach);
    } catch (const Error&) {
      if (!link.alive() && lending && !too_large_to_hold_) lent_in_ = link.session_id();
      throw;
    }
    CheckResults(answer);
    transport_ = tally.transport();
    for (const auto& [output, allocation] : written_) {
      if (allocation->Shares(out_[output].bytes())) continue;
      Fail(ErrorCode::kUnavailable, "lost the memory that was shared with gemmd");
    }
    for (size_t output = 0; output < out_.size(); ++output) {
      if (written_.contains(output) || message_.outputs[output].lent) continue;
      Unpack(answer.outputs[output].data, SinkOf(output));
    }
    return answer;
  }

  Link::Answer RunHeld(Link& link) {
    bool computing = false;
    try {
      return WithUpload(link, [&] {
        const std::string id = message_.outputs.front().matrix_id.value();
        if (id != computed_id_) {
          computing = true;
          computed_ = link.Run(message_, nullptr, retry_.deadline(), nullptr);
          computing = false;
          CheckResults(computed_);
          computed_id_ = id;
          downloads_.clear();
          for (size_t i = 0; i < out_.size(); ++i) {
            downloads_.emplace_back(*retry_.session(), message_.outputs[i].matrix_id.value(),
                                    call_.results_[i].spec, SinkOf(i));
          }
        }
        for (; !downloads_.empty(); downloads_.pop_front())
          downloads_.front().Continue(link, retry_);
        transport_ = Transport::kStream;
        return computed_;
      });
    } catch (const Error& error) {
      // The daemon may have used the output up, though its answer never came.
      if (computing && !link.alive()) upload_.reset();
      if (error.code() != ErrorCode::kTooLarge) throw;
      too_large_to_hold_ = true;
      lent_in_.clear();
      Begin(link, false);
      return RunLent(link);
    }
  }

  // Calls `send` when the daemon holds the operands that are left, and has room for the results.
  template <class Send>
  std::invoke_result_t<Send> WithUpload(Link& link, Send send) {
    const std::vector<size_t> left = Left();
    // Allocations end with their link, so another link may leave other operands.
    if (!upload_ || left != uploaded_) {
      std::vector<wire::NewMatrix> matrices;
      std::vector<View> sources;
      std::vector<std::string> used_with;
      for (const size_t input : left) {
        sources.push_back(*call_.local_[input]);
        matrices.push_back({.view = PackedSpec(sources.back().spec()), .single_use = true});
      }
      for (const RemoteMatrix* stored : call_.stored_) {
        if (stored != nullptr) used_with.push_back(stored->id());
      }
      for (const Result& result : call_.results_) {
        matrices.push_back({.view = result.spec,
                            .single_use = !out_.empty(),
                            .array_shape = call_.array_shape_,
                            .durable = call_.durable_ || !call_.name_.empty()});
      }
      upload_.emplace(retry_.session(), std::move(matrices), sources, std::move(used_with));
      uploaded_ = left;
    }
    return upload_->Continue(link, retry_, [&](const std::vector<std::string>& ids) {
      auto id = ids.begin();
      for (const size_t input : left) message_.inputs[input].value().matrix_id = *id++;
      for (wire::OutputMessage& output : message_.outputs) {
        output.matrix_id = *id++;
        output.array_shape.reset();
      }
      return send();
    });
  }

  // What has no other way goes inline.
  void PackTheRest() {
    for (const size_t input : Left()) {
      const Packer bytes(*call_.local_[input]);
      std::span<const std::byte>& data = message_.inputs[input].value().data;
      data = bytes.InPlace({0, bytes.size()});
      if (!data.empty()) continue;
      packed_[input].resize(bytes.size());
      bytes.Read(0, packed_[input]);
      data = packed_[input];
    }
  }

  void CheckResults(const Link::Answer& answer) const {
    if (answer.outputs.size() != call_.results_.size()) {
      Fail(ErrorCode::kInternal, "gemmd gave ", answer.outputs.size(), " results, not ",
           call_.results_.size());
    }
    for (size_t i = 0; i < answer.outputs.size(); ++i) CheckResult(i, answer.outputs[i].view);
  }

  void CheckResult(size_t index, const ViewSpec& view) const {
    if (PackedSpec(view) == call_.results_[index].spec) return;
    Fail(ErrorCode::kInternal,
         "gemmd's result does not have the shape and type that were asked for");
  }

  const JobCall& call_;
  Retry& retry_;
  const std::span<const MutableView> out_;

  // Of the present attempt.
  wire::JobMessage message_{.inputs = {}, .outputs = {}};
  std::map<size_t, std::vector<std::byte>> packed_;
  std::vector<std::shared_ptr<Allocation>> in_place_;
  std::map<size_t, std::shared_ptr<Allocation>> written_;  // By the outputs that lie in them.
  Transport transport_ = Transport::kInline;

  std::string lent_in_;  // The session whose link was lost while it had lent matrices.
  bool too_large_to_hold_ = false;
  std::optional<Upload> upload_;
  std::vector<size_t> uploaded_;
  std::string computed_id_;
  Link::Answer computed_;
  std::list<Download> downloads_;
};

JobCall::JobCall(const Operand& a, const Operand& b, const MultiplyOptions& options,
                 std::span<const MutableView> out)
    : timeout_(options.timeout),
      report_(options.report),
      name_(options.name),
      array_shape_(options.array_shape),
      request_id_(options.request_id),
      durable_(options.durable || !options.request_id.empty()) {
  const PerInput<const Operand*> operands = {&a,
                                             &b,
                                             options.c ? &*options.c : nullptr,
                                             options.bias ? &*options.bias : nullptr,
                                             MatrixOf(options.scale_a),
                                             MatrixOf(options.scale_b)};
  ProductRequest request{.settings = SettingsOf(options)};
  for (const Input input : kInputs) request.inputs[input] = AddInput(operands[input]);
  if (!out.empty()) request.output = {out.front().spec(), std::ssize(out.front().bytes())};
  const ViewSpec result = PackedSpec(Canonicalize(request).result);
  if (!name_.empty()) CheckName(name_);
  CheckRequestId(request_id_);
  CheckArrayShape(array_shape_, result);
  CheckTimeout();

  results_.push_back({result});
  message_.settings = request.settings;
  message_.settings.result_type = result.type;
  message_.settings.result_layout = result.layout;
  message_.priority = options.priority;
  message_.reproducible = options.reproducible;
}

JobCall::JobCall(Routine routine, std::span<const Operand> inputs, const RoutineOptions& options,
                 std::span<const MutableView> out)
    : timeout_(options.timeout), report_(options.report), info_(options.info) {
  CheckInputCount(routine, inputs.size());
  CheckTimeout();
  message_.routine = {routine,
                      options.outputs,
                      options.triangle,
                      options.side,
                      options.transpose_a,
                      options.transpose_b,
                      options.unit_diagonal,
                      options.alpha,
                      options.beta,
                      options.full,
                      options.columns,
                      options.rcond,
                      options.info != nullptr};
  message_.priority = options.priority;
  std::vector<SizedView> views;
  for (const Operand& input : inputs) views.push_back(AddInput(&input).value());
  const RoutineProblem problem = Canonicalize(*message_.routine, views);
  const std::vector<int>& wanted = problem.settings.outputs;
  if (!out.empty() && out.size() != wanted.size()) {
    Refuse(Name(routine), ": there are ", out.size(), " views for ", wanted.size(), " outputs");
  }
  for (size_t i = 0; i < wanted.size(); ++i) {
    const RoutineProblem::Output& output = problem.outputs[wanted[i]];
    results_.push_back({output.spec(), out.empty() ? Part() : output.part});
    if (out.empty()) continue;
    CheckOutput(problem, wanted[i], {out[i].spec(), std::ssize(out[i].bytes())});
  }
}

JobCall::JobCall(const Operand& queries, const Operand& corpus, int64_t k,
                 const NearestOptions& options)
    : timeout_(options.timeout), report_(options.report) {
  CheckTimeout();
  message_.search = {k, options.metric, {NumberIn(options.scale_a), NumberIn(options.scale_b)}};
  message_.priority = options.priority;
  const std::array views = {AddInput(&queries), AddInput(&corpus),
                            AddInput(MatrixOf(options.scale_a)),
                            AddInput(MatrixOf(options.scale_b))};
  const Search search = Canonicalize(*message_.search, views);
  for (const size_t output : {kScores, kIndices}) {
    results_.push_back(
        {{.type = search.view(output).type, .rows = search.rows(output), .cols = k}});
  }
}

JobCall::JobCall(std::span<const Operand> inputs, RowCopySettings settings,
                 const RowsOptions& options)
    : name_(options.name), array_shape_(options.array_shape) {
  CheckRowCopyInputCount(inputs.size());
  message_.row_copy = std::move(settings);
  std::vector<SizedView> views;
  for (const Operand& input : inputs) views.push_back(AddInput(&input).value());
  const Strided output = Canonicalize(*message_.row_copy, views).output;
  results_.push_back({{.type = output.type, .rows = output.shape.rows, .cols = output.shape.cols}});
  if (!name_.empty()) CheckName(name_);
  CheckArrayShape(array_shape_, results_.front().spec);
}

std::optional<SizedView> JobCall::AddInput(const Operand* operand) {
  const std::string_view name = message_.input_names()[message_.inputs.size()];
  std::optional<wire::OperandMessage>& message = message_.inputs.emplace_back();
  local_.push_back(nullptr);
  stored_.push_back(nullptr);
  if (operand == nullptr) return std::nullopt;
  const auto& source = StoredAccess::Source(*operand);
  if (const auto* view = std::get_if<View>(&source)) {
    CheckView(name, view->spec());
    message = {.view = PackedSpec(view->spec())};
    local_.back() = view;
    local_bytes_ += PackedBytes(name, view->spec());
    return SizedView{view->spec(), std::ssize(view->bytes())};
  }
  const auto& stored = std::get<StoredMatrix>(source);
  stored_.back() = &StoredAccess::Remote(stored);
  message = {.view = stored.spec(), .matrix_id = stored_.back()->id()};
  return SizedView{stored.spec(), StoredAccess::CheckedBytes(name, stored)};
}

void JobCall::CheckTimeout() const {
  if (timeout_ && timeout_->count() < 0) {
    Refuse("the timeout is ", timeout_->count(), " ns, but must not be negative");
  }
}

bool JobCall::Reads(const View& out) const {
  const std::span<const std::byte> written = SpanOf(out);
  return std::ranges::any_of(local_, [&](const View* view) {
    if (view == nullptr) return false;
    const std::span<const std::byte> read = SpanOf(*view);
    const std::less before;
    return before(read.data(), written.data() + written.size()) &&
           before(written.data(), read.data() + read.size());
  });
}

Retry JobCall::NewRetry(Fleet& fleet, Fleet::Preference preference) const {
  Retry retry(fleet, OnlyServerFor(fleet, stored_, message_.input_names(), name_, request_id_),
              preference, timeout_);
  retry.ForgiveLosses(kMostLosses);
  return retry;
}

std::vector<Matrix> JobCall::Fetch(Fleet& fleet) const {
  std::vector<Matrix> matrices;
  std::vector<MutableView> views;
  views.reserve(results_.size());
  for (const Result& result : results_) views.push_back(matrices.emplace_back(result.spec).view());
  Receive(fleet, views);
  return matrices;
}

void JobCall::FetchInto(Fleet& fleet, std::span<const MutableView> out) const {
  std::map<size_t, Matrix> staged;
  std::vector<MutableView> views(out.begin(), out.end());
  for (size_t i = 0; i < views.size(); ++i) {
    if (Reads(out[i])) views[i] = staged.try_emplace(i, results_[i].spec).first->second.view();
  }
  Receive(fleet, views);
  for (auto& [i, matrix] : staged) CopyView(out[i], matrix.view(), results_[i].part);
}

void JobCall::Receive(Fleet& fleet, std::span<const MutableView> out) const {
  RefuseJobOptions();
  if (!name_.empty() || array_shape_) {
    Refuse(name_.empty() ? "array_shape" : "name",
           " is set, but only Submit and MultiplyAndKeep store their result");
  }
  Retry retry = NewRetry(fleet, Fleet::Preference::kLeastBusy);
  Attempts attempts(*this, retry, out);
  retry.Run([&](const auto& link) { return attempts.Run(*link); });
}

std::vector<StoredMatrix> JobCall::Keep(Fleet& fleet) const {
  RefuseJobOptions();
  Retry retry = NewRetry(fleet, Fleet::Preference::kSameAsBefore);
  Attempts attempts(*this, retry, {});
  bool unanswered = false;
  const Link::Answer answer = retry.Run([&](const auto& link) {
    try {
      return attempts.Run(*link);
    } catch (const Error& error) {
      if (unanswered && appends() && error.code() == ErrorCode::kNotFound) {
        Fail(ErrorCode::kSystem,
             "the connection broke, and the rows may have been appended: ", error.what());
      }
      unanswered = unanswered || !link->alive();
      throw;
    }
  });
  std::vector<StoredMatrix> kept;
  kept.reserve(results_.size());
  for (size_t i = 0; i < results_.size(); ++i) {
    kept.push_back(StoredAccess::Own(retry.session(), answer.outputs[i].matrix_id, results_[i].spec,
                                     array_shape_));
  }
  fleet.DeleteElsewhere(name_, *retry.session(), answer.outputs.front().matrix_id,
                        retry.deadline());
  return kept;
}

Job JobCall::Submit(Fleet& fleet) const {
  Retry retry = NewRetry(fleet, Fleet::Preference::kLeastBusy);
  std::map<Fleet::SessionPtr, TiedSubmission> sent;
  Attempts attempts(*this, retry, {});
  const wire::HeldJob held = retry.Run([&](const auto& link) -> wire::HeldJob {
    if (!request_id_.empty()) {
      return link->HoldJob(attempts.Submit(*link, {.request_id = request_id_}).id);
    }
    TiedSubmission& tied =
        sent.try_emplace(retry.session(), retry.session(), durable_).first->second;
    JobStatus job = attempts.Submit(*link, tied.submission);
    if (durable_) return link->HoldJob(job.id);
    return {std::move(job), tied.release.Take().front()};
  });
  const Job job = StoredAccess::MakeJob(retry.session(), held);
  fleet.DeleteElsewhere(name_, *retry.session(), held.job.id, retry.deadline());
  return job;
}

void JobCall::RefuseJobOptions() const {
  if (!request_id_.empty()) Refuse("request_id is set, but only Submit makes a job");
  if (durable_) Refuse("durable is set, but only Submit makes a job");
}

}  // namespace gemm
