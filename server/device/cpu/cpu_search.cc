#include "server/device/cpu/cpu_search.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <vector>

#include "common/base/widest_vectors.h"
#include "server/device/cpu/cpu_kernels.h"
#include "server/device/selection.h"

namespace gemm {
namespace {

struct OneLane {
  static constexpr int kCount = 1;
  static int index() { return 0; }
  template <class T>
  static T Sum(T value) {
    return value;
  }
};

// A Team of selection.h.
template <class Entry>
class OneThread {
 public:
  // It allocates here alone, where a failure can still be thrown.
  explicit OneThread(int64_t most) { some_.reserve(most); }

  template <class At>
  Entry Kth(int64_t count, int64_t wanted, Entry floor, const At& at) {
    some_.clear();
    for (int64_t i = 0; i < count; ++i) {
      if (const Entry entry = at(i); entry > floor) some_.push_back(entry);
    }
    if (std::ssize(some_) < wanted) return 0;
    std::ranges::nth_element(some_, some_.begin() + wanted - 1, std::greater());
    return some_[wanted - 1];
  }

  template <class At>
  Entry AtMostKth(int64_t count, int64_t wanted, Entry floor, const At& at) {
    return Kth(count, wanted, floor, at);
  }

  static void Keep(Entry* entries, int64_t count, Entry least) {
    std::partition(entries, entries + count, [=](Entry entry) { return entry >= least; });
  }

  template <class TileOfOneQuery, class Full>
  static void Collect(const TileOfOneQuery& tile, Sieve<Entry>& sieve, const Full& full) {
    for (int64_t group = 0; group < tile.groups(); ++group) {
      if (tile.Group(group) <= sieve.floor || tile.HasOnlyCopiesOfBeaten(group)) continue;
      const int64_t end = std::min((group + 1) * kRowsInGroup, tile.rows());
      for (int64_t row = group * kRowsInGroup; row < end; ++row) {
        const Entry entry = tile.Row(row, tile.sums[row]);
        if (entry > sieve.floor && entry < sieve.roof) sieve.found[sieve.count++] = entry;
      }
      if (sieve.count >= sieve.enough) full();
    }
  }

  template <class Body>
  static void ForEachRow(int64_t count, const Body& body) {
    for (int64_t i = 0; i < count; ++i) body(OneLane(), i);
  }

 private:
  std::vector<Entry> some_;
};

// The terms of a group's rows, laid out for vector instructions.
template <class Real>
struct GroupTerms {
  GroupTerms(const SelectRows& op, int64_t group) {
    for (int64_t i = 0, row = group * kRowsInGroup; i < kRowsInGroup; ++i, ++row) {
      const auto terms =
          row < op.sums.view.shape.cols ? TermsOfRow<Real>(op, row) : RowTerms<Real>();
      factor[i] = terms.factor;
      size[i] = terms.size;
      offset[i] = terms.offset;
      most[i] = terms.most;
    }
  }

  template <class Sum>
  [[gnu::always_inline]] Real Maximum(const RowTerms<Real>& query, const Sum* sums) const {
    std::array<Real, kRowsInGroup> best;
    for (size_t i = 0; i < kRowsInGroup; ++i) {
      best[i] = Ceiling(query, {factor[i], size[i], offset[i], most[i]}, sums[i]);
    }
#pragma GCC unroll 5
    for (size_t half = kRowsInGroup / 2; half > 0; half /= 2) {
      for (size_t i = 0; i < half; ++i)
        best[i] = best[i] > best[i + half] ? best[i] : best[i + half];
    }
    return best[0];
  }

  std::array<Real, kRowsInGroup> factor;
  std::array<Real, kRowsInGroup> size;
  std::array<Real, kRowsInGroup> offset;
  std::array<Real, kRowsInGroup> most;
};

template <class Real, class Sum>
[[GEMM_WIDEST_VECTORS]] void FindMaxima(const std::vector<GroupTerms<Real>>& groups,
                                        const TileOfQuery<Real, Sum>& tile, Real* maxima) {
  const RowTerms<Real> query = tile.terms;
  const Sum* sums = tile.sums;
  for (const GroupTerms<Real>& group : groups) {
    *maxima++ = group.Maximum(query, sums);
    sums += kRowsInGroup;
  }
}

template <class Real, class Sum>
void SelectOnCpu(const SelectRows& op) {
  const Shape& shape = op.sums.view.shape;
  const int64_t groups = op.maxima.view.shape.cols;
  std::vector<GroupTerms<Real>> terms;
  terms.reserve(groups);
  for (int64_t group = 0; group < groups; ++group) {
    terms.emplace_back(op, group);
    NoteIfUniform(op, group);
  }
  const int64_t scored = std::min(op.lists.k, shape.cols) * op.corpus.rows.view.shape.cols;
  const int64_t threads = ThreadsFor(shape.rows, shape.elements() + (shape.rows * scored));
  std::vector<OneThread<EntryOf<Real>>> teams;
  teams.reserve(threads);
  for (int64_t i = 0; i < threads; ++i) teams.emplace_back(std::max(groups, op.lists.stride));

  ShareOut(shape.rows, threads, [&](int64_t thread, int64_t query) {
    const TileOfQuery<Real, Sum> tile(op, query);
    Real* const maxima =
        reinterpret_cast<Real*>(op.maxima.base) + op.maxima.view.Index({0, query, 0});
    FindMaxima(terms, tile, maxima);
    Selection<Real, Sum, OneThread<EntryOf<Real>>>(teams[thread], op, query).Run();
  });
}

}  // namespace

void SearchOnCpu(const MeasureRows& op) {
  const Shape& shape = op.rows.view.shape;
  ShareOut(shape.rows, ThreadsFor(shape.rows, shape.elements()),
           [&](int64_t, int64_t row) { MeasureRow(OneLane(), op, row); });
}

void SearchOnCpu(const SelectRows& op) {
  VisitEstimateTypes(op.sums.view.type,
                     [&]<class Real, class Sum>(Real, Sum) { SelectOnCpu<Real, Sum>(op); });
}

void SearchOnCpu(const RankRows& op) {
  const Shape& shape = op.scores.view.shape;
  std::atomic<bool> in_range = true;
  VisitRealType(op.lists.real_type, [&]<class Real>(Real) {
    ShareOut(shape.rows, ThreadsFor(shape.rows, 16 * shape.elements()),
             [&](int64_t, int64_t query) {
               auto* const list =
                   reinterpret_cast<EntryOf<Real>*>(op.lists.base) + (query * op.lists.stride);
               std::sort(list, list + shape.cols, std::greater());
               for (int64_t place = 0; place < shape.cols; ++place) {
                 if (!WriteRanked<Real>(op, {0, query, place}, list[place])) in_range = false;
               }
             });
  });
  if (!in_range) throw ScoreOutOfRange(op.lists.score_type);
}

}  // namespace gemm
