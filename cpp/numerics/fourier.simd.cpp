// Stockham's algorithm, whose stages read and write contiguous runs, and need no reordering.
#include "numerics/fourier.hpp"

#include <numbers>
#include <vector>

namespace rootn {
namespace {

/// Entry h + p is exp(-i pi p / h), for each power of two h and each p < h.
struct TwiddleFactors {
  void extend(Index length) {
    for (Index half = std::ssize(real); half < length; half *= 2)
      for (Index p = 0; p < half; ++p) {
        const double angle = -std::numbers::pi * p / half;
        real.push_back(std::cos(angle)), imaginary.push_back(std::sin(angle));
      }
  }

  std::vector<double> real{0}, imaginary{0};
};

/// One stage. A constant `kStride` lets the compiler vectorise the outer loop; 0 is any stride.
template <Index kStride>
void apply_butterflies(Index half, Index variable_stride, const TwiddleFactors& twiddles,
                       const double* __restrict x_real, const double* __restrict x_imaginary,
                       double* __restrict y_real, double* __restrict y_imaginary) {
  const Index stride = kStride ? kStride : variable_stride;
  const double *w_real = &twiddles.real[half], *w_imaginary = &twiddles.imaginary[half];
  for (Index p = 0; p < half; ++p)
    for (Index q = 0; q < stride; ++q) {
      const Index a = q + stride * p, b = a + stride * half, sum = q + stride * 2 * p;
      const double real = x_real[a] - x_real[b], imaginary = x_imaginary[a] - x_imaginary[b];
      y_real[sum] = x_real[a] + x_real[b];
      y_imaginary[sum] = x_imaginary[a] + x_imaginary[b];
      y_real[sum + stride] = real * w_real[p] - imaginary * w_imaginary[p];
      y_imaginary[sum + stride] = real * w_imaginary[p] + imaginary * w_real[p];
    }
}

}  // namespace

void transform_fourier(Column& real, Column& imaginary) {
  const Index length = real.size();
  thread_local TwiddleFactors twiddles;
  twiddles.extend(length);
  Column next_real(length), next_imaginary(length);
  for (Index stride = 1; stride < length; stride *= 2) {
    const auto apply = stride == 1   ? apply_butterflies<1>
                       : stride == 2 ? apply_butterflies<2>
                       : stride == 4 ? apply_butterflies<4>
                                     : apply_butterflies<0>;
    apply(length / stride / 2, stride, twiddles, real.data(), imaginary.data(), next_real.data(),
          next_imaginary.data());
    real.swap(next_real), imaginary.swap(next_imaginary);
  }
}

}  // namespace rootn
