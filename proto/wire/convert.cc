#include "proto/wire/convert.h"

#include <array>
#include <complex>
#include <utility>
#include <vector>

#include "common/base/text.h"

namespace gemm::wire {
namespace {

template <class Ours, class Theirs, size_t kCount>
struct EnumMap {
  std::array<std::pair<Ours, Theirs>, kCount> pairs;

  Theirs ToProto(Ours value) const {
    for (const auto& [ours, theirs] : pairs) {
      if (ours == value) return theirs;
    }
    Refuse("the enum value ", static_cast<int>(value), " does not exist");
  }
  Ours FromProto(Theirs value, std::string_view owner, std::string_view field) const {
    for (const auto& [ours, theirs] : pairs) {
      if (theirs == value) return ours;
    }
    if (value == Theirs{}) Refuse(owner, ": ", field, " is unspecified, but is required");
    Refuse(owner, ": ", field, " is ", static_cast<int>(value), ", which is not a known value");
  }
  std::optional<Ours> OptionalFromProto(Theirs value, std::string_view field) const {
    if (value == Theirs{}) return std::nullopt;
    return FromProto(value, "the request", field);
  }
};

constexpr EnumMap<ElementType, v1::ElementType, 11> kTypes{{{
    {ElementType::kF64, v1::ELEMENT_TYPE_F64},
    {ElementType::kF32, v1::ELEMENT_TYPE_F32},
    {ElementType::kF16, v1::ELEMENT_TYPE_F16},
    {ElementType::kBF16, v1::ELEMENT_TYPE_BF16},
    {ElementType::kF8E4M3, v1::ELEMENT_TYPE_F8E4M3},
    {ElementType::kF8E5M2, v1::ELEMENT_TYPE_F8E5M2},
    {ElementType::kC128, v1::ELEMENT_TYPE_C128},
    {ElementType::kC64, v1::ELEMENT_TYPE_C64},
    {ElementType::kI8, v1::ELEMENT_TYPE_I8},
    {ElementType::kI32, v1::ELEMENT_TYPE_I32},
    {ElementType::kI64, v1::ELEMENT_TYPE_I64},
}}};
constexpr EnumMap<Layout, v1::Layout, 2> kLayouts{{{
    {Layout::kRowMajor, v1::LAYOUT_ROW_MAJOR},
    {Layout::kColMajor, v1::LAYOUT_COLUMN_MAJOR},
}}};
constexpr EnumMap<Activation, v1::Activation, 5> kActivations{{{
    {Activation::kNone, v1::ACTIVATION_UNSPECIFIED},
    {Activation::kRelu, v1::ACTIVATION_RELU},
    {Activation::kGelu, v1::ACTIVATION_GELU},
    {Activation::kSilu, v1::ACTIVATION_SILU},
    {Activation::kGeluErf, v1::ACTIVATION_GELU_ERF},
}}};

constexpr EnumMap<Transpose, v1::Transpose, 3> kTransposes{{{
    {Transpose::kNone, v1::TRANSPOSE_UNSPECIFIED},
    {Transpose::kTranspose, v1::TRANSPOSE_PLAIN},
    {Transpose::kConjugateTranspose, v1::TRANSPOSE_CONJUGATE},
}}};
constexpr EnumMap<Metric, v1::Metric, 3> kMetrics{{{
    {Metric::kDot, v1::METRIC_DOT},
    {Metric::kCosine, v1::METRIC_COSINE},
    {Metric::kL2, v1::METRIC_L2},
}}};
// The two lists have one order.
static_assert(v1::Routine_MAX == kRoutines);

constexpr EnumMap<Priority, v1::Priority, 3> kPriorities{{{
    {Priority::kLow, v1::PRIORITY_LOW},
    {Priority::kNormal, v1::PRIORITY_NORMAL},
    {Priority::kHigh, v1::PRIORITY_HIGH},
}}};
constexpr EnumMap<JobState, v1::JobState, 5> kJobStates{{{
    {JobState::kQueued, v1::JOB_STATE_QUEUED},
    {JobState::kRunning, v1::JOB_STATE_RUNNING},
    {JobState::kSucceeded, v1::JOB_STATE_SUCCEEDED},
    {JobState::kFailed, v1::JOB_STATE_FAILED},
    {JobState::kCancelled, v1::JOB_STATE_CANCELLED},
}}};

template <class Message>
void SetArrayShape(Message& message, const ArrayShape& shape) {
  if (shape) message.mutable_array_shape()->mutable_extents()->Assign(shape->begin(), shape->end());
}

template <class Message>
ArrayShape ArrayShapeOf(const Message& message) {
  if (!message.has_array_shape()) return std::nullopt;
  const auto& extents = message.array_shape().extents();
  return std::vector<int64_t>(extents.begin(), extents.end());
}

v1::Output OutputToProto(const OutputMessage& output) {
  v1::Output message;
  message.set_keep(output.keep);
  message.set_lent(output.lent);
  message.set_only_triangle(output.only_triangle);
  if (output.name) message.set_name(*output.name);
  if (output.matrix_id) message.set_matrix_id(*output.matrix_id);
  SetArrayShape(message, output.array_shape);
  if (output.region) {
    *message.mutable_region() = ToProto(output.region->range);
    *message.mutable_view() = ToProto(output.region->view);
  }
  return message;
}

OutputMessage OutputFromProto(const v1::Output& message) {
  OutputMessage output{.keep = message.keep(), .array_shape = ArrayShapeOf(message)};
  output.lent = message.lent();
  output.only_triangle = message.only_triangle();
  if (message.has_name()) output.name = message.name();
  if (message.has_matrix_id()) output.matrix_id = message.matrix_id();
  if (message.has_region() != message.has_view()) {
    Refuse("the output: a region needs a view, and nothing else takes one");
  }
  if (message.has_region()) {
    output.region = {FromProto(message.region()), FromProto(message.view(), "the output")};
  }
  return output;
}

v1::Scalar ScalarToProto(const Scalar& scalar) {
  v1::Scalar message;
  if (scalar.is_integer()) {
    message.set_integer(scalar.integer());
  } else if (scalar.imag() == 0) {
    message.set_real(scalar.real());
  } else {
    message.mutable_complex()->set_real(scalar.real());
    message.mutable_complex()->set_imaginary(scalar.imag());
  }
  return message;
}

Scalar ScalarFromProto(const v1::Scalar& message, std::string_view name) {
  switch (message.value_case()) {
    case v1::Scalar::kInteger: return message.integer();
    case v1::Scalar::kReal: return message.real();
    case v1::Scalar::kComplex:
      return std::complex(message.complex().real(), message.complex().imaginary());
    default: Refuse(name, " is present, but has no integer, real or complex value");
  }
}

v1::Operand OperandToProto(const OperandMessage& operand) {
  v1::Operand message;
  if (operand.view) *message.mutable_view() = ToProto(*operand.view);
  if (operand.matrix_id) {
    message.set_matrix_id(*operand.matrix_id);
  } else if (operand.region) {
    *message.mutable_region() = ToProto(*operand.region);
  } else if (operand.lent) {
    message.set_lent(true);
  } else {
    message.set_data(AsString(operand.data));
  }
  return message;
}

OperandMessage OperandFromProto(const v1::Operand& message, std::string_view name) {
  OperandMessage operand{.lent = message.lent(), .data = AsBytes(message.data())};
  if (message.has_view()) operand.view = FromProto(message.view(), name);
  if (message.source_case() == v1::Operand::kMatrixId) {
    operand.matrix_id = message.matrix_id();
  } else if (!operand.view) {
    const char* source = message.lent() ? ": a lent matrix" : ": inline data";
    Refuse(name, message.has_region() ? ": a region" : source,
           " needs a view, with its type, rows, columns and layout");
  } else if (message.has_region()) {
    operand.region = FromProto(message.region());
  }
  return operand;
}

v1::Scale ScaleToProto(const std::optional<Scalar>& number,
                       const std::optional<OperandMessage>& matrix) {
  v1::Scale message;
  if (number) *message.mutable_number() = ScalarToProto(*number);
  if (matrix) *message.mutable_matrix() = OperandToProto(*matrix);
  return message;
}

void ReadScale(const v1::Scale& message, std::string_view name, std::optional<Scalar>& number,
               std::optional<OperandMessage>& matrix) {
  switch (message.value_case()) {
    case v1::Scale::kNumber: number = ScalarFromProto(message.number(), name); break;
    case v1::Scale::kMatrix: matrix = OperandFromProto(message.matrix(), name); break;
    default: Refuse(name, " is present, but has neither a number nor a matrix");
  }
}

template <class Message>
void SetUrgency(Message& message, const JobMessage& job) {
  message.set_priority(kPriorities.ToProto(job.priority));
  if (job.timeout) message.set_timeout_ns(job.timeout->count());
}

template <class Message>
void ReadUrgency(const Message& message, JobMessage& job) {
  job.priority =
      kPriorities.OptionalFromProto(message.priority(), "priority").value_or(Priority::kNormal);
  if (message.has_timeout_ns()) job.timeout = DurationFromProto(message.timeout_ns(), "timeout_ns");
}

v1::GetServerInfoResponse::Memory MemoryToProto(const MemoryInfo& memory) {
  v1::GetServerInfoResponse::Memory message;
  message.set_limit_bytes(memory.limit_bytes);
  message.set_used_bytes(memory.used_bytes);
  message.set_pooled_bytes(memory.pooled_bytes);
  return message;
}

MemoryInfo MemoryFromProto(const v1::GetServerInfoResponse::Memory& memory) {
  return {memory.limit_bytes(), memory.used_bytes(), memory.pooled_bytes()};
}

}  // namespace

// NOLINTNEXTLINE(misc-no-recursion): the schema is not recursive, so its depth is the limit.
void RefuseUnknownFields(const google::protobuf::Message& message) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  if (const auto& unknown = reflection.GetUnknownFields(message); !unknown.empty()) {
    Refuse(message.GetDescriptor()->full_name(), " has field number ", unknown.field(0).number(),
           ", which this version of gemmd does not know");
  }
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const auto* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) {
      RefuseUnknownFields(reflection.GetMessage(message, field));
      continue;
    }
    for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
      RefuseUnknownFields(reflection.GetRepeatedMessage(message, field, i));
    }
  }
}

