// The routines that the library takes over, and their arguments.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "gemm/element_type.h"
#include "gemm/routine.h"

namespace gemm::blas {

/// What an argument means. Some have several names in LAPACK.
enum class Role : uint8_t {
  kUplo,
  kSide,
  kTrans,
  kTransB,
  kDiag,
  kJob,
  kJobVt,
  kRange,
  kM,
  kN,
  kK,
  kAlpha,
  kBeta,
  kA,
  kLda,
  kB,
  kLdb,
  kC,
  kLdc,
  kPivots,
  kTau,
  kValues,
  kVl,
  kVu,
  kIl,
  kIu,
  kAbsTol,
  kFound,
  kSupport,
  kRcond,
  kWork,
  kLwork,
  kRwork,
  kLrwork,
  kIwork,
  kLiwork,
  kInfo,
};

/// In the order of the enum, each with a space at both ends.
inline constexpr std::array<std::string_view, 37> kRoleNames = {
    " uplo ",   " side ",  " trans ",       " transb ", " diag ",     " jobz jobu ", " jobvt ",
    " range ",  " m ",     " n ",           " k nrhs ", " alpha ",    " beta ",      " a ",
    " lda ",    " b u z ", " ldb ldu ldz ", " c vt ",   " ldc ldvt ", " ipiv ",      " tau ",
    " w s ",    " vl ",    " vu ",          " il ",     " iu ",       " abstol ",    " found rank ",
    " isuppz ", " rcond ", " work ",        " lwork ",  " rwork ",    " lrwork ",    " iwork ",
    " liwork ", " info "};

/// The arguments of a Fortran routine, less the hidden lengths of its letters.
struct Signature {
  static constexpr int kMostArguments = 23;

  /// Only the complex forms have `rwork` and `lrwork`.
  consteval Signature(std::string_view names, bool is_complex) {
    while (!names.empty()) {
      const std::string_view name = names.substr(0, names.find(' '));
      names.remove_prefix(std::min(names.size(), name.size() + 1));
      if (!is_complex && name.ends_with("rwork")) continue;
      const auto has_it = [&](std::string_view all) {
        size_t at = all.find(name);
        while (at != std::string_view::npos &&
               (all[at - 1] != ' ' || all[at + name.size()] != ' ')) {
          at = all.find(name, at + 1);
        }
        return at != std::string_view::npos;
      };
      const auto role = std::ranges::find_if(kRoleNames, has_it) - kRoleNames.begin();
      positions.at(role) = ++count;
    }
  }

  std::array<uint8_t, kRoleNames.size()> positions{};  ///< From 1; or 0 if it has no such argument.
  uint8_t count = 0;
};

struct RoutineEntry {
  consteval RoutineEntry(std::string_view real, std::string_view complex,
                         std::optional<Routine> sent_as, std::string_view arguments)
      : stems{real, complex},
        routine(sent_as),
        signatures{{{arguments, false}, {arguments, true}}} {}

