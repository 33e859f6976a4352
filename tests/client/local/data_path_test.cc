// What the client's calls give, when their matrices travel in many pieces.
#include <thread>

#include "tests/client/local/local_rig.h"
#include "tests/products/product_test.h"
#include "tests/support/errors.h"
#include "tests/support/multiply_options.h"
#include "tests/support/reference.h"

namespace gemm::test {
namespace {

Transport MultiplyLocally(const Client& client, TestProduct& product) {
  PerInput<std::optional<Operand>> operands;
  for (const Input input : kInputs) {
    const TestMatrix* const matrix = product.inputs()[input];
    if (matrix == nullptr) continue;
    operands[input] =
        product.stored[input] ? Operand(client.Put(matrix->view())) : Operand(matrix->view());
  }
  Report report;
  MultiplyOptions options = OptionsOf(product.settings);
  options.c = operands[kC];
  options.bias = operands[kBias];
  if (operands[kScaleA]) options.scale_a = *operands[kScaleA];
  if (operands[kScaleB]) options.scale_b = *operands[kScaleB];
  options.report = &report;
  client.MultiplyInto(product.out.view(), *operands[kA], *operands[kB], options);
  return report.transport;
}

// Every matrix is large enough to be lent, and is not laid out as any other.
TestProduct LentProduct(Random& random) {
  const ElementType type = random.From({ElementType::kF64, ElementType::kC64, ElementType::kC128});
  const int64_t batch = random.From({1, 1, 3, 70});
  const auto edge = [&] { return batch > 3 ? random.Between(11, 20) : random.Between(91, 120); };
  const int64_t m = edge();
  const int64_t n = edge();
  const int64_t k = edge();
  const auto operand = [&](int64_t rows, int64_t cols, bool transposed) {
    TestMatrix matrix = TestMatrix::Scattered(
        type, {batch, transposed ? cols : rows, transposed ? rows : cols}, random);
    matrix.Fill(
        [&](const Shape&) { return Wide(static_cast<long double>(random.Between(-9, 9))); });
    return matrix;
  };
  const ProductSettings settings{
      .transpose_a = random.OneIn(2), .transpose_b = random.OneIn(2), .compute_type = type};
  TestProduct product{.a = operand(m, k, settings.transpose_a),
                      .b = operand(k, n, settings.transpose_b),
                      .out = TestMatrix::Scattered(type, {batch, m, n}, random),
                      .settings = settings,
                      .exact = true};
  if (random.OneIn(2)) product.c = operand(m, n, false);
  return product;
}

// By the time that its last row is split, the client has been sent most of the result.
TEST(DataPath, AProductThatStartsOverWithoutPlanesReplacesWhatItHadSent) {
  LocalRig rig({.tiny_steps = true, .splits = true});
  const Client client = rig.NewClient();
  Random random(3);
  TestProduct product{
      .a = {ElementType::kF32, {1, 3000, 60}},
      .b = {ElementType::kF32, {1, 60, 64}},
      .out = {ElementType::kF32, {1, 3000, 64}},
      .settings = {.compute_type = ElementType::kF32, .result_type = ElementType::kF32}};
  for (TestMatrix* factor : {&product.a, &product.b}) {
    factor->Fill([&](const Shape&) { return Wide(random.Real()); });
  }
  product.a.Set({0, 2999, 0}, 0x1p-140);
  MultiplyLocally(client, product);
  EXPECT_GT(rig.device().downloaded_bytes(), std::ssize(product.out.view().bytes()));
  const std::vector<double> found = product.out.Values();

  const LocalRig plain({.tiny_steps = true});
  MultiplyLocally(plain.NewClient(), product);
  EXPECT_TRUE(found == product.out.Values());
}

struct Path {
  const char* name;
  RigOptions options{.tiny_steps = true};
  int64_t shared_rings = 256;
  bool pins = true;
};

void PrintTo(const Path& path, std::ostream* out) { *out << path.name; }

class DataPathTest : public testing::TestWithParam<Path> {
 protected:
  DataPathTest() {
    TestDevice& device = rig_.device();
    if (!GetParam().pins) device.FailPinning();
    if (!GetParam().options.copying) return;
    device.Tamper([&device](const Operation& operation) {
      if (const auto* upload = std::get_if<Upload>(&operation)) {
        EXPECT_TRUE(device.CanReach(upload->from.base));
      } else if (const auto* download = std::get_if<Download>(&operation)) {
        EXPECT_TRUE(device.CanReach(download->to.base));
      }
    });
  }

  static bool Shares() { return GetParam().shared_rings > 0; }

