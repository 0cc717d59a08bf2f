// Vectors and square matrices of the states, on the stack, for any number type T: a double, a
// packet or a dual number. `Size` is a FixedSize, whose loops unroll, or else an int.
#pragma once

#include <type_traits>

#include "base/types.hpp"

namespace rootn::kalman {

inline constexpr int kMaxStates = 20;

template <int M>
using FixedSize = std::integral_constant<int, M>;

template <class Size>
inline constexpr int kCapacity = Size::value;
template <>
inline constexpr int kCapacity<int> = kMaxStates;

/// The value without derivatives. That of a packet is its first lane.
template <class T>
EIGEN_ALWAYS_INLINE double get_value(const T& x) {
  if constexpr (std::is_same_v<T, double>)
    return x;
  else if constexpr (requires { x.value; })
    return x.value[0];
  else
    return x[0];
}

/// Whether a product can skip the factor. Large systems are often sparse.
template <class Size, class T>
EIGEN_ALWAYS_INLINE bool can_skip(const T& x) {
  if constexpr (!std::is_same_v<Size, int>)
    return false;
  else if constexpr (std::is_same_v<T, double>)
    return x == 0;
  else
    return x.is_zero();
}

/// A vector for rank 1, and a row-major square matrix for rank 2.
template <class T, class Size, int Rank>
struct Tensor {
  [[no_unique_address]] Size m;
  T data[Rank == 1 ? kCapacity<Size> : kCapacity<Size> * kCapacity<Size>];

  explicit Tensor(Size size) : m(size) { set_zero(); }
  Tensor(Size size, const T* source) : m(size) { load(source); }
  Tensor(const Tensor& other) : m(other.m) { load(other.data); }
  Tensor& operator=(const Tensor& other) { return load(other.data), *this; }

  int count() const { return Rank == 1 ? int(m) : m * m; }
  T& operator[](int i) { return data[i]; }
  const T& operator[](int i) const { return data[i]; }
  T& operator()(int i, int j) { return data[i * m + j]; }
  const T& operator()(int i, int j) const { return data[i * m + j]; }

  void set_zero() {
    for (int i = 0; i < count(); ++i) data[i] = T{};
  }
  void load(const T* source) {
    for (int i = 0; i < count(); ++i) data[i] = source[i];
  }
  void store(T* destination) const {
    for (int i = 0; i < count(); ++i) destination[i] = data[i];
  }
  void add_to(T* destination) const {
    for (int i = 0; i < count(); ++i) destination[i] += data[i];
  }
  void operator+=(const Tensor& other) { other.add_to(data); }

  template <class Factor>
  void add_scaled(const Tensor& other, const Factor& factor) {
    for (int i = 0; i < count(); ++i) data[i] += other[i] * factor;
  }
  template <class Factor>
  Tensor scale(const Factor& factor) const {
    Tensor result = *this;
    for (int i = 0; i < count(); ++i) result[i] = data[i] * factor;
    return result;
  }
};

template <class T, class Size>
using StateVector = Tensor<T, Size, 1>;
template <class T, class Size>
using StateMatrix = Tensor<T, Size, 2>;

template <class T, class Size>
inline T dot(const StateVector<T, Size>& x, const T* y, int stride = 1) {
  T sum = x[0] * y[0];
  for (int i = 1; i < x.m; ++i) sum += x[i] * y[i * stride];
  return sum;
}

template <class T, class Size>
inline T dot(const StateVector<T, Size>& x, const StateVector<T, Size>& y) {
  return dot(x, y.data);
}

/// A x.
template <class T, class Size>
inline auto operator*(const StateMatrix<T, Size>& A, const StateVector<T, Size>& x) {
  StateVector<T, Size> result(x.m);
  for (int i = 0; i < x.m; ++i) result[i] = dot(x, &A(i, 0));
  return result;
}

/// A' x, which is the faster way to multiply by a large symmetric matrix.
template <class T, class Size>
inline auto operator*(const StateVector<T, Size>& x, const StateMatrix<T, Size>& A) {
  StateVector<T, Size> result(x.m);
  for (int j = 0; j < x.m; ++j) result[j] = x[0] * A(0, j);
  for (int i = 1; i < x.m; ++i)
    if (!can_skip<Size>(x[i]))
      for (int j = 0; j < x.m; ++j) result[j] += x[i] * A(i, j);
  return result;
}

/// C += A B.
template <class T, class Size>
void add_product(StateMatrix<T, Size>& __restrict C, const StateMatrix<T, Size>& A,
                 const StateMatrix<T, Size>& B) {
  for (int i = 0; i < A.m; ++i)
    for (int k = 0; k < A.m; ++k)
      if (const T factor = A(i, k); !can_skip<Size>(factor))
        for (int j = 0; j < A.m; ++j) C(i, j) += factor * B(k, j);
}

template <class T, class Size>
inline auto operator*(const StateMatrix<T, Size>& A, const StateMatrix<T, Size>& B) {
  StateMatrix<T, Size> result(A.m);
  add_product(result, A, B);
  return result;
}

template <class T, class Size>
inline auto transpose(const StateMatrix<T, Size>& A) {
  StateMatrix<T, Size> result(A.m);
  for (int i = 0; i < A.m; ++i)
    for (int j = 0; j < A.m; ++j) result(i, j) = A(j, i);
  return result;
}

/// Returns C + A S A', for symmetric C and S. The result is exactly symmetric.
template <class T, class Size>
auto add_congruent(const StateMatrix<T, Size>& C, const StateMatrix<T, Size>& A,
                   const StateMatrix<T, Size>& S) {
  const StateMatrix<T, Size> AS = A * S;
  StateMatrix<T, Size> result = C;
  for (int i = 0; i < A.m; ++i) {
    for (int k = 0; k < A.m; ++k)
      if (const T factor = A(i, k); !can_skip<Size>(factor))
        for (int j = 0; j <= i; ++j) result(i, j) += factor * AS(j, k);
    for (int j = 0; j < i; ++j) result(j, i) = result(i, j);
  }
  return result;
}

/// A S A', for a symmetric S.
template <class T, class Size>
inline auto transform(const StateMatrix<T, Size>& A, const StateMatrix<T, Size>& S) {
  return add_congruent(StateMatrix<T, Size>(A.m), A, S);
}

/// A += x y'.
template <class T, class Size>
inline void add_outer(StateMatrix<T, Size>& A, const StateVector<T, Size>& x, const T* y) {
  for (int i = 0; i < A.m; ++i)
    for (int j = 0; j < A.m; ++j) A(i, j) += x[i] * y[j];
}

/// S += x y', for parallel x and y.
template <class T, class Size>
inline void add_rank_one(StateMatrix<T, Size>& S, const StateVector<T, Size>& x,
                         const StateVector<T, Size>& y) {
  for (int i = 0; i < S.m; ++i)
    for (int j = 0; j <= i; ++j) S(j, i) = S(i, j) += x[i] * y[j];
}

/// S += x y' + y x'.
template <class T, class Size>
inline void add_rank_two(StateMatrix<T, Size>& S, const StateVector<T, Size>& x,
                         const StateVector<T, Size>& y) {
  for (int i = 0; i < S.m; ++i)
    for (int j = 0; j <= i; ++j) S(j, i) = S(i, j) += x[i] * y[j] + y[i] * x[j];
}

}  // namespace rootn::kalman
