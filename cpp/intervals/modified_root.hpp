// Barndorff-Nielsen's modified root r* = r + log(u / r) / r, which is normal to a higher order.
//
// u is that of Fraser, Reid and Wu (1999), for the local canonical parameter
//     phi(theta) = sum_i l_i(theta) s_i,     s_i = l_i'(MLE),
// which estimates Skovgaard's covariances from the terms l_i of H (Severini 1999). It is the exact
// r* in a full exponential family, and needs no model for censoring, covariates or dependence.
// A contrast gives the terms' scores, so phi is the line integral of its Jacobian.
#pragma once

#include "intervals/profile.hpp"

namespace rootn {

class ModifiedRoot {
 public:
  /// The arguments must outlive this object, and the contrast must have scores.
  ModifiedRoot(const Contrast& contrast, const FeasibleSet& feasible_set, const Maximum& maximum);

  /// False if the scores are singular, or an inequality is active at the maximum.
  bool is_defined() const { return std::isfinite(log_normalizer_); }

  /// log(u / r) / r on one side. Where it is undefined, it keeps its last value.
  RootCorrection create_correction(const ParameterFunction& function, int side) const;

 private:
  struct Node {
    Vector theta;
    Matrix jacobian;  // (free, p): of phi
    Vector decrease;  // (free): phi(MLE) - phi(theta)
  };

  Matrix compute_jacobian(const Vector& theta) const;
  Vector integrate_segment(const Node& from, const Node& to) const;
  double compute_correction(const ParameterFunction& function, int side, const ProfilePoint& point,
                            Node& last_node) const;

  const Contrast& contrast_;
  const FeasibleSet& feasible_set_;
  const Maximum& maximum_;
  std::vector<Index> free_;  // the parameters that are not on a bound
  Vector errors_;            // (free): their standard errors, which are the units of all matrices
  Matrix scores_;            // (terms, free): s_i
  Node origin_;
  double log_normalizer_ = kNaN;  // log(|-H''|^(1/2) / |phi'|) at the maximum
};

}  // namespace rootn
