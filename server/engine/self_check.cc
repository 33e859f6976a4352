#include "server/engine/self_check.h"

#include <algorithm>
#include <array>
#include <complex>
#include <condition_variable>
#include <future>
#include <mutex>
#include <random>
#include <utility>
#include <vector>

#include "common/base/text.h"
#include "common/matrix/element.h"
#include "server/device/elementwise.h"
#include "server/device/pool.h"
#include "server/engine/product_steps.h"
#include "server/engine/run.h"

namespace gemm {
namespace {

constexpr int64_t kCheckSlotBytes = 128 * kKiB;  // Holds any one matrix.
constexpr int64_t kCheckScratchBytes = 1 * kMiB;

// The inputs have the first slots on the host. On the device, those are A, B and their forms.
constexpr int kCheckResultSlot = kResult;
constexpr int kCheckExpectedSlot = kResult + 1;

struct CheckedRoute {
  enum Kind {
    kPlain,
    kInSlabs,  ///< It has C and relu, and is cut along k.
    kTf32,
    kAlpha,   ///< It has an alpha that Multiply applies, and conjugates its factors.
    kLayer,   ///< It has a bias and gelu, and a result of another type.
    kScaled,  ///< Its rows and columns have scales, which Multiply applies if it can.
    kJoined,  ///< Each row is copied by itself, to the device and back.
    kStored,  ///< Its factors and their forms are put on the device whole, and B is i8.
    kPlanes,  ///< Its factors are split.
  };

