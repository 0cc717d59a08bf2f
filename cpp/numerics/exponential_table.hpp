// The matrix exponential at many times, for code that is compiled once.
#pragma once

#include "base/types.hpp"

namespace rootn {

/// (times, n * n): row k is exp(A times[k]), row by row. No time may be negative.
RowMatrix tabulate_exponential(const RowMatrix& A, const Vector& times);

}  // namespace rootn
