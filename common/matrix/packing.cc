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

Unpacker::Unpacker(const MutableView& view, Part part)
    : base_(view.bytes().data()), lines_(RunsOf(view.spec())), spec_(view.spec()), part_(part) {}

void Unpacker::Write(const ByteRuns& runs, Pieces data) const {
  int64_t done = 0;
  for (const std::span<const std::byte> piece : data) {
    const std::byte* from = piece.data();
    runs.ForEach({done, std::ssize(piece)}, [&](const ByteRange& run) {
      WriteRun(run, from);
      from += run.count;
    });
    done += std::ssize(piece);
  }
}

void Unpacker::WriteRun(const ByteRange& run, const std::byte* from) const {
  const auto write = [&](int64_t begin, int64_t end) {
    const std::byte* next = from + (begin - run.offset);
    lines_.ForEach({begin, end - begin}, [&](const ByteRange& line) {
      std::copy_n(next, line.count, base_ + line.offset);
      next += line.count;
    });
  };
  if (part_.whole) {
    write(run.offset, run.end());
    return;
  }
  const int64_t size = SizeOf(spec_.type);
  const int64_t pitch = spec_.rows * size;
  for (int64_t col = run.offset / pitch; col * pitch < run.end(); ++col) {
    const auto [first, last] = part_.RowsOf(col, spec_.rows);
    const int64_t begin = std::max(run.offset, (col * pitch) + (first * size));
    const int64_t end = std::min(run.end(), (col * pitch) + (last * size));
    if (begin < end) write(begin, end);
  }
}

void CopyView(const MutableView& to, const View& from, Part part) {
  if (!part.whole) {
    const Unpacker sink(to, part);
    InParallel(sink.size(), kGrainBytes, [&](int64_t first, int64_t count) {
      const std::span<const std::byte> bytes = from.bytes().subspan(first, count);
      sink.Write(ByteRuns::Of({first, count}), {&bytes, 1});
    });
    return;
  }
  const Strided target = Lines(CheckView("the target", to.spec()), to.spec().layout);
  const Strided source = Lines(CheckView("the source", from.spec()), to.spec().layout);
  const auto copy = [&](int64_t first, int64_t count) {
    for (const int64_t end = first + count; first < end;) {
      const auto [at, box] = BoxFrom(target.shape, first, end - first);
      CopyElements(to.bytes().data(), target.Block(at, box), from.bytes().data(),
                   source.Block(at, box));
      first += box.elements();
    }
  };
  InParallel(target.shape.elements(), kGrainBytes / SizeOf(target.type), copy);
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