v1::View ToProto(const ViewSpec& view) {
  v1::View message;
  message.set_type(kTypes.ToProto(view.type));
  message.set_rows(view.rows);
  message.set_columns(view.cols);
  message.set_layout(kLayouts.ToProto(view.layout));
  message.set_leading_dimension(view.leading_dimension);
  message.set_batch(view.batch);
  message.set_batch_stride(view.batch_stride);
  message.set_offset(view.offset);
  return message;
}

ViewSpec FromProto(const v1::View& view, std::string_view name) {
  const ElementType type = kTypes.FromProto(view.type(), name, "type");
  const Layout layout = kLayouts.FromProto(view.layout(), name, "layout");
  if (!view.has_rows() || !view.has_columns()) {
    Refuse(name, ": ", view.has_rows() ? "columns" : "rows", " is absent, but is required");
  }
  return {.type = type,
          .rows = view.rows(),
          .cols = view.columns(),
          .layout = layout,
          .leading_dimension = view.leading_dimension(),
          .batch = view.has_batch() ? view.batch() : 1,
          .batch_stride = view.batch_stride(),
          .offset = view.offset()};
}

v1::RegionRange ToProto(const RegionRange& range) {
  v1::RegionRange message;
  message.set_region_id(range.id);
  message.set_byte_offset(range.bytes.offset);
  message.set_byte_count(range.bytes.count);
  return message;
}

