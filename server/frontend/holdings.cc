#include "server/frontend/holdings.h"

#include <algorithm>

#include "common/base/text.h"

namespace gemm {

MatrixPtr Holdings::Find(const std::string& caller, const std::string& reference) {
  if (reference.starts_with('@')) return names.Find(caller, reference.substr(1));
  const bool is_job = Ids::Is(Ids::kJob, reference);
  if (ids.IsForeign(is_job ? Ids::kJob : Ids::kMatrix, reference) &&
      !catalog.Has(caller, reference)) {
    if (const auto job = saved_jobs.Get(caller, reference)) return saved_jobs.Result(*job);
    const std::string_view origin = is_job ? std::string_view(reference) : Ids::FileIn(reference);
    if (MatrixPtr named = names.FindByOrigin(caller, origin)) return named;
  }
  return is_job ? jobs.Result(caller, reference) : catalog.Find(caller, reference);
}

MatrixPtr Holdings::Use(const Owner& user, const std::string& reference) {
  MatrixPtr matrix = Find(user.caller, reference);
  if (!user.session.empty() && ids.IsForeign(Ids::kMatrix, reference)) {
    catalog.Adopt(user, reference, matrix);
  }
  return matrix;
}

bool Holdings::Delete(const std::string& caller, const std::string& reference, Receipts& receipts) {
  if (reference.starts_with('@')) {
    const size_t slash = reference.rfind('/');
    if (slash == std::string::npos) return names.Delete(caller, reference.substr(1), receipts);
    const std::string owner = reference.substr(1, slash - 1);
    return (owner == caller || store.IsAdmin(caller)) &&
           names.Delete(owner, reference.substr(slash + 1), receipts);
  }
  if (!Ids::Is(Ids::kJob, reference))
    return catalog.Delete(caller, reference, store.IsAdmin(caller));
  const std::string owner = ManagedBy(caller, reference);
  return saved_jobs.DeleteResult(owner, reference, receipts) ||
         jobs.DeleteResult(owner, reference, receipts);
}

std::string Holdings::ManagedBy(const std::string& caller, const std::string& job_id) {
  if (!store.IsAdmin(caller)) return caller;
  const std::optional<std::string> owner = jobs.OwnerOf(job_id);
  return owner ? *owner : saved_jobs.OwnerOf(job_id).value_or(caller);
}

std::vector<BufferPtr> Holdings::Reserve(const Owner& owner, std::span<const BufferSpec> specs,
                                         std::vector<MatrixPtr> used, int64_t region_bytes) {
  std::ranges::sort(used);
  used.erase(std::ranges::unique(used).begin(), used.end());
  HeldBytes held{region_bytes, region_bytes};
  for (const MatrixPtr& matrix : used) {
    if (matrix->buffer().file() != nullptr) continue;
    const int64_t bytes = Pool::BlockSize(matrix->size());
    held.all += bytes;
    if (matrix->shared_by().empty() || matrix->shared_by() == owner.caller) held.own += bytes;
  }
  try {
    return store.Reserve(owner, specs, held);
  } catch (const Error& error) {
    const int64_t results = jobs.ResultBytes(owner.caller);
    if (error.code() != ErrorCode::kOverloaded || results == 0) throw;
    Fail(error.code(), error.what(), "; the results of finished jobs hold ", FormatSize(results),
         " until they are deleted or its --result-ttl has passed");
  }
}

std::string Describe(const std::string& reference) {
  return Cat(Ids::Is(Ids::kJob, reference) ? "job " : "matrix ", Quote(reference));
}

}  // namespace gemm
