// The one dispatcher of calls, however they come: from their messages to the Frontend and back.
#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "proto/wire/convert.h"
#include "server/frontend/frontend.h"

namespace gemm {

/// The other end of a call.
struct Peer {
  std::string caller;
  std::string connection;
};

/// A result stays in the store, and so within its budget, until its connection can take it.
struct Answer {
  static Answer Of(const Error& error);

  std::function<void(v1::MultiplyStreamResponse&)> fill = [](v1::MultiplyStreamResponse&) {};

  /// Of matrices that nobody could delete if the answer were never sent.
  std::vector<std::string> new_ids{};
};

struct IncomingCall {
  Peer peer;
  std::shared_ptr<const v1::MultiplyStreamRequest> request;
  std::stop_token cancel;

  /// Null where the client cannot lend matrices.
  std::shared_ptr<Loan> loan;

  std::function<void(Answer)> answer;

  std::string session{};  ///< The one that its stream has open, if any.
};

/// Either throws, or calls `answer` once: before it returns, or later on another thread.
void Dispatch(Frontend& frontend, IncomingCall call);

/// The bytes that a request to read `buffer` means.
struct Reading {
  Reading(const v1::ReadMatrixRequest& request, const Buffer& buffer);

  Packer bytes{std::span<const std::byte>()};
  ByteRange range;
};

}  // namespace gemm
