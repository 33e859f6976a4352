#include "common/os/frame_socket.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "common/base/arithmetic.h"
#include "common/os/spin.h"

namespace gemm {
namespace {

struct Header {
  uint32_t head_bytes = 0;
  uint32_t data_bytes = 0;
  uint32_t files = 0;
};

constexpr size_t kUsualInbox = 128 * kKiB;

// A message with room for one descriptor.
struct SocketMessage {
  explicit SocketMessage(std::span<iovec> parts) {
    header.msg_iov = parts.data();
    header.msg_iovlen = parts.size();
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));  // The padding would take a second one.
  }

  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

iovec PartOf(const void* bytes, size_t size) { return {const_cast<void*>(bytes), size}; }

// How many bytes the socket took, which may be none; or -1 if the connection has failed.
ssize_t SendSome(int socket, std::span<iovec> parts, const Descriptor* file) {
  SocketMessage message(parts);
  if (file != nullptr) {
    cmsghdr* const rights = CMSG_FIRSTHDR(&message.header);
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    const int number = file->get();
    std::memcpy(CMSG_DATA(rights), &number, sizeof number);
  } else {
    message.header.msg_controllen = 0;
  }
  const ssize_t sent = sendmsg(socket, &message.header, MSG_NOSIGNAL | MSG_DONTWAIT);
  return sent < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : sent;
}

}  // namespace

FrameSocket::FrameSocket(Descriptor socket, int64_t most_bytes)
    : socket_(std::move(socket)), most_bytes_(most_bytes) {
  constexpr int kRoom = 2 * kMiB;  // The system may allow less.
  setsockopt(socket_.get(), SOL_SOCKET, SO_SNDBUF, &kRoom, sizeof kRoom);
}

FrameSocket::~FrameSocket() {
  Shutdown();
  if (sender_.joinable()) sender_.join();
}

void FrameSocket::Shutdown() {
  const int socket = socket_.get();
  if (!ended_.exchange(true) && socket >= 0) shutdown(socket, SHUT_RDWR);
}

bool FrameSocket::HasEnded() const {
  pollfd watched{.fd = socket_.get(), .events = POLLRDHUP, .revents = 0};
  return watched.fd < 0 || poll(&watched, 1, 0) > 0;
}

// It looks again now and then, since nothing wakes it if the program closes the descriptor.
bool FrameSocket::Await(int16_t events) const {
  constexpr int kMilliseconds = 1000;
  for (pollfd watched{.fd = 0, .events = events, .revents = 0}; !ended_;) {
    watched.fd = socket_.get();
    if (watched.fd < 0) break;
    if (poll(&watched, 1, kMilliseconds) > 0) return true;
  }
  return false;
}

std::optional<bool> FrameSocket::Send(std::string_view head, std::span<const std::byte> data,
                                      std::shared_ptr<const Descriptor> file,
                                      std::function<void(bool)> sent) {
  const Header header{static_cast<uint32_t>(head.size()), static_cast<uint32_t>(data.size()),
                      file ? 1U : 0U};
  std::array parts = {PartOf(&header, sizeof header), PartOf(head.data(), head.size()),
                      PartOf(data.data(), data.size())};
  std::jthread finished;  // Joined after the lock.
  const std::lock_guard lock(mutex_);
  const ssize_t done = backlog_.empty() ? SendSome(socket_.get(), parts, file.get()) : 0;
  if (std::cmp_equal(done, sizeof header + head.size() + data.size())) return true;
  try {
    if (done >= 0 && !has_sender_) {
      finished = std::exchange(sender_, std::jthread([this] { SendBacklog(); }));
      has_sender_ = true;
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): it fails below.
  }
  if (done < 0 || !has_sender_) {
    Shutdown();
    return false;
  }
  Unsent& unsent = backlog_.emplace_back("", done, std::move(file), std::move(sent));
  for (const iovec& part : parts)
    unsent.bytes.append(static_cast<char*>(part.iov_base), part.iov_len);
  return std::nullopt;
}

void FrameSocket::SendBacklog() {
  std::unique_lock lock(mutex_);
  while (!backlog_.empty()) {
    Unsent& unsent = backlog_.front();  // Stays put: only this thread removes any.
    lock.unlock();
    ssize_t sent = 0;
    while (unsent.done < unsent.bytes.size() && sent >= 0) {
      std::array rest = {PartOf(&unsent.bytes[unsent.done], unsent.bytes.size() - unsent.done)};
      const Descriptor* const file = unsent.done == 0 ? unsent.file.get() : nullptr;
      sent = Await(POLLOUT) ? SendSome(socket_.get(), rest, file) : -1;
      unsent.done += std::max<ssize_t>(sent, 0);
    }
    if (sent < 0) Shutdown();
    std::function<void(bool)> tell = std::move(unsent.sent);
    lock.lock();
    backlog_.pop_front();
    lock.unlock();
    if (tell) std::exchange(tell, nullptr)(sent >= 0);
    lock.lock();
  }
  has_sender_ = false;
}

std::optional<FrameSocket::Frame> FrameSocket::Receive() {
  Header header;
  if (!Fill(sizeof header)) return std::nullopt;
  std::memcpy(static_cast<void*>(&header), &inbox_[begin_], sizeof header);
  const size_t size = sizeof header + header.head_bytes + header.data_bytes;
  if (std::cmp_greater(std::max(header.head_bytes, header.data_bytes), most_bytes_) ||
      !Fill(size)) {
    return std::nullopt;
  }
  const auto bytes = std::span(inbox_).subspan(begin_ + sizeof header, size - sizeof header);
  begin_ += size;
  Frame frame{bytes.first(header.head_bytes), bytes.subspan(header.head_bytes), Descriptor()};
  if (header.files > 0 && !files_.empty()) {
    frame.file = std::move(files_.front());
    files_.pop_front();
  }
  return frame;
}

// Waits until `bytes` lie at begin_.
bool FrameSocket::Fill(size_t bytes) {
  if (end_ - begin_ >= bytes) return true;
  if (begin_ > 0) std::copy(inbox_.data() + begin_, inbox_.data() + end_, inbox_.data());
  end_ -= std::exchange(begin_, 0);
  inbox_.resize(std::max({bytes, kUsualInbox, inbox_.size()}));
  while (end_ < bytes) {
    const size_t before = end_;
    bool open = true;
    const auto got_some = [&] {
      open = ReadSome();
      return !open || end_ > before;
    };
    if (!got_some() && !LookOut(got_some)) open = Await(POLLIN);
    if (!open) return false;
  }
  return true;
}

// False if the connection has ended.
bool FrameSocket::ReadSome() {
  constexpr size_t kMostFiles = 64;
  std::array room = {PartOf(inbox_.data() + end_, inbox_.size() - end_)};
  SocketMessage message(room);
  const int socket = socket_.get();
  if (socket < 0) return false;
  const ssize_t got = recvmsg(socket, &message.header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  if (got <= 0) return got < 0 && (errno == EAGAIN || errno == EINTR);
  end_ += got;
  const cmsghdr* const rights = CMSG_FIRSTHDR(&message.header);
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS &&
      rights->cmsg_len == CMSG_LEN(sizeof(int))) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(rights), sizeof number);
    files_.emplace_back(number);
  } else if ((message.header.msg_flags & MSG_CTRUNC) != 0) {
    files_.emplace_back();  // This process may open no more.
  }
  return files_.size() <= kMostFiles;
}

}  // namespace gemm
