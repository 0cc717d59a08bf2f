// Scalar special functions, for formulas that call one that has no SIMD implementation.
#pragma once

#include <string_view>

namespace rootn {

/// Unused arguments are ignored. Outside its domain a function returns NaN.
using SpecialFunction = double (*)(double, double, double);

/// The function with this name, or nullptr.
SpecialFunction find_special_function(std::string_view name);

/// The derivative of log|Gamma(x)| of this order, for any x. Order 0 is the function itself.
double log_gamma(int order, double x);

/// The derivative in a, of an order from 0 to 3, of log P(a, x) or if `is_upper` of log Q(a, x).
double compute_log_gamma_tail(bool is_upper, int order, double a, double x);

}  // namespace rootn
