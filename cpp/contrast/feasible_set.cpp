#include "contrast/feasible_set.hpp"

namespace rootn {

Vector FeasibleSet::clamp(const Vector& theta) const {
  return theta.cwiseMax(lower).cwiseMin(upper);
}

Vector FeasibleSet::compute_slack(const Vector& theta) const {
  constexpr double kRoundingError = 1e-13;  // of A theta, relative to the sum of its terms' sizes
  Vector slack(b.size());
  for (Index i = 0; i < b.size(); ++i) {
    slack[i] = b[i] - A.row(i).dot(theta);
    if (std::abs(slack[i]) <= kRoundingError * A.row(i).cwiseAbs().dot(theta.cwiseAbs()))
      slack[i] = 0;
  }
  return slack;
}

Flags FeasibleSet::find_bounds_reached(const Vector& theta) const {
  return theta.array() == lower.array() || theta.array() == upper.array();
}

bool FeasibleSet::contains(const Vector& theta) const {
  return (theta.array() >= lower.array() && theta.array() <= upper.array()).all() &&
         (b.size() == 0 || compute_slack(theta).minCoeff() >= 0);
}

}  // namespace rootn
