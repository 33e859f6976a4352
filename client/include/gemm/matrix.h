#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "gemm/element_type.h"
#include "gemm/view.h"

namespace gemm {

/// A packed matrix, or a batch of them, that owns its memory. It moves, and is never copied.
class Matrix {
 public:
  /// An empty 0x0 matrix.
  Matrix() = default;

  /// Room for the type, shape and layout of `spec`. The elements are not set.
  explicit Matrix(const ViewSpec& spec);

  Matrix(Matrix&& other) noexcept;
  Matrix& operator=(Matrix&& other) noexcept;
  ~Matrix() = default;

  ElementType type() const { return spec_.type; }
  int64_t rows() const { return spec_.rows; }
  int64_t cols() const { return spec_.cols; }
  int64_t batch() const { return spec_.batch; }
  Layout layout() const { return spec_.layout; }

  View view() const& { return {bytes_, spec_}; }
  MutableView view() & { return {bytes_, spec_}; }
  void view() const&& = delete;  // It would dangle: give the Matrix a name first.

  /// All elements, in the order of the layout. Throws Error if T is not the element type.
  template <class T>
  std::span<T> elements() & {
    CheckType(ElementTypeOf<T>());
    return {reinterpret_cast<T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }
  template <class T>
  std::span<const T> elements() const& {
    CheckType(ElementTypeOf<T>());
    return {reinterpret_cast<const T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }
  template <class T>
  void elements() const&& = delete;  // It would dangle: give the Matrix a name first.

  /// One element. Throws Error if T is not the element type, or the position is outside.
  template <class T>
  T at(int64_t row, int64_t col, int64_t batch_index = 0) const {
    return elements<T>()[IndexOf(row, col, batch_index)];
  }

 private:
  friend class Operand;
  friend struct StoredAccess;

  void CheckType(ElementType type) const;
  size_t IndexOf(int64_t row, int64_t col, int64_t batch_index) const;

  ViewSpec spec_;
  std::span<std::byte> bytes_;
  std::shared_ptr<void> owner_;
};

}  // namespace gemm
