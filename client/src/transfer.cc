#include "client/src/transfer.h"

#include <algorithm>
#include <utility>

#include "client/src/staging.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

int64_t TotalBytes(std::span<const Link::Outgoing> parts) {
  int64_t total = 0;
  for (const Link::Outgoing& part : parts) total += part.range.count;
  return total;
}

std::vector<Link::Outgoing> MissingParts(Link& link, std::span<const Link::Outgoing> wholes) {
  std::vector<Link::Outgoing> parts;
  for (const auto& [id, bytes, all] : wholes) {
    for (const ByteRange& range : link.GetMatrix(id).missing) {
      if (range.offset < 0 || range.count < 0 || range.count > all.count - range.offset ||
          range.offset % bytes.element_size() != 0 || range.count % bytes.element_size() != 0) {
        Fail(ErrorCode::kInternal, "gemmd misses ", range.count, " bytes at ", range.offset,
             ", which are not elements of the matrix");
      }
      parts.push_back({id, bytes, range});
    }
  }
  return parts;
}

void Reached(const Session& session, Retry& retry, const Meter::Reading& reading) {
  retry.Reached(reading.direction, reading.done);
  session.settings().meter.Set(reading);
}

}  // namespace

void Upload(Session& session, Retry& retry, std::span<const Link::Outgoing> parts) {
  std::vector<Link::Outgoing> left(parts.begin(), parts.end());
  bool resuming = false;
  const auto send = [&] {
    const std::shared_ptr<Link> link = session.link();
    if (std::exchange(resuming, true)) left = MissingParts(*link, parts);
    if (TotalBytes(left) == 0) return;
    const int64_t total = TotalBytes(parts);
    int64_t done = total - TotalBytes(left);
    link->Write(left, retry.deadline(), [&](int64_t bytes) {
      Reached(session, retry, {Retry::kUpload, done += bytes, total});
    });
  };
  try {
    retry.Run(send);
  } catch (const Error& error) {
    ThrowIfReclaimed(error);
    throw;
  }
}

void ThrowIfReclaimed(const Error& error) {
  if (error.code() != ErrorCode::kNotFound) return;
  Fail(ErrorCode::kUnavailable, "gemmd gave up on the upload: ", error.what());
}

Matrix Download(Session& session, Retry& retry, const std::string& id, const ViewSpec& view) {
  Matrix result(view);
  const std::span<std::byte> out = result.view().bytes();
  std::vector<ByteRange> missing = {{0, std::ssize(out)}};
  int64_t done = 0;
  retry.Run([&] {
    session.link()->Read(id, view, out, missing, [&](int64_t bytes) {
      Reached(session, retry, {Retry::kDownload, done += bytes, std::ssize(out)});
    });
  });
  return result;
}

Matrix Fetch(Session& session, Retry& retry, const std::string& id, const ViewSpec& view) {
  if (PackedBytes("the matrix", view) < kLeastSharedBytes)
    return Download(session, retry, id, view);
  return retry.Run([&] {
    const std::shared_ptr<Link> link = session.link();
    const std::shared_ptr<SharedMemory> memory = session.shared_memory(*link);
    if (!memory) return Download(session, retry, id, view);
    Staging staging(memory);
    const std::optional<wire::ViewInRegion> room = staging.RoomForResult(PackedSpec(view));
    if (!room) {
      memory->GiveUp();
      return Download(session, retry, id, view);
    }
    staging.Call(*link, false, [&] {
      link->ReadInto(id, view, room->range);
      return true;
    });
    return staging.TakeResult(view);
  });
}

Matrix Unpack(const std::string& data, const ViewSpec& view) {
  Matrix result(view);
  const std::span<std::byte> bytes = result.view().bytes();
  if (data.size() != bytes.size()) {
    Fail(ErrorCode::kInternal, "gemmd sent ", data.size(), " bytes, not ", bytes.size());
  }
  std::ranges::copy(wire::AsBytes(data), bytes.begin());
  return result;
}

}  // namespace gemm