RegionRange FromProto(const v1::RegionRange& range) {
  return {range.region_id(), {range.byte_offset(), range.byte_count()}};
}

v1::Piece ToProto(const Piece& piece) {
  v1::Piece message;
  message.set_number(piece.number);
  message.set_to_client(piece.to_client);
  message.set_matrix(piece.matrix);
  message.set_byte_offset(piece.runs.offset);
  message.set_run_bytes(piece.runs.run_bytes);
  for (const auto& [count, pitch] : piece.runs.repeats) {
    if (count == 1) continue;
    v1::Piece::Repeat& added = *message.add_repeats();
    added.set_count(count);
    added.set_byte_pitch(pitch);
  }
  if (piece.ring_offset) message.set_ring_offset(*piece.ring_offset);
  return message;
}

Piece FromProto(const v1::Piece& message) {
  Piece piece{message.number(),
              message.to_client(),
              message.matrix(),
              {.offset = message.byte_offset(), .run_bytes = message.run_bytes()}};
  if (message.repeats_size() > std::ssize(piece.runs.repeats)) Refuse("it has too many repeats");
  for (int i = 0; i < message.repeats_size(); ++i) {
    piece.runs.repeats.at(i) = {message.repeats(i).count(), message.repeats(i).byte_pitch()};
  }
  if (message.has_ring_offset()) piece.ring_offset = message.ring_offset();
  return piece;
}

