// Sessions and stored matrices, by id.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "server/store/matrix_entry.h"
#include "server/store/owner.h"

namespace gemm {

using Clock = std::function<std::chrono::steady_clock::time_point()>;

/// Thread-safe. Removing a matrix never disturbs a job or a transfer that already holds it.
class Catalog {
 public:
  /// Who decides when a matrix goes, besides Delete and the end of its session.
  enum class Lifetime {
    kSession,     ///< Nobody; but one made without a session expires all the same.
    kWhileInUse,  ///< It expires when it has not been used for the time to live.
  };

  explicit Catalog(std::chrono::nanoseconds time_to_live,
                   Clock clock = std::chrono::steady_clock::now);

  /// Part of every id, so that one from before a restart is never taken for a new one.
  const std::string& boot_id() const { return boot_id_; }

  std::string OpenSession(const std::string& caller);
  void CloseSession(const std::string& id);

  /// Throws kNotFound or kServerRestarted if `owner` names a session that is not open.
  void CheckOwner(const Owner& owner) const;

  std::shared_ptr<MatrixEntry> Add(const Owner& owner, const ViewSpec& view, BufferPtr buffer,
                                   Lifetime lifetime);

  /// Counts as a use. Throws kNotFound, also for another caller's, or kServerRestarted.
  std::shared_ptr<MatrixEntry> Find(const std::string& caller, const std::string& id);

  /// Does nothing if the caller has no such matrix.
  void Delete(const std::string& caller, const std::string& id);

  /// Deletes what has expired.
  void Sweep();

 private:
  struct Record {
    std::shared_ptr<MatrixEntry> entry;
    Owner owner;
    bool expires = false;
    std::chrono::steady_clock::time_point last_used;
  };
  struct Session {
    std::string caller;
    std::set<std::string> matrices;
  };
  using Records = std::map<std::string, Record>;

  std::string NewIdLocked(char kind);
  void CheckOwnerLocked(const Owner& owner) const;
  Records::iterator EraseLocked(Records::iterator record);
  [[noreturn]] void Missing(std::string_view what, const std::string& id,
                            std::string_view causes) const;

  const std::chrono::nanoseconds time_to_live_;
  const Clock clock_;
  const std::string boot_id_;
  mutable std::mutex mutex_;  // Guards all that follows.
  uint64_t last_number_ = 0;
  Records matrices_;
  std::map<std::string, Session> sessions_;
};

}  // namespace gemm
