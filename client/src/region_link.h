// LocalRequest's calls about regions, in plain types.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "client/src/local_connection.h"

namespace gemm {

/// Thread-safe. Calls block, and never throw Error: whatever goes wrong here, the client streams,
/// and hears of a lost daemon that way. A call without an answer in time ends the connection.
class RegionLink {
 public:
  struct Created {
    std::string id;
    Descriptor file;  ///< Empty if this process may open no more files.
  };

  struct Shortages {
    int64_t count = -1;        ///< How often the daemon has run short of memory, if it says.
    int64_t wanted_bytes = 0;  ///< How much it would like back.
  };

  /// Null unless the daemon at `address` shares memory, and has this session.
  static std::unique_ptr<RegionLink> Open(const Address& address, const std::string& session,
                                          const std::string& token);

  explicit RegionLink(std::unique_ptr<LocalConnection> connection)
      : connection_(std::move(connection)) {}

  bool alive() const { return connection_->alive(); }

  std::optional<Created> Create(int64_t bytes);
  bool Pin(const std::string& id, int64_t bytes);
  void Release(const std::string& id);

  /// Releases it for the sake of a shortage, and returns the bytes that are still wanted.
  int64_t GiveWay(const std::string& id);

  /// True only if the daemon says that it is done with the region.
  bool IsUnused(const std::string& id);

  Shortages Poll();

  void NoteStreamed();

 private:
  struct Answer;

  // Nothing if it was refused. `bytes` is how much the daemon has to work on.
  std::optional<Answer> Ask(const v1::LocalRequest& request, int64_t bytes = 0);

  const std::unique_ptr<LocalConnection> connection_;
  std::mutex mutex_;  // Held for a call.
};

}  // namespace gemm
