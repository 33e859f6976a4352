#include "client/src/session/allocation.h"

#include "common/matrix/view_check.h"

namespace gemm {

Allocation::Allocation(std::string id, Descriptor file, int64_t bytes,
                       std::function<void(const std::string&)> release)
    : id_(new std::string(std::move(id)),
          [release = std::move(release), made_in = ForkGeneration()](const std::string* own) {
            const std::unique_ptr<const std::string> owned(own);
            if (made_in == ForkGeneration()) release(*own);
          }),
      mapping_(file, bytes),
      file_(std::move(file)),
      in_child_([this] {
        if (shared_.exchange(false)) mapping_.MakePrivate(file_.get());
      }) {
  mapping_.Populate();
}

bool Allocation::Shares(std::span<const std::byte> part) const {
  const std::less_equal not_after;
  return shared_ && not_after(bytes().data(), part.data()) &&
         not_after(part.data() + part.size(), bytes().data() + bytes().size());
}

std::optional<wire::ViewInRegion> Allocation::Locate(const View& view) const {
  const int64_t size = SizeOf(view.spec().type);
  const int64_t base = view.bytes().data() - bytes().data();
  const int64_t elements = CheckView("the matrix", view.spec()).End();
  if (base % size != 0 || elements == 0) return std::nullopt;
  const int64_t first = base + (view.spec().offset * size);
  const int64_t begin = RoundDown(first, RegionRange::kAlignment);
  wire::ViewInRegion place{{*id_, {begin, base + (elements * size) - begin}}, view.spec()};
  place.view.offset = (first - begin) / size;
  return place;
}

void Allocation::Detach() {
  if (!shared_.exchange(false)) return;
  mapping_.MakePrivate(file_.get());
  mapping_.CopyPages();
}

}  // namespace gemm
