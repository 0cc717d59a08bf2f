// The expectations behind first-order biases, per observation and averaged over the covariates.
//
// With l the log-density, I = -E l_ij, V = I^-1, G_ijk = E l_ijk and G_ij,k = E l_ij l_k, the MLE
// has the bias b / n, where  b = V A  and  A_i = sum_jk V_jk (G_ij,k + G_ijk / 2).
//
// l depends on theta through a few indices eta(theta, z), such as a linear predictor. Expectations
// are taken in those, and the chain rule does the rest, so their cost does not grow with p.
#pragma once

#include <optional>

#include "distributions/integrator.hpp"
#include "formula/table.hpp"

namespace rootn {

/// Columns that are independent of all others. With q indices and t = q (q + 1) / 2 pairs, the
/// functions to average are l_a (q), l_a l_b (t), l_ab (t), and then, for biases, l_ab l_c (t q)
/// and l_abc (t q). They take the indices and the covariates as scalars.
struct Factor {
  Tape indices;  // theta, z -> eta (q), then each index's gradient (p) and lower Hessian
  std::optional<Integrand> integrand;
  std::optional<Tape> cubature;  // or else the means as totals over fixed nodes
  Matrix nodes;
  bool is_linear;  // the indices' Hessians are 0, and `indices` omits them
};

enum class Regularity { regular, undefined, divergent, irregular, singular };

struct Expectations {
  Regularity status = Regularity::regular;
  Matrix information, inverse;
  Vector adjustment;                  // A
  Vector repeated_third_derivatives;  // G_ijj, for the j that was asked for
};

class Expansion {
 public:
  /// `design` has a row for each distinct value of the covariates; its `row_weights` add up to 1.
  Expansion(std::vector<const Factor*> factors, RowMatrix design, Vector row_weights, bool biases)
      : factors_(std::move(factors)),
        design_(std::move(design)),
        row_weights_(std::move(row_weights)),
        biases_(biases) {}

  Expectations at(const Vector& theta, Index repeated_index = -1) const;
  double estimate_evaluation_cost() const { return 4e5 * design_.rows() * factors_.size(); }

 private:
  std::vector<const Factor*> factors_;
  RowMatrix design_;
  Vector row_weights_;
  bool biases_;
};

}  // namespace rootn
