// The fast Fourier transform.
#pragma once

#include "numerics/array_math.hpp"

namespace rootn {

/// Replaces x_j by the sum of x_k exp(-2 pi i j k / n) over k. The length n is a power of two.
/// With the arguments swapped, the exponent is positive.
void transform_fourier(Column& real, Column& imaginary);

}  // namespace rootn
