#include "models/mixed/factor_contrast.hpp"

#include <numeric>

#include "base/parallel.hpp"
#include "contrast/subsample.hpp"

namespace rootn::mixed {
namespace {

/// Groups are summed in at most this many chunks, in order, so no result depends on the threads.
constexpr Index kMaxChunkCount = 64;
/// A chunk has at least this many operations, which hides the cost of creating its workspace.
constexpr double kMinChunkCost = 5e5;
/// The evaluations of a group, as a multiple of the points of its scan.
constexpr double kNodesPerScanPoint = 3;
constexpr SubsampleOptions kGroupSubsampleOptions{.min_rows = 256, .min_reduction = 8};

}  // namespace

/// Integrates and differentiates one group after another, on one thread.
class FactorContrast::Worker {
 public:
  Worker(const Groups& groups, const QuadratureRules& rules, const Vector& theta)
      : p_(groups.common_count),
        q_(groups.effect_count),
        n_(theta.size()),
        evaluator_(groups.create_evaluator(theta.head(p_))),
        integrator(rules, *evaluator_, L_) {
    for (int a = 0; a < q_; ++a)
      for (int b = 0; b <= a; ++b) L_[a][b] = theta[get_index(a, b)];
    gradient.resize(n_ + q_), hessian.resize(n_ + q_, n_ + q_), shifts_.resize(n_);
  }

  /// Returns the group's log-likelihood. If that is finite, it sets the leading n entries of
  /// `gradient` and, on request, the leading lower triangle of `hessian`.
  double differentiate(Index group, bool with_hessian) {
    const double log_likelihood = integrator.integrate(group);
    if (!std::isfinite(log_likelihood)) return log_likelihood;
    integrator.select_nodes();
    compute_moment_weights();
    conditional_hessians_.resize(with_hessian ? weights_.get_column_count() : 0);
    for (Matrix& sum : conditional_hessians_) sum.setZero(p_ + q_, p_ + q_);
    scores_.resize(integrator.get_nodes().size(), n_ + q_);
    scores_.set_zero();
    evaluator_->add_derivatives(integrator.get_effects(), weights_, scores_, conditional_hessians_);
    apply_chain_rule();
    compute_moments(scores_, weights_[0], gradient, hessian);
    compute_shifts();
    if (with_hessian) add_mean_hessian();
    apply_shifts(with_hessian);
    return log_likelihood;
  }

 private:
  Index get_index(int a, int b) const { return p_ + get_triangle_index(a, b); }

  /// The columns are w, each w z_a, and each w z_a z_b.
  void compute_moment_weights() {
    const NodeTable& z = integrator.get_nodes();
    weights_.resize(z.size(), 1 + q_ + get_triangle_index(q_, 0));
    weights_.set_zero();
    std::ranges::copy(integrator.get_weights(), weights_[0]);
    for (int a = 0; a < q_; ++a) {
      multiply_columns(weights_[1 + a], weights_[0], z[a]);
      for (int b = 0; b <= a; ++b)
        multiply_columns(weights_[1 + q_ + get_triangle_index(a, b)], weights_[1 + a], z[b]);
    }
  }

  void multiply_columns(double* product, const double* x, const double* y) const {
    for (Index k = 0, size = weights_.size(); k < size; ++k) product[k] = x[k] * y[k];
  }

  /// Converts the gradients of h in (beta, u) to those of f in (beta, L, z).
  void apply_chain_rule() {
    const NodeTable& z = integrator.get_nodes();
    const Index size = z.size();
    effect_scores_.resize(size, q_);
    std::copy_n(scores_[p_], q_ * scores_.get_stride(), effect_scores_[0]);
    mean_effect_scores_ = {};
    for (int b = 0; b < q_; ++b) {
      double* const node_scores = scores_[n_ + b];
      for (Index k = 0; k < size; ++k) {
        node_scores[k] = -z[b][k];
        mean_effect_scores_[b] += weights_[0][k] * effect_scores_[b][k];
      }
      for (int a = b; a < q_; ++a) {
        const double factor = L_[a][b], *const scores = effect_scores_[a];
        multiply_columns(scores_[get_index(a, b)], scores, z[b]);
        for (Index k = 0; k < size; ++k) node_scores[k] += factor * scores[k];
      }
    }
  }

