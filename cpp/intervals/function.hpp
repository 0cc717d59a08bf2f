// The function of the parameters for which an interval is computed.
#pragma once

#include <functional>

#include "intervals/link.hpp"

namespace rootn {

/// psi(theta): one parameter, or any smooth function. Its profile is traced in `link(psi)`.
struct ParameterFunction {
  /// Maps the parameters at `indices` to psi, its gradient and the lower triangle of its Hessian.
  /// If it is empty, psi is the one parameter at `indices`.
  std::function<Vector(const Vector&)> evaluate;
  std::vector<Index> indices;
  Link link;

  bool is_parameter() const { return !evaluate; }

  /// link(psi), and its derivatives in all parameters if `gradient` and `hessian` are not null.
  double compute_linked(const Vector& theta, Vector* gradient = nullptr,
                        Matrix* hessian = nullptr) const;

  /// Replaces the link by the identity unless psi(theta) is strictly inside its range.
  void unlink_outside_range(const Vector& theta) {
    if (!std::isfinite(compute_linked(theta))) link = {};
  }
};

}  // namespace rootn
