#include "common/matrix/packing.h"

#include <algorithm>
#include <array>
#include <functional>
#include <string_view>
#include <vector>

#include "common/matrix/view_check.h"
#include "common/os/parallel.h"

namespace gemm {
namespace {

// What one thread copies at a time: enough to repay waking it.
constexpr int64_t kGrainBytes = 1 * kMiB;

Strided Lines(const Strided& view, Layout layout) {
  return layout == Layout::kColMajor ? view.Transposed() : view;
}

ByteRuns RunsOf(const ViewSpec& spec) {
  return ByteRuns::Of(CheckView("the matrix", spec), spec.layout);
}

}  // namespace

Packer::Packer(const View& view) : base_(view.bytes().data()), lines_(RunsOf(view.spec())) {}

void Packer::Read(int64_t offset, std::span<std::byte> out) const {
  InParallel(std::ssize(out), kGrainBytes, [&](int64_t first, int64_t count) {
    Read(ByteRuns::Of({offset + first, count}), out.data() + first);
  });
}

void Packer::Read(const ByteRuns& runs, std::byte* out) const {
  runs.ForEach({0, runs.bytes()}, [&](const ByteRange& run) {
    lines_.ForEach(run, [&](const ByteRange& line) {
      out = std::copy_n(base_ + line.offset, line.count, out);
    });
  });
}

std::span<const std::byte> Packer::InPlace(const ByteRange& range) const {
  if (lines_.run_bytes != size()) return {};
  return {base_ + lines_.offset + range.offset, static_cast<size_t>(range.count)};
}

Unpacker::Unpacker(const MutableView& view)
    : base_(view.bytes().data()), lines_(RunsOf(view.spec())) {}

void Unpacker::Write(const ByteRuns& runs, Pieces data) const {
  int64_t done = 0;
  for (const std::span<const std::byte> part : data) {
    const std::byte* from = part.data();
    runs.ForEach({done, std::ssize(part)}, [&](const ByteRange& run) {
      lines_.ForEach(run, [&](const ByteRange& line) {
        std::copy_n(from, line.count, base_ + line.offset);
        from += line.count;
      });
    });
    done += std::ssize(part);
  }
}

void CopyInParallel(std::byte* to_base, const Strided& to, const std::byte* from_base,
                    const Strided& from) {
  const auto copy = [&](int64_t first, int64_t count) {
    for (const int64_t end = first + count; first < end;) {
      const auto [at, box] = BoxFrom(to.shape, first, end - first);
      CopyElements(to_base, to.Block(at, box), from_base, from.Block(at, box));
      first += box.elements();
    }
  };
  // A few MiB are shared out finely. More go a huge page at a time, in case that is new.
  const int64_t size = SizeOf(to.type);
  const int64_t grain =
      std::clamp(to.shape.elements() * size / 16, kGrainBytes / 4, 2 * kGrainBytes);
  InParallel(to.shape.elements(), grain / size, copy);
}

void CopyView(const MutableView& to, const View& from) {
  CopyInParallel(to.bytes().data(), Lines(CheckView("the target", to.spec()), to.spec().layout),
                 from.bytes().data(),
                 Lines(CheckView("the source", from.spec()), to.spec().layout));
}

size_t HashOf(const Packer& bytes) {
  const std::hash<std::string_view> hash;
  std::vector<size_t> parts(CeilDiv(bytes.size(), kGrainBytes));
  InParallel(bytes.size(), kGrainBytes, [&](int64_t first, int64_t count) {
    std::array<char, 16 * kKiB> piece;
    size_t& sum = parts[first / kGrainBytes];
    for (int64_t done = 0; done < count; done += std::ssize(piece)) {
      const std::span filled(piece.data(), std::min(count - done, std::ssize(piece)));
      bytes.Read(first + done, std::as_writable_bytes(filled));
      const std::array both = {sum, hash({filled.data(), filled.size()})};
      sum = hash({reinterpret_cast<const char*>(both.data()), sizeof both});
    }
  });
  return hash({reinterpret_cast<const char*>(parts.data()), parts.size() * sizeof(size_t)});
}

}  // namespace gemm
