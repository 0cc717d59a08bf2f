#include "models/markov/online/recursive_mle.hpp"

#include "base/linear_algebra.hpp"

#include "contrast/finite_difference.hpp"

#include "optimize/estimate.hpp"
#include "optimize/quadratic_model.hpp"

namespace rootn::hmm {
namespace {

constexpr double kDecay = 0.75;  // of the gain
constexpr double kBlocksPerMemory = 16, kMaxBlockLength = 2048;
constexpr double kMaxStepLength = 0.5;  // in the spread of one row's estimate
constexpr double kMinOccupancy = 20;    // below which a state's past is no longer forgotten
constexpr double kRidge = 1e-10;
// The informations differ significantly if their relative difference exceeds this over sqrt(rows).
// That is about 2.3 standard errors for the sd of a normal state that has half of the rows.
constexpr double kDiscrepancyThreshold = 12;

Matrix add_ridge(Matrix A) {
  A.diagonal() = A.diagonal().array() * (1 + kRidge) + 1e-290;
  return A;
}

/// Adds a block with this score and information at `theta`, and keeps a fraction of the past.
void add_block(NewtonAverage& average, const Matrix& kept, const Vector& theta, const Vector& score,
               const Matrix& information) {
  average.information = average.information.cwiseProduct(kept) + information;
  if (const Cholesky A(add_ridge(average.information)); A.get_min_pivot() > 0)
    average.value += A.solve(score + information.lazyProduct(theta - average.value));
}

bool is_positive_definite(const Matrix& A) { return Cholesky(add_ridge(A)).get_min_pivot() > 0; }

const NewtonAverage& select_average(const RecursiveState& m) {
  const auto outer = m.outer_average.information.diagonal().array();
  const auto observed = m.observed_average.information.diagonal().array();
  const bool is_discrepant =
      ((outer - observed).abs() * std::sqrt(m.weight) > kDiscrepancyThreshold * outer).any();
  return is_discrepant ? m.observed_average : m.outer_average;
}

}  // namespace

RecursiveState RecursiveState::create_initial(const Vector& theta, int states) {
  const Index p = theta.size();
  const Vector zeros = Vector::Zero(p), unvisited = Vector::Zero(states);
  const Matrix none = Matrix::Zero(p, p);
  const NewtonAverage average{theta, none};
  return {0,         0,     0,         0,    theta, average, average, none, zeros,
          unvisited, zeros, unvisited, none, none,  {},      {},      {}};
}

RecursiveEstimator::RecursiveEstimator(const Chain& chain, const Term& arrivals,
                                       const FeasibleSet& feasible_set, double forgetting)
    : chain_(chain),
      emission_(dynamic_cast<const FormulaTerm&>(*chain.emission)),
      arrivals_(arrivals),
      feasible_set_(feasible_set),
      forgetting_(forgetting),
      span_(1 / (1 - forgetting)) {
  feasible_set_.is_scale.setConstant(false);
}

double RecursiveEstimator::block_length(const RecursiveState& m) const {
  if (!m.first) return kInfinity;
  return std::floor(std::clamp(std::min(m.closed, span_) / kBlocksPerMemory, 1.0, kMaxBlockLength));
}

/// What is kept of the past in each parameter. A state that is not visited brings nothing to
/// replace what is known of it, so its parameters forget no further.
Vector RecursiveEstimator::forgetting_factors(RecursiveState& m) const {
  const double kept = std::pow(forgetting_, m.open);
  const Vector by_state = (kMinOccupancy / m.visits.array().max(1e-9)).max(kept).min(1);
  m.visits = m.visits.cwiseProduct(by_state) + m.block_visits;
  Vector factors = Vector::Ones(chain_.parameters);
  for (const auto [j, q] : chain_.emission->derivatives)
    factors[q] = std::min(factors[q], by_state[j]);
  for (const auto [e, q] : arrivals_.derivatives)
    factors[q] = std::min(factors[q], by_state[chain_.entries[e].from]);
  m.weight = kept * m.weight + m.open;
  m.drift = kept * m.drift + m.score;
  return factors;
}

void RecursiveEstimator::add_emission_curvature(RecursiveState& m, Index row_count) const {
  Table table{{}, row_count};
  for (Index c = 0; c < emission_.get_column_count(); ++c)
    table.columns.push_back(m.pending_rows.col(c).data());
  Vector gradient = Vector::Zero(chain_.parameters);
  Matrix curvature = Matrix::Zero(chain_.parameters, chain_.parameters);
  emission_.replace_data(std::move(table))
      .add_derivatives(m.theta, m.pending_rows.topRightCorner(row_count, chain_.states), gradient,
                       &curvature);
  if (curvature.allFinite()) m.emission_curvature += curvature;
}

void RecursiveEstimator::close_block(RecursiveState& m) const {
  if (const Index row_count = Index(m.open) % kPendingRowCount)
    add_emission_curvature(m, row_count);
  const Vector factors = forgetting_factors(m);
  const Matrix kept = factors.lazyProduct(factors.transpose());
  m.variance = m.variance.cwiseProduct(kept) + m.outer;
  const Matrix kept_information = kept.cwiseSqrt();
  add_block(m.outer_average, kept_information, m.theta, m.score, m.outer);
  // A block's observed information can be indefinite, but may cancel only half of the past.
  const Matrix observed = m.outer - m.emission_curvature;
  const bool is_usable = is_positive_definite(
      m.observed_average.information.cwiseProduct(kept_information) / 2 + observed);
  add_block(m.observed_average, kept_information, m.theta, m.score, is_usable ? observed : m.outer);
  m.closed += m.open, m.open = 0;
  m.score.setZero(), m.outer.setZero(), m.emission_curvature.setZero(), m.block_visits.setZero();
}

void RecursiveEstimator::release(RecursiveState& m) const {
  m.first = m.open;
  close_block(m);
  const double fraction = std::min(1.0, span_ / m.first);
  m.weight *= fraction, m.visits *= fraction, m.variance *= fraction * fraction;
  m.outer_average.information *= fraction, m.observed_average.information *= fraction;
  m.drift.setZero();
}

/// The feasible maximum of the quadratic with this gradient and curvature at `from`.
Vector RecursiveEstimator::maximize_quadratic(const Vector& from, const Vector& derivative,
                                              const Matrix& curvature) const {
  QuadraticModel model;
  model.update(feasible_set_, from, derivative, -curvature);
  const std::optional<Step> step = model.maximize(1e3 * kRidge);
  return step ? model.apply_step(step->u) : from;
}

/// Goes half way to the end of a step twice as long, so theta never lands on a bound.
void RecursiveEstimator::step(RecursiveState& m, const Vector& score) const {
  const double gain = std::max(std::pow(m.first / m.closed, kDecay) / m.first, 1 / m.weight);
  const Matrix information = select_average(m).information / m.weight;
  const Vector move = (maximize_quadratic(m.theta, 2 * gain * score, information) - m.theta) / 2;
  const double length = std::sqrt(move.dot(information.lazyProduct(move)));
  if (std::isfinite(length)) m.theta += move * std::min(1.0, kMaxStepLength / length);
}

bool RecursiveEstimator::has_detected_change(const RecursiveState& m) const {
  if (forgetting_ == 1) return false;
  // Scores that only press theta against a bound do not indicate a change.
  const Vector move = maximize_quadratic(m.theta, m.drift, m.outer_average.information) - m.theta;
  return move.dot(m.drift) > 25 + 3 * move.size() + 0.05 * m.weight;
}

Vector RecursiveEstimator::estimate(RecursiveState m, Matrix& cov, Flags& at_bound,
                                    bool& is_sandwich) const {
  if (m.open) close_block(m);
  const NewtonAverage& average = select_average(m);
  is_sandwich = &average == &m.observed_average;
  const Vector pull = average.information.lazyProduct(average.value - m.theta);
  const Vector theta = feasible_set_.contains(average.value)
                           ? average.value
                           : maximize_quadratic(m.theta, pull, average.information);
  const FiniteDifferenceContrast unused({}, feasible_set_.lower, feasible_set_.upper);
  const Covariance covariance = compute_covariance(unused, feasible_set_, theta,
                                                   -add_ridge(average.information), false, false);
  cov = transform_congruent(m.variance, covariance.inverse_hessian), at_bound = covariance.at_bound;
  return theta;
}

}  // namespace rootn::hmm