  /// Adds the posterior mean of f'' to the lower triangle.
  void add_mean_hessian() {
    const Matrix& mean = conditional_hessians_[0];
    for (Index j = 0; j < p_; ++j)
      for (Index i = j; i < p_; ++i) hessian(i, j) += mean(i, j);
    for (int b = 0; b < q_; ++b) {
      const Matrix& first_moment = conditional_hessians_[1 + b];
      hessian(n_ + b, n_ + b) -= 1;
      for (int a = b; a < q_; ++a) {
        const Index row = get_index(a, b);
        for (Index j = 0; j < p_; ++j) {
          hessian(row, j) += first_moment(j, p_ + a);
          hessian(n_ + b, j) += L_[a][b] * mean(j, p_ + a);
        }
        hessian(n_ + b, row) += mean_effect_scores_[a];
        for (int d = 0; d < q_; ++d) {
          const Matrix& second_moment =
              conditional_hessians_[1 + q_ + get_triangle_index(std::max(b, d), std::min(b, d))];
          for (int c = d; c < q_; ++c) {
            hessian(row, get_index(c, d)) += second_moment(p_ + c, p_ + a);
            hessian(n_ + d, row) += L_[c][d] * first_moment(p_ + c, p_ + a);
            hessian(n_ + b, n_ + d) += L_[a][b] * L_[c][d] * mean(p_ + c, p_ + a);
          }
        }
      }
    }
  }

  // A translation of z leaves the integral unchanged, so its derivatives in z are quadrature error.
  // Moving z with each parameter as the posterior does subtracts the related error from the others.
  // Without that, an informative group would lose digits in the sum of the mean and the variance.

  /// The regression of each parameter's score on those of z, with its sign reversed.
  void compute_shifts() {
    Square C{};
    for (int a = 0; a < q_; ++a)
      for (int b = 0; b <= a; ++b) C[a][b] = hessian(n_ + a, n_ + b);
    const bool is_regular = factorize(C, q_, 1e-6);
    for (Index i = 0; i < n_; ++i) {
      Point& shift = shifts_[i] = {};
      if (!is_regular) continue;
      for (int a = 0; a < q_; ++a) shift[a] = -hessian(n_ + a, i);
      solve_lower(C, q_, shift), solve_transposed(C, q_, shift);
    }
  }

  void apply_shifts(bool with_hessian) {
    for (Index i = 0; i < n_; ++i)
      for (int a = 0; a < q_; ++a) gradient[i] += shifts_[i][a] * gradient[n_ + a];
    if (!with_hessian) return;
    for (int a = 0; a < q_; ++a) {
      // With half of the z block in the cross block, the update below is symmetric.
      for (Index i = 0; i < n_; ++i)
        for (int b = 0; b < q_; ++b)
          hessian(n_ + a, i) += hessian(n_ + a, n_ + b) * shifts_[i][b] / 2;
      for (Index j = 0; j < n_; ++j)
        for (Index i = j; i < n_; ++i)
          hessian(i, j) += shifts_[i][a] * hessian(n_ + a, j) + shifts_[j][a] * hessian(n_ + a, i);
    }
  }

  const Index p_;
  const int q_;
  const Index n_;
  Square L_{};
  std::unique_ptr<GroupEvaluator> evaluator_;
  NodeTable weights_, scores_, effect_scores_;
  Point mean_effect_scores_;
  std::vector<Matrix> conditional_hessians_;  // for each column of `weights_`
  std::vector<Point> shifts_;

