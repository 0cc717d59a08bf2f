#include "posterior/solve.hpp"

#include <algorithm>
#include <bit>

#include "base/linear_algebra.hpp"
#include "posterior/integration/posterior_quadrature.hpp"
#include "posterior/risk/global_minimum.hpp"
#include "posterior/risk/tails.hpp"
#include "posterior/sampling/surrogate_fit.hpp"
#include "posterior/sampling/tail_proposals.hpp"

namespace rootn::posterior {
namespace {

/// Quadrature takes about 100^d points a pass, so in three dimensions only a tight tolerance pays.
bool suits_quadrature(Index d, double tolerance) { return d <= 2 || (d == 3 && tolerance < 1e-4); }

std::vector<PosteriorMode> locate_modes(const Problem& problem, const Density& density) {
  const FeasibleSet window{
      density.extract(problem.window.lower), density.extract(problem.window.upper), {}, {}, {}};
  return find_modes(density, window,
                    problem.start.size() ? density.extract(problem.start) : Vector());
}

Solution make_failed_solution(const char* status, Flags failed_parameter_mask) {
  Solution solution;
  solution.status = status, solution.failed_parameter_mask = std::move(failed_parameter_mask);
  return solution;
}

/// Errors are in units, which are the standard deviations where those exist.
struct Moments {
  Vector mean, unit, mean_error, unit_error;
  double log_mass;
};

/// The error of an estimate, by what it would take to reduce it.
struct Errors {
  Vector integrator, surface_integral, fixed;

  Vector total() const {
    return (integrator.array().square() + surface_integral.array().square()).sqrt() + fixed.array();
  }
};

class Solver {
 public:
  Solver(Density& density, const std::vector<PosteriorMode>& modes, const Tails& tails,
         const Request& request, const ProposalMixture& mixture)
      : density_(density),
        modes_(modes),
        tails_(tails),
        request_(request),
        loss_(*request.loss),
        d_(density.size()),
        rounding_(1e-15 * (10 + std::abs(modes[0].log_density) +
                           modes[0].centre.cwiseQuotient(modes[0].L.diagonal()).cwiseAbs().sum())),
        accuracy_(suits_quadrature(d_, request.tolerance)
                      ? std::max(request.tolerance / (d_ > 1 ? 10 : 1000), 1e-7)
                      : 0) {
    use(mixture);
  }

  /// Refines whatever makes the largest error, until the tolerance or the budget is reached.
  Solution run() {
    const double tolerance = request_.tolerance;
    moments_ = moments(*sample_, modes_[0].centre, modes_[0].sd());
    const auto losses = [&](const Matrix& points) {
      return scaled_loss().values(moments_.mean, points);
    };
    if (std::isinf(sample_->expect(losses).value[0]))
      return make_failed_solution("infinite_risk", Flags::Constant(d_, true));
    if (!loss_.quadratic) prepare_descent();
    for (bool stale = true;;) {
      if (stale) moments_ = moments(integrator(), moments_.mean, moments_.unit);
      const Errors errors = loss_.quadratic ? take_mean() : descend();
      error_ = errors.total();
      const double remaining_tolerance =
          tolerance - std::min(errors.fixed.maxCoeff(), tolerance / 2);
      const double volume_error = errors.integrator.maxCoeff(),
                   surface_error = errors.surface_integral.maxCoeff();
      const double moment_error =
          std::max(moments_.mean_error.maxCoeff(), moments_.unit_error.maxCoeff() / 3);
      if (!error_.allFinite()) break;
      if (error_.maxCoeff() <= tolerance) {
        stale = moment_error > tolerance && density_.get_spent_fraction() < 0.1 &&
                integrator().refine(moment_error / tolerance);
        if (!stale) break;
      } else if (errors.fixed.maxCoeff() > std::max({tolerance / 2, volume_error, surface_error})) {
        break;
      } else {
        stale = volume_error >= surface_error;
        if (!(stale ? refine_integrator(volume_error / remaining_tolerance)
                    : refine_surface_integral(surface_error / remaining_tolerance)))
          break;
      }
    }
    return report();
  }

