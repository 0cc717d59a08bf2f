// The inputs and the sum of a prediction-error recursion, for doubles and for jets.
#pragma once

#include <array>
#include <numbers>

#include "base/parallel.hpp"
#include "formula/evaluator.hpp"
#include "models/diffusion/formulas.hpp"
#include "simd/jet.hpp"

namespace rootn::sde {

using simd::Jet;

/// A point, and for each lane the two parameters in which to differentiate.
struct DerivativeDirections {
  const Vector& theta;
  std::vector<std::array<int, 2>> lanes;
};

/// The formulas' values, row after row.
template <class T>
class FormulaReader {
 public:
  FormulaReader(const Formulas& formulas, const DerivativeDirections& directions);

  /// Formulas [first, first + count) at a row that is not before the last one asked for.
  const T* at(Index row, int first = 0, int count = -1) {
    if (!formulas_.constant()) read(row, first, count < 0 ? values_.size() : count);
    return values_.data() + first;
  }

 private:
  void read(Index row, int first, int count);

  const Formulas& formulas_;
  std::vector<Evaluator> evaluators_;  // one for each lane
  std::vector<const double*> columns_, outputs_;
  std::vector<T> values_;
  Index begin_ = 0, end_ = 0;  // the rows that the evaluators hold
};

/// Adds up the normal log-densities of independent errors, and keeps what is asked for of each.
template <class T>
class InnovationLogLikelihood {
 public:
  /// Numbers write standardised errors to `details`, in order. Jets add each term's gradient to it.
  InnovationLogLikelihood(const DerivativeDirections& directions, Matrix* details)
      : directions_(directions), details_(details) {}

  EIGEN_ALWAYS_INLINE void add(Index term, const T& error, const T& precision,
                               const T& log_variance) {
    const T deviance = error * error * precision + log_variance;
    recent_ += deviance;
    if (details_) record(term, error, precision, deviance);
    if (++count_ % 1024 == 0) total_ += recent_, recent_ = 0, check_interrupt();
  }

  T sum() const { return -0.5 * (total_ + recent_ + count_ * std::log(2 * std::numbers::pi)); }

 private:
  void record(Index term, const T& error, const T& precision, const T& deviance);

  const DerivativeDirections& directions_;
  Matrix* details_;
  T total_ = 0, recent_ = 0;
  Index count_ = 0;
};

}  // namespace rootn::sde
