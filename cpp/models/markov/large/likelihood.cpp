#include "models/markov/large/likelihood.hpp"

#include <numeric>

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "models/markov/large/coordinates.hpp"
#include "models/markov/large/search.hpp"

namespace rootn::hmm::large {
namespace {

/// In complete-data standard errors. It balances truncation against rounding.
constexpr double kDifferenceStep = 1e-5;
/// The standard error of a probability near 0 is taken as that of this many rows.
constexpr double kMinDifferenceCount = 0.01;
constexpr Index kColumnsPerTask = 32;  // which share the buffers of one evaluator

/// A difference that adds `length` to one parameter, and takes it from `pivot` if that is not -1.
struct Difference {
  double length;
  Index pivot = -1;
};

/// Feasible differences. In a simplex, the largest probability takes up the change.
std::vector<Difference> choose_differences(const Model& model, const Vector& theta,
                                           const Statistics& statistics) {
  const Domain& domain = *model.domain;
  std::vector<Difference> differences;
  for (Index k = 0; k < theta.size(); ++k) {
    const double information = statistics.information[k], magnitude = std::abs(theta[k]);
    double scale = information > 0 ? 1 / std::sqrt(information) : 1 + magnitude;
    if (domain.is_logarithmic[k]) scale = std::min(scale, magnitude);
    const double length = std::max(kDifferenceStep * scale, 1e-12 * magnitude);
    differences.push_back({theta[k] + length < domain.upper[k] ? length : -length});
  }
  const Coordinates coordinates(model);
  for (const Coordinates::Simplex& simplex : coordinates.get_simplices()) {
    const std::span<const Index> members(simplex.indices.data(), simplex.indices.size() - 1);
    double remainder = simplex.mass;
    for (const Index k : members) remainder -= theta[k] - domain.lower[k];
    const Index largest = std::ranges::max(members, {}, [&](Index k) { return theta[k]; });
    const Index pivot = theta[largest] > remainder ? largest : -1;
    const double n = std::max(statistics.counts[largest], 1.0);
    for (const Index k : members) {
      const double count = n * (k == pivot ? remainder : theta[k]);
      const double length = kDifferenceStep * std::sqrt(std::max(count, kMinDifferenceCount)) / n;
      differences[k] = k == pivot ? Difference{-length} : Difference{length, pivot};
    }
  }
  return differences;
}

std::vector<Index> list_indices(Index count) {
  std::vector<Index> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

}  // namespace

LargeLikelihood::LargeLikelihood(Model model, Domain domain)
    : lower_(domain.lower), upper_(domain.upper), model_(std::move(model)) {
  for (const EmTerm* term : {&model_.get_emission(), &model_.get_transition(), &model_.get_start()})
    term->declare_parameters(domain);
  const auto completed = std::make_shared<Domain>(std::move(domain));
  model_.domain = completed;
  // A floor of 1 makes each simplex uniform.
  const Coordinates coordinates(model_);
  completed->guess =
      coordinates.decode(coordinates.encode(completed->guess, Vector::Zero(size()), 1));
}

double LargeLikelihood::compute_value(const Vector& theta) const {
  return Evaluator(model_).compute_value(theta);
}

Vector LargeLikelihood::compute_terms(const Vector& theta) const {
  return Evaluator(model_).compute_terms(theta);
}

double LargeLikelihood::compute_gradient(const Vector& theta, Vector& gradient) const {
  Statistics statistics;
  const double value = Evaluator(model_).compute_statistics(theta, statistics);
  gradient = std::move(statistics.gradient);
  if (!std::isfinite(value)) gradient.setConstant(kNaN);
  return value;
}

Matrix LargeLikelihood::differentiate(const VectorFunction& function, const Vector& theta,
                                      const std::vector<Index>& indices) const {
  Evaluator center_evaluator(model_);
  Statistics statistics;
  center_evaluator.compute_statistics(theta, statistics);
  const std::vector<Difference> differences = choose_differences(model_, theta, statistics);
  const Vector center = function(center_evaluator, theta);
  const Index count = indices.size();
  Matrix columns(center.size(), count);
  parallel_for_with_progress((count + kColumnsPerTask - 1) / kColumnsPerTask,
                             count * estimate_evaluation_cost(), [&](Index task) {
                               Evaluator evaluator(model_);
                               for (Index a = task * kColumnsPerTask;
                                    a < std::min(count, (task + 1) * kColumnsPerTask); ++a) {
                                 const Index k = indices[a];
                                 Vector point = theta;
                                 const double length =
                                     (point[k] += differences[k].length) - theta[k];
                                 if (differences[k].pivot >= 0)
                                   point[differences[k].pivot] -= length;
                                 const Vector values = function(evaluator, point);
                                 for (Index i = 0; i < center.size(); ++i)
                                   columns(i, a) = (values[i] - center[i]) / length;
                               }
                             });
  // A pivot is not on a bound unless it is alone, so it is among the indices if others are.
  for (Index a = 0; a < count; ++a) {
    const auto pivot = std::ranges::lower_bound(indices, differences[indices[a]].pivot);
    if (pivot != indices.end() && *pivot == differences[indices[a]].pivot)
      columns.col(a) += columns.col(pivot - indices.begin());
  }
  return columns;
}

Matrix LargeLikelihood::compute_hessian_block(const Vector& theta,
                                              const std::vector<Index>& indices) const {
  const auto compute_slopes = [&](Evaluator& evaluator, const Vector& point) {
    Statistics statistics;
    const bool is_finite = std::isfinite(evaluator.compute_statistics(point, statistics));
    Vector slopes(indices.size());
    for (Index a = 0; a < slopes.size(); ++a)
      slopes[a] = is_finite ? statistics.gradient[indices[a]] : kNaN;
    return slopes;
  };
  Matrix hessian = differentiate(compute_slopes, theta, indices);
  for (Index j = 0; j < hessian.cols(); ++j)
    for (Index i = 0; i < j; ++i)
      hessian(i, j) = hessian(j, i) = (hessian(i, j) + hessian(j, i)) / 2;
  return hessian;
}

double LargeLikelihood::compute_hessian(const Vector& theta, Vector& gradient,
                                        Matrix& hessian) const {
  hessian = compute_hessian_block(theta, list_indices(size()));
  return compute_gradient(theta, gradient);
}

Matrix LargeLikelihood::compute_scores(const Vector& theta) const {
  return differentiate(&Evaluator::compute_terms, theta, list_indices(size()));
}

Matrix LargeLikelihood::compute_score_variance(const Vector& theta) const {
  Matrix scores = compute_scores(theta);
  for (Index k = 0; k < scores.cols(); ++k)
    for (Index t = 0; t < model_.frequencies.size(); ++t)
      scores(t, k) *= std::sqrt(model_.frequencies[t]);
  return multiply(scores.transpose(), scores);
}

std::optional<Optimum> LargeLikelihood::maximize_directly(const FeasibleSet& feasible_set,
                                                          const Vector& start) const {
  if (feasible_set.lower != lower_ || feasible_set.upper != upper_) return std::nullopt;
  Optimum optimum = find_maximum(model_, start);
  Vector gradient;
  if (optimum.is_converged()) compute_hessian(optimum.theta, gradient, optimum.hessian);
  return optimum;
}

}  // namespace rootn::hmm::large