v1::MultiplyStreamRequest DoneWith(const Piece& piece, bool dropped) {
  v1::MultiplyStreamRequest request;
  request.mutable_piece_done()->set_number(piece.number);
  request.mutable_piece_done()->set_dropped(dropped);
  return request;
}

v1::Product ToProto(const JobMessage& product) {
  v1::Product message;
  if (const auto& a = product.inputs[kA]) *message.mutable_a() = OperandToProto(*a);
  if (const auto& b = product.inputs[kB]) *message.mutable_b() = OperandToProto(*b);
  if (const auto& c = product.inputs[kC]) *message.mutable_c() = OperandToProto(*c);
  if (const auto& bias = product.inputs[kBias]) *message.mutable_bias() = OperandToProto(*bias);
  const auto& scale_a = product.inputs[kScaleA];
  const auto& scale_b = product.inputs[kScaleB];
  const ProductSettings& settings = product.settings;
  *message.mutable_alpha() = ScalarToProto(settings.alpha);
  if (settings.beta) *message.mutable_beta() = ScalarToProto(*settings.beta);
  if (settings.scale_a || scale_a)
    *message.mutable_scale_a() = ScaleToProto(settings.scale_a, scale_a);
  if (settings.scale_b || scale_b)
    *message.mutable_scale_b() = ScaleToProto(settings.scale_b, scale_b);
  message.set_transpose_a(settings.transpose_a);
  message.set_transpose_b(settings.transpose_b);
  message.set_conjugate_a(settings.conjugate_a);
  message.set_conjugate_b(settings.conjugate_b);
  message.set_activation(kActivations.ToProto(settings.activation));
  if (settings.compute_type) message.set_compute_type(kTypes.ToProto(*settings.compute_type));
  if (settings.result_type) message.set_result_type(kTypes.ToProto(*settings.result_type));
  if (settings.result_layout) message.set_result_layout(kLayouts.ToProto(*settings.result_layout));
  message.set_tf32(settings.tf32);
  *message.mutable_output() = OutputToProto(product.outputs.front());
  SetUrgency(message, product);
  message.set_reproducible(product.reproducible);
  return message;
}

