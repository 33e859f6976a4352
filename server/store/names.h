// The names of stored matrices. Each caller has its own, and they last until they are deleted.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "server/store/matrix_entry.h"

namespace gemm {

/// Thread-safe. It must outlive the producers of what it names.
class Names {
 public:
  /// From now on `name` means `matrix`, which is ready or is pending on a job. Older versions are
  /// kept until it is ready, and if it fails, the name means the latest of them again.
  void Bind(const std::string& caller, const std::string& name, const MatrixPtr& matrix);

  /// Binds the name if and when `matrix` becomes ready.
  void BindWhenReady(const std::string& caller, const std::string& name, const MatrixPtr& matrix);

  /// `text` is a QualifiedName. Throws kNotFound, also for another caller's that is not shared.
  MatrixPtr Find(const std::string& caller, const std::string& text) const;

  /// Deletes all of its versions. False if the caller had none.
  bool Delete(const std::string& caller, const std::string& text);

  /// The first `count` names that sort after `after`.
  std::vector<std::pair<std::string, MatrixPtr>> List(const std::string& caller,
                                                      const std::string& after, size_t count) const;

 private:
  using Key = std::pair<std::string, std::string>;  // The caller and the name.
  using Versions = std::map<uint64_t, MatrixPtr>;   // Never empty.

  uint64_t Add(const Key& key, const MatrixPtr& matrix);
  void Settled(const Key& key, uint64_t version);

  mutable std::mutex mutex_;  // Guards all that follows.
  uint64_t last_version_ = 0;
  std::map<Key, Versions> names_;
};

}  // namespace gemm
