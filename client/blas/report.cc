#include "client/blas/report.h"

#include <cinttypes>
#include <cstdio>

namespace gemm::blas {
namespace {

// For each Outcome from kFasterHere on.
constexpr std::array kWhyKept = {"faster here",
                                 "below GEMM_BLAS_MIN_FLOPS",
                                 "in another floating-point mode",
                                 "with extreme or non-finite values, or no convergence",
                                 "too large for gemmd",
                                 "while gemmd was unavailable"};
constexpr auto kFirstKept = static_cast<size_t>(Outcome::kFasterHere);
static_assert(kFirstKept + kWhyKept.size() == kOutcomes);

// One line, which is written at once so that other processes' output does not cut into it.
class ReportLine {
 public:
  template <class... Values>
  void Add(const char* format, Values... values) {
    const int added = std::snprintf(&text_[used_], text_.size() - used_, format, values...);
    used_ = std::min(used_ + added, text_.size() - 1);
  }

  // Whole numbers print alike in every locale.
  void AddTime(const char* before, int64_t nanoseconds, const char* after) {
    const int64_t milliseconds = nanoseconds / 1'000'000;
    Add("%s%" PRId64 ".%03" PRId64 " s %s", before, milliseconds / 1000, milliseconds % 1000,
        after);
  }

  void Print() const { std::fprintf(stderr, "%s\n", text_.data()); }

 private:
  std::array<char, 512> text_{};
  size_t used_ = 0;
};

void PrintForm(Form form, Counts::OfForm& counts) {
  std::array<int64_t, kOutcomes> calls{};
  int64_t sent = 0;
  int64_t kept = 0;
  for (size_t i = 0; i < kOutcomes; ++i) {
    calls[i] = counts.calls[i].exchange(0);
    (i < kFirstKept ? sent : kept) += calls[i];
  }
  if (sent + kept == 0) return;
  ReportLine line;
  const std::string_view stem = form.stem();
  line.Add("%c%.*s %" PRId64 " sent, %" PRId64 " kept", form.letter(),
           static_cast<int>(stem.size()), stem.data(), sent, kept);
  if (sent > 0) line.AddTime("; ", counts.sent_ns.exchange(0), "through gemmd");
  if (kept > 0) line.AddTime("; ", counts.kept_ns.exchange(0), "here");
  const char* separator = ":";
  for (size_t i = kFirstKept; i < kOutcomes; ++i) {
    if (calls[i] == 0) continue;
    line.Add("%s %" PRId64 " %s", separator, calls[i], kWhyKept[i - kFirstKept]);
    separator = ",";
  }
  line.Print();
}

int64_t Sum(const Counts& counts, size_t first, size_t end) {
  int64_t sum = 0;
  for (const auto& entry : counts.forms) {
    for (const Counts::OfForm& form : entry) {
      for (size_t i = first; i < end; ++i) sum += form.calls[i];
    }
  }
  return sum;
}

}  // namespace

int64_t Counts::Total() const { return Sum(*this, 0, kOutcomes); }

void Counts::PrintAndClear() {
  std::fprintf(stderr, "gemm_blas: %" PRId64 " calls sent, %" PRId64 " kept\n",
               Sum(*this, 0, kFirstKept), Sum(*this, kFirstKept, kOutcomes));
  for (size_t entry = 0; entry < forms.size(); ++entry) {
    for (size_t letter = 0; letter < kTypeLetters.size(); ++letter) {
      PrintForm({entry, letter}, forms[entry][letter]);
    }
  }
}

}  // namespace gemm::blas
