// The tapes of a model of independent observations.
#pragma once

#include "distributions/integrator.hpp"
#include "optimize/projection.hpp"
#include "predictors/predictor_sum.hpp"

namespace rootn {

/// A compiled model. Its table has the columns of y, the covariates, then the two ends of each
/// row's interval if any is censored, and last the weights if there are any.
struct SampleProgram {
  RowProgram rows;  // its known scalars are a typical value of each column of y
  Tape canonical;   // theta -> the same distribution, with angles wrapped and components in order
  Tape collapsed;   // theta, n -> whether a component has collapsed onto a few observations
  bool weighted;
  bool is_unimodal;  // so that one local search from the guess is enough

  /// If `rows` leaves the censored rows out, because their probability has no closed form. Both
  /// take theta, or else the variables of `predictors`, and the covariates; the second averages the
  /// score s, and the lower triangle of s s'
  /// + s'.
  std::vector<Integrand> integrands;

  std::optional<RegressionProgram> regression;  // if the mean is a nonlinear formula
  std::optional<PredictorProgram> predictors;   // if `rows` is written in linear predictors

  int width() const { return rows.prepare.scalar_input_count; }
  int columns() const {
    return rows.prepare.column_input_count - (predictors ? predictors->predictor_count : 0);
  }
  double estimate_evaluation_cost(Index samples, Index rows) const;  // of one `value` of each
};

}  // namespace rootn
