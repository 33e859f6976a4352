// The arguments of one call, in any spelling of any routine.
#pragma once

#include <array>
#include <cstdarg>
#include <cstdint>
#include <string_view>
#include <utility>

#include "client/blas/call.h"
#include "client/blas/routines.h"

namespace gemm::blas {

enum class Interface { kFortran, kCblas };

/// x86-64 and AArch64 pass floating-point numbers apart from all else, which takes one word each.
/// So this type fits every routine: CBLAS's real factors are the bits of the first two arguments.
using Word = uint64_t;
using AnyRoutine = Word (*)(double, double, Word, ...);

class Arguments {
 public:
  /// `wide` says that integers have 64 bits.
  Arguments(Form form, Interface interface, bool wide, const std::array<double, 2>& factors,
            Word first, va_list rest);

  Form form() const { return form_; }

  /// Calls the program's own routine with them.
  Word PassTo(void* routine) const;

  /// Has `routine` put the best size of each workspace in its first element, as LAPACK does at the
  /// end of every call. `work` takes the place of the first workspace.
  void Query(void* routine, void* work) const;

  /// The best size of the first workspace.
  double AskForWork(void* routine) const;

  bool Has(Role role) const { return PositionOf(role) != 0; }
  bool is_row_major() const;
  void* Address(Role role) const;
  int64_t Integer(Role role) const;
  ElementType integer_type() const { return wide_ ? ElementType::kI64 : ElementType::kI32; }

  /// In upper case, as in Fortran. One that is not `allowed` is a bad argument.
  char Letter(Role role, std::string_view allowed);

  /// alpha or beta.
  Array Factor(Role role) const;

  /// From now on, each of the two is found in the other's place.
  void Swap(Role one, Role other) { std::swap(positions_[Index(one)], positions_[Index(other)]); }

  void Require(bool holds, Role role);

  /// The position, from 1, of the first argument that has broken a rule; or 0.
  int first_bad() const { return first_bad_; }

  /// Sets `info`, and tells the program's xerbla or cblas_xerbla. If it has none, prints a message
  /// and ends it, as the reference's do.
  void ReportBad() const;

  /// Sets an integer, or the first element of a workspace.
  void Store(Role role, int64_t value) const;

 private:
  static constexpr size_t kMostWords = Signature::kMostArguments + 3;  // With hidden lengths.

  static size_t Index(Role role) { return static_cast<size_t>(role); }
  int PositionOf(Role role) const { return positions_[Index(role)]; }
  bool is_cblas() const { return interface_ == Interface::kCblas; }
  ElementType TypeOfFactor(Role role) const;
  bool IsByValue(Role role) const;
  size_t WordOf(Role role) const;

  Form form_;
  Interface interface_;
  bool wide_;
  decltype(Signature::positions) positions_;
  int first_bad_ = 0;
  std::array<double, 2> factors_;
  std::array<Word, kMostWords> words_;
};

}  // namespace gemm::blas