  std::array<std::string_view, 2> stems;  ///< Its names, less the letter of the type.
  std::optional<Routine> routine;         ///< Absent for gemm.
  std::array<Signature, 2> signatures;
};

// clang-format off
inline constexpr auto kEntries = std::to_array<RoutineEntry>({
    {"gemm", "gemm", std::nullopt, "trans transb m n k alpha a lda b ldb beta c ldc"},
    {"gemmt", "gemmt", Routine::kGemmt, "uplo trans transb n k alpha a lda b ldb beta c ldc"},
    {"syrk", "syrk", Routine::kSyrk, "uplo trans n k alpha a lda beta c ldc"},
    {"", "herk", Routine::kHerk, "uplo trans n k alpha a lda beta c ldc"},
    {"syr2k", "syr2k", Routine::kSyr2k, "uplo trans n k alpha a lda b ldb beta c ldc"},
    {"", "her2k", Routine::kHer2k, "uplo trans n k alpha a lda b ldb beta c ldc"},
    {"symm", "symm", Routine::kSymm, "side uplo m n alpha a lda b ldb beta c ldc"},
    {"", "hemm", Routine::kHemm, "side uplo m n alpha a lda b ldb beta c ldc"},
    {"trmm", "trmm", Routine::kTrmm, "side uplo trans diag m n alpha a lda b ldb"},
    {"trsm", "trsm", Routine::kTrsm, "side uplo trans diag m n alpha a lda b ldb"},
    {"getrf", "getrf", Routine::kGetrf, "m n a lda ipiv info"},
    {"getrs", "getrs", Routine::kGetrs, "trans n nrhs a lda ipiv b ldb info"},
    {"gesv", "gesv", Routine::kGesv, "n nrhs a lda ipiv b ldb info"},
    {"getri", "getri", Routine::kGetri, "n a lda ipiv work lwork info"},
    {"potrf", "potrf", Routine::kCholesky, "uplo n a lda info"},
    {"potrs", "potrs", Routine::kPotrs, "uplo n nrhs a lda b ldb info"},
    {"posv", "posv", Routine::kPosv, "uplo n nrhs a lda b ldb info"},
    {"potri", "potri", Routine::kPotri, "uplo n a lda info"},
    {"trtrs", "trtrs", Routine::kTrtrs, "uplo trans diag n nrhs a lda b ldb info"},
    {"trtri", "trtri", Routine::kTrtri, "uplo diag n a lda info"},
    {"geqrf", "geqrf", Routine::kGeqrf, "m n a lda tau work lwork info"},
    {"orgqr", "ungqr", Routine::kOrgqr, "m n k a lda tau work lwork info"},
    {"ormqr", "unmqr", Routine::kOrmqr, "side trans m n k a lda tau c ldc work lwork info"},
    {"syev", "heev", Routine::kEigh, "jobz uplo n a lda w work lwork rwork info"},
    {"syevd", "heevd", Routine::kEigh, "jobz uplo n a lda w work lwork rwork lrwork iwork liwork info"},
    {"syevr", "heevr", Routine::kEigh, "jobz range uplo n a lda vl vu il iu abstol found w z ldz isuppz "
                                       "work lwork rwork lrwork iwork liwork info"},
    {"gesvd", "gesvd", Routine::kSvd, "jobu jobvt m n a lda s u ldu vt ldvt work lwork rwork info"},
    {"gesdd", "gesdd", Routine::kSvd, "jobz m n a lda s u ldu vt ldvt work lwork rwork iwork info"},
    {"gelsd", "gelsd", Routine::kLstsq, "m n nrhs a lda b ldb s rcond rank work lwork rwork iwork info"},
});
// clang-format on

inline constexpr std::string_view kTypeLetters = "sdcz";

/// One routine in one type, such as dsyrk.
struct Form {
  static consteval Form Of(std::string_view name) {
    const size_t type = kTypeLetters.find(name.front());
    size_t entry = 0;
    while (kEntries.at(entry).stems.at(type / 2) != name.substr(1)) ++entry;
    return {entry, type};
  }

  constexpr bool is_complex() const { return letter_index >= 2; }
  constexpr char letter() const { return kTypeLetters[letter_index]; }
  constexpr std::string_view stem() const { return kEntries[entry].stems[letter_index / 2]; }
  constexpr std::optional<Routine> routine() const { return kEntries[entry].routine; }
  constexpr const Signature& signature() const {
    return kEntries[entry].signatures[letter_index / 2];
  }
  constexpr bool is_lapack() const {
    return signature().positions[static_cast<size_t>(Role::kInfo)] != 0;
  }
  constexpr ElementType real_type() const {
    return letter_index % 2 == 0 ? ElementType::kF32 : ElementType::kF64;
  }
  constexpr ElementType type() const {
    if (!is_complex()) return real_type();
    return letter_index == 2 ? ElementType::kC64 : ElementType::kC128;
  }

  size_t entry;
  size_t letter_index;
};

}  // namespace gemm::blas
