// How one query's shortlist takes in one tile of the corpus. Shared by the CPU's loops and the CUDA
// kernels, which differ in their Team: the threads that work on a query together.
//
//   Kth(count, wanted, floor, at)    The wanted-th largest of at(0) to at(count - 1) that is above
//                                    `floor`, or 0 if there are fewer.
//   AtMostKth(the same)              That, or any smaller of them that is quicker to find.
//   Keep(entries, count, least)      Moves those that are at least `least` to the front.
//   Collect(tile, sieve, full)       Appends the rows that pass the sieve, group by group in their
//                                    order. Whenever it has enough it calls `full`, and stops if
//                                    that gives false.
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

  GEMM_HOST_DEVICE C::Entry Row(int64_t row, Sum sum) const {
    const Real ceiling = Ceiling(terms, TermsOf<Real>(op, op.corpus, row), static_cast<Real>(sum));
    return C::Make(C::KeyOf(ceiling), op.first_row + row);
  }

  /// None of the group's rows is better.
  constexpr C::Entry Group(int64_t group) const {
    return C::Make(C::KeyOf(maxima[group]), op.first_row + (group * kRowsInGroup));
  }

  const SelectRows& op;
  const RowTerms<Real> terms;
  const Sum* const sums;
  const Real* const maxima;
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
              .enough = RoomFor(k_) - (kSpareGroups + 1) * kRowsInGroup,
              .spare_groups = kSpareGroups};
    // Each group has a row that is as good as its maximum, so the best groups set a floor.
    if (const Entry group = team_.AtMostKth(tile_.groups(), wanted, sieve_.floor,
                                            [this](int64_t i) { return tile_.Group(i); })) {
      const Entry past = C::Make(C::KeyOf(C::MeritOf(group)), C::IndexOf(group) + kRowsInGroup);
      sieve_.floor = std::max(sieve_.floor, past);
    }
    team_.Collect(tile_, sieve_, [&] {
      sieve_.floor = KeepBest(sieve_.found, sieve_.count, wanted);
      return true;
    });
    return KeepBest(sieve_.found, sieve_.count, wanted);
  }

  GEMM_HOST_DEVICE void ScoreAndMerge() {
    team_.ForEachRow(sieve_.count, [this](const auto& lanes, int64_t i) {
      const Entry entry = Scored<Real>(lanes, op_, query_, C::IndexOf(sieve_.found[i]));
      if (lanes.index() == 0) sieve_.found[i] = entry;
    });
    held_ += sieve_.count;
    last_ = KeepBest(list_, held_, k_);
    sieve_.floor = Bar();
    sieve_.found = list_ + held_;
    sieve_.count = 0;
  }

  // In their order, so that the first of many equal rows are among those that are scored.
  GEMM_HOST_DEVICE void SettleDoubts(Entry cut) {
    sieve_.roof = cut;
    sieve_.enough = k_ + kRowsInGroup;
    sieve_.spare_groups = 0;
    team_.Collect(tile_, sieve_, [&] {
      ScoreAndMerge();
      sieve_.enough = RoomFor(k_) - kRowsInGroup;
      return !IsATie(cut);
    });
    if (sieve_.count > 0) ScoreAndMerge();
  }

  // Whether no row below `cut` can beat the list by more than the error that a plain sum in the
  // type of the scores could have.
  GEMM_HOST_DEVICE bool IsATie(Entry cut) const {
    const Real merit = C::MeritOf(Bar());
    const int64_t row = C::IndexOf(cut) - op_.first_row;
    const Real tolerance = op_.lists.metric == Metric::kL2
                               ? -16 * RelativeError<Real>(op_) * merit
                               : 3 * tile_.terms.size * TermsOf<Real>(op_, op_.corpus, row).size;
    if (!std::isfinite(merit)) return false;
    if (!HasIntegerScores(op_.lists)) return C::MeritOf(cut) - merit <= tolerance;
    return C::MeritOf(cut) - merit < 1;
  }

  static constexpr int64_t kSpareGroups = 8;

  Team& team_;
  const SelectRows& op_;
  const int64_t query_;
  const TileOfQuery<Real, Sum> tile_;
  const int64_t k_;
  Entry* const list_;
  int64_t held_;
  Entry last_;  // The worst in the list, once that has k.
  Sieve<Entry> sieve_;
};

}  // namespace gemm