  const char* name;
  Kind kind = kPlain;
  Shape d{1, 48, 64};  ///< Most share one shape, since a GPU loads other kernels for another.
  int64_t k = 32;
  Activation activation = Activation::kNone;  ///< For kScaled.
  bool rounds = true;                         ///< Otherwise kScaled's result has the finish type.
  std::optional<std::pair<int, int>> bits{};  ///< In place of BitsOfFactors.
};

std::vector<CheckedRoute> RoutesToCheck(ElementType type, const DeviceTraits& traits) {
  using enum CheckedRoute::Kind;
  std::vector<CheckedRoute> routes = {
      {"a plain product"},
      {"a matrix times a vector", kPlain, {1, 48, 1}},
      {"a batch in slabs, with C", kInSlabs, {2, 13, 19}, 41},
      {"a product with alpha and conjugation", kAlpha},
      {"a product with a bias and gelu, into another type", kLayer},
      {"a product with scales", kScaled},
      {"joined products", kJoined},
      {"a product of stored matrices of two types", kStored, {1, 13, 19}, 41}};
  if (IsInteger(type)) routes.push_back({"a long k", kPlain, {1, 3, 5}, 1024});
  if (!IsComplex(type) && (!IsInteger(type) || type == ElementType::kI8)) {
    routes.push_back({.name = "a product with scales and silu",
                      .kind = kScaled,
                      .activation = Activation::kSilu,
                      .rounds = false});
    routes.push_back({.name = "a product with scales and gelu_erf",
                      .kind = kScaled,
                      .activation = Activation::kGeluErf,
                      .rounds = false});
  }
  if (type == ElementType::kF8E4M3) {
    routes.push_back({.name = "a product with scales, into f32", .kind = kScaled, .rounds = false});
  }
  if (type == ElementType::kF32 || type == ElementType::kC64) {
    routes.push_back({"a product in TF32", kTf32});
  }
  if (!traits.plane_kernel(type)) return routes;
  const CheckedRoute split{"a product on tensor cores, part by part", kPlanes, {1, 70, 66}, 200};
  if (IsInteger(type)) {
    routes.push_back(split);
    return routes;
  }
  // Between them, these need each of the six pairs of parts.
  for (const auto& [a_bits, b_bits, k] : {std::array{20, 2, 7}, {2, 20, 7}, {10, 10, 200}}) {
    routes.push_back(split);
    routes.back().k = k;
    routes.back().bits = {a_bits, b_bits};
  }
  return routes;
}

// One that the sums may be converted to, and that is not the default, except for i64.
ElementType OtherResultType(ElementType type) {
  using enum ElementType;
  if (IsInteger(type)) return kI64;
  if (IsComplex(type)) return type == kC128 ? kC64 : kC128;
  return type == kF64 ? kF32 : kF64;
}

Product ProductToCheck(ElementType type, const CheckedRoute& route) {
  using enum CheckedRoute::Kind;
  const auto packed = [](ElementType of, const Shape& shape, bool by_columns = false) {
    return Strided::Packed(of, shape, by_columns ? Layout::kColMajor : Layout::kRowMajor);
  };
  const auto [batch, m, n] = route.d;
  const CheckedRoute::Kind kind = route.kind;
  Product product{
      .inputs = {packed(type, {batch, m, route.k}, kind == kInSlabs || kind == kJoined),
                 packed(kind == kStored ? ElementType::kI8 : type, {batch, route.k, n})},
      .d = packed(kind == kLayer ? OtherResultType(type) : DefaultResultType(type), route.d),
      .result = {},
      .compute_type = type,
      .finish_type = SumType(type),
      .tf32 = kind == kTf32};
  if (kind == kInSlabs) {
    product.inputs[kC] = packed(type, route.d);
    product.beta = 3;
    if (!IsComplex(type)) product.activation = Activation::kRelu;
  } else if (kind == kAlpha) {
    product.alpha = IsComplex(type) ? Scalar(std::complex(-2.0, 1.0)) : Scalar(-2);
    product.conjugate_a = product.conjugate_b = IsComplex(type);
  } else if (kind == kLayer) {
    // The bias is scaled likewise. At any multiple of 32, gelu's exponential overflows or is lost
    // beside 1, in f64 too and however it is rounded. So gelu is exactly 0 or x.
    product.alpha = 32;
    product.inputs[kBias] = packed(type, {1, 1, n}).BroadcastTo(route.d);
    if (!IsComplex(type) && !IsInteger(type)) product.activation = Activation::kGelu;
  } else if (kind == kScaled) {
    if (type == ElementType::kI8) product.d.type = product.finish_type = ElementType::kF32;
    const ElementType scale = IsInteger(product.finish_type) ? type : ElementType::kF32;
    product.inputs[kScaleA] = packed(scale, {1, m, 1}).BroadcastTo(route.d);
    product.inputs[kScaleB] = packed(scale, {1, 1, n}).BroadcastTo(route.d);
    if (route.activation != Activation::kNone) {
      product.activation = route.activation;
      product.alpha = 1024;  // At its multiples, these two are exactly 0 or x as well.
    }
    if (!route.rounds) product.d.type = product.finish_type;
  }
  return product;
}

void AddRowByRow(const Tile& to, const Tile& from, std::vector<TileCopy>& copies) {
  const Shape row{1, 1, to.view.shape.cols};
  for (Shape at; at.rows < to.view.shape.rows; ++at.rows) {
    copies.push_back({to.Block(at, row), from.Block(at, row)});
  }
}

// The elements of A and B are whole numbers of up to this many bits, so that no sum rounds in any
// order. In f32 and f64, A's have more than the next lower precision keeps. i32 and i64 wrap.
std::pair<int, int> BitsOfFactors(ElementType type, bool tf32) {
  using enum ElementType;
  switch (type) {
    case kF64:
    case kC128: return {40, 3};
    case kF32:
    case kC64: return {tf32 ? 10 : 14, 3};
    case kF16:
    case kBF16: return {8, 3};
    case kF8E4M3:
    case kF8E5M2: return {3, 3};
    default: return {8 * SizeOf(type), 8 * SizeOf(type)};
  }
}

template <class Body>
void ForEachPosition(const Shape& shape, Body body) {
  for (Shape at; at.batch < shape.batch; ++at.batch) {
    for (at.rows = 0; at.rows < shape.rows; ++at.rows) {
      for (at.cols = 0; at.cols < shape.cols; ++at.cols) body(at);
    }
  }
}

class DeviceChecker {
 public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): each start is to check the same products.
  DeviceChecker(Device& device, Lane& lane)
      : device_(device),
        lane_(lane),
        host_pool_(device.host_allocator(), 0),
        device_pool_(device.device_allocator(), 0),
        host_(host_pool_.Take((kCheckExpectedSlot + 1) * kCheckSlotBytes)),
        on_device_(device_pool_.Take((kCheckResultSlot + 1) * kCheckSlotBytes)),
        scratch_(device_pool_.Take(kCheckScratchBytes)) {}

