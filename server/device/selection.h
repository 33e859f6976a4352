// How one query's shortlist takes in one tile of the corpus. Shared by the CPU's loops and the CUDA
// kernels, which differ in their Team: the threads that work on a query together.
//
//   Kth(count, wanted, floor, at)    The wanted-th largest of at(0) to at(count - 1) that is above
//                                    `floor`, or 0 if there are fewer.
//   AtMostKth(the same)              That, or any smaller of them that is quicker to find.
//   Keep(entries, count, least)      Moves those that are at least `least` to the front.
//   Collect(tile, sieve, full)       Appends the rows that pass the sieve, group by group in their
//                                    order. Whenever it has enough it calls `full`.
//   ForEachRow(count, body)          Calls body(lanes, i) for each i below `count`.
//
// All threads of a team make the same calls, and then see each other's writes.
#pragma once

#include <algorithm>
#include <cstdint>

#include "server/device/scoring.h"

namespace gemm {

/// One query's ceilings in a SelectRows, as candidates.
template <class Real, class Sum>
struct TileOfQuery {
  using C = Candidates<Real>;
  using Element = Sum;

  GEMM_HOST_DEVICE TileOfQuery(const SelectRows& select, int64_t query)
      : op(select),
        terms(TermsOfQuery<Real>(op, query)),
        sums(reinterpret_cast<const Sum*>(op.sums.base) + op.sums.view.Index({0, query, 0})),
        maxima(reinterpret_cast<const Real*>(op.maxima.base) +
               op.maxima.view.Index({0, query, 0})) {}

  constexpr int64_t rows() const { return op.sums.view.shape.cols; }
  constexpr int64_t groups() const { return op.maxima.view.shape.cols; }

  /// 0 for a row that has no chance.
  GEMM_HOST_DEVICE C::Entry Row(int64_t row, Sum sum) const {
    if (beaten.HasLaterCopyAt(op, row)) return 0;
    return At(row, Ceiling(terms, TermsOfRow<Real>(op, row), sum));
  }

  /// None of the group's rows is better.
  GEMM_HOST_DEVICE C::Entry Group(int64_t group) const {
    return At(group * kRowsInGroup, maxima[group]);
  }

  GEMM_HOST_DEVICE bool HasOnlyCopiesOfBeaten(int64_t group) const {
    return beaten.HasLaterCopyAt(op, group * kRowsInGroup) &&
           op.uniform.base[op.uniform.view.offset + group] != std::byte{0};
  }

  // A ceiling is rounded as the scores are, so that it can tie with one.
  GEMM_HOST_DEVICE C::Entry At(int64_t row, Real ceiling) const {
    if constexpr (std::is_same_v<Real, double>) {
      if (HasIntegerScores(op.lists)) ceiling = std::floor(ceiling);
      if (op.lists.score_type == ElementType::kF32) ceiling = static_cast<float>(ceiling);
    }
    return C::Make(C::KeyOf(ceiling), op.first_row + row);
  }

  const SelectRows& op;
  const RowTerms<Real> terms;
  const Sum* const sums;
  const Real* const maxima;
  Original beaten;  ///< A row that is no better than the worst of the query's k.
};

/// Which rows Collect takes, and where it puts them.
template <class Entry>
struct Sieve {
  Entry floor = 0;  ///< Both of these are excluded.
  Entry roof = ~Entry{0};
  Entry* found = nullptr;
  int64_t count = 0;
  int64_t enough = 0;
  int64_t spare_groups = 0;  ///< It may go through this many more, after the one that gave enough.
};

template <class Real, class Sum, class Team>
class Selection {
 public:
  GEMM_HOST_DEVICE Selection(Team& team, const SelectRows& op, int64_t query)
      : team_(team),
        op_(op),
        query_(query),
        tile_(op, query),
        k_(op.lists.k),
        list_(reinterpret_cast<Entry*>(op.lists.base) + (query * op.lists.stride)),
        held_(std::min(k_, op.first_row)),
        last_(held_ == k_ ? list_[op.lists.stride - 1] : 0) {}

