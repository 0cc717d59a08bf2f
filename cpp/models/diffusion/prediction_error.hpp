// Gaussian contrasts that are computed row after row, by code written once for numbers and jets.
#pragma once

#include "contrast/delegating.hpp"
#include "models/diffusion/formulas.hpp"

namespace rootn::simd {
struct Jet;
}

namespace rootn::sde {

// In innovations.hpp, for SIMD code only.
struct DerivativeDirections;
template <class T>
class InnovationLogLikelihood;

class PredictionErrorContrast : public DelegatingContrast {
 public:
  double estimate_evaluation_cost() const final { return evaluation_cost_; }
  double compute_value(const Vector& theta) const final;
  double compute_gradient(const Vector& theta, Vector& gradient) const final;
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const final;
  Matrix compute_scores(const Vector& theta) const final;

  /// Each error over its standard deviation, given all before it.
  Vector residuals(const Vector& theta) const;

 protected:
  PredictionErrorContrast(const Contrast& delegate, Index terms, Index errors,
                          double evaluation_cost)
      : DelegatingContrast(delegate),
        terms_(terms),
        errors_(errors),
        evaluation_cost_(evaluation_cost) {}

  virtual void run(const DerivativeDirections& directions,
                   InnovationLogLikelihood<double>& likelihood) const = 0;
  virtual void run(const DerivativeDirections& directions,
                   InnovationLogLikelihood<simd::Jet>& likelihood) const = 0;

 private:
  /// In every pair of parameters if `all_pairs`; else only enough to meet each parameter.
  double differentiate(const Vector& theta, bool all_pairs, Vector& gradient, Matrix& hessian,
                       Matrix* scores = nullptr) const;

  Index terms_, errors_;
  double evaluation_cost_;
};

/// Local linearisation of m states, which is exact if the system is linear. `system` gives J and
/// then B, by rows; `forcing` gives a and then M; see `Transition`. If `expanded`, it is Kessler's
/// scheme, with C for J and La for M.
std::unique_ptr<PredictionErrorContrast> make_linearized_contrast(const Contrast& delegate,
                                                                  Formulas system, Formulas forcing,
                                                                  RowMatrix increments,  // (n, m)
                                                                  Vector steps,          // (n)
                                                                  bool expanded);

/// Series with times of their own. The ticks of all come in order of time. `diffusion` gives the
/// matrix b by rows, at each tick. A tick's change is NaN if it is the first of its series.
std::unique_ptr<PredictionErrorContrast> make_nonsynchronous_contrast(const Contrast& delegate,
                                                                      Formulas diffusion,
                                                                      std::vector<int> series,
                                                                      Vector times, Vector changes);

}  // namespace rootn::sde