JobMessage FromProto(const v1::Product& product) {
  JobMessage message{.outputs = {OutputFromProto(product.output())},
                     .reproducible = product.reproducible()};
  ReadUrgency(product, message);
  auto& inputs = message.inputs;
  if (product.has_a()) inputs[kA] = OperandFromProto(product.a(), kInputNames[kA]);
  if (product.has_b()) inputs[kB] = OperandFromProto(product.b(), kInputNames[kB]);
  if (product.has_c()) inputs[kC] = OperandFromProto(product.c(), kInputNames[kC]);
  if (product.has_bias()) inputs[kBias] = OperandFromProto(product.bias(), kInputNames[kBias]);
  message.settings = {
      .transpose_a = product.transpose_a(),
      .transpose_b = product.transpose_b(),
      .conjugate_a = product.conjugate_a(),
      .conjugate_b = product.conjugate_b(),
      .activation = kActivations.FromProto(product.activation(), "the product", "activation"),
      .compute_type = kTypes.OptionalFromProto(product.compute_type(), "compute_type"),
      .result_type = kTypes.OptionalFromProto(product.result_type(), "result_type"),
      .result_layout = kLayouts.OptionalFromProto(product.result_layout(), "result_layout"),
      .tf32 = product.tf32()};
  if (product.has_alpha()) message.settings.alpha = ScalarFromProto(product.alpha(), "alpha");
  if (product.has_beta()) message.settings.beta = ScalarFromProto(product.beta(), "beta");
  if (product.has_scale_a()) {
    ReadScale(product.scale_a(), kInputNames[kScaleA], message.settings.scale_a, inputs[kScaleA]);
  }
  if (product.has_scale_b()) {
    ReadScale(product.scale_b(), kInputNames[kScaleB], message.settings.scale_b, inputs[kScaleB]);
  }
  return message;
}

v1::ComputeRequest RoutineToProto(const JobMessage& job) {
  const RoutineSettings& settings = job.routine.value();
  v1::ComputeRequest message;
  message.set_routine(static_cast<v1::Routine>(static_cast<int>(settings.routine) + 1));
  for (const auto& input : job.inputs) *message.add_inputs() = OperandToProto(input.value());
  message.mutable_wanted()->Assign(settings.outputs.begin(), settings.outputs.end());
  for (const OutputMessage& output : job.outputs) *message.add_outputs() = OutputToProto(output);
  SetUrgency(message, job);
  message.set_upper(settings.triangle == Triangle::kUpper);
  message.set_right(settings.side == Side::kRight);
  message.set_transpose_a(kTransposes.ToProto(settings.transpose_a));
  message.set_transpose_b(kTransposes.ToProto(settings.transpose_b));
  message.set_unit_diagonal(settings.unit_diagonal);
  *message.mutable_alpha() = ScalarToProto(settings.alpha);
  if (settings.beta) *message.mutable_beta() = ScalarToProto(*settings.beta);
  message.set_full(settings.full);
  if (settings.columns) message.set_columns(*settings.columns);
  if (settings.rcond) message.set_rcond(*settings.rcond);
  message.set_return_info(settings.returns_info);
  return message;
}

JobMessage FromProto(const v1::ComputeRequest& request) {
  constexpr int kMostMatrices = 8;  // No routine has as many.
  if (request.routine() < 1 || request.routine() > kRoutines) {
    Refuse("routine is ", static_cast<int>(request.routine()), ", which is not a known value");
  }
  if (std::max({request.inputs_size(), request.wanted_size(), request.outputs_size()}) >
      kMostMatrices) {
    Refuse("the request has more inputs or outputs than any routine");
  }
  RoutineSettings settings{
      .routine = static_cast<Routine>(request.routine() - 1),
      .outputs = {request.wanted().begin(), request.wanted().end()},
      .triangle = request.upper() ? Triangle::kUpper : Triangle::kLower,
      .side = request.right() ? Side::kRight : Side::kLeft,
      .transpose_a = kTransposes.FromProto(request.transpose_a(), "the routine", "transpose_a"),
      .transpose_b = kTransposes.FromProto(request.transpose_b(), "the routine", "transpose_b"),
      .unit_diagonal = request.unit_diagonal(),
      .full = request.full(),
      .returns_info = request.return_info()};
  if (request.has_alpha()) settings.alpha = ScalarFromProto(request.alpha(), "alpha");
  if (request.has_beta()) settings.beta = ScalarFromProto(request.beta(), "beta");
  if (request.has_columns()) settings.columns = request.columns();
  if (request.has_rcond()) settings.rcond = request.rcond();
  CheckInputCount(settings.routine, request.inputs_size());
  JobMessage job{.inputs = {}, .routine = std::move(settings), .outputs = {}};
  for (const v1::Operand& input : request.inputs()) {
    job.inputs.emplace_back(OperandFromProto(input, job.input_names()[job.inputs.size()]));
  }
  for (const v1::Output& output : request.outputs()) job.outputs.push_back(OutputFromProto(output));
  ReadUrgency(request, job);
  return job;
}

