#include "server/rpc/frontend.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>
#include <utility>

#include "common/text.h"
#include "common/view_check.h"

namespace gemm {
namespace {

template <class T, class Produce>
void Answer(const Reply<T>& reply, Produce produce) {
  std::optional<T> value;
  try {
    value = produce();
  } catch (const std::exception&) {
    reply.fail(CurrentError());
    return;
  }
  reply.succeed(std::move(*value));
}

void Log(const ViewSpec& result, const JobOutcome& outcome) {
  const bool our_fault = outcome.error && (outcome.error->code() == ErrorCode::kDeviceFailure ||
                                           outcome.error->code() == ErrorCode::kInternal);
  spdlog::log(our_fault ? spdlog::level::err : spdlog::level::debug, "product of {}x{}x{} {}: {}",
              result.batch, result.rows, result.cols, Name(result.type),
              outcome.error ? outcome.error->what() : "done");
}

Budget::Share AdmitInlineData(Budget& arriving, int64_t bytes) {
  if (bytes > wire::kMaxInlineBytes) {
    Fail(ErrorCode::kTooLarge, "the product has ", bytes, " bytes inline, but at most ",
         wire::kMaxInlineBytes, " may be; send operands with CreateMatrix and WriteMatrix");
  }
  std::optional<Budget::Share> share = arriving.TryTake(bytes);
  if (!share) {
    Fail(ErrorCode::kOverloaded,
         "inline data arrives faster than the daemon takes it in: ", FormatSize(arriving.used()),
         " are waiting");
  }
  return std::move(*share);
}

}  // namespace

struct Frontend::PendingProduct {
  Reply<MultiplyResult> reply;
  Budget::Share place;
  JobRequest job;
  std::shared_ptr<MatrixEntry> output_matrix;
  std::vector<BufferSpec> new_buffers;  // For the inline inputs that are read, then the result.
  int64_t stored_bytes = 0;             // What its stored matrices take of the host budget.

  // Until it has been copied.
  PerInput<std::span<const std::byte>> inline_data;
  std::shared_ptr<const void> storage;
  Budget::Share arriving;

