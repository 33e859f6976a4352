// A MultiplyStream, whatever carries it: many calls at once, taken in order and answered as they
// finish.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <stop_token>
#include <string>

#include "server/rpc/calls.h"

namespace gemm {

/// The conversations that others may join. Thread-safe.
class Switchboard {
 public:
  struct Entry {
    Owner owner;
    std::shared_ptr<Courier> courier;
  };

  /// An id that cannot be guessed.
  std::string Add(Entry entry);
  void Remove(const std::string& id);

  /// Throws kNotFound, also for another caller's.
  Entry Find(const std::string& caller, const std::string& id) const;

 private:
  mutable std::mutex mutex_;  // Guards entries_.
  std::map<std::string, Entry> entries_;
};

/// Thread-safe, and no call blocks.
class Conversation final : public Outlet, public std::enable_shared_from_this<Conversation> {
 public:
  struct Message {
    v1::MultiplyStreamResponse head;
    Parcel data;  ///< If it has bytes.
    std::shared_ptr<const Descriptor> file;
  };

  /// Moves the messages. It must last until Finish, after which it is not called.
  class Carrier {
   public:
    virtual ~Carrier() = default;

    /// Asks for one more call of Receive, or else of EndInput.
    virtual void Read() = 0;

    /// Whether it was sent; or nothing, if Written is to tell that. One at a time.
    virtual std::optional<bool> Write(Message message) = 0;

    virtual void Finish(const std::optional<Error>& failure) = 0;

    /// As Connections::Call's. SetWorking must not call the conversation.
    virtual void SetWorking(bool working) = 0;
    virtual void SetSession(const std::string& session) = 0;
    virtual bool evicted() const = 0;

    virtual bool passes_files() const = 0;
  };

  Conversation(Carrier& carrier, Frontend& frontend, Switchboard& switchboard, Peer peer)
      : carrier_(carrier), frontend_(frontend), switchboard_(switchboard), peer_(std::move(peer)) {}

  /// `data` is the message's field of that name. For one thread at a time, like EndInput.
  void Receive(std::shared_ptr<const v1::MultiplyStreamRequest> request, Pieces data);

  /// The client sends no more. With a `failure`, its calls are cancelled and the stream ends in
  /// that.
  void EndInput(const std::optional<Error>& failure = std::nullopt);

  void Written(bool sent);

  /// Cancels all calls, now and from now on.
  void Cancel();

  /// Ends it once no call is open.
  void Part();

  void SendPiece(Parcel parcel) override;
  void SendRing(std::shared_ptr<const Descriptor> file, int64_t bytes) override;

 private:
  // A call is open until its answer has been written, and its pieces have been answered.
  struct OpenCall;

  struct Outgoing {
    uint64_t tag = 0;
    Answer answer{};
    Parcel data{};
    std::shared_ptr<const Descriptor> file{};
    std::shared_ptr<OpenCall> call{};
  };

  enum class Reading { kOn, kPaused, kOver };

  void Begin(std::shared_ptr<const v1::MultiplyStreamRequest> request);
  void Serve(std::shared_ptr<const v1::MultiplyStreamRequest> request,
             const std::shared_ptr<OpenCall>& call);
  Answer OpenSession(const v1::OpenSessionRequest& request);
  void Join(const std::string& id);
  void ServeRegion(const v1::RegionRequest& request, const std::shared_ptr<OpenCall>& call);
  std::shared_ptr<Courier> OwnCourier();
  void StopPieces();
  void CancelTag(uint64_t tag);
  void Send(Outgoing outgoing);
  void Proceed(std::unique_lock<std::mutex>& lock);
  void ReadNext(std::unique_lock<std::mutex>& lock);
  void WriteNext(std::unique_lock<std::mutex>& lock);
  void Conclude(std::unique_lock<std::mutex>& lock, bool sent);
  void Finish();

  Carrier& carrier_;
  Frontend& frontend_;
  Switchboard& switchboard_;
  const Peer peer_;

  // For the thread that receives, and then for the one that finishes.
  std::string session_;
  std::string stream_id_;
  std::set<std::string> regions_;

  std::mutex mutex_;  // Guards all that follows.
  std::shared_ptr<Courier> courier_;
  bool joined_ = false;  // Then the courier is another's.
  std::multimap<uint64_t, std::stop_source> open_;
  std::deque<Outgoing> outbox_;
  std::optional<Outgoing> being_written_;
  Reading reading_ = Reading::kOn;
  int busy_ = 0;  // Threads that have let go of the lock to use the carrier.
  bool cancelled_ = false;
  bool broken_ = false;
  bool parting_ = false;
  bool finished_ = false;
  std::optional<Error> failure_;
};

}  // namespace gemm
