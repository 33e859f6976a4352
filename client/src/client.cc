#include "gemm/client.h"

#include <array>
#include <utility>

#include "client/src/product_call.h"
#include "client/src/session.h"
#include "client/src/shared_memory.h"
#include "client/src/stored_access.h"
#include "client/src/transfer.h"
#include "common/labels.h"
#include "common/packing.h"
#include "common/text.h"
#include "common/view_check.h"

namespace gemm {
namespace {

std::string IdOfName(std::string_view name) {
  CheckName(name);
  return Cat("@", name);
}

void CheckPage(const PageRequest& page) {
  if (page.size < 0) Refuse("the page size is ", page.size, ", but must not be negative");
}

}  // namespace

Client::Client(const ClientOptions& options) : session_(Session::Make(options)) {}

Matrix Client::Multiply(const Operand& a, const Operand& b, const MultiplyOptions& options) const {
  return ProductCall(a, b, options, std::nullopt).Fetch(*session_).value();
}

void Client::MultiplyInto(const MutableView& out, const Operand& a, const Operand& b,
                          const MultiplyOptions& options) const {
  const std::optional<Matrix> result = ProductCall(a, b, options, out).Fetch(*session_);
  if (result) CopyView(out, result->view());
}

StoredMatrix Client::MultiplyAndKeep(const Operand& a, const Operand& b,
                                     const MultiplyOptions& options) const {
  return ProductCall(a, b, options, std::nullopt).Keep(session_);
}

Job Client::Submit(const Operand& a, const Operand& b, const MultiplyOptions& options) const {
  return ProductCall(a, b, options, std::nullopt).Submit(session_);
}

Matrix Client::Allocate(const ViewSpec& spec) const {
  CheckView("the matrix", PackedSpec(spec));
  const int64_t bytes = PackedBytes("the matrix", spec);
  const std::shared_ptr<SharedMemory> memory =
      session_->Call([this](Link& link) { return session_->shared_memory(link); });
  if (!memory || bytes == 0) return Matrix(spec);
  if (const std::optional<SharedMemory::Use> use = memory->Take(bytes)) {
    return use->Hold(spec, SharedMemory::Holder::kAllocation);
  }
  memory->GiveUp();
  return Matrix(spec);
}

Job Client::FindJob(std::string_view id) const {
  const JobStatus job = session_->Call([&](Link& link) { return link.GetJob(std::string(id)); });
  return StoredAccess::MakeJob(session_, job, true);
}

Page<JobStatus> Client::ListJobs(const PageRequest& page) const {
  CheckPage(page);
  return session_->Call([&](Link& link) { return link.ListJobs(page); });
}

StoredMatrix Client::Put(const View& view, const PutOptions& options) const {
  CheckView("the matrix", view.spec(), std::ssize(view.bytes()));
  if (!options.name.empty()) CheckName(options.name);
  const wire::NewMatrix matrix{
      .view = PackedSpec(view.spec()), .name = options.name, .array_shape = options.array_shape};
  CheckArrayShape(matrix.array_shape, matrix.view);
  const Packer bytes(view);
  Retry retry = session_->NewRetry();
  return RunWhole(*session_, retry, [&] {
    const std::string id = session_->link()->Create({&matrix, 1}, {}, std::nullopt).front();
    StoredMatrix stored = StoredAccess::Own(session_, id, matrix.view, matrix.array_shape);
    Upload(*session_, retry, std::array{Link::Outgoing{id, bytes, {0, bytes.size()}}});
    return stored;
  });
}

StoredMatrix Client::Find(std::string_view name) const {
  const std::string id = IdOfName(name);
  const wire::FoundMatrix found = session_->Call([&](Link& link) { return link.HoldMatrix(id); });
  return StoredAccess::Own(session_, found.matrix_id, found.info.spec, found.info.array_shape);
}

Matrix Client::Get(const StoredMatrix& matrix) const {
  RemoteMatrix& remote = StoredAccess::Remote(matrix);
  CheckView("the matrix", matrix.spec(), StoredAccess::CheckedBytes("the matrix", matrix));
  Retry retry = session_->NewRetry();
  Matrix result = Fetch(*session_, retry, remote.id(), matrix.spec());
  remote.MarkServed();
  return result;
}

bool Client::Delete(std::string_view name) const {
  const std::array ids = {IdOfName(name)};
  return session_->Call([&](Link& link) { return link.Delete(ids) > 0; });
}

Page<MatrixInfo> Client::ListMatrices(const PageRequest& page) const {
  CheckPage(page);
  return session_->Call([&](Link& link) { return link.ListMatrices(page); });
}

ServerInfo Client::Info() const {
  return session_->Call([](Link& link) { return link.Info(); });
}

bool Client::IsServing() const { return session_->link()->IsServing(); }

const ArrayShape& StoredMatrix::array_shape() const {
  return StoredAccess::Remote(*this).array_shape();
}

}  // namespace gemm