  // What remains of the job after it has been submitted.
  Owner owner;
  ViewSpec view;
  BufferPtr output;
};

void Frontend::Multiply(const Owner& owner, const wire::ProductMessage& message,
                        std::shared_ptr<const void> storage, std::stop_token cancel,
                        Reply<MultiplyResult> reply) {
  catalog_.CheckOwner(owner);
  auto pending = std::make_shared<PendingProduct>();
  pending->reply = std::move(reply);
  pending->owner = pending->job.owner = owner;
  pending->job.cancel = std::move(cancel);
  pending->storage = std::move(storage);
  Resolve(message, *pending);
  pending->place = scheduler_.Admit();
  WorkersFor(pending->new_buffers).Post([this, pending] {
    try {
      Submit(pending);
    } catch (const std::exception&) {
      const Reply<MultiplyResult> failed = std::move(pending->reply);
      *pending = {};
      failed.fail(CurrentError());
    }
  });
}

// Looks up the stored matrices, and checks the product.
void Frontend::Resolve(const wire::ProductMessage& message, PendingProduct& pending) {
  const std::string& caller = pending.owner.caller;
  ProductRequest request{.settings = message.settings};
  PerInput<BufferPtr> stored;
  std::set<std::shared_ptr<MatrixEntry>> matrices;
  int64_t inline_bytes = 0;
  for (const Input input : kInputs) {
    const std::optional<wire::OperandMessage>& operand = message.inputs[input];
    if (!operand) continue;
    if (!operand->matrix_id) {
      request.inputs[input] = {operand->view.value(), std::ssize(operand->data)};
      inline_bytes += std::ssize(operand->data);
      continue;
    }
    About(kInputNames[input], [&] {
      const auto matrix = catalog_.Find(caller, *operand->matrix_id);
      const ViewSpec view = operand->view.value_or(matrix->view());
      if (view.type != matrix->view().type) {
        Refuse("the view's type is ", view.type, ", but matrix ", matrix->id(), " holds ",
               matrix->view().type);
      }
      matrices.insert(matrix);
      stored[input] = matrix->AsInput();
      request.inputs[input] = {view, matrix->size()};
    });
  }
  pending.arriving = AdmitInlineData(arriving_, inline_bytes);
  if (message.output_matrix_id) {
    pending.output_matrix =
        About("the output", [&] { return catalog_.Find(caller, *message.output_matrix_id); });
    matrices.insert(pending.output_matrix);
    request.output = {pending.output_matrix->view(), pending.output_matrix->size()};
  }
  for (const auto& matrix : matrices) pending.stored_bytes += Pool::BlockSize(matrix->size());

  pending.job.product = Canonicalize(request);
  pending.view = pending.job.product.result;
  for (const Input input : kInputs) {
    if (!pending.job.product.inputs[input]) continue;
    pending.job.inputs[input] = stored[input];
    pending.inline_data[input] = message.inputs[input]->data;
    if (!stored[input]) pending.new_buffers.push_back({std::ssize(pending.inline_data[input])});
  }
  if (!pending.output_matrix) {
    const int64_t bytes = PackedBytes("the result", pending.view);
    pending.new_buffers.push_back({.bytes = bytes, .reusable = bytes > wire::kMaxInlineBytes});
  }
}

// Takes the memory for the inline operands and the result together, and queues the job.
void Frontend::Submit(const std::shared_ptr<PendingProduct>& pending) {
  JobRequest& job = pending->job;
  std::vector<BufferPtr> buffers =
      store_.CreateBuffers(pending->new_buffers, pending->stored_bytes);
  auto next = buffers.begin();
  for (const Input input : kInputs) {
    if (pending->inline_data[input].empty()) continue;
    job.inputs[input] = std::move(*next++);
    std::ranges::copy(pending->inline_data[input], job.inputs[input]->data());
    job.inputs[input]->Settle();
  }
  pending->storage.reset();
  pending->arriving = {};
  // Claimed last: from here on others may wait for this job, so it must be submitted.
  job.output = pending->output_matrix ? pending->output_matrix->ClaimAsOutput() : std::move(*next);
  pending->output = job.output;

  scheduler_.Submit(std::move(pending->place), std::move(job), [this, pending](JobOutcome outcome) {
    workers_.Post([this, pending, outcome = std::move(outcome)] {
      Answer(pending->reply, [&] { return Collect(*pending, outcome); });
    });
  });
}

MultiplyResult Frontend::Collect(PendingProduct& pending, const JobOutcome& outcome) {
  BufferPtr output = std::move(pending.output);
  std::shared_ptr<MatrixEntry> matrix = std::move(pending.output_matrix);
  Log(pending.view, outcome);
  if (outcome.error) throw Error(*outcome.error);
  if (!matrix && output->size() <= wire::kMaxInlineBytes) {
    return {pending.view, std::move(output), "", outcome.timings};
  }
  if (!matrix) {
    matrix = catalog_.Add(pending.owner, pending.view, std::move(output),
                          Catalog::Lifetime::kWhileInUse);
  }
  return {pending.view, nullptr, matrix->id(), outcome.timings};
}

void Frontend::CreateMatrices(const Owner& owner, std::vector<wire::NewMatrix> matrices,
                              std::stop_token cancel, Reply<std::vector<std::string>> reply) {
  catalog_.CheckOwner(owner);
  std::vector<BufferSpec> specs;
  for (const wire::NewMatrix& matrix : matrices) {
    const std::string name = Cat("matrix ", specs.size() + 1);
    CheckView(name, matrix.view);
    if (matrix.view != PackedSpec(matrix.view)) {
      Refuse(name,
             ": a stored matrix is packed, so its leading dimension, batch stride and offset "
             "must be 0; an operand's view can pick a part of it");
    }
    specs.push_back({PackedBytes(name, matrix.view), !matrix.single_use});
  }
  WorkersFor(specs).Post([this, owner, specs, matrices = std::move(matrices),
                          cancel = std::move(cancel), reply = std::move(reply)] {
    Answer(reply, [&] {
      if (cancel.stop_requested()) Fail(ErrorCode::kCancelled, "the call was cancelled");
      std::vector<std::string> ids;
      for (BufferPtr& buffer : store_.CreateBuffers(specs)) {
        const ViewSpec& view = matrices[ids.size()].view;
        ids.push_back(
            catalog_.Add(owner, view, std::move(buffer), Catalog::Lifetime::kSession)->id());
      }
      return ids;
    });
  });
}

TaskQueue& Frontend::WorkersFor(std::span<const BufferSpec> specs) {
  const auto large = [](const BufferSpec& spec) { return spec.bytes > wire::kMaxInlineBytes; };
  return specs.size() > kInputs.size() + 1 || std::ranges::any_of(specs, large) ? allocators_
                                                                                : workers_;
}

ServerInfo Frontend::Info() const {
  ServerInfo info{.version = GEMM_VERSION,
                  .boot_id = catalog_.boot_id(),
                  .backend = backend_.name,
                  .backend_note = backend_.note,
                  .devices = {},
                  .host_memory = store_.host_info(),
                  .jobs = scheduler_.places().used(),
                  .max_jobs = scheduler_.places().limit(),
                  .max_inline_bytes = wire::kMaxInlineBytes};
  for (const auto& device : backend_.devices) {
    info.devices.push_back(
        {device->name(), device->lane_count(), store_.device(info.devices.size()).info()});
  }
  return info;
}

}  // namespace gemm
