#include "optimize/quadratic_model.hpp"

#include "base/linear_algebra.hpp"

namespace rootn {
namespace {

struct QuadraticModelOptions {
  /// A smaller Cholesky pivot is rounding error, so the model counts as not strictly concave.
  double min_pivot = 1e-13;
  /// The largest change in the logarithm of a scale. No quadratic model holds beyond it.
  double max_log_step = 10;
  /// A coordinate keeps this fraction of its previous curvature, up to that multiple of its current
  /// one, so that a point of inflection does not allow an arbitrarily long step.
  double curvature_decay = 0.25, max_curvature_ratio = 1e4;
  /// Eigenvalues of the curvature with unit diagonal that count as 0. The smallest one gets the
  /// looser limit, since a solver that failed has not converged onto the ridge.
  double flat_first_eigenvalue = 1e-4, flat_eigenvalue = 1e-8;
  /// A parameter with a smaller component in a flat unit eigenvector is not reported.
  double min_flat_component = 1e-2;
  /// Near a maximum the curvature changes by less than this. Near an asymptote it changes by a
  /// constant factor in every step.
  double curvature_tolerance = 0.01;
};
constexpr QuadraticModelOptions kModelOptions;

/// The length of a parameter's feasible range, which bounds the unit of a flat coordinate.
double compute_feasible_width(const FeasibleSet& feasible_set, Index j) {
  double width = feasible_set.upper[j] - feasible_set.lower[j];
  for (Index i = 0; i < feasible_set.b.size(); ++i)  // as for one of several probabilities
    if (feasible_set.lower[j] == 0 && feasible_set.A(i, j) > 0 && feasible_set.b[i] > 0)
      width = std::min(width, feasible_set.b[i] / feasible_set.A(i, j));
  return width > 0 ? width : kInfinity;
}

}  // namespace

Matrix ActiveSet::compute_null_space(const Matrix& A) const {
  Matrix Z = Matrix::Zero(bounds.size(), (!bounds).count());
  for (Index j = 0, k = 0; j < bounds.size(); ++j)
    if (!bounds[j]) Z(j, k++) = 1;
  for (Index i = 0; i < rows.size() && Z.cols(); ++i) {
    if (!rows[i]) continue;
    const Vector w = multiply_transposed(Z, A.row(i));
    Index pivot;
    if (w.cwiseAbs().maxCoeff(&pivot) <= 1e-14 * A.row(i).norm()) continue;
    for (Index k = 0; k < Z.cols(); ++k)
      if (k != pivot && w[k]) Z.col(k) -= w[k] / w[pivot] * Z.col(pivot);
    Z.col(pivot) = Z.col(Z.cols() - 1);
    Z.conservativeResize(Eigen::NoChange, Z.cols() - 1);
  }
  return Z;
}

void QuadraticModel::update(const FeasibleSet& feasible_set, const Vector& theta,
                            const Vector& gradient, const Matrix& hessian) {
  const Index p = theta.size();
  feasible_set_ = &feasible_set;
  theta_ = theta;
  if (!curvature_.size()) curvature_.setZero(p);
  for (Vector* v : {&unit_, &g_, &lower_, &upper_}) v->resize(p);
  B_ = -hessian;
  for (Index j = 0; j < p; ++j) {
    const bool is_scale = feasible_set.is_scale[j];
    const double jacobian = is_scale ? theta[j] : 1;  // d theta_j / d log theta_j for a scale
    const double g = jacobian * gradient[j];
    B_.row(j) *= jacobian;
    B_.col(j) *= jacobian;
    if (is_scale) B_(j, j) -= g;
    const double previous_curvature =
        std::min(kModelOptions.curvature_decay * curvature_[j],
                 kModelOptions.max_curvature_ratio * std::abs(B_(j, j)));
    curvature_[j] =
        std::max({std::abs(B_(j, j)), is_scale ? std::abs(g) : 0.0, previous_curvature});
    if (const double width = compute_feasible_width(feasible_set, j); !is_scale)
      curvature_[j] = std::max(curvature_[j], 1 / (width * width));
    if (!(curvature_[j] > 1e-300)) curvature_[j] = g * g > 1e-300 ? g * g : 1;
    unit_[j] = 1 / std::sqrt(curvature_[j]);
    g_[j] = g * unit_[j];
    B_.row(j) *= unit_[j];
    B_.col(j) *= unit_[j];

    const auto to_step = [&](double bound) {
      if (!is_scale) return (bound - theta[j]) / unit_[j];
      const double ratio = bound / theta[j];
      return (ratio <= 0 ? -kInfinity : ratio == kInfinity ? ratio : std::log(ratio)) / unit_[j];
    };
    std::tie(lower_[j], upper_[j]) =
        std::minmax({to_step(feasible_set.lower[j]), to_step(feasible_set.upper[j])});
  }
  if (feasible_set.b.size()) {
    A_ = feasible_set.A * unit_.asDiagonal();
    slack_ = feasible_set.compute_slack(theta).cwiseMax(0);
  }
  choose_active_set();
}

/// Selects the constraints that hold with equality and have a positive Lagrange multiplier.
void QuadraticModel::choose_active_set() {
  Vector projected_gradient = g_;
  active_set_.rows = slack_.array() == 0;
  if (active_set_.rows.any()) {
    const Vector is_free = (lower_.array() < 0 && upper_.array() > 0).cast<double>();
    const Matrix normals =
        active_set_.rows.cast<double>().matrix().asDiagonal() * A_ * is_free.asDiagonal();
    Matrix gram = multiply(normals, normals.transpose());
    gram.diagonal() = gram.diagonal().array() * (1 + 1e-12) + 1e-300;
    const Vector multipliers = Cholesky(gram).solve(multiply_vector(normals, g_)).cwiseMax(0);
    active_set_.rows = multipliers.array() > 0;
    projected_gradient -= multiply_transposed(A_, multipliers);
  }
  active_set_.bounds = (lower_.array() == 0 && projected_gradient.array() < 0) ||
                       (upper_.array() == 0 && projected_gradient.array() > 0) ||
                       lower_.array() == upper_.array();
}

std::optional<Step> QuadraticModel::maximize(double damping) const {
  const Index p = g_.size();
  Step step{Vector::Zero(p), 0, 1};
  Vector& u = step.u;
  ActiveSet active_set = active_set_;
  // Step toward the maximum in the null space. A blocking constraint joins the active set.
  for (bool is_first = true;; is_first = false) {
    const bool is_interior = active_set.is_empty();
    const Matrix Z = is_interior ? Matrix() : active_set.compute_null_space(A_);
    Matrix B = B_;
    B.diagonal().array() += damping;
    Vector d = is_first ? g_ : Vector(g_ - multiply_vector(B, u));
    const Cholesky factor(is_interior ? std::move(B) : transform_congruent(B, Z));
    if (!(factor.get_min_pivot() > kModelOptions.min_pivot)) return std::nullopt;
    step.min_pivot = std::min(step.min_pivot, factor.get_min_pivot());
    d = is_interior ? factor.solve(std::move(d))
                    : multiply_vector(Z, factor.solve(multiply_transposed(Z, d)));

    double length = 1;
    Index blocking = -1;  // a parameter's index, or p plus a row's
    const auto limit_length = [&](Index constraint, double slack, double rate) {
      if (rate > 0 && slack < length * rate)
        length = std::max(0.0, slack) / rate, blocking = constraint;
    };
    for (Index j = 0; j < p; ++j)
      limit_length(j, d[j] > 0 ? upper_[j] - u[j] : u[j] - lower_[j], std::abs(d[j]));
    for (Index i = 0; i < slack_.size(); ++i)
      if (!active_set.rows[i]) limit_length(p + i, slack_[i] - A_.row(i).dot(u), A_.row(i).dot(d));
    u += length * d;
    if (blocking < 0) break;
    if (blocking >= p) {
      active_set.rows[blocking - p] = true;
    } else {
      active_set.bounds[blocking] = true;
      u[blocking] = d[blocking] > 0 ? upper_[blocking] : lower_[blocking];
    }
  }
  double log_step = 0;
  for (Index j = 0; j < p; ++j)
    if (feasible_set_->is_scale[j]) log_step = std::max(log_step, std::abs(u[j] * unit_[j]));
  if (log_step > kModelOptions.max_log_step) u *= kModelOptions.max_log_step / log_step;
  for (Index j = 0; j < p; ++j) step.predicted_increase += u[j] * (g_[j] - 0.5 * B_.col(j).dot(u));
  return step;
}

Vector QuadraticModel::apply_step(const Vector& u) const {
  Vector theta = theta_;
  for (Index j = 0; j < u.size(); ++j) {
    const bool is_scale = feasible_set_->is_scale[j];
    if (u[j] <= lower_[j] || u[j] >= upper_[j]) {
      const bool is_increase = (u[j] >= upper_[j]) != (is_scale && theta[j] < 0);
      theta[j] = is_increase ? feasible_set_->upper[j] : feasible_set_->lower[j];
    } else {
      theta[j] += is_scale ? theta[j] * std::expm1(u[j] * unit_[j]) : u[j] * unit_[j];
    }
    theta[j] = std::clamp(theta[j], feasible_set_->lower[j], feasible_set_->upper[j]);
  }
  return theta;
}

std::pair<Vector, double> QuadraticModel::find_weakest_direction() const {
  const Matrix Z = active_set_.compute_null_space(A_);
  if (!Z.cols()) return {Vector::Zero(g_.size()), kInfinity};
  const EigenDecomposition spectrum = decompose_symmetric(transform_congruent(B_, Z));
  return {multiply_vector(Z, spectrum.vectors.col(0)), spectrum.values[0]};
}

Matrix QuadraticModel::compute_probe_steps(const Vector& origin) const {
  const Matrix Z = active_set_.compute_null_space(A_);
  const Index k = Z.cols();
  if (!k) return Z;
  const Vector jacobian = feasible_set_->is_scale.select(theta_, Vector::Ones(theta_.size()));
  const Vector displacement = (theta_ - origin).array() / jacobian.array() / unit_.array();
  Matrix axes(Z.rows(), 2 * k + 1);
  axes << Z, multiply(Z, decompose_symmetric(transform_congruent(B_, Z)).vectors),
      multiply_vector(Z, multiply_transposed(Z, displacement));
  for (auto u : axes.colwise()) u /= std::sqrt(std::abs(compute_quadratic_form(B_, u)));
  return axes.leftCols(axes.allFinite() ? 2 * k + 1 : 2 * k);
}

Flags QuadraticModel::find_flat_parameters() const {
  const Matrix Z = active_set_.compute_null_space(A_);
  Flags flat = Flags::Constant(g_.size(), false);
  if (!Z.cols()) return flat;
  // Rescale by the current curvature: the previous one could make a parameter appear flat.
  Matrix B = transform_congruent(B_, Z);
  const Vector unit = B.diagonal().cwiseAbs().cwiseMax(1e-12).cwiseSqrt().cwiseInverse();
  const EigenDecomposition spectrum = decompose_symmetric(scale_symmetric(B, unit));
  for (Index k = 0; k < Z.cols() && spectrum.values[k] < kModelOptions.flat_first_eigenvalue; ++k)
    if (k == 0 || spectrum.values[k] < kModelOptions.flat_eigenvalue)
      flat = flat || multiply_vector(Z, spectrum.vectors.col(k)).array().abs() >
                         kModelOptions.min_flat_component;
  return flat;
}

bool QuadraticModel::has_same_curvature(const QuadraticModel& previous_model,
                                        const Vector& u) const {
  const auto is_close = [](double a, double b) {
    return std::abs(a - b) <= kModelOptions.curvature_tolerance * std::abs(b);
  };
  double current = 0, previous = 0;
  const Vector v = u.cwiseProduct(previous_model.unit_).cwiseQuotient(unit_);
  for (Index j = 0; j < u.size(); ++j) {
    if (!active_set_.bounds[j] &&
        !is_close(B_(j, j) * curvature_[j], previous_model.B_(j, j) * previous_model.curvature_[j]))
      return false;
    current += v[j] * B_.col(j).dot(v);
    previous += u[j] * previous_model.B_.col(j).dot(u);
  }
  return is_close(current, previous);
}

Vector QuadraticModel::compute_conditional_errors() const {
  const Vector errors = unit_.array() / B_.diagonal().array().abs().sqrt();
  return feasible_set_->is_scale.select(errors.cwiseProduct(theta_.cwiseAbs()), errors);
}

}  // namespace rootn
