#include "models/markov/autoregression/likelihood.hpp"

#include "base/linear_algebra.hpp"

#include "models/markov/hmm/initial_points.hpp"
#include "models/markov/hmm/regime_labels.hpp"
#include "models/markov/hmm/regime_search.hpp"
#include "models/markov/recursions/posterior.hpp"

namespace rootn::hmm {
namespace {

constexpr int kRegimeEmSteps = 15;

/// Each start sorts the rows into regimes, and fits the parameters to that by least squares.
class RegimeStarts {
 public:
  RegimeStarts(const Model& model, const ParameterIndexMatrix& cells,
               const FeasibleSet& feasible_set)
      : model_(model),
        cells_(cells),
        feasible_set_(feasible_set),
        em_(model, feasible_set),
        initial_points_(model, em_),
        n_(model.chain->states),
        p_(cells.indices.cols() - 2),
        y_(lagged_values(model, p_)) {
    const std::vector<int> single_regime(y_.rows());
    const Vector residuals = innovations(single_regime, coefficients(single_regime));
    const Vector level = y_.col(0).array() - get_pooled_mean();
    if (switches(kMean)) features_ = {level, residuals};
    if (switches(kSd)) features_.push_back(residuals.cwiseAbs());
    if (p_ && switches(kSd + 1))
      features_.push_back(residuals.array() * (y_.col(1).array() - get_pooled_mean()).sign());
  }

  Vector operator()(int k) const {
    const int kinds = features_.size() + 1, kind = k % kinds, round = k / kinds;
    if (kind < std::ssize(features_)) return fit(label_regimes(features_[kind], n_, round), round);
    // The model of regimes alone is cheap to maximise, and near the truth if the means are close.
    const Vector theta =
        em_.run(initial_points_.generate_from_partition(round), {kRegimeEmSteps, 0.05}).theta;
    if (round % 2 && feasible_set_.contains(theta)) return theta;
    Matrix distributions(y_.rows(), n_);
    compute_state_probabilities(EvaluatedChain(*model_.chain, theta),
                                StateProbabilityKind::smoothed, distributions.data());
    std::vector<int> labels(y_.rows());
    for (Index t = 0; t < y_.rows(); ++t) distributions.row(t).maxCoeff(&labels[t]);
    return fit(labels, 0);
  }

 private:
  bool is_observed(Index t) const { return !std::isnan(y_(t, 0)); }
  double get_pooled_mean() const { return cells_.at(em_.pooled())(0, kMean); }

  bool switches(int column) const {
    return (cells_.indices.col(column).array() != cells_.indices(0, column)).any() ||
           (cells_.known.col(column).array() != cells_.known(0, column)).any();
  }

  /// (1 + p): row t and its lags, less the means of their regimes.
  Vector deviations(const std::vector<int>& labels, const Matrix& c, Index t) const {
    Vector d(p_ + 1);
    for (int k = 0; k <= p_; ++k) d[k] = y_(t, k) - c(labels[std::max<Index>(t - k, 0)], kMean);
    return d;
  }

  Vector innovations(const std::vector<int>& labels, const Matrix& c) const {
    return Vector::NullaryExpr(y_.rows(), [&](Index t) {
      const Vector d = deviations(labels, c, t);
      return d[0] - c.row(labels[t]).tail(p_).dot(d.tail(p_));
    });
  }

  /// Every regime also has the rows of all, at the weight of one.
  Matrix coefficients(const std::vector<int>& labels) const {
    Matrix c(n_, p_ + 2);
    Vector counts = Vector::Zero(n_), sums = counts;
    for (Index t = 0; t < y_.rows(); ++t)
      if (is_observed(t)) ++counts[labels[t]], sums[labels[t]] += y_(t, 0);
    const double rows = counts.sum(), mean = sums.sum() / rows;
    c.col(kMean) = (sums.array() + mean) / (counts.array() + 1);
    if (!switches(kMean)) c.col(kMean).setConstant(mean);

    std::vector<Matrix> grams(n_, Matrix::Zero(p_ + 1, p_ + 1));
    Matrix all = grams[0];
    for (Index t = 0; t < y_.rows(); ++t) {
      if (!is_observed(t)) continue;
      const Vector d = deviations(labels, c, t);
      grams[labels[t]] += d.lazyProduct(d.transpose());
    }
    for (const Matrix& gram : grams) all += gram;
    for (int j = 0; j < n_; ++j) {
      const Matrix regime_gram = grams[j] + all / rows,
                   &used = p_ && switches(kSd + 1) ? regime_gram : all;
      const Cholesky lags(used.bottomRightCorner(p_, p_));
      Vector a = Vector::Unit(p_ + 1, 0);
      if (p_ && lags.get_min_pivot() > 0) a.tail(p_) = -lags.solve(used.col(0).tail(p_));
      c.row(j).tail(p_) = -a.tail(p_);
      c(j, kSd) = std::sqrt(switches(kSd) ? a.dot(regime_gram.lazyProduct(a)) / (counts[j] + 1)
                                          : a.dot(all.lazyProduct(a)) / rows);
    }
    return c;
  }

  /// Regimes that are not exchangeable take turns at being the lowest.
  Vector fit(std::vector<int> labels, int round) const {
    if (std::ssize(model_.hints->swaps) < n_ - 1)
      for (int& j : labels) j = (j + round) % n_;
    Matrix distributions = Matrix::Constant(y_.rows(), n_, 0.01),
           P = count_transitions(labels, n_).array() + 1;
    for (Index t = 0; t < y_.rows(); ++t) distributions(t, labels[t]) = 1;
    P.array().colwise() /= P.rowwise().sum().array().eval();
    const Vector initial_theta =
        em_.fit(em_.compute_counts(std::move(distributions), P), em_.pooled());
    Vector theta = initial_theta;
    cells_.assign(coefficients(labels), theta);
    return feasible_set_.clamp(theta);
  }

  const Model& model_;
  const ParameterIndexMatrix& cells_;
  const FeasibleSet& feasible_set_;
  const Em em_;
  const InitialPoints initial_points_;
  const int n_, p_;
  const Matrix y_;
  std::vector<Vector> features_;
};

}  // namespace

std::optional<Optimum> Autoregression::search_optimum(const FeasibleSet& feasible_set) const {
  const Model subsample = regimes_.model().select_subsample();
  const RegimeStarts starts(subsample, cells_, feasible_set);
  const int n = subsample.chain->states;
  if (subsample.chain == regimes_.model().chain)
    return search_regimes(*this, *this, feasible_set, n, std::cref(starts));
  return search_regimes(*this, Autoregression(subsample, cells_), feasible_set, n,
                        std::cref(starts));
}

}  // namespace rootn::hmm