v1::NearestRequest SearchToProto(const JobMessage& job) {
  const auto& [k, metric, scales] = job.search.value();
  v1::NearestRequest message;
  *message.mutable_queries() = OperandToProto(job.inputs[kQueries].value());
  *message.mutable_corpus() = OperandToProto(job.inputs[kCorpus].value());
  message.set_k(k);
  message.set_metric(kMetrics.ToProto(metric));
  for (const size_t side : {kQueries, kCorpus}) {
    const std::optional<OperandMessage>& matrix = job.inputs[kQueryScale + side];
    if (!scales.at(side) && !matrix) continue;
    *(side == kQueries ? message.mutable_scale_a() : message.mutable_scale_b()) =
        ScaleToProto(scales.at(side), matrix);
  }
  for (const OutputMessage& output : job.outputs) *message.add_outputs() = OutputToProto(output);
  SetUrgency(message, job);
  return message;
}

JobMessage FromProto(const v1::NearestRequest& request) {
  if (request.outputs_size() != 0 && request.outputs_size() != 2) {
    Refuse("the request has ", request.outputs_size(), " outputs, but must have two or none");
  }
  SearchSettings settings{
      request.k(), kMetrics.OptionalFromProto(request.metric(), "metric").value_or(Metric::kDot)};
  const auto& names = kSearchInputNames;
  JobMessage job{.inputs = decltype(job.inputs)(names.size()), .outputs = {{}, {}}};
  auto& inputs = job.inputs;
  if (request.has_queries())
    inputs[kQueries] = OperandFromProto(request.queries(), names[kQueries]);
  if (request.has_corpus()) inputs[kCorpus] = OperandFromProto(request.corpus(), names[kCorpus]);
  if (request.has_scale_a()) {
    ReadScale(request.scale_a(), names[kQueryScale], settings.scales[0], inputs[kQueryScale]);
  }
  if (request.has_scale_b()) {
    ReadScale(request.scale_b(), names[kCorpusScale], settings.scales[1], inputs[kCorpusScale]);
  }
  job.search = settings;
  std::ranges::transform(request.outputs(), job.outputs.begin(), OutputFromProto);
  ReadUrgency(request, job);
  return job;
}

v1::CopyRowsRequest RowCopyToProto(const JobMessage& job) {
  const auto& [indices, appends] = job.row_copy.value();
  v1::CopyRowsRequest message;
  for (const auto& input : job.inputs) *message.add_inputs() = OperandToProto(input.value());
  if (indices) message.mutable_indices()->mutable_rows()->Assign(indices->begin(), indices->end());
  *message.mutable_output() = OutputToProto(job.outputs.front());
  message.set_appends(appends);
  SetUrgency(message, job);
  return message;
}

JobMessage FromProto(const v1::CopyRowsRequest& request) {
  CheckRowCopyInputCount(request.inputs_size());
  RowCopySettings settings{.appends = request.appends()};
  const auto& rows = request.indices().rows();
  if (request.has_indices()) settings.indices.emplace(rows.begin(), rows.end());
  JobMessage job{.inputs = {},
                 .row_copy = std::move(settings),
                 .outputs = {OutputFromProto(request.output())}};
  for (const v1::Operand& input : request.inputs()) {
    job.inputs.emplace_back(OperandFromProto(input, job.input_names()[job.inputs.size()]));
  }
  ReadUrgency(request, job);
  return job;
}