  void Check(ElementType type) {
    random_.seed(static_cast<uint64_t>(type));
    for (const CheckedRoute& route : RoutesToCheck(type, device_.traits())) {
      const Product product = ProductToCheck(type, route);
      About(Cat(device_.name(), " failed its start-up check of ", type, ", in ", route.name), [&] {
        VisitSumType(product.finish_type, [&]<class Sum>(Sum) { CheckRoute<Sum>(product, route); });
      });
    }
  }

 private:
  // Sum is the C++ type of the finish type.
  template <class Sum>
  void CheckRoute(const Product& product, const CheckedRoute& route) {
    const int64_t k = route.k;
    const auto [a_bits, b_bits] =
        route.bits.value_or(BitsOfFactors(product.compute_type, product.tf32));
    const Sum alpha = ScalarAs<Sum>(product.alpha);
    const Sum beta = ScalarAs<Sum>(product.beta);
    const Sum one = Convert<Sum>(1);
    const std::vector<Sum> as = Fill(product, kA, a_bits, one);
    const std::vector<Sum> bs = Fill(product, kB, b_bits, one);
    const std::vector<Sum> cs = Fill(product, kC, b_bits, one);
    const std::vector<Sum> biases = Fill(product, kBias, b_bits, alpha);
    // Of two bits, they are 0 or powers of two.
    const std::vector<Sum> row_scales = Fill(product, kScaleA, 2, one);
    const std::vector<Sum> col_scales = Fill(product, kScaleB, 2, one);
    const Tile d{Slot(host_, kCheckResultSlot), product.d};
    const Tile expected{Slot(host_, kCheckExpectedSlot), product.d};
    std::fill_n(d.base, d.view.End() * SizeOf(d.view.type), std::byte{0x55});

    Compute(product, route.kind);

    ForEachPosition(route.d, [&](const Shape& at) {
      const Sum* row = &as[((at.batch * route.d.rows) + at.rows) * k];
      const Sum* col = &bs[(at.batch * k * route.d.cols) + at.cols];
      Sum sum{};
      for (int64_t i = 0; i < k; ++i) sum = Add(sum, Times(row[i], col[i * route.d.cols]));
      sum = Times(alpha, sum);
      if (!row_scales.empty()) sum = Times(Times(row_scales[at.rows], col_scales[at.cols]), sum);
      if (!cs.empty()) sum = Add(sum, Times(beta, cs[d.view.Index(at)]));
      if (!biases.empty()) sum = Add(sum, biases[at.cols]);
      const bool activated = product.activation != Activation::kNone;
      StoreElement(d.view.type, expected.base, d.view.Index(at),
                   activated ? Activate(Activation::kRelu, sum) : sum);
      if (Equal(LoadAt<Sum>(expected, at), LoadAt<Sum>(d, at))) return;
      Fail(ErrorCode::kDeviceFailure, "row ", at.rows + 1, ", column ", at.cols + 1,
           " is wrong; suspect the device, its driver or its BLAS library");
    });
  }

  template <class Sum>
  static bool Equal(Sum x, Sum y) {
    if constexpr (kIsComplex<Sum>) {
      return x.real == y.real && x.imag == y.imag;
    } else {
      return x == y;
    }
  }

  static std::byte* Slot(const Pool::Block& block, int64_t index) {
    return block.get() + (index * kCheckSlotBytes);
  }

  // Fills an input, if there is one, with whole multiples of `unit`. Returns its elements row by
  // row, as the product is to take them.
  template <class Sum>
  std::vector<Sum> Fill(const Product& product, Input input, int bits, Sum unit) {
    if (!product.inputs[input]) return {};
    const Tile tile{Slot(host_, input), product.inputs[input]->Distinct()};
    const auto draw = [&] { return static_cast<int64_t>(random_()) >> (64 - bits); };
    std::vector<Sum> values;
    ForEachPosition(tile.view.shape, [&](const Shape& at) {
      Sum value = Convert<Sum>(draw());
      if constexpr (kIsComplex<Sum>) value.imag = Convert<Sum>(draw()).real;
      StoreElement(tile.view.type, tile.base, tile.view.Index(at), Times(unit, value));
      value = LoadAt<Sum>(tile, at);  // A narrower type keeps only a part.
      if constexpr (kIsComplex<Sum>) {
        if (input == kA ? product.conjugate_a : input == kB && product.conjugate_b)
          value.imag = -value.imag;
      }
      values.push_back(value);
    });
    return values;
  }