 private:
  void use(const ProposalMixture& mixture) {
    sample_.emplace(density_, mixture);
    if (accuracy_) quadrature_.emplace(density_, *sample_, accuracy_, 10 * rounding_);
  }

  PosteriorIntegrator& integrator() {
    return quadrature_ ? static_cast<PosteriorIntegrator&>(*quadrature_) : *sample_;
  }

  bool refine_integrator(double factor) {
    if (quadrature_ || !unfocused_) return integrator().refine(factor);
    return sample_->refine(
        factor, focus_on_minima(*unfocused_, scaled_loss(), {{estimate_, minimum_.shape}})
                    .value_or(*unfocused_));
  }

  /// A surface integral that is far too coarse has also measured the curvature badly.
  bool refine_surface_integral(double factor) {
    const bool coarse =
        !quadrature_ && surface_integral_->size() < ImportanceSample::kMinPoints && factor > 8;
    if (!surface_integral_->refine(factor)) return false;
    if (coarse) measure_curvature(*sample_);
    return true;
  }

  double relative_error() const {
    return rounding_ + tails_.unresolved +
           (density_.surrogate ? density_.surrogate->relative_error : 0);
  }

  Moments moments(const PosteriorIntegrator& integrator, const Vector& centre,
                  const Vector& unit) const {
    const Flags no_mean = tails_.find_infinite_moments(1), no_sd = tails_.find_infinite_moments(2);
    const Integral powers = integrator.expect([&](const Matrix& points) {
      Matrix t = Matrix::Zero(points.rows(), 2 * d_);
      for (Index j = 0; j < d_; ++j) {
        if (!no_mean[j]) t.col(j) = (points.col(j).array() - centre[j]) * (1 / unit[j]);
        if (!no_sd[j]) t.col(d_ + j) = t.col(j).array().square();
      }
      return t;
    });
    Moments result{centre, unit, unit, unit, powers.log_mass};
    for (Index j = 0; j < d_; ++j) {
      const double shift = powers.value[j];
      double spread = std::sqrt(std::max(powers.value[d_ + j] - shift * shift, 1e-20));
      if (no_sd[j]) {
        const Column ends = integrator.marginal(j).quartiles(sample_->mixture().transforms[j]);
        spread = (ends[1] - ends[0]) / (1.3489795003921634 * unit[j]);
      }
      result.mean[j] += shift * unit[j], result.unit[j] *= spread;
      result.mean_error[j] = powers.noise.row(j).norm() / spread;
      const Vector in_variance = powers.noise.row(d_ + j) - 2 * shift * powers.noise.row(j);
      result.unit_error[j] = in_variance.norm() / (2 * spread * spread);
    }
    return result;
  }

  ScaledLoss scaled_loss() const {
    if (request_.scale.size())
      return {&loss_, request_.scale, request_.inverse_scale, request_.log_det_scale};
    const Vector& unit = moments_.unit;
    return {&loss_, unit.asDiagonal(), unit.cwiseInverse().asDiagonal(), compute_log(unit).sum()};
  }

  Risk risk(const PosteriorIntegrator& integrator, double softening) const {
    return {density_,      integrator,     *surface_integral_, scaled_loss(),
            moments_.unit, minimum_.shape, softening};
  }

  void prepare_descent() {
    const ScaledLoss loss = scaled_loss();
    minimum_ = find_global_risk_minimum(
        {density_, modes_, moments_.mean, moments_.unit, moments_.log_mass}, *sample_, loss);
    if (auto mixture = focus_on_minima(sample_->mixture(), loss, {minimum_});
        mixture && loss_.gradient) {
      unfocused_ = sample_->mixture();
      use(*mixture);
      sample_->adapts = false;
    }
    surface_integral_.emplace(density_, loss, minimum_.shape, moments_.log_mass, accuracy_);
    surface_integral_->finest = 10 * rounding_;
    estimate_ = minimum_.z;
    measure_curvature(*sample_);
  }

  void measure_curvature(const PosteriorIntegrator& integrator) {
    const bool is_pilot = &integrator == &*sample_;
    const Risk local = risk(integrator, is_pilot ? choose_pilot_softening(loss_) : 1e-8);
    inverse_curvature_ = local.inverse_curvature(estimate_, is_pilot ? 0.1 : 0.02);
    scale_effect_ = Matrix::Zero(d_, d_);
    if (!request_.scale.size())
      scale_effect_ = multiply(inverse_curvature_, local.scale_effect(estimate_));
    measured_at_ = estimate_, measured_on_ = is_pilot ? sample_->size() : 0;
  }

