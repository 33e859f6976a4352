// The names of stored matrices. Each caller has its own, and they last until they are deleted.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "gemm/listing.h"
#include "server/store/disk_store.h"
#include "server/store/matrix_entry.h"

namespace gemm {

/// A name means the latest of its versions in memory, or else what the data folder says. A version
/// leaves memory when it has been saved there.
///
/// Thread-safe. It must outlive the producers of what it names.
class Names {
 public:
  struct Version {
    std::string caller;
    std::string name;
    uint64_t number = 0;
    /// The id of a file. If there is one, saving fails unless the name still means that.
    std::string replaces{};
  };

  struct Listed {
    MatrixInfo info;   ///< As far as the data folder knows.
    MatrixPtr matrix;  ///< Null unless it is in use.
  };

  explicit Names(DiskStore& disk) : disk_(disk) {}

  /// From now on `name` means `matrix`, which has yet to be saved. Older versions are kept until
  /// it is, and if it fails, the name means the latest of them again.
  Version Bind(const std::string& caller, const std::string& name, const MatrixPtr& matrix);

  /// For the transaction that saves it. It does nothing if a later version has been quicker.
  void Write(Database& index, const Version& version);

  /// The version has been saved, or has failed. Its matrix's failing says so too.
  void Settle(const Version& version, bool succeeded);

  /// `text` is a QualifiedName. Throws kNotFound, also for another caller's that is not shared.
  MatrixPtr Find(const std::string& caller, const std::string& text) const;

  /// The matrix in that file, or that this job made, if it has a name and the caller may read it.
  MatrixPtr FindByOrigin(const std::string& caller, std::string_view id) const;

  /// Deletes all of its versions, and adds the receipt for that. False if the caller had none.
  bool Delete(const std::string& caller, const std::string& name, Receipts& receipts);

  /// The first `count` names that sort after `after`.
  std::vector<Listed> List(const std::string& caller, const std::string& after, size_t count) const;

 private:
  using Key = std::pair<std::string, std::string>;  // The caller and the name.
  using Versions = std::map<uint64_t, MatrixPtr>;   // Never empty. Null stands for a deletion.

  Version Add(const Key& key, const MatrixPtr& matrix);
  std::optional<MatrixPtr> LatestInMemory(const Key& key) const;

  DiskStore& disk_;
  mutable std::mutex mutex_;  // Guards all that follows.
  uint64_t last_version_ = 0;
  std::map<Key, Versions> names_;
};

}  // namespace gemm