 public:
  GroupIntegrator integrator;
  Vector gradient;  // in (beta, L, z)
  Matrix hessian;
};

FactorContrast::FactorContrast(const Groups& groups, const QuadratureRules& rules, Vector counts)
    : groups_(groups), rules_(rules), counts_(std::move(counts)) {
  for (Index g = 0; g < counts_.size(); ++g)
    if (counts_[g] > 0) members_.push_back(g);
}

Index FactorContrast::size() const {
  return groups_.common_count + get_triangle_index(groups_.effect_count, 0);
}

double FactorContrast::estimate_evaluation_cost() const {
  return kNodesPerScanPoint * rules_.scan_nodes.size() * groups_.estimate_node_cost() *
         members_.size() / groups_.group_count;
}

Index FactorContrast::count_chunks() const {
  const Index count = 1 + std::min<double>(estimate_evaluation_cost() / kMinChunkCost, 1e9);
  return std::min<Index>({count, kMaxChunkCount, std::ssize(members_)});
}

void FactorContrast::visit_groups(const Vector& theta, const Visitor& visit) const {
  const Index chunk_count = count_chunks(), size = members_.size();
  parallel_for(chunk_count, estimate_evaluation_cost(), [&](Index chunk) {
    Worker worker(groups_, rules_, theta);
    for (Index i = chunk * size / chunk_count; i < (chunk + 1) * size / chunk_count; ++i) {
      if (i % 64 == 0) check_interrupt();
      visit(worker, chunk, members_[i]);
    }
  });
}

Vector FactorContrast::compute_terms(const Vector& theta) const {
  Vector terms = Vector::Zero(counts_.size());
  visit_groups(theta, [&](Worker& worker, Index, Index group) {
    terms[group] = counts_[group] * worker.integrator.integrate(group);
  });
  return terms;
}

double FactorContrast::compute_value(const Vector& theta) const {
  return theta.allFinite() ? compute_terms(theta).sum() : kNaN;
}

double FactorContrast::sum_derivatives(const Vector& theta, Vector& gradient,
                                       Matrix* hessian) const {
  const Index n = size();
  Matrix sums = Matrix::Zero(1 + n + n * n, count_chunks());
  visit_groups(theta, [&](Worker& worker, Index chunk, Index group) {
    double* const sum = &sums(0, chunk);
    if (!std::isfinite(sum[0])) return;
    const double count = counts_[group];
    sum[0] += count * worker.differentiate(group, hessian);
    for (Index j = 0; j < n; ++j) {
      sum[1 + j] += count * worker.gradient[j];
      for (Index i = j; i < n && hessian; ++i)
        sum[1 + n + n * j + i] += count * worker.hessian(i, j);
    }
  });
  Vector total = sums.rowwise().sum();
  if (!std::isfinite(total[0])) total.setConstant(kNaN);
  gradient = total.segment(1, n);
  if (hessian) hessian->resize(n, n);
  for (Index j = 0; j < n && hessian; ++j)
    for (Index i = j; i < n; ++i) (*hessian)(i, j) = (*hessian)(j, i) = total[1 + n + n * j + i];
  return total[0];
}

double FactorContrast::compute_gradient(const Vector& theta, Vector& gradient) const {
  return sum_derivatives(theta, gradient, nullptr);
}

double FactorContrast::compute_hessian(const Vector& theta, Vector& gradient,
                                       Matrix& hessian) const {
  return sum_derivatives(theta, gradient, &hessian);
}

Matrix FactorContrast::compute_scores(const Vector& theta) const {
  Matrix scores = Matrix::Zero(counts_.size(), size());
  visit_groups(theta, [&](Worker& worker, Index, Index group) {
    const bool is_finite = std::isfinite(worker.differentiate(group, false));
    for (Index j = 0; j < scores.cols(); ++j)
      scores(group, j) = is_finite ? std::sqrt(counts_[group]) * worker.gradient[j] : kNaN;
  });
  return scores;
}

std::unique_ptr<Contrast> FactorContrast::create_subsample() const {
  const std::vector<Index> chosen =
      choose_subsample_rows(members_.size(), size(), kGroupSubsampleOptions);
  if (chosen.empty()) return nullptr;
  Vector counts = Vector::Zero(counts_.size());
  for (const Index i : chosen) counts[members_[i]] = counts_[members_[i]];
  return std::make_unique<FactorContrast>(groups_, rules_, std::move(counts));
}

RowMatrix FactorContrast::summarize_posteriors(const Vector& theta) const {
  const int q = groups_.effect_count;
  RowMatrix table = RowMatrix::Constant(counts_.size(), (2 + q) * q, kNaN);
  visit_groups(theta, [&](Worker& worker, Index, Index group) {
    GroupIntegrator& integrator = worker.integrator;
    if (!std::isfinite(integrator.integrate(group))) return;
    integrator.select_nodes();
    const std::vector<double>& weights = integrator.get_weights();
    const NodeTable& u = integrator.get_effects();
    double* const mean = &table(group, q);
    for (int a = 0; a < q; ++a) {
      table(group, a) = u[a][std::ranges::max_element(weights) - weights.begin()];
      mean[a] = std::inner_product(weights.begin(), weights.end(), u[a], 0.0);
      for (int b = 0; b <= a; ++b) {
        double covariance = 0;
        for (std::size_t k = 0; k < weights.size(); ++k)
          covariance += weights[k] * (u[a][k] - mean[a]) * (u[b][k] - mean[b]);
        table(group, (2 + a) * q + b) = table(group, (2 + b) * q + a) = covariance;
      }
    }
  });
  return table;
}

RowMatrix FactorContrast::compute_posterior_rule(const Vector& theta, Index group) const {
  const int q = groups_.effect_count;
  Worker worker(groups_, rules_, theta);
  GroupIntegrator& integrator = worker.integrator;
  if (!std::isfinite(integrator.integrate(group))) return RowMatrix(0, q + 1);
  integrator.select_nodes();
  RowMatrix rule(integrator.get_weights().size(), q + 1);
  for (Index k = 0; k < rule.rows(); ++k)
    for (int a = 0; a <= q; ++a)
      rule(k, a) = a < q ? integrator.get_effects()[a][k] : integrator.get_weights()[k];
  return rule;
}

}  // namespace rootn::mixed
