#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <mutex>
#include <optional>

#include "common/os/frame_socket.h"
#include "server/rpc/connections.h"
#include "server/rpc/conversation.h"
#include "server/rpc/gate.h"

namespace gemm {

/// Carries a Conversation over the socket beside a unix address.
class LocalConnection final : private Conversation::Carrier {
 public:
  LocalConnection(Descriptor socket, uid_t uid, Connections& connections, Frontend& frontend);

  /// Returns when the connection has ended, or its token is revoked, and its calls are over.
  void Serve(const Gate& gate, Switchboard& switchboard);

  /// Thread-safe.
  void Shutdown() { socket_.Shutdown(); }

 private:
  bool AwaitTurnToRead();
  void TurnAway(uint64_t tag, const Error& error);

  void Read() override;
  std::optional<bool> Write(Conversation::Message message) override;
  void Finish(const std::optional<Error>& failure) override;
  void SetWorking(bool working) override;
  void SetSession(const std::string& session) override { call_.SetSession(session); }
  bool evicted() const override { return call_.evicted(); }
  bool passes_files() const override { return true; }

  const uid_t uid_;
  const std::string name_;
  Connections& connections_;
  Frontend& frontend_;
  Connections::Call call_;
  Budget::Share errand_;
  std::shared_ptr<Conversation> conversation_;

  std::mutex mutex_;  // Guards the next two.
  std::condition_variable changed_;
  bool may_read_ = false;
  bool finished_ = false;

  FrameSocket socket_;  // Last, since its thread uses the others.
};

}  // namespace gemm
