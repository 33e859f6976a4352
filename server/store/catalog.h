// Sessions, and the ids of what they hold.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "common/os/clock.h"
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

  Catalog(Ids& ids, Clock& clock, Duration time_to_live, int64_t most_ids = INT64_MAX,
          const CallerLimit& each = {})
      : ids_(ids), clock_(clock), time_to_live_(time_to_live), places_(most_ids, each) {}

  /// Attaches a stream to the session of `owner`, or to a new one if it names none, and returns
  /// its id. The session ends `linger` after its last stream has been detached.
  std::string Attach(const Owner& owner, Duration linger);

  /// If the session ends for lack of this stream, `ended` is called after that, outside any lock.
  /// A session that lingers at all does so for `least_linger` or more.
  void Detach(
      const std::string& session, Duration least_linger = {},
      const std::function<void()>& ended = [] {});

  /// Throws kNotFound or kServerRestarted if `owner` names a session that is not open.
  void CheckOwner(const Owner& owner) const;

  /// A new id for `matrix`.
  std::string Add(const Owner& owner, MatrixPtr matrix, Lifetime lifetime);

  /// Gives a session the id that an earlier run made for `matrix`, unless somebody has it.
  void Adopt(const Owner& owner, const std::string& id, MatrixPtr matrix);
  bool Has(const std::string& caller, const std::string& id) const;

  /// A new id, which names no matrix, and keeps what `hold` returns until it is deleted or its
  /// session ends. `hold` is called last of all that can fail, and under the catalog's lock.
  std::string AddHold(const Owner& owner, const std::function<std::shared_ptr<const void>()>& hold);

  /// Ids for new matrices that were reserved together: for all of them, or for none. If none of
  /// them is used for `patience` while any awaits bytes, those that do are deleted, and with them
  /// those for a single use.
  std::vector<std::string> AddUpload(const Owner& owner, std::span<const MatrixPtr> matrices,
                                     Duration patience);

  /// Counts as a use. Throws kNotFound, also for another caller's, or kServerRestarted.
  MatrixPtr Find(const std::string& caller, const std::string& id);

  /// The first `count` of the caller's matrices whose ids sort after `after`.
  std::map<std::string, MatrixPtr> List(const std::string& caller, const std::string& after,
                                        size_t count) const;

  /// False if the caller has no such id. An admin may delete anyone's.
  bool Delete(const std::string& caller, const std::string& id, bool is_admin = false);

  int64_t stalled_uploads() const { return stalled_uploads_; }

 private:
  struct Upload {
    std::vector<std::string> ids;
    Duration patience;
    Time last_used;
    Clock::Alarm check{};
  };
  struct Record {
    MatrixPtr matrix;
    Owner owner;
    Budget::Share place;
    Time last_used;
    std::shared_ptr<Upload> upload{};
    Clock::Alarm expiry{};
    std::shared_ptr<const void> hold{};  // In place of a matrix.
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
  bool EndIfDue(const std::string& session);
  Budget::Share TakePlacesLocked(const Owner& owner, int64_t count);
  std::string AddLocked(Record record, Lifetime lifetime, std::string id = "");
  void WatchLocked(const std::shared_ptr<Upload>& upload, Duration delay);
  void ReclaimIfStalled(const std::weak_ptr<Upload>& watched);
  void ExpireIfDue(const std::string& id);
  void EraseLocked(Records::iterator record);

  Ids& ids_;
  Clock& clock_;
  const Duration time_to_live_;
  Budget places_;
  std::atomic<int64_t> stalled_uploads_ = 0;
  mutable std::mutex mutex_;  // Guards all that follows.
  Records matrices_;
  std::map<std::string, Session> sessions_;
};

}  // namespace gemm