  Errors take_mean() {
    estimate_ = moments_.mean;
    return {moments_.mean_error, Vector::Zero(d_), Vector::Constant(d_, 1.5 * relative_error())};
  }

  Errors descend() {
    Risk::Minimum result;
    Vector leverage;  // how far a relative error in the density moves the minimum
    for (int round = 0; round < 4; ++round) {
      const double precision = std::max(request_.tolerance / 10, 10 * rounding_);
      result = risk(integrator(), 1e-8).descend(estimate_, inverse_curvature_, precision);
      estimate_ = result.z;
      leverage = multiply(inverse_curvature_.cwiseAbs(), result.gradient.volume.size);
      // A small sample cannot measure a curvature that is slight.
      const bool slight = leverage.maxCoeff() > 8;
      const bool better_known =
          measured_on_ && (quadrature_ || sample_->size() >= 8 * measured_on_);
      const double moved =
          (estimate_ - measured_at_).cwiseQuotient(moments_.unit).cwiseAbs().maxCoeff();
      if (moved < 0.1 && !(slight && better_known)) break;
      measure_curvature(integrator());
    }
    const Vector in_scale = (scale_effect_ * moments_.unit_error.asDiagonal()).rowwise().norm();
    const Vector in_volume = result.gradient.volume.errors(inverse_curvature_);
    Errors errors{(in_volume.array().square() + in_scale.array().square()).sqrt(),
                  result.gradient.surface.errors(inverse_curvature_),
                  (rounding_ + tails_.unresolved) * (leverage.array() + 1)};
    Vector& noise = loss_.gradient ? errors.integrator : errors.surface_integral;
    noise =
        noise.binaryExpr(result.residual_step, [](double a, double b) { return std::hypot(a, b); });
    if (!request_.scale.size())
      errors.fixed += relative_error() * scale_effect_.cwiseAbs().rowwise().sum();
    errors.fixed +=
        multiply(inverse_curvature_.cwiseAbs(),
                 risk(integrator(), choose_pilot_softening(loss_)).surrogate_error(estimate_));
    return errors;
  }

  Solution report() {
    Solution solution;
    solution.failed_parameter_mask = !(error_.array() <= request_.tolerance);
    solution.status = solution.failed_parameter_mask.any() ? "budget" : "ok";
    solution.estimate = estimate_, solution.unit = moments_.unit;
    solution.error = error_.cwiseProduct(moments_.unit);
    solution.evaluations = density_.evaluations;
    if (solution.failed_parameter_mask.any()) return solution;

    solution.mean = tails_.find_infinite_moments(1).select(kNaN, moments_.mean);
    solution.sd = tails_.find_infinite_moments(2).select(kInfinity, moments_.unit);
    solution.log_mass = moments_.log_mass;
    for (Index j = 0; j < d_; ++j)
      solution.marginals.push_back(
          integrator().marginal(j).knots(sample_->mixture().transforms[j]));
    solution.draws = sample_->resample(request_.draws);
    solution.method = quadrature_ ? "adaptive quadrature" : "importance sampling with Sobol points";
    solution.evaluations = density_.evaluations, solution.folded = density_.folded;
    return solution;
  }

  Density& density_;
  const std::vector<PosteriorMode>& modes_;
  const Tails& tails_;
  const Request& request_;
  const Loss& loss_;
  const Index d_;
  const double rounding_;  // of the log density
  const double accuracy_;  // of quadrature; 0 without it
  std::optional<ProposalMixture> unfocused_;
  std::optional<ImportanceSample> sample_;
  std::optional<Quadrature> quadrature_;
  std::optional<SurfaceIntegral> surface_integral_;
  Moments moments_;
  RiskMinimum minimum_;
  Vector estimate_, error_, measured_at_;
  Matrix inverse_curvature_, scale_effect_;
  Index measured_on_;  // the size of the sample that gave those two; 0 for quadrature
};

/// H = 0, with the symmetries of another contrast.
struct Flat final : Contrast {
  explicit Flat(const Contrast& like) : like(like) {}
  Index size() const override { return like.size(); }
  double estimate_evaluation_cost() const override { return 1000; }
  double compute_value(const Vector&) const override { return 0; }
  double compute_hessian(const Vector&, Vector& gradient, Matrix& hessian) const override {
    gradient.setZero(size()), hessian.setZero(size(), size());
    return 0;
  }
  Vector canonicalize(const Vector& theta, const FeasibleSet& feasible_set) const override {
    return like.canonicalize(theta, feasible_set);
  }