  // Has the factors and the result on the device as a whole, as the dispatcher has a group's or
  // stored ones. Returns the copies that this needs besides the plan's.
  Envelope MakeResident(bool stored, Product& product, Addresses& addresses) const {
    Envelope envelope;
    for (const Input input : {kA, kB}) {
      Addresses::Source& source = addresses.inputs[input];
      Strided& view = *product.inputs[input];
      source.device = Slot(on_device_, input);
      if (stored) {
        source.bytes_to_fill = view.End() * SizeOf(view.type);
        source.form = Slot(on_device_, input + 2);
        source.must_make_form = true;
        continue;
      }
      const Tile given{source.host, view};
      view = Strided::Packed(view.type, view.shape, Layout::kRowMajor);
      AddRowByRow({source.device, view}, given, envelope.before.copies);
    }
    const Tile result{addresses.output, product.d};
    addresses.output = Slot(on_device_, kCheckResultSlot);
    AddRowByRow(result, {addresses.output, product.d}, envelope.after.copies);
    return envelope;
  }

  void Compute(Product product, CheckedRoute::Kind kind) {
    DeviceTraits traits = device_.traits();
    if (kind == CheckedRoute::kInSlabs) traits.kernel(product.compute_type).max_edge = 32;
    Addresses addresses{.output = Slot(host_, kCheckResultSlot), .scratch = scratch_.get()};
    for (const Input input : kInputs) addresses.inputs[input].host = Slot(host_, input);
    const bool stored = kind == CheckedRoute::kStored;
    const bool resident = stored || kind == CheckedRoute::kJoined;
    Envelope envelope = resident ? MakeResident(stored, product, addresses) : Envelope();
    const bool in_place = resident || traits.shares_host_memory;
    Residency residency{.output = in_place, .keeps_form = {stored, stored}};
    residency.may_split = traits.always_splits = kind == CheckedRoute::kPlanes;
    residency.inputs.fill(in_place);
    // One step at a time, so that none is in flight if this throws.
    const auto post = [this](std::function<void()> event) {
      const std::lock_guard lock(mutex_);
      ended_ = std::move(event);
      step_ended_.notify_one();
    };
    Run run(ProductSteps(ChooseTiling(product, traits, residency, kCheckScratchBytes), addresses,
                         std::move(envelope)),
            {}, 1, post, [] {});
    while (!run.over()) {
      run.Issue(lane_);
      std::unique_lock lock(mutex_);
      step_ended_.wait(lock, [this] { return ended_ != nullptr; });
      std::exchange(ended_, nullptr)();
    }
    if (run.error()) throw Error(*run.error());
  }

  Device& device_;
  Lane& lane_;
  Pool host_pool_;
  Pool device_pool_;
  Pool::Block host_;
  Pool::Block on_device_;
  Pool::Block scratch_;
  std::mt19937_64 random_;
  std::mutex mutex_;  // Guards ended_.
  std::condition_variable step_ended_;
  std::function<void()> ended_;
};

}  // namespace

void CheckDevice(Device& device) {
  // On a GPU, nearly all of the time goes into loading each type's kernels, so each lane gets a
  // thread. The first worker has the urgent lane, which makes its copies in a way of its own.
  const size_t workers = device.traits().shares_host_memory
                             ? 1
                             : std::min<size_t>(device.lane_count() + 1, kElementTypes.size());
  std::array<std::optional<Error>, kElementTypes.size()> errors;
  const auto work = [&](int worker) {
    DeviceChecker checker(device, worker == 0 ? device.urgent_lane() : device.lane(worker - 1));
    for (size_t i = worker; i < kElementTypes.size(); i += workers) {
      try {
        checker.Check(kElementTypes.at(i));
      } catch (const Error& error) {
        errors.at(i) = error;
      }
    }
  };
  std::vector<std::future<void>> others;
  for (size_t worker = 1; worker < workers; ++worker) others.push_back(std::async(work, worker));
  work(0);
  for (std::future<void>& other : others) other.get();
  for (const std::optional<Error>& error : errors) {
    if (error) throw Error(*error);
  }
}

}  // namespace gemm
