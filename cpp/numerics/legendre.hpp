// A smooth function on [-1, 1], represented by its values at the Gauss-Legendre nodes.
#pragma once

#include <array>

#include "base/types.hpp"

namespace rootn::legendre {

inline constexpr int kNodeCount = 32;
using Values = Eigen::Array<double, kNodeCount, 1>;

struct Tables {
  Values nodes, weights;
  Values to_series[kNodeCount];   // each value's contribution to the series
  Values to_half[2][kNodeCount];  // and to the values on each half
  Values last_terms[2];

  Tables();
};

const Tables& get_tables();
inline const Values& get_nodes() { return get_tables().nodes; }
inline const Values& get_weights() { return get_tables().weights; }

/// The coefficients of the Legendre series through the values.
Values compute_series(const Values& values);

/// The size of the series' last two terms, which bounds the error of interpolation.
double estimate_error(const Values& values);

/// The values at the nodes of the left (0) or right (1) half.
Values interpolate_half(const Values& values, int side);

/// Evaluates a Legendre series at a number or an array, by Clenshaw's recurrence.
template <class T>
T evaluate_series(const double* series, const T& t, int term_count = kNodeCount) {
  static constexpr auto kRatios = [] {
    std::array<double, kNodeCount + 2> ratios{};
    for (int k = 0; k < kNodeCount + 2; ++k) ratios[k] = k / (k + 1.0);
    return ratios;
  }();
  T next = 0 * t, last = next;
  for (int k = term_count - 1; k >= 0; --k) {
    const T term = (1 + kRatios[k]) * t * next + (series[k] - kRatios[k + 1] * last);
    last = next;
    next = term;
  }
  return next;
}

/// The point up to which a positive function integrates to `mass`.
double invert_integral(const Values& values, double mass);

}  // namespace rootn::legendre
