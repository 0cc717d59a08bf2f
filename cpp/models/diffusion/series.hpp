// Densities that are infinite series, with their derivatives.
#pragma once

#include "simd/math.hpp"

namespace rootn::sde {

/// A function g of k arguments, on one packet of rows. It writes g and then, if `derivatives`, its
/// gradient and the lower triangle of its Hessian by rows.
struct Series {
  int arguments;
  double cost_per_row;  // per row
  void (*apply)(const simd::Packet* arguments, bool derivatives, simd::Packet* out);
};

}  // namespace rootn::sde
