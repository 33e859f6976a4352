// Sessions, and the ids of stored matrices.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "common/clock.h"
#include "server/store/ids.h"
#include "server/store/matrix_entry.h"
#include "server/store/owner.h"

namespace gemm {

/// Thread-safe. Removing an id never disturbs a job or a transfer that already holds its matrix.
class Catalog {
 public:
  /// Who decides when an id goes, besides Delete and the end of its session.
  enum class Lifetime {
    kSession,     ///< Nobody; but one made without a session expires all the same.
    kWhileInUse,  ///< It expires when it has not been used for the time to live.
  };

  /// Several ids may share one matrix, so the budget for matrices does not bound them.
  static constexpr size_t kMostIds = size_t{1} << 20;

  Catalog(Ids& ids, Clock& clock, Duration time_to_live)
      : ids_(ids), clock_(clock), time_to_live_(time_to_live) {}

  /// Attaches a stream to the session of `owner`, or to a new one if it names none, and returns
  /// its id. The session ends `linger` after its last stream has been detached.
  std::string Attach(const Owner& owner, Duration linger);

  void Detach(const std::string& session);

  /// Throws kNotFound or kServerRestarted if `owner` names a session that is not open.
  void CheckOwner(const Owner& owner) const;

  /// A new id for `matrix`.
  std::string Add(const Owner& owner, MatrixPtr matrix, Lifetime lifetime);

  /// Counts as a use. Throws kNotFound, also for another caller's, or kServerRestarted.
  MatrixPtr Find(const std::string& caller, const std::string& id);

  /// False if the caller has no such id.
  bool Delete(const std::string& caller, const std::string& id);

 private:
  struct Record {
    MatrixPtr matrix;
    Owner owner;
    Time last_used;
    Clock::Alarm expiry{};
  };
  struct Session {
    std::string caller;
    std::set<std::string> matrices;
    Duration linger{};
    int streams = 0;
    Time ends_at;  // If it has no stream.
    Clock::Alarm end;
  };
  using Records = std::map<std::string, Record>;

  void CheckOwnerLocked(const Owner& owner) const;
  void EndIfDueLocked(const std::string& session);
  void ExpireIfDue(const std::string& id);
  void EraseLocked(Records::iterator record);

  Ids& ids_;
  Clock& clock_;
  const Duration time_to_live_;
  mutable std::mutex mutex_;  // Guards all that follows.
  Records matrices_;
  std::map<std::string, Session> sessions_;
};

}  // namespace gemm
