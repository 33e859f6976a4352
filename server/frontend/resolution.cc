#include "server/frontend/resolution.h"

#include <algorithm>
#include <utility>

#include "common/base/text.h"
#include "common/matrix/labels.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

bool Lends(const wire::JobMessage& job) {
  return std::ranges::any_of(job.outputs, &wire::OutputMessage::lent) ||
         std::ranges::any_of(job.inputs, [](const auto& input) { return input && input->lent; });
}

void CheckOutputMessage(const wire::OutputMessage& output, bool blocking) {
  if (output.name) CheckName(*output.name);
  if (output.matrix_id && output.array_shape) {
    Refuse("a matrix gets its array shape when it is created");
  }
  const bool stored = output.matrix_id || output.name || output.keep || output.array_shape;
  if (output.region && (!blocking || stored)) {
    Refuse("a region is for Multiply, and what is written there is not stored");
  }
  if (output.lent && (output.region || stored)) {
    Refuse("one that is lent is not stored, and lies in no region");
  }
  if (output.only_triangle && !output.lent) Refuse("only_triangle is for one that is lent");
}

class Resolver {
 public:
  Resolver(const IncomingJob& call, Holdings& holdings)
      : call_(call), message_(call.job), holdings_(holdings) {}

  Resolution Run() && {
    JobRequest& job = resolved_.job;
    job.owner = call_.owner;
    job.connection = call_.owner.session.empty() ? call_.connection : "";
    job.input_names = message_.input_names();
    job.inputs.resize(job.input_names.size());
    job.priority = message_.priority;
    job.timeout = message_.timeout;
    job.reproducible = message_.reproducible;
    resolved_.lends = Lends(message_);
    views_.resize(message_.inputs.size());
    for (size_t i = 0; i < views_.size(); ++i) {
      if (message_.inputs[i]) views_[i] = FindInput(i, *message_.inputs[i]);
    }
    for (const wire::OutputMessage& output : message_.outputs) {
      resolved_.results.push_back(
          {output, {}, About("the output", [&] { return FindOutput(output); })});
    }
    if (message_.is_product()) ResolveProduct();
    if (message_.routine) ResolveRoutine();
    if (message_.search) ResolveSearch();
    if (message_.row_copy) ResolveRowCopy();

    for (size_t i = 0; i < resolved_.results.size(); ++i) {
      Resolution::Result& result = resolved_.results[i];
      About("the output", [&] { CheckArrayShape(result.output.array_shape, result.view); });
      if (!result.output.lent) continue;
      result.matrix = std::make_shared<MatrixEntry>(
          result.view, std::nullopt, Lent("the result", result.view, message_.NumberOfOutput(i)));
    }
    return std::move(resolved_);
  }

 private:
  BufferPtr Lent(std::string_view name, const ViewSpec& view, int number) const {
    return std::make_shared<Buffer>(PackedBytes(name, view), call_.loan->PortTo(number));
  }

  SizedView FindInput(size_t index, const wire::OperandMessage& operand) {
    const std::string_view name = resolved_.job.input_names[index];
    BufferPtr& buffer = resolved_.job.inputs[index];
    if (operand.matrix_id) return About(name, [&] { return FindStored(operand, buffer); });
    const ViewSpec& view = operand.view.value();
    if (operand.region) {
      buffer = About(name, [&] { return holdings_.regions.Borrow(call_.owner, *operand.region); });
    } else if (operand.lent) {
      if (view != PackedSpec(view)) Refuse(name, ": a lent matrix is packed");
      CheckView(name, view);
      buffer = Lent(name, view, message_.NumberOfInput(index));
    } else {
      return {view, std::ssize(operand.data)};
    }
    buffer->Settle();
    return {view, buffer->size()};
  }

  SizedView FindStored(const wire::OperandMessage& operand, BufferPtr& buffer) {
    const std::string& reference = operand.matrix_id.value();
    const MatrixPtr matrix = holdings_.Use(call_.owner, reference);
    const ViewSpec view = operand.view.value_or(matrix->view());
    if (view.type != matrix->view().type) {
      Refuse("the view's type is ", view.type, ", but ", Describe(reference), " holds ",
             matrix->view().type);
    }
    resolved_.stored.push_back(matrix);
    buffer = About(Describe(reference), [&] { return matrix->AsInput(); });
    return {view, matrix->size()};
  }

  // Null unless the caller has given it a place in the daemon.
  MatrixPtr FindOutput(const wire::OutputMessage& output) {
    if (output.matrix_id) {
      return resolved_.stored.emplace_back(holdings_.Find(call_.owner.caller, *output.matrix_id));
    }
    if (!output.region) return nullptr;
    const RegionRange& range = output.region->range;
    BufferPtr buffer = holdings_.regions.Borrow(call_.owner, range);
    for (size_t i = 0; i < message_.inputs.size(); ++i) {
      const std::optional<wire::OperandMessage>& operand = message_.inputs[i];
      if (!operand || !operand->region || !operand->region->Overlaps(range)) continue;
      Refuse("its range overlaps that of ", message_.input_names()[i], ", and inputs never change");
    }
    return std::make_shared<MatrixEntry>(output.region->view, std::nullopt, std::move(buffer));
  }

