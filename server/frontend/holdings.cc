#include "server/frontend/holdings.h"

#include <algorithm>

#include "common/base/text.h"

namespace gemm {

MatrixPtr Holdings::Find(const std::string& caller, const std::string& reference) {
  if (reference.starts_with('@')) return names.Find(caller, reference.substr(1));
  if (Ids::Is(Ids::kJob, reference)) return jobs.Result(caller, reference);
  return catalog.Find(caller, reference);
}

bool Holdings::Delete(const std::string& caller, const std::string& reference) {
  if (reference.starts_with('@')) return names.Delete(caller, reference.substr(1));
  if (Ids::Is(Ids::kJob, reference)) return jobs.DeleteResult(caller, reference);
  return catalog.Delete(caller, reference);
}

std::vector<BufferPtr> Holdings::Reserve(const Owner& owner, std::span<const BufferSpec> specs,
                                         std::vector<MatrixPtr> used, int64_t region_bytes) {
  std::ranges::sort(used);
  used.erase(std::ranges::unique(used).begin(), used.end());
  HeldBytes held{region_bytes, region_bytes};
  for (const MatrixPtr& matrix : used) {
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
