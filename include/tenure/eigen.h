#pragma once

// Makes Eigen's dense matrices and arrays serializable. A task parameter of type SharedMatrix<M>,
// Eigen::Ref<const M> or Eigen::Map<const M> reads a large M in place.

#include <tenure/tenure.h>

#include <Eigen/Core>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

namespace tenure {
namespace detail {

// Eigen::Matrix or Eigen::Array.
template <class T>
concept EigenPlainObject = requires { requires std::is_same_v<typename T::PlainObject, T>; } &&
                           std::is_base_of_v<Eigen::PlainObjectBase<T>, T>;

template <class Scalar>
struct EncodedMatrix {
  std::int64_t row_count;
  std::int64_t column_count;
  Array<Scalar> elements;  // in the matrix's storage order
};

// Throws Error unless `encoded` is a valid `Matrix`.
template <class Matrix>
Eigen::Map<const Matrix> MapMatrix(const EncodedMatrix<typename Matrix::Scalar>& encoded) {
  const auto is_valid_extent = [](std::int64_t extent, int fixed_extent, int max_extent) {
    return extent >= 0 && (fixed_extent == Eigen::Dynamic || extent == fixed_extent) &&
           (max_extent == Eigen::Dynamic || extent <= max_extent);
  };
  const auto element_count = static_cast<__int128_t>(encoded.row_count) * encoded.column_count;
  if (!is_valid_extent(encoded.row_count, Matrix::RowsAtCompileTime,
                       Matrix::MaxRowsAtCompileTime) ||
      !is_valid_extent(encoded.column_count, Matrix::ColsAtCompileTime,
                       Matrix::MaxColsAtCompileTime) ||
      element_count != static_cast<__int128_t>(encoded.elements.size())) {
    ThrowMalformed("a matrix has the wrong shape");
  }
  return {encoded.elements.data(), encoded.row_count, encoded.column_count};
}

}  // namespace detail

// An immutable `Matrix` whose elements are an Array: they are read in place, stay valid while any
// copy lives, and are not copied when it is copied or sent. It is usable in any Eigen expression.
template <detail::EigenPlainObject Matrix, class View = Eigen::Map<const Matrix>>
class SharedMatrix : public View {
  using Encoded = detail::EncodedMatrix<typename Matrix::Scalar>;

 public:
  // Empty, or zero if its size is fixed.
  SharedMatrix() : SharedMatrix(MakeZeroMatrix()) {}
  // Evaluates `expression` directly into shared memory.
  template <class Expression>
  // NOLINTNEXTLINE(google-explicit-constructor): as Eigen::Matrix
  SharedMatrix(const Eigen::DenseBase<Expression>& expression, CallSite site = CallSite())
      : SharedMatrix(Evaluate(expression, site)) {}
  SharedMatrix(const SharedMatrix& other) : SharedMatrix(other.encoded_) {}
  // Rebinds the view. An Eigen view's own assignment would write to the elements.
  SharedMatrix& operator=(const SharedMatrix& other) {
    const SharedMatrix copy = other;  // NOLINT(performance-unnecessary-copy-*): it may be *this
    std::destroy_at(this);
    return *std::construct_at(this, copy);
  }
  ~SharedMatrix() = default;

 private:
  friend Serializer<SharedMatrix>;

  explicit SharedMatrix(Encoded encoded)
      : View(detail::MapMatrix<Matrix>(encoded)), encoded_(std::move(encoded)) {}

  static Matrix MakeZeroMatrix() {
    Matrix matrix;
    matrix.setZero();
    return matrix;
  }

  template <class Expression>
  static Encoded Evaluate(const Eigen::DenseBase<Expression>& expression, CallSite site) {
    // As in an assignment, a row vector may initialize a column vector.
    const bool is_transposed = (Matrix::ColsAtCompileTime == 1 && expression.cols() != 1) ||
                               (Matrix::RowsAtCompileTime == 1 && expression.rows() != 1);
    const Eigen::Index row_count = is_transposed ? expression.cols() : expression.rows();
    const Eigen::Index column_count = is_transposed ? expression.rows() : expression.cols();
    ArrayBuilder<typename Matrix::Scalar> elements(expression.size(), kUninitialized, site);
    Eigen::Map<Matrix>(elements.data(), row_count, column_count) = expression.derived();
    return {row_count, column_count, std::move(elements).Seal()};
  }

  Encoded encoded_;
};

template <detail::EigenPlainObject Matrix>
struct Serializer<Matrix> {
  using Encoded = detail::EncodedMatrix<typename Matrix::Scalar>;

  // The result refers to the elements of `matrix`, so that they are copied only into the value.
  static Encoded Encode(const Matrix& matrix) {
    const std::span elements(matrix.data(), static_cast<std::size_t>(matrix.size()));
    return {matrix.rows(), matrix.cols(), detail::BorrowArray(elements)};
  }
  static Matrix Decode(const Encoded& encoded) { return detail::MapMatrix<Matrix>(encoded); }
};

template <class Matrix, class View>
struct Serializer<SharedMatrix<Matrix, View>> {
  using Encoded = detail::EncodedMatrix<typename Matrix::Scalar>;

  static Encoded Encode(const SharedMatrix<Matrix, View>& matrix) { return matrix.encoded_; }
  static SharedMatrix<Matrix, View> Decode(Encoded encoded) {
    return SharedMatrix<Matrix, View>(std::move(encoded));
  }
};

namespace detail {

template <class Matrix, class View>
struct StoredType<SharedMatrix<Matrix, View>> {
  using Type = Matrix;
};

template <class Matrix>
struct DecodedParameter<Eigen::Map<const Matrix>> {
  using Type = SharedMatrix<Matrix>;
};

template <class Matrix, int kOptions, class Stride>
struct DecodedParameter<Eigen::Ref<const Matrix, kOptions, Stride>> {
  using Type = SharedMatrix<Matrix, Eigen::Ref<const Matrix, kOptions, Stride>>;
};

}  // namespace detail

// Like Get, but does not copy the elements of a large matrix.
template <detail::EigenPlainObject Matrix>
SharedMatrix<Matrix> GetInPlace(const ObjectRef<Matrix>& ref, Timeout timeout = {}) {
  using Access = detail::PrivateAccess;
  return tenure::Get(Access::WrapHandle<ObjectRef<SharedMatrix<Matrix>>>(Access::GetHandle(ref)),
                     timeout);
}

}  // namespace tenure
