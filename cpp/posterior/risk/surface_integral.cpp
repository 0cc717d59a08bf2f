#include "posterior/risk/surface_integral.hpp"

#include <numbers>

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "posterior/sampling/proposal_mixture.hpp"

namespace rootn::posterior {
namespace {

using std::numbers::pi;

/// The multiple of each ray at which it meets the jump; infinity if it never does.
Column crossings(const Loss::Jump& jump, const Matrix& rays) {
  if (std::isfinite(jump.radius)) return jump.radius / rays.rowwise().norm().array();
  const auto side = [&](const Column& log_lengths) -> Flags {
    return evaluate_rows(jump.level, scale_rows(rays, compute_exp(log_lengths))).array() > 0;
  };
  double span = 64;
  Column inner = Column::Constant(rays.rows(), -span / 2);
  const Flags near = side(inner), far = side(inner + span);
  while ((span /= 2) > 1e-13) inner += (side(inner + span) == near).cast<double>() * span;
  return (near == far).select(kInfinity, compute_exp(inner));
}

}  // namespace

SurfaceIntegral::SurfaceIntegral(const Density& density, const ScaledLoss& loss,
                                 const Gaussian& shape, double log_mass, double accuracy)
    : density_(density), log_scale_(-log_mass), accuracy_(accuracy), pairs_(32) {
  // On a sphere, a normal density is Bingham's. Directions follow the angular normal distribution
  // that envelops it most tightly: its precisions are 1 + excess / b, where sum 1 / (b + excess) =
  // 1.
  const double radius =
      std::isfinite(loss.loss->half_height_radius) ? loss.loss->half_height_radius : 1;
  const auto [variances, axes] =
      decompose_symmetric(transform_congruent(shape.cov, loss.inverse.transpose()));
  const Column precisions = radius * radius / variances.array().max(1e-15 * variances.maxCoeff());
  const Column excess = precisions - precisions.minCoeff();
  double b = 1;
  for (int k = 0; k < 30; ++k) b *= (1 / (b + excess)).sum();
  const Column lengths = 1 / (1 + excess / b).sqrt();
  direction_map_ = axes * lengths.matrix().asDiagonal();
  log_scale_ += compute_log(lengths).sum();
}

Terms SurfaceIntegral::terms(const ScaledLoss& loss, const Loss::Jump& jump, const Vector& z,
                             const Matrix& unit, bool exact) const {
  const Index d = z.size();
  const Matrix rays = transform_rows(unit, direction_map_);
  const Column lengths = crossings(jump, rays);
  const Matrix u = scale_rows(rays, lengths), sides = evaluate_rows(jump.sides, u);
  const Column height = sides.col(0), steepness = sides.rightCols(d).rowwise().norm();
  const Column across = rays.cwiseProduct(sides.rightCols(d)).rowwise().sum();
  const Matrix points = (-transform_rows(u, loss.A)).rowwise() + z.transpose();
  Terms terms{(exact ? density_.exact(points) : density_(points)) + log_scale_ + loss.log_det +
                  (d - 1) * compute_log(lengths) + compute_log((height * steepness / across).abs()),
              scale_rows(sides.rightCols(d), height.sign() / steepness)};
  for (Index i = 0; i < u.rows(); ++i)
    if (!std::isfinite(terms.log_weights[i]))
      terms.log_weights[i] = -kInfinity, terms.values.row(i).setZero();
  return terms;
}

Integral SurfaceIntegral::by_sampling(const std::function<Terms(const Matrix&)>& f,
                                      Index pairs) const {
  const Index d = density_.size(), step = std::min<Index>(pairs, 256);
  const double area = 2 * std::pow(pi, d / 2.0) / std::tgamma(d / 2.0);
  Matrix sums = Matrix::Zero(d, kReplicates), sizes = sums;
  parallel_for(kReplicates, 2 * kReplicates * pairs * density_.estimate_evaluation_cost(),
               [&](Index r) {
                 for (Index begin = 0; begin < pairs; begin += step) {
                   check_interrupt();
                   const Matrix normals = normal_points(100 + r, 0, begin, step, d);
                   Matrix unit(2 * step, d);
                   unit.topRows(step) = scale_rows(normals, 1 / normals.rowwise().norm().array());
                   unit.bottomRows(step) = -unit.topRows(step);
                   const Terms terms = f(unit);
                   const Column weights = compute_exp(terms.log_weights) * (area / (2 * pairs));
                   for (Index j = 0; j < d; ++j) {
                     sums(j, r) += (weights * terms.values.col(j).array()).sum();
                     sizes(j, r) += (weights * terms.values.col(j).array().abs()).sum();
                   }
                 }
               });
  return {sums.rowwise().mean(), estimate_noise(sums), sizes.rowwise().mean()};
}

Integral SurfaceIntegral::by_quadrature(const std::function<Terms(const Matrix&)>& f) const {
  // The last angle goes round the circle. In three dimensions, the first is the colatitude.
  const Index d = density_.size();
  const auto cuts = [&](const Vector& outer) {
    Cuts arcs;
    for (int k = 0; k <= (outer.size() == d - 2 ? 6 : 3); ++k) arcs.at.push_back(k * pi / 3);
    return arcs;
  };
  const auto on_sphere = [&](const Matrix& angles) {
    Matrix unit(angles.rows(), d);
    Column sine = Column::Ones(angles.rows());
    if (d == 3) unit.col(2) = compute_cos(angles.col(0)), sine = compute_sin(angles.col(0));
    unit.col(0) = sine * compute_cos(angles.col(d - 2));
    unit.col(1) = sine * compute_sin(angles.col(d - 2));
    Terms terms = f(unit);
    terms.log_weights += compute_log(sine);
    return terms;
  };
  const Integral all =
      Nested{d - 1, cuts, on_sphere, accuracy_, 0, density_.estimate_evaluation_cost()}.integrate();
  return {all.value.tail(d), all.noise.bottomRows(d), all.size.tail(d)};
}

Integral SurfaceIntegral::gradient(const ScaledLoss& loss, const Vector& z) const {
  const Index d = z.size();
  const Matrix to_z = loss.inverse.transpose();
  Integral total{Vector::Zero(d), Matrix(d, 0), Vector::Zero(d)};
  for (const Loss::Jump& jump : loss.loss->jumps) {
    const auto f = [&](const Matrix& unit) { return terms(loss, jump, z, unit, false); };
    const Integral part = d == 1      ? by_sampling(f, 1)
                          : accuracy_ ? by_quadrature(f)
                                      : by_sampling(f, pairs_);
    total.value += multiply(to_z, part.value);
    total.size += multiply(to_z.cwiseAbs(), part.size);
    total.noise.conservativeResize(d, total.noise.cols() + part.noise.cols());
    total.noise.rightCols(part.noise.cols()) = multiply(to_z, part.noise);
  }
  return total;
}

Vector SurfaceIntegral::surrogate_error(const ScaledLoss& loss, const Vector& z) const {
  Vector error = Vector::Zero(z.size());
  for (const Loss::Jump& jump : loss.loss->jumps) {
    const auto sum = [&](bool exact) {
      return by_sampling([&](const Matrix& unit) { return terms(loss, jump, z, unit, exact); }, 2);
    };
    const Integral exact = sum(true), approximate = sum(false);
    error += (exact.value - approximate.value).cwiseAbs() +
             (exact.noise - approximate.noise).rowwise().norm() / 2;
  }
  return multiply(loss.inverse.transpose().cwiseAbs(), error);
}

bool SurfaceIntegral::refine(double factor) {
  constexpr int kPasses = 2;  // gradients that one descent takes
  if (density_.size() == 1) return false;
  if (accuracy_) {
    if (accuracy_ <= finest || density_.get_spent_fraction() > 0.4) return false;
    accuracy_ = std::max(finest, accuracy_ / std::clamp(4 * factor, 10.0, 1e3));
    return true;
  }
  for (Index growth = choose_growth_factor(factor); growth > 1; growth /= 2)
    if (density_.is_within_budget(kPasses * 2.0 * kReplicates * pairs_ * growth))
      return pairs_ *= growth;
  return false;
}

}  // namespace rootn::posterior