v1::Timings ToProto(const Timings& timings) {
  v1::Timings message;
  message.set_queued_ns(timings.queued.count());
  message.set_uploading_ns(timings.uploading.count());
  message.set_computing_ns(timings.computing.count());
  message.set_downloading_ns(timings.downloading.count());
  return message;
}

Timings FromProto(const v1::Timings& timings) {
  using std::chrono::nanoseconds;
  return {nanoseconds(timings.queued_ns()), nanoseconds(timings.uploading_ns()),
          nanoseconds(timings.computing_ns()), nanoseconds(timings.downloading_ns())};
}

v1::CreateMatrixRequest::Matrix ToProto(const NewMatrix& matrix) {
  v1::CreateMatrixRequest::Matrix message;
  *message.mutable_view() = ToProto(matrix.view);
  message.set_single_use(matrix.single_use);
  message.set_shared(matrix.shared);
  message.set_durable(matrix.durable);
  message.set_name(matrix.name);
  SetArrayShape(message, matrix.array_shape);
  return message;
}

NewMatrix FromProto(const v1::CreateMatrixRequest::Matrix& matrix, std::string_view name) {
  return {FromProto(matrix.view(), name), matrix.single_use(), matrix.name(),
          ArrayShapeOf(matrix),           matrix.shared(),     matrix.durable()};
}

v1::Job ToProto(const JobStatus& job) {
  v1::Job message;
  message.set_id(job.id);
  message.set_state(kJobStates.ToProto(job.state));
  message.set_priority(kPriorities.ToProto(job.priority));
  *message.mutable_view() = ToProto(job.result);
  SetArrayShape(message, job.array_shape);
  message.set_name(job.name);
  if (job.error) *message.mutable_failure() = ToProto(*job.error);
  *message.mutable_timings() = ToProto(job.timings);
  message.set_has_result(job.has_result);
  message.set_submitted_unix_ns(std::chrono::nanoseconds(job.submitted.time_since_epoch()).count());
  return message;
}

JobStatus FromProto(const v1::Job& job) {
  return {.id = job.id(),
          .state = kJobStates.FromProto(job.state(), "the job", "state"),
          .priority = kPriorities.FromProto(job.priority(), "the job", "priority"),
          .result = FromProto(job.view(), "the result"),
          .array_shape = ArrayShapeOf(job),
          .name = job.name(),
          .error = job.has_failure() ? std::optional(FromProto(job.failure())) : std::nullopt,
          .timings = FromProto(job.timings()),
          .submitted = std::chrono::system_clock::time_point(
              std::chrono::nanoseconds(job.submitted_unix_ns())),
          .has_result = job.has_result()};
}

v1::MatrixInfo ToProto(const MatrixInfo& matrix) {
  v1::MatrixInfo message;
  message.set_name(matrix.name);
  *message.mutable_view() = ToProto(matrix.spec);
  SetArrayShape(message, matrix.array_shape);
  message.set_bytes(matrix.bytes);
  message.set_ready(matrix.ready);
  message.set_on_host(matrix.on_host);
  message.set_on_disk(matrix.on_disk);
  message.set_matrix_id(matrix.handle);
  message.set_shared(matrix.shared);
  message.mutable_devices()->Assign(matrix.devices.begin(), matrix.devices.end());
  return message;
}

MatrixInfo FromProto(const v1::MatrixInfo& matrix) {
  return {.name = matrix.name(),
          .spec = FromProto(matrix.view(), "the matrix"),
          .array_shape = ArrayShapeOf(matrix),
          .bytes = matrix.bytes(),
          .ready = matrix.ready(),
          .on_host = matrix.on_host(),
          .devices = {matrix.devices().begin(), matrix.devices().end()},
          .shared = matrix.shared(),
          .on_disk = matrix.on_disk(),
          .handle = matrix.matrix_id()};
}

