// The contrast whose term is a formula plus a series of further formulas.
#pragma once

#include "contrast/delegating.hpp"
#include "formula/table.hpp"

namespace rootn::sde {

struct Series;  // in series.hpp, for SIMD code only

/// g(nu, s) = log I_nu(z) - z with z = exp(s), for nu > -1.
extern const Series kLogBessel;

/// g(e, m, v, q, l) = log sum_k exp(k l) / k! N(e; k m, v + k q): a normal error e, to which a
/// Poisson number of normal jumps was added, without the Poisson normalising constant.
extern const Series kPoissonNormal;

/// All tapes take the parameters and the known scalars. `inner` takes the table's columns, and
/// gives the arguments of the series. The others apply the chain rule: after the table's columns
/// they take the series' outputs.
struct SeriesProgram {
  Tape inner;
  Tape value;    // H
  Tape hessian;  // H, H', and the lower triangle of H'' by rows
  Tape terms;    // each row's term
  Tape scores;   // each row's gradient
};

class SeriesSum final : public DelegatingContrast {
 public:
  /// The table's columns must outlive this contrast.
  SeriesSum(const Contrast& delegate, const Series& series, SeriesProgram program, Vector known,
            Table table);

  double estimate_evaluation_cost() const override;
  double compute_value(const Vector& theta) const override;
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override;
  Matrix compute_scores(const Vector& theta) const override;

  Vector compute_terms(const Vector& theta) const;

 private:
  /// The tape's scalar outputs. Its row outputs go to `rows`.
  Vector run(const Tape& outer, const Vector& theta, Matrix* rows = nullptr) const;

  const Series& series_;
  SeriesProgram program_;
  Vector known_;
  Table table_;
};

}  // namespace rootn::sde
