// Operations on weighted points, of shape (points, m), for the sigma-point and particle filters.
#pragma once

#include "formula/evaluator.hpp"

namespace rootn::filtering {

class Moments {
 public:
  Vector mean;        // (m)
  Matrix covariance;  // (m, m)

  /// `weights` have a sum of 1, and a point whose weight is 0 may be NaN.
  void compute(const Matrix& points, const Vector& weights);

 private:
  Matrix deviations_;
};

/// Writes a lower triangular L with L L' = S. A pivot that is not positive gives a column of 0, and
/// the result false.
bool factor_semidefinite(const Matrix& S, Matrix& L);

/// Replaces x by L^-1 x, or by L'^-1 x. An entry whose pivot is 0 becomes 0.
void solve_lower(const Matrix& L, double* x);
void solve_lower_transposed(const Matrix& L, double* x);

/// Each row of `points` becomes center + A (the first columns of that row of `sources`).
void transform_points(const Matrix& sources, const Matrix& A, const Vector& center, Matrix& points);

/// Runs a tape on the columns, and fills `outputs`.
void evaluate_points(Evaluator& evaluator, const std::vector<const double*>& columns,
                     Matrix& outputs);

std::vector<const double*> get_columns(const Matrix& points);

/// Replaces log-weights by weights with a sum of 1, and returns the log of their former sum. NaN
/// gives a weight of 0.
double normalize_log_weights(Vector& weights);

}  // namespace rootn::filtering
