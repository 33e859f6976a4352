// Which of a client's servers each call goes to.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "client/src/cluster/roster.h"

namespace gemm {

/// The server with the highest score has the name. Clients of all versions must agree on it.
uint64_t ScoreOf(std::string_view server, std::string_view name);

/// Thread-safe. With one server, each call goes there and nothing is asked to find that out.
class Fleet {
 public:
  using SessionPtr = std::shared_ptr<Session>;

  /// For what could be done on any server.
  enum class Preference {
    kLeastBusy,
    kSameAsBefore,  ///< So that the matrices which a client keeps can be used together.
  };
  /// One call on one server, which counts as busy meanwhile.
  class Visit {
   public:
    Visit(Fleet& fleet, Roster::MemberPtr member) : fleet_(fleet), member_(std::move(member)) {
      ++member_->calls;
    }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit();

    const SessionPtr& session() const { return member_->session; }

    /// It is where the client keeps its matrices from now on.
    void Keep() const { fleet_.keeper_ = member_.get(); }

    /// It is unavailable, and is put last for a while.
    void Shun() const;

   private:
    Fleet& fleet_;
    const Roster::MemberPtr member_;
    const Time began_ = std::chrono::steady_clock::now();
  };

  /// Connects to nothing yet. Refuses options that are wrong.
  explicit Fleet(const ClientOptions& options, Roster::LookUp look_up = &Address::LookUp);

  std::vector<SessionPtr> All();

  const SessionSettings& settings() const { return *settings_; }

  /// Where a matrix's name lives, whether or not that server can be reached.
  SessionPtr HomeOf(std::string_view name);

  /// Deletes a name, if it is not empty, from all servers but `home`, whose daemon made the id
  /// `home_id`. It may have lived on any of them when the list was another. Waits briefly for their
  /// answers, and not past `latest`. False if none said that it had it.
  bool DeleteElsewhere(std::string_view name, const Session& home, std::string_view home_id,
                       const Deadline& latest = std::nullopt);

  /// The server that any text maps to.
  SessionPtr Highest(std::string_view text);

  /// Null if there are several.
  SessionPtr OnlyOne();

  /// In the order in which a call should try them.
  std::vector<Roster::MemberPtr> Ranked(Preference preference);

  /// Whether any server has ever been found admitting work.
  bool was_served() const { return served_; }

 private:
  const std::shared_ptr<const SessionSettings> settings_;
  Roster roster_;
  std::atomic<size_t> turn_;
  std::atomic<const Roster::Member*> keeper_ = nullptr;  // Only ever compared.
  std::atomic<bool> served_ = false;
};

}  // namespace gemm
