// The part of the drop-in BLAS that needs the client library. It is loaded at the first large call.
#include <atomic>
#include <complex>
#include <csignal>
#include <cstdio>
#include <exception>
#include <future>

#include "client/blas/call.h"
#include "client/blas/value_range.h"
#include "common/matrix/element.h"
#include "common/matrix/view_check.h"
#include "gemm/client.h"

namespace gemm::blas {
namespace {

// Never destroyed: other threads may be in a call when the program exits. It is made under no lock,
// which a fork could leave held.
const Client& TheClient() {
  static constinit std::atomic<const Client*> client = nullptr;
  if (const Client* none = nullptr; client == nullptr) {
    // The program has a BLAS of its own, so a daemon that is lost or full is not worth a long wait.
    const auto* const fresh = new Client({.retry_for = std::chrono::seconds(1)});
    if (!client.compare_exchange_strong(none, fresh)) delete fresh;
  }
  return *client;
}

Scalar ScalarAt(ElementType type, const void* address) {
  const auto value = LoadElement<Complex<double>>(type, static_cast<const std::byte*>(address), 0);
  return std::complex(value.real, value.imag);
}

// op(X), but for the conjugation. It spans no byte beyond its last element.
template <class Byte>
BasicView<Byte> ViewOf(const Call& call, Byte* data, Op op, int64_t rows, int64_t cols,
                       int64_t leading) {
  const bool by_rows = (call.order == Order::kRowMajor) == (op == Op::kNone);
  const ViewSpec spec{.type = call.type,
                      .rows = rows,
                      .cols = cols,
                      .layout = by_rows ? Layout::kRowMajor : Layout::kColMajor,
                      .leading_dimension = leading};
  const int64_t bytes = CheckView("the matrix", spec).End() * SizeOf(call.type);
  return {{data, static_cast<size_t>(bytes)}, spec};
}

ValueRange RangeOfFactor(const Call& call, const void* factor) {
  return ValueRange::Of(ViewOf(call, static_cast<const std::byte*>(factor), Op::kNone, 1, 1, 1));
}

// An operand whose factor is 0 need not have been set, so it is not even read.
Outcome Send(const Call& call, bool has_own_blas) {
  MultiplyOptions options{.alpha = ScalarAt(call.type, call.alpha),
                          .beta = ScalarAt(call.type, call.beta),
                          .conjugate_a = call.op_a == Op::kConjugateTranspose,
                          .conjugate_b = call.op_b == Op::kConjugateTranspose};
  const int64_t k = options.alpha == 0 ? 0 : call.k;
  const View a =
      ViewOf(call, static_cast<const std::byte*>(call.a), call.op_a, call.m, k, call.lda);
  const View b =
      ViewOf(call, static_cast<const std::byte*>(call.b), call.op_b, k, call.n, call.ldb);
  const MutableView c =
      ViewOf(call, static_cast<std::byte*>(call.c), Op::kNone, call.m, call.n, call.ldc);
  if (*options.beta != 0) options.c = c;  // As an input, it is whole after a failure.

  Outcome outcome = Outcome::kRounded;
  if (has_own_blas) {
    ValueRange range =
        (RangeOfFactor(call, call.alpha) * ValueRange::Of(a) * ValueRange::Of(b)).SumOf(k);
    if (options.c) range = range + (RangeOfFactor(call, call.beta) * ValueRange::Of(c));
    if (range.MayRaise(call.type)) return Outcome::kMayRaise;
    if (!range.MayRound(call.type)) outcome = Outcome::kExact;
  }
  TheClient().MultiplyInto(c, a, b, options);
  return outcome;
}

// On a thread that blocks signals, as the threads that the client starts from there then do too. So
// the program's signals reach only its own threads, the caller among them.
Outcome SendApart(const Call& call, bool has_own_blas) {
  sigset_t blocked;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
  return std::async(std::launch::async,
                    [&] {
                      pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
                      return Send(call, has_own_blas);
                    })
      .get();
}

}  // namespace

extern "C" Outcome GemmBlasSend(const Call& call, bool has_own_blas, Cause& cause) noexcept {
  try {
    return SendApart(call, has_own_blas);
  } catch (const std::exception& failure) {
    const auto* error = dynamic_cast<const Error*>(&failure);
    std::snprintf(cause.data(), cause.size(), "%s", failure.what());
    const bool too_large = error != nullptr && error->code() == ErrorCode::kTooLarge;
    return too_large ? Outcome::kTooLarge : Outcome::kFailed;
  }
}

}  // namespace gemm::blas
