// The channel under a Session, and the open stream that keeps the session alive.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <atomic>
#include <memory>
#include <string>
#include <thread>

#include "common/address.h"
#include "gemm/v1/gemm.grpc.pb.h"

namespace gemm {

class Link {
 public:
  /// One attempt to connect and open a session. Throws Error.
  explicit Link(const Address& address);
  ~Link();

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }
  v1::Gemm::Stub& stub() { return stub_; }
  const v1::OpenSessionResponse& greeting() const { return greeting_; }
  bool alive() const { return alive_; }

  /// Throws the Error of a call that failed.
  void Check(const grpc::Status& status, const grpc::ClientContext& context);

 private:
  const std::string name_;
  const std::shared_ptr<grpc::Channel> channel_;
  v1::Gemm::Stub stub_;
  grpc::ClientContext session_context_;
  v1::OpenSessionResponse greeting_;
  std::atomic<bool> alive_ = true;
  std::thread reader_;
};

}  // namespace gemm