  const Contrast& like;
};

}  // namespace

Solution solve(const Problem& problem, const Request& request) {
  Density density(*problem.contrast, *problem.prior, problem.feasible_set);
  const Index d = density.size();
  const std::vector<PosteriorMode> modes = locate_modes(problem, density);
  if (modes.empty()) {
    const Flat flat(*problem.contrast);
    const bool in_prior =
        locate_modes(problem, {flat, *problem.prior, problem.feasible_set}).empty();
    return make_failed_solution(in_prior ? "no_prior_mass" : "no_mass", Flags::Constant(d, true));
  }
  const Tails tails(density, modes[0]);
  if (tails.find_infinite_moments(0).any())
    return make_failed_solution("improper", tails.find_infinite_moments(0));
  const Vector sd = modes[0].sd();
  const Matrix inverse =
      request.scale.size() ? request.inverse_scale : sd.cwiseInverse().asDiagonal();
  const Flags infinite = tails.infinite_risk({request.loss.get(), {}, inverse, 0});
  if (infinite.any()) return make_failed_solution("infinite_risk", infinite);

  const Index pilot_size = std::bit_ceil(std::size_t(32 * d + 64) * modes.size());
  const ProposalMixture pilot_mixture =
      adapt({density.feasible_set, modes}, density, pilot_size, 2 * pilot_size);
  const ProfileTailProposals tail_proposals(density, modes[0], request.tolerance);
  const auto improved = [&] {
    return tail_proposals.add_components(adapt(pilot_mixture, density,
                                               std::max<Index>(pilot_size, 1024),
                                               std::max(pilot_size, d > 2 ? 4096 : 1024 * d)));
  };
  const double points = std::clamp((d <= 2 ? 10.0 * d * d : 100) / request.tolerance, 1e4, 1e7);
  const double accuracy = request.tolerance / 10;
  if ((density.surrogate = fit_surrogate(density, pilot_mixture, accuracy, points))) {
    // If the mixture had to grow, it may have reached places where the surrogate is untested.
    const ProposalMixture mixture = improved();
    if (mixture.components.size() == modes.size() ||
        validate_surrogate(*density.surrogate, density, draw_validation_sample(density, mixture)) <
            2 * accuracy) {
      Solution solution = Solver(density, modes, tails, request, mixture).run();
      if (solution.status == "ok" || density.get_spent_fraction() > 0.4) return solution;
    }
    density.surrogate.reset();
  }
  return Solver(density, modes, tails, request, improved()).run();
}

double log_prior_mass(const Problem& problem, double tolerance) {
  constexpr Index kMaxPriorPoints = 1 << 18;
  const Flat flat(*problem.contrast);
  const Density density(flat, *problem.prior, problem.feasible_set);
  const std::vector<PosteriorMode> modes = locate_modes(problem, density);
  if (modes.empty() || Tails(density, modes[0]).find_infinite_moments(0).any()) return kNaN;
  ImportanceSample sample(density, adapt({density.feasible_set, modes}, density, 1024, 4096));
  const Quadrature quadrature(density, sample, tolerance / 10, 1e-12);
  const auto no_values = [](const Matrix& points) { return Matrix(points.rows(), 0); };
  Integral mass = density.size() <= 2 ? quadrature.expect(no_values) : sample.expect(no_values);
  while (mass.log_mass_error > tolerance && sample.size() < kMaxPriorPoints &&
         sample.refine(mass.log_mass_error / tolerance))
    mass = sample.expect(no_values);
  return mass.log_mass_error < 0.1 ? mass.log_mass : kNaN;
}

}  // namespace rootn::posterior
