#include "client/src/product_call.h"

#include <algorithm>
#include <vector>

#include "client/src/stored_access.h"
#include "common/text.h"
#include "common/view_check.h"

namespace gemm {
namespace {

// Beyond this, chunks repay their three extra round trips.
constexpr int64_t kInlineThreshold = 1 * kMiB;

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

}  // namespace

ProductCall::ProductCall(const Operand& a, const Operand& b, const MultiplyOptions& options,
                         const std::optional<MutableView>& out)
    : report_(options.report) {
  const PerInput<const Operand*> operands = {&a, &b, options.c ? &*options.c : nullptr,
                                             options.bias ? &*options.bias : nullptr};
  ProductRequest request{.settings = SettingsOf(options)};
  PerInput<const View*> views{};
  for (const Input input : kInputs) {
    if (operands[input] == nullptr) continue;
    const auto& source = StoredAccess::Source(*operands[input]);
    if (const auto* view = std::get_if<View>(&source)) {
      request.inputs[input] = {view->spec(), std::ssize(view->bytes())};
      message_.inputs[input] = {.view = PackedSpec(view->spec())};
      views[input] = view;
    } else {
      const auto& stored = std::get<StoredMatrix>(source);
      request.inputs[input] = {stored.spec(), StoredAccess::Bytes(stored)};
      message_.inputs[input] = {.view = stored.spec(), .matrix_id = StoredAccess::Id(stored)};
    }
  }
  if (out) request.output = {out->spec(), std::ssize(out->bytes())};
  result_ = PackedSpec(Canonicalize(request).result);

  message_.settings = request.settings;
  message_.settings.result_type = result_.type;
  message_.settings.result_layout = result_.layout;
  for (const Input input : kInputs) {
    if (views[input] != nullptr) local_[input].emplace(*views[input]);  // It has been checked now.
  }
}

Matrix ProductCall::Run(const std::shared_ptr<Session>& session) {
  Matrix result(result_);
  int64_t local_bytes = 0;
  for (const std::optional<Packer>& packer : local_) local_bytes += packer ? packer->size() : 0;
  const Session::Answer answer =
      local_bytes <= kInlineThreshold ? SendInline(*session) : SendInChunks(session);
  Receive(session, answer, result);
  if (report_ != nullptr) {
    *report_ = {session->backend(),
                answer.matrix_id.empty() ? Transport::kInline : Transport::kStream, answer.timings,
                session->has_companion()};
  }
  return result;
}

Session::Answer ProductCall::SendInline(Session& session) {
  PerInput<std::vector<std::byte>> packed;
  wire::ProductMessage message = message_;
  for (const Input input : kInputs) {
    if (!local_[input]) continue;
    packed[input].resize(local_[input]->size());
    local_[input]->Read(0, packed[input]);
    message.inputs[input]->data = packed[input];
  }
  return session.Multiply(message);
}

// The operands and the result are created in one call, so that they share one reservation.
Session::Answer ProductCall::SendInChunks(const std::shared_ptr<Session>& session) {
  std::vector<wire::NewMatrix> matrices;
  for (const Input input : kInputs) {
    if (local_[input])
      matrices.push_back({.view = *message_.inputs[input]->view, .single_use = true});
  }
  matrices.push_back({.view = result_, .single_use = true});
  const std::vector<std::string>& ids =
      temporaries_.emplace(session, session->Create(matrices)).ids();

  wire::ProductMessage message = message_;
  message.output_matrix_id = ids.back();
  std::vector<Session::Outgoing> outgoing;
  for (const Input input : kInputs) {
    if (!local_[input]) continue;
    outgoing.push_back({ids[outgoing.size()], *local_[input]});
    message.inputs[input]->matrix_id = outgoing.back().matrix_id;
  }
  session->Write(outgoing);
  return session->Multiply(message);
}

void ProductCall::Receive(const std::shared_ptr<Session>& session, const Session::Answer& answer,
                          Matrix& result) {
  const std::span<std::byte> bytes = result.view().bytes();
  const bool stored = !answer.matrix_id.empty();
  if (stored && !temporaries_) temporaries_.emplace(session, std::vector{answer.matrix_id});
  if (answer.view != result_ || (!stored && answer.data.size() != bytes.size())) {
    Fail(ErrorCode::kInternal,
         "gemmd's result does not have the shape and type that were asked for");
  }
  if (stored) {
    session->Read(answer.matrix_id, 0, bytes);
  } else {
    std::ranges::copy(wire::AsBytes(answer.data), bytes.begin());
  }
}

}  // namespace gemm
