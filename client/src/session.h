// One connection to a daemon, and the session on it: the protocol's calls in plain types.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/src/packing.h"
#include "common/address.h"
#include "gemm/server_info.h"
#include "gemm/timings.h"
#include "proto/wire/messages.h"

namespace gemm {

class Link;

/// Whether this process was forked from one that had connected. gRPC's threads are then gone, and
/// its sockets are still the parent's, so no session may be made, used or closed.
bool ForkedAfterConnecting();

/// Thread-safe. Calls block, and throw Error.
class Session {
 public:
  struct Answer {
    ViewSpec view;
    std::string data;
    std::string matrix_id;  ///< If not empty, the result is there and not in `data`.
    Timings timings;
  };
  struct Outgoing {
    std::string matrix_id;
    Packer bytes;
  };

  /// Connects. `companion` is kept for as long as the session is.
  Session(const Address& address, std::shared_ptr<void> companion);
  ~Session();

  /// False once the daemon or the connection has gone.
  bool alive() const;
  const std::string& backend() const;
  bool has_companion() const { return companion_ != nullptr; }

  Answer Multiply(const wire::ProductMessage& product);
  std::vector<std::string> Create(std::span<const wire::NewMatrix> matrices);
  void Write(std::span<const Outgoing> matrices);
  void Read(const std::string& matrix_id, int64_t offset, std::span<std::byte> out);
  void Delete(std::span<const std::string> matrix_ids);
  ServerInfo Info();
  bool IsServing();

 private:
  std::shared_ptr<void> companion_;
  std::unique_ptr<Link> link_;
};

/// Matrices on the daemon, deleted with this object.
class RemoteMatrices {
 public:
  RemoteMatrices(std::shared_ptr<Session> session, std::vector<std::string> ids)
      : session_(std::move(session)), ids_(std::move(ids)) {}
  RemoteMatrices(const RemoteMatrices&) = delete;
  RemoteMatrices& operator=(const RemoteMatrices&) = delete;
  ~RemoteMatrices();

  const std::vector<std::string>& ids() const { return ids_; }

 private:
  std::shared_ptr<Session> session_;
  std::vector<std::string> ids_;
};

}  // namespace gemm
