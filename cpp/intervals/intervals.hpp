// Chooses the interval method for one fit, and computes its intervals.
#pragma once

#include <optional>

#include "intervals/modified_root.hpp"
#include "intervals/unit_root.hpp"

namespace rootn {

enum class IntervalMethod {
  transformed_wald,  // Wald on a log or logit scale
  profile,           // the likelihood ratio against chi-square
  modified_profile,  // r*
  unit_root,         // the local-to-unity limit for the drift, and r* for the other parameters
};

/// What the intervals of one fit depend on.
struct IntervalProblem {
  const Contrast* contrast;
  Maximum maximum;    // under sandwich errors, `inverse_hessian` is empty
  double term_count;  // 0 if H is not a sum of terms with uncorrelated scores
  std::vector<LinearDrift> drifts;
};

class IntervalSolver {
 public:
  /// The problem must outlive the solver. If `method` is none, the solver chooses it.
  IntervalSolver(const IntervalProblem& problem, const FeasibleSet& feasible_set,
                 std::optional<IntervalMethod> method);

  IntervalMethod get_method() const { return method_; }

  std::pair<double, double> compute_parameter_interval(Index index, double z);

  /// NaN if the fit has Wald intervals and a profile costs too much.
  std::pair<double, double> compute_function_interval(ParameterFunction function, double z);

 private:
  IntervalMethod choose_method();
  void create_calibrations();
  const UnitRootCalibration* find_calibration(const ParameterFunction& function) const;
  bool needs_wald(const ParameterFunction& function) const;
  bool is_modified_root_defined();
  void prepare_profile();
  void bound_infinite_limits();
  double estimate_interval_work() const;
  double find_side(const ParameterFunction& function, double z, int side);
  double find_conditional_endpoint(Index index, double z, int side, double limit) const;

  const IntervalProblem& problem_;
  const Contrast& contrast_;
  const FeasibleSet& original_set_;
  FeasibleSet feasible_set_;  // with a bound in place of each infinite limit
  Maximum maximum_;
  std::vector<Link> ranges_;
  Vector limit_signs_;  // +1 or -1 for a parameter at an infinite limit, otherwise 0
  IntervalMethod method_;
  bool is_prepared_ = false;
  bool uses_limit_contrast_ = false;         // the calibrations replace H, which costs too much
  std::unique_ptr<Contrast> approximation_;  // of H, for profiles
  std::optional<ModifiedRoot> modified_root_;
  std::vector<UnitRootCalibration> calibrations_;
};

}  // namespace rootn