  void Use(size_t input, bool read) {
    BufferPtr& buffer = resolved_.job.inputs[input];
    if (read && !buffer) resolved_.inline_inputs.push_back(input);
    if (!read) buffer.reset();
  }

  void ResolveProduct() {
    Resolution::Result& result = resolved_.results.front();
    ProductRequest request{.settings = message_.settings};
    std::ranges::copy(views_, request.inputs.begin());
    if (result.matrix) request.output = {result.matrix->view(), result.matrix->size()};
    const Product& product = resolved_.job.product = Canonicalize(request);
    result.view = product.result;
    for (const Input input : kInputs) Use(input, product.inputs[input].has_value());
  }

  std::vector<SizedView> AllViews() const {
    std::vector<SizedView> views;
    views.reserve(views_.size());
    for (const std::optional<SizedView>& view : views_) views.push_back(view.value());
    return views;
  }

  // Where a row-major output goes: to the place that the caller gave, or else to `packed`.
  Strided PlaceOutput(size_t index, const Strided& packed) {
    Resolution::Result& result = resolved_.results[index];
    result.view = {.type = packed.type, .rows = packed.shape.rows, .cols = packed.shape.cols};
    if (!result.matrix) return packed;
    result.view = result.matrix->view();
    return CheckOutput(Cat("output ", index), packed, Layout::kRowMajor,
                       {result.view, result.matrix->size()});
  }

  void ResolveSearch() {
    Search search = Canonicalize(message_.search.value(), views_);
    for (const size_t output : {kScores, kIndices}) {
      search.views.at(output) = PlaceOutput(output - kScores, search.view(output));
    }
    for (size_t i = 0; i < views_.size(); ++i) Use(i, views_[i] && search.rows(kQueries) > 0);
    resolved_.job.search = std::make_shared<Search>(search);
  }

  void ResolveRowCopy() {
    RowCopy copy = Canonicalize(message_.row_copy.value(), AllViews());
    copy.output = PlaceOutput(0, copy.output);
    if (message_.row_copy->appends) ResolveAppend(resolved_.results.front());
    for (size_t i = 0; i < views_.size(); ++i) {
      Use(i, std::ranges::count(copy.ranges, i, &RowCopy::Range::input) > 0);
    }
    resolved_.job.row_copy = std::make_shared<RowCopy>(std::move(copy));
  }

  void ResolveAppend(Resolution::Result& result) {
    if (!result.output.name || result.matrix || !message_.inputs.front().value().matrix_id) {
      Refuse("to append, the first input must be stored, and the output a new matrix with a name");
    }
    const MatrixPtr named = holdings_.names.Find(call_.owner.caller, *result.output.name);
    if (named != resolved_.stored.front()) {
      Fail(ErrorCode::kNotFound, "the name ", Quote(*result.output.name),
           " has gone to another matrix than the first input");
    }
    result.shared_by = named->shared_by();
    if (const DataFile* file = named->buffer().file()) result.replaces = file->id();
  }

  void ResolveRoutine() {
    const auto routine = std::make_shared<RoutineJob>(
        RoutineJob{Canonicalize(message_.routine.value(), AllViews())});
    const RoutineProblem& problem = routine->problem;
    const std::vector<int>& wanted = problem.settings.outputs;
    std::vector<Resolution::Result>& results = resolved_.results;
    if (!results.empty() && results.size() != wanted.size()) {
      Refuse("the request has ", results.size(), " outputs, but asks for ", wanted.size());
    }
    results.resize(wanted.size());
    for (size_t i = 0; i < wanted.size(); ++i) {
      const MatrixPtr& given = results[i].matrix;
      const RoutineProblem::Output& output = problem.outputs[wanted[i]];
      results[i].view = given ? given->view() : output.spec();
      routine->targets.push_back(
          {given ? CheckOutput(problem, wanted[i], {given->view(), given->size()}) : output.working,
           results[i].output.only_triangle});
    }
    for (size_t i = 0; i < problem.inputs.size(); ++i) Use(i, problem.inputs[i].read);
    resolved_.job.routine = resolved_.routine = routine;
  }

  const IncomingJob& call_;
  const wire::JobMessage& message_;
  Holdings& holdings_;
  std::vector<std::optional<SizedView>> views_;
  Resolution resolved_;
};

}  // namespace

void CheckCall(const IncomingJob& call, bool blocking) {
  if (const int64_t bytes = InlineBytes(call.job); bytes > wire::kMaxInlineBytes) {
    Fail(ErrorCode::kTooLarge, call.job.is_product() ? "the product" : "the request", " has ",
         bytes, " bytes inline, but at most ", wire::kMaxInlineBytes,
         " may be; send operands with CreateMatrix and WriteMatrix");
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
  for (const wire::OutputMessage& output : call.job.outputs) {
    About("the output", [&] { CheckOutputMessage(output, blocking); });
    if (output.only_triangle && !call.job.routine) {
      Refuse("the output: only_triangle is for a routine");
    }
  }
  if (Lends(call.job) && !call.loan) {
    Refuse("only a multiply on a MultiplyStream can lend a matrix, or a compute there");
  }
}

Resolution Resolve(const IncomingJob& call, Holdings& holdings) {
  return Resolver(call, holdings).Run();
}

}  // namespace gemm
