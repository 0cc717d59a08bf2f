#include "models/markov/chain/evaluated_chain.hpp"

#include "base/parallel.hpp"
#include "models/markov/chain/range_limits.hpp"
#include "models/markov/chain/stationary.hpp"

namespace rootn::hmm {
namespace {

Matrix dense(const Chain& chain, const double* entries) {
  Matrix P = Matrix::Zero(chain.states, chain.states);
  for (const auto [from, to] : chain.entries) P(from, to) = *entries++;
  return P;
}

}  // namespace

Initial::Initial(const Chain& chain, const Vector& theta, int order)
    : chain_(chain), theta_(theta), distributions_(chain.states, chain.start->rows) {
  const Term& term = *chain.start;
  const RowMatrix values = tabulate(term, theta, Quantity::values);
  if (order > 1) term_derivatives_ = tabulate(term, theta, Quantity::derivatives);
  for (Index r = 0; r < term.rows; ++r) {
    if (chain.stationary) {
      const Stationary stationary(dense(chain, values.row(r).data()));
      distributions_.col(r) = stationary.distribution();
      if (order) deviations_.push_back(stationary.deviations());
    } else {
      distributions_.col(r) = values.row(r);
    }
    if (order < 2) continue;
    Matrix& derivatives = derivatives_.emplace_back(Matrix::Zero(chain.states, chain.parameters));
    for (Index s = 0; s < term_derivatives_.cols(); ++s) {
      const auto [output, q] = term.derivatives[s];
      if (chain.stationary) {
        const auto [i, j] = chain.entries[output];
        derivatives.col(q) +=
            distributions_(i, r) * term_derivatives_(r, s) * deviations_[r].row(j).transpose();
      } else {
        derivatives(output, q) = term_derivatives_(r, s);
      }
    }
  }
  logs_ = distributions_.unaryExpr([](double x) { return std::log(x); });
}

void Initial::add_derivatives(const Matrix& weights, Vector& gradient, Matrix* hessian) const {
  const Term& term = *chain_.start;
  if (!chain_.stationary)
    return term.add_derivatives(theta_, weights.transpose(), gradient, hessian);
  // With h = G weights, the first derivative is distribution' dP h, and the second has d
  // distribution' dP h twice.
  Matrix by_entry(term.rows, term.outputs);
  for (Index r = 0; r < term.rows; ++r) {
    const Vector h = deviations_[r].lazyProduct(weights.col(r));
    for (int e = 0; e < term.outputs; ++e)
      by_entry(r, e) = distributions_(chain_.entries[e].from, r) * h[chain_.entries[e].to];
    for (Index s = 0; hessian && s < term_derivatives_.cols(); ++s) {
      const auto [output, q] = term.derivatives[s];
      const auto [i, j] = chain_.entries[output];
      const auto cross = term_derivatives_(r, s) * h[j] * derivatives_[r].row(i);
      hessian->row(q) += cross;
      hessian->col(q) += cross.transpose();
    }
  }
  term.add_derivatives(theta_, by_entry, gradient, hessian);
}

EvaluatedChain::EvaluatedChain(const Chain& model, Vector point, int order)
    : chain(model),
      theta(std::move(point)),
      emission(*chain.emission, theta, order ? Quantity::lifted : Quantity::values),
      transition(*chain.transition, theta, Quantity::values),
      initial(chain, theta, order) {
  if (order > 1) {
    emission_derivatives.emplace(*chain.emission, theta, Quantity::derivatives);
    transition_derivatives.emplace(*chain.transition, theta, Quantity::derivatives);
  }
  if (!chain.transition->is_constant()) return;
  P = dense(chain, transition.constants());
  if (chain.states >= 256) check_interrupt();  // each pass over so large a matrix is slow
  transposed = P.transpose();
  has_rare_transition = (P.array() > 0 && P.array() < kMinTransitionProbability).any();
  is_positive = (P.array() > 0).all();
}

}  // namespace rootn::hmm
