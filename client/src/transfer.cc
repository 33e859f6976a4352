#include "client/src/transfer.h"

#include <algorithm>
#include <utility>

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

}  // namespace

void Upload(Session& session, Retry& retry, std::span<const Link::Outgoing> parts) {
  std::vector<Link::Outgoing> left(parts.begin(), parts.end());
  bool resuming = false;
  retry.Run([&] {
    const std::shared_ptr<Link> link = session.link();
    if (std::exchange(resuming, true)) left = MissingParts(*link, parts);
    if (TotalBytes(left) == 0) return;
    int64_t done = TotalBytes(parts) - TotalBytes(left);
    link->Write(left, retry.deadline(),
                [&](int64_t bytes) { retry.Reached(Retry::kUpload, done += bytes); });
  });
}

void Download(Session& session, Retry& retry, const std::string& id, const ViewSpec& view,
              Matrix& out) {
  int64_t done = 0;
  retry.Run([&] {
    session.link()->Read(id, view, done, out.view().bytes().subspan(done),
                         [&](int64_t bytes) { retry.Reached(Retry::kDownload, done += bytes); });
  });
}

void Unpack(const std::string& data, Matrix& result) {
  const std::span<std::byte> bytes = result.view().bytes();
  if (data.size() != bytes.size()) {
    Fail(ErrorCode::kInternal, "gemmd sent ", data.size(), " bytes, not ", bytes.size());
  }
  std::ranges::copy(wire::AsBytes(data), bytes.begin());
}

}  // namespace gemm