  LocalRig rig_{GetParam().options, GetParam().shared_rings};
  const Client client_ = rig_.NewClient();
  const Lendable given_;
};

TEST_P(DataPathTest, ProductsOfAnyLayoutPaddingAndBatch) {
  Random random(1);
  for (int i = 0; i < 12; ++i) {
    TestProduct product = LentProduct(random);
    SCOPED_TRACE(product.Describe());
    const int64_t before = rig_.device().operations();
    EXPECT_EQ(MultiplyLocally(client_, product),
              Shares() ? Transport::kSharedMemory : Transport::kStream);
    EXPECT_GE(rig_.device().operations() - before, 48);
    ASSERT_TRUE(MatchesReference(product, false));
    ASSERT_TRUE(product.out.PaddingIsIntact());
  }
  EXPECT_EQ(rig_.Shared().refusals, Shares() ? 0 : 12);
  EXPECT_LE(rig_.frontend().Info().devices[0].memory.pooled_bytes, GetParam().options.device_bytes);
}

// Each scale in turn is large enough to be lent.
TEST_P(DataPathTest, LongScalesAreLentAndMayLieInTheOutput) {
  Random random(4);
  for (const auto& [m, n] : {std::pair(20'000, 2), std::pair(2, 20'000)}) {
    const Ints a = Ints::Of(m, 3, random);
    const Ints b = Ints::Of(3, n, random);
    const Ints rows = Ints::Of(m, 1, random);
    const Ints cols = Ints::Of(1, n, random);
    const Ints expected = (a * b).Scaled(rows, cols);
    MultiplyOptions options{.scale_a = rows.view(), .scale_b = cols.view()};
    EXPECT_EQ(Values(client_.Multiply(a.view(), b.view(), options)), expected);

    Ints out = Ints::Of(m, n, random);
    const Ints& longer = m > n ? rows : cols;
    const auto tail = std::span(out.values).first(longer.values.size());
    std::ranges::copy(longer.values, tail.begin());
    (m > n ? options.scale_a : options.scale_b) = RowMajor(tail, longer.rows, longer.cols);
    client_.MultiplyInto(RowMajor(out.values, m, n), a.view(), b.view(), options);
    EXPECT_EQ(out, expected);
  }
}

TEST_P(DataPathTest, PutAndGetKeepEveryElement) {
  Random random(2);
  for (int i = 0; i < 6; ++i) {
    const TestMatrix matrix = LentProduct(random).a;
    const Matrix fetched = client_.Get(client_.Put(matrix.view()));
    TestMatrix copy(matrix.type(), matrix.shape(), fetched.layout());
    std::ranges::copy(fetched.view().bytes(), copy.view().bytes().begin());
    ASSERT_EQ(copy.Values(), matrix.Values()) << i;
  }
}

TEST_P(DataPathTest, AClientMayBeginWithGet) {
  rig_.PutAs("a", given_.a, client_.Info().caller);
  EXPECT_EQ(Values(client_.Get(client_.Find("a"))), given_.a);
  EXPECT_EQ(Values(client_.Multiply(given_.a.view(), given_.b.view())), given_.product);
}

TEST_P(DataPathTest, SubmitReturnsWhileTheDeviceIsHeldAndNeedsItsOperandsNoLonger) {
  Random random(3);
  Ints tall = Ints::Of(9000, 32, random);  // Too large to go inline.
  Ints small = Ints::Of(32, 32, random);
  const Ints expected = tall * small * small;
  rig_.device().Hold();
  const Job first = client_.Submit(tall.view(), small.view());
  const Job second = client_.Submit(first.result(), small.view());
  std::ranges::fill(tall.values, 0);
  std::ranges::fill(small.values, 0);
  rig_.device().WaitUntilHolding(1);
  EXPECT_EQ(first.Status().state, JobState::kRunning);
  rig_.device().Release();
  EXPECT_EQ(Values(second.Wait()), expected);
}

TEST_P(DataPathTest, AllocatedMatricesAreOperandsAndResults) {
  Matrix a = client_.Allocate(given_.a.view().spec());
  Matrix out = client_.Allocate(given_.product.view().spec());
  std::ranges::copy(given_.a.values, a.elements<int32_t>().begin());
  EXPECT_EQ(rig_.Shared().used_bytes > 0, Shares());
  EXPECT_EQ(rig_.Shared().refusals, Shares() ? 0 : 2);
  client_.MultiplyInto(out.view(), a.view(), given_.b.view());
  EXPECT_EQ(Values(out), given_.product);
}

TEST_P(DataPathTest, ManyThreadsShareOneClient) {
  std::vector<std::jthread> threads(6);
  for (size_t seed = 0; seed < threads.size(); ++seed) {
    threads[seed] = std::jthread([this, seed] {
      const Lendable own(seed);
      const View a = own.a.view();
      const View b = own.b.view();
      EXPECT_EQ(Values(client_.Multiply(a, b)), own.product);
      EXPECT_EQ(Values(client_.Get(client_.MultiplyAndKeep(a, client_.Put(b)))), own.product);
      EXPECT_EQ(Values(client_.Submit(a, b).Wait()), own.product);
    });
  }
  threads.clear();
  EXPECT_TRUE(rig_.Rests());
}

INSTANTIATE_TEST_SUITE_P(, DataPathTest,
                         testing::Values(Path{"Ring"}, Path{"Cpu", {.copying = false}},
                                         Path{"LargerThanTheDevice", {.device_bytes = 64 * kKiB}},
                                         Path{.name = "NoSharedMemory", .shared_rings = 0},
                                         Path{.name = "NoPinning", .pins = false}),
                         testing::PrintToStringParamName());

}  // namespace

std::vector<Target> Targets() {
  struct Connected {
    LocalRig rig{RigOptions()};
    Client client = rig.NewClient();
  };
  return {{"LocalCopyingCpu", false, true, [] {
             return [both = std::make_shared<Connected>()](TestProduct& product) {
               MultiplyLocally(both->client, product);
             };
           }}};
}

}  // namespace gemm::test
