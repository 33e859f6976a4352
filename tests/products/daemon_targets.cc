#include <algorithm>
#include <deque>

#include "tests/products/product_test.h"
#include "tests/support/multiply_options.h"
#include "tests/support/process.h"

namespace gemm::test {
namespace {

// A stored input goes to the daemon with its padding, so that the daemon sees its strides.
Operand OperandFor(const Client& client, const TestMatrix& matrix, bool stored) {
  if (!stored) return matrix.view();
  if (!matrix.parent()) return client.Put(matrix.view());
  return client.Put(View(matrix.view().bytes(), *matrix.parent()))
      .Block(matrix.origin().rows, matrix.origin().cols, matrix.shape().rows, matrix.shape().cols);
}

// The same bytes, padding and all, a little way into memory that is allocated from the client.
MutableView Allocated(const Client& client, const View& view, std::deque<Matrix>& owners) {
  constexpr int64_t kLead = 48;
  Matrix& owner = owners.emplace_back(client.Allocate(
      {.type = ElementType::kI8, .rows = 1, .cols = kLead + std::ssize(view.bytes())}));
  const std::span<std::byte> bytes = owner.view().bytes().subspan(kLead);
  std::ranges::copy(view.bytes(), bytes.begin());
  return {bytes, view.spec()};
}

void MultiplyThrough(const Client& client, TestProduct& product, const std::string& backend,
                     Priority priority, bool allocates) {
  std::deque<Matrix> owners;
  PerInput<std::optional<Operand>> operands;
  for (const Input input : kInputs) {
    const TestMatrix* matrix = product.inputs()[input];
    if (matrix == nullptr) continue;
    operands[input] = allocates && !product.stored[input]
                          ? Allocated(client, matrix->view(), owners)
                          : OperandFor(client, *matrix, product.stored[input]);
  }
  const MutableView out =
      allocates ? Allocated(client, product.out.view(), owners) : product.out.view();
  const ProductSettings& settings = product.settings;
  Report report;
  MultiplyOptions options = OptionsOf(settings);
  options.c = operands[kC];
  options.bias = operands[kBias];
  if (operands[kScaleA]) options.scale_a = *operands[kScaleA];
  if (operands[kScaleB]) options.scale_b = *operands[kScaleB];
  options.report = &report;
  options.priority = priority;
  client.MultiplyInto(out, *operands[kA], *operands[kB], options);
  EXPECT_EQ(report.backend, backend);
  if (!allocates) return;
  std::ranges::copy(out.bytes(), product.out.view().bytes().begin());
  if (!product.out.shape().empty()) {
    EXPECT_EQ(report.transport, Transport::kSharedMemory);
  }
}

}  // namespace

std::vector<Target> Targets() {
  const auto target = [](const char* name, const std::string& backend, bool roomy,
                         bool allocates = false) {
    std::vector<std::string> arguments = {"--backend", backend};
    if (!roomy) arguments.insert(arguments.end(), {"--device-memory", "64KiB"});
    // On a GPU, the urgent lane has a way of its own to make small copies.
    const Priority priority = roomy ? Priority::kNormal : Priority::kHigh;
    return Target{name, backend == "cuda", roomy && !allocates, [=] {
                    return [=, daemon = std::make_shared<TestDaemon>(arguments)](TestProduct& one) {
                      MultiplyThrough(daemon->client(), one, backend, priority, allocates);
                    };
                  }};
  };
  return {target("DaemonCpu", "cpu", true),
          target("DaemonCpuCramped", "cpu", false),
          target("DaemonGpu", "cuda", true),
          target("DaemonGpuCramped", "cuda", false),
          target("DaemonCpuAllocated", "cpu", true, true),
          target("DaemonGpuAllocated", "cuda", true, true)};
}

}  // namespace gemm::test
