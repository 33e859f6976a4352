#include "client/cli/thin_product.h"

#include <algorithm>
#include <array>

#include "common/matrix/type_rules.h"
#include "common/os/parallel.h"

namespace gemm {
namespace {

constexpr int64_t kTileRows = 64;
constexpr int64_t kTileCols = 64;
constexpr int64_t kTileElements = kTileRows * kTileCols;

// By way of a type that holds every element, so that each is rounded once.
template <class Exact>
void Round(ElementType from, const std::byte* in, ElementType to, std::byte* out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) StoreElement(to, out, i, LoadElement<Exact>(from, in, i));
}

// A block of a factor, converted. It keeps the factor's layout, so that memory is read in runs.
template <class T>
class Tile {
 public:
  void Load(const HostFactor& factor, const Shape& origin) {
    const Shape& all = factor.view.shape;
    const Shape shape{1, std::min(kTileRows, all.rows - origin.rows),
                      std::min(kTileCols, all.cols - origin.cols)};
    ElementType type = factor.view.type;
    view_ = Strided::Packed(type, shape, factor.view.layout());
    CopyElements(raw_.data(), view_, factor.base, factor.view.Block(origin, shape));
    const std::byte* elements = raw_.data();
    const int64_t count = shape.elements();
    if (!Holds(factor.rounded_to, type)) {
      const auto round = IsInteger(type) ? Round<int64_t> : Round<Complex<double>>;
      round(type, raw_.data(), factor.rounded_to, rounded_.data(), count);
      type = factor.rounded_to;
      elements = rounded_.data();
    }
    VisitType(type, [&]<class From>(From) {
      const auto* from = reinterpret_cast<const From*>(elements);
      for (int64_t i = 0; i < count; ++i) values_[i] = Convert<T>(from[i]);
    });
    if constexpr (kIsComplex<T>) {
      for (int64_t i = 0; i < count && factor.conjugate; ++i) values_[i].imag = -values_[i].imag;
    }
  }

  const Shape& shape() const { return view_.shape; }
  T At(int64_t row, int64_t col) const { return values_[view_.Index({0, row, col})]; }

 private:
  using Bytes = std::array<std::byte, kTileElements * sizeof(Complex<double>)>;

  Strided view_;
  alignas(Complex<double>) Bytes raw_;
  alignas(Complex<double>) Bytes rounded_;
  std::array<T, kTileElements> values_;
};

// Adds `tile`, which lies at `origin` of its matrix, times `x` to `y`. kCount is x.count, or else
// 0.
template <int64_t kCount, class T>
void AddProduct(const Tile<T>& tile, const Shape& origin, const Vectors<T>& x, Vectors<T>& y) {
  const int64_t count = kCount > 0 ? kCount : x.count;
  for (int64_t row = 0; row < tile.shape().rows; ++row) {
    std::array<T, Vectors<T>::kMost> values{};
    std::array<double, Vectors<T>::kMost> sizes{};
    for (int64_t col = 0; col < tile.shape().cols; ++col) {
      const T element = tile.At(row, col);
      const double size = Magnitude(element);
      const T* x_values = &x.values[(origin.cols + col) * count];
      const double* x_sizes = &x.sizes[(origin.cols + col) * count];
      for (int64_t v = 0; v < count; ++v) {
        values[v] = values[v] + (element * x_values[v]);
        if constexpr (!std::is_integral_v<T>) sizes[v] += size * x_sizes[v];
      }
    }
    for (int64_t v = 0, at = (origin.rows + row) * count; v < count; ++v, ++at) {
      y.values[at] = y.values[at] + values[v];
      y.sizes[at] += sizes[v];
    }
  }
}

}  // namespace

template <class T>
void Vectors<T>::Load(int64_t index, const HostFactor& row) {
  Tile<T> tile;
  for (int64_t first = 0; first < length; first += kTileCols) {
    tile.Load(row, {0, 0, first});
    for (int64_t col = 0; col < tile.shape().cols; ++col) {
      values[((first + col) * count) + index] = tile.At(0, col);
      sizes[((first + col) * count) + index] = Magnitude(tile.At(0, col));
    }
  }
}

template <class T>
Vectors<T> Vectors<T>::Times(const HostFactor& matrix) const {
  Vectors product(matrix.view.shape.rows, count);
  InParallel(product.length, kTileRows, [&](int64_t first_row, int64_t /*rows*/) {
    Tile<T> tile;
    for (Shape origin{0, first_row, 0}; origin.cols < length; origin.cols += kTileCols) {
      tile.Load(matrix, origin);
      count == kMost ? AddProduct<kMost>(tile, origin, *this, product)
                     : AddProduct<0>(tile, origin, *this, product);
    }
  });
  return product;
}

template <class T>
void Vectors<T>::ScaleBy(const HostFactor& row) {
  Vectors scale(length, 1);
  scale.Load(0, row);
  for (int64_t i = 0; i < length * count; ++i) {
    values[i] = values[i] * scale.values[i / count];
    sizes[i] *= scale.sizes[i / count];
  }
}

template <class T>
void Vectors<T>::Add(T factor, const Vectors& other) {
  const double size = Magnitude(factor);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = values[i] + (factor * other.values[i]);
    sizes[i] += size * other.sizes[i];
  }
}

template struct Vectors<double>;
template struct Vectors<Complex<double>>;
template struct Vectors<uint64_t>;

}  // namespace gemm