  /// Scores the rows with the highest ceilings. As a rule that shuts out all others. If not, it
  /// goes through those that are in doubt.
  GEMM_HOST_DEVICE void Run() {
    const Entry cut = FindFavourites();
    if (sieve_.count == 0) return;
    ScoreAndMerge();
    if (cut > Bar()) SettleDoubts(cut);
    list_[op_.lists.stride - 1] = last_;
  }

 private:
  using C = Candidates<Real>;
  using Entry = C::Entry;

  // What a ceiling must pass for its row to have a chance.
  GEMM_HOST_DEVICE Entry Bar() const {
    if (last_ == 0) return 0;
    const Real merit = HasIntegerScores(op_.lists) ? static_cast<Real>(C::IntegerMeritOf(last_))
                                                   : C::MeritOf(last_);
    return C::Make(C::KeyOf(std::isnan(merit) ? -kInfinite<Real> : merit), C::IndexOf(last_));
  }

  // Gives the worst that it keeps, or 0 if there are fewer.
  GEMM_HOST_DEVICE Entry KeepBest(Entry* entries, int64_t& count, int64_t wanted) {
    if (count < wanted) return 0;
    const Entry least = team_.Kth(count, wanted, 0, [entries](int64_t i) { return entries[i]; });
    if (count > wanted) team_.Keep(entries, count, least);
    count = wanted;
    return least;
  }

  // Leaves them in the sieve. Gives the worst of them, or 0 if no other row passes the bar.
  GEMM_HOST_DEVICE Entry FindFavourites() {
    const int64_t wanted = FavouritesFor(k_);
    sieve_ = {.floor = Bar(),
              .found = list_ + held_,
              .enough = RoomFor(k_) - ((kSpareGroups + 1) * kRowsInGroup),
              .spare_groups = kSpareGroups};
    // Each group has a row that is as good as its maximum, so the best groups set a floor.
    if (const Entry group = team_.AtMostKth(tile_.groups(), wanted, sieve_.floor,
                                            [this](int64_t i) { return tile_.Group(i); })) {
      const Entry past = C::Make(C::KeyOf(C::MeritOf(group)), C::IndexOf(group) + kRowsInGroup);
      sieve_.floor = std::max(sieve_.floor, past);
    }
    team_.Collect(tile_, sieve_,
                  [&] { sieve_.floor = KeepBest(sieve_.found, sieve_.count, wanted); });
    return KeepBest(sieve_.found, sieve_.count, wanted);
  }

  // Gives one of the rows that it has scored.
  GEMM_HOST_DEVICE Entry ScoreAndMerge() {
    team_.ForEachRow(sieve_.count, [this](const auto& lanes, int64_t i) {
      const Entry entry = Scored<Real>(lanes, op_, query_, C::IndexOf(sieve_.found[i]));
      if (lanes.index() == 0) sieve_.found[i] = entry;
    });
    const Entry one = sieve_.found[sieve_.count - 1];
    held_ += sieve_.count;
    last_ = KeepBest(list_, held_, k_);
    sieve_.floor = Bar();
    sieve_.found = list_ + held_;
    sieve_.count = 0;
    return one;
  }

  // Scores all that still have a chance. No bound tells equal rows apart, so a row that has lost
  // takes its later copies with it.
  GEMM_HOST_DEVICE void SettleDoubts(Entry cut) {
    sieve_.roof = cut;
    sieve_.enough = k_ + kRowsInGroup;
    sieve_.spare_groups = 0;
    team_.Collect(tile_, sieve_, [&] {
      const Entry one = ScoreAndMerge();
      if (one <= last_) tile_.beaten = Original::At(op_, C::IndexOf(one) - op_.first_row);
      sieve_.enough = RoomFor(k_) - kRowsInGroup;
    });
    if (sieve_.count > 0) ScoreAndMerge();
  }

  static constexpr int64_t kSpareGroups = 8;

  Team& team_;
  const SelectRows& op_;
  const int64_t query_;
  TileOfQuery<Real, Sum> tile_;
  const int64_t k_;
  Entry* const list_;
  int64_t held_;
  Entry last_;  // The worst in the list, once that has k.
  Sieve<Entry> sieve_;
};

}  // namespace gemm