v1::CallerUsage ToProto(const CallerUsage& usage) {
  v1::CallerUsage message;
  message.set_caller(usage.caller);
  message.set_memory_bytes(usage.memory_bytes);
  message.set_disk_bytes(usage.disk_bytes);
  message.set_jobs(usage.jobs);
  message.set_device_ns(usage.device_time.count());
  return message;
}

CallerUsage FromProto(const v1::CallerUsage& usage) {
  return {usage.caller(), usage.memory_bytes(), usage.disk_bytes(), usage.jobs(),
          std::chrono::nanoseconds(usage.device_ns())};
}

v1::GetMatrixResponse ToProto(const FoundMatrix& found) {
  v1::GetMatrixResponse message;
  *message.mutable_matrix() = ToProto(found.info);
  message.set_matrix_id(found.matrix_id);
  message.set_version(found.version);
  for (const ByteRange& range : found.missing) {
    auto& added = *message.add_missing();
    added.set_byte_offset(range.offset);
    added.set_byte_count(range.count);
  }
  return message;
}

FoundMatrix FromProto(const v1::GetMatrixResponse& found) {
  FoundMatrix result{FromProto(found.matrix()), found.matrix_id(), {}, found.version()};
  for (const auto& range : found.missing()) {
    result.missing.push_back({range.byte_offset(), range.byte_count()});
  }
  return result;
}

std::chrono::nanoseconds DurationFromProto(int64_t nanoseconds, std::string_view field) {
  if (nanoseconds < 0) Refuse(field, " is ", nanoseconds, ", but must not be negative");
  return std::chrono::nanoseconds(nanoseconds);
}

v1::GetServerInfoResponse ToProto(const ServerInfo& info) {
  v1::GetServerInfoResponse message;
  message.set_version(info.version);
  message.set_boot_id(info.boot_id);
  message.set_backend(info.backend);
  message.set_backend_note(info.backend_note);
  for (const DeviceInfo& device : info.devices) {
    auto& added = *message.add_devices();
    added.set_name(device.name);
    added.set_streams(device.streams);
    *added.mutable_memory() = MemoryToProto(device.memory);
  }
  *message.mutable_host_memory() = MemoryToProto(info.host_memory);
  message.set_caller(info.caller);
  message.set_stopping(info.stopping);
  message.set_jobs(info.jobs);
  message.set_max_jobs(info.max_jobs);
  message.set_max_inline_bytes(info.max_inline_bytes);
  auto& shared = *message.mutable_shared_memory();
  shared.set_limit_bytes(info.shared_memory.limit_bytes);
  shared.set_used_bytes(info.shared_memory.used_bytes);
  shared.set_refusals(info.shared_memory.refusals);
  if (info.disk.enabled) {
    message.mutable_disk()->set_limit_bytes(info.disk.limit_bytes);
    message.mutable_disk()->set_used_bytes(info.disk.used_bytes);
    message.mutable_disk()->set_failure(info.disk.failure);
  }
  return message;
}

ServerInfo FromProto(const v1::GetServerInfoResponse& info) {
  ServerInfo result{.version = info.version(),
                    .boot_id = info.boot_id(),
                    .backend = info.backend(),
                    .backend_note = info.backend_note(),
                    .devices = {},
                    .host_memory = MemoryFromProto(info.host_memory()),
                    .jobs = info.jobs(),
                    .max_jobs = info.max_jobs(),
                    .max_inline_bytes = info.max_inline_bytes(),
                    .caller = info.caller()};
  result.stopping = info.stopping();
  result.disk = {info.has_disk(), info.disk().limit_bytes(), info.disk().used_bytes(),
                 info.disk().failure()};
  const auto& shared = info.shared_memory();
  result.shared_memory = {shared.limit_bytes(), shared.used_bytes(), shared.refusals()};
  for (const auto& device : info.devices()) {
    result.devices.push_back({device.name(), device.streams(), MemoryFromProto(device.memory())});
  }
  return result;
}

}  // namespace gemm::wire
