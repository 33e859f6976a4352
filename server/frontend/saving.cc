#include "server/frontend/saving.h"

#include <utility>

namespace gemm {

Receipt Save(Holdings& holdings, Saving saving) {
  Names& names = holdings.names;
  DiskStore::Change change;
  std::string result_file;
  for (const std::weak_ptr<MatrixEntry>& weak : saving.matrices) {
    const MatrixPtr matrix = weak.lock();
    if (!matrix) continue;
    const bool is_named = !matrix->name().empty();
    if (is_named) saving.names.push_back(names.Bind(saving.caller, matrix->name(), matrix));
    const DataFile* const file = matrix->buffer().file();
    if (file == nullptr) continue;
    change.matrices.push_back(matrix);
    if (&weak != &saving.matrices.front()) continue;
    result_file = file->id();
    change.made_by = saving.job_id;
  }
  change.done = [&names, versions = saving.names](const std::optional<Error>& failure) {
    for (const Names::Version& version : versions) names.Settle(version, !failure);
  };
  if (change.matrices.empty() && !saving.job) {
    change.done(std::nullopt);
    return nullptr;
  }
  change.apply = [&names, saving = std::move(saving), result_file](Database& index) {
    for (const Names::Version& version : saving.names) names.Write(index, version);
    if (saving.job) saving.job->WriteSuccess(index, result_file, saving.timings);
  };
  return holdings.disk.Commit(std::move(change));
}

}  // namespace gemm
