#include "models/empirical_bayes/npmle.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "models/empirical_bayes/candidate_atoms.hpp"
#include "optimize/line_search.hpp"

namespace rootn::eb {
namespace {

constexpr int kMaxSteps = 300, kMaxStalledSteps = 12;
constexpr double kRounding = 1e-14;  // of a mean log-likelihood
// A step in the weights alone is cheap and the objective concave, so its search goes down to 1e-4.
constexpr LineSearchOptions kWeightSearch{.contraction = 0.3, .max_trials = 9};
constexpr LineSearchOptions kJointSearch{.contraction = 1.0 / 3, .max_trials = 5};

using Masses = std::map<double, double>;

Atoms as_atoms(const Masses& masses) {
  Atoms prior{Vector(masses.size()), Vector(masses.size())};
  Index j = 0;
  for (const auto& [theta, w] : masses) prior.theta[j] = theta, prior.w[j++] = w;
  prior.w /= prior.w.sum();
  return prior;
}

Masses as_masses(const Atoms& prior) {
  Masses masses;
  for (Index j = 0; j < prior.w.size(); ++j)
    if (prior.w[j] > 0) masses[prior.theta[j]] += prior.w[j];
  return masses;
}

/// Few atoms, but one near every row.
Atoms build_covering_atoms(const Likelihood& likelihood) {
  Masses masses;
  for (const Block& block : likelihood.blocks) {
    for (Index i = block.begin; i < block.begin + block.count; ++i) {
      const double centre = std::clamp(likelihood.centres[i], likelihood.lower, likelihood.upper);
      const auto near = masses.lower_bound(centre - 1.5 * block.width);
      const bool has_neighbour = near != masses.end() && near->first <= centre + 1.5 * block.width;
      (has_neighbour ? near->second : masses[centre]) += likelihood.row_weights[i];
    }
  }
  return as_atoms(masses);
}

struct State {
  State(const Likelihood& likelihood, Atoms atoms)
      : prior(std::move(atoms)), fit(marginal(likelihood, prior)) {}
  Atoms prior;
  Marginal fit;
};

State em_step(const Likelihood& likelihood, const State& state) {
  return {likelihood,
          as_atoms(as_masses({state.prior.theta, state.prior.w.cwiseProduct(state.fit.D)}))};
}

/// False if no step along the Newton direction helps.
bool newton_step(const Likelihood& likelihood, State& state,
                 const std::vector<GradientMaximum>& maxima) {
  Masses masses = as_masses(state.prior);
  for (const GradientMaximum& maximum : maxima)
    if (maximum.D > 1) masses.try_emplace(maximum.theta, 0);
  const Atoms extended = as_atoms(masses);
  auto [gradient, information] = curvature(likelihood, extended, state.fit.ratios, false);
  const Vector target = solve_nonnegative_quadratic(std::move(information), gradient, extended.w);
  std::optional<State> trial;
  const auto try_length = [&](double length) {
    // The full step sets some weights to 0. If it fails, most of it usually succeeds.
    if (length < 1) length *= 0.8 / kWeightSearch.contraction;
    trial.emplace(
        likelihood,
        as_atoms(as_masses({extended.theta, (1 - length) * extended.w + length * target})));
    return Trial{trial->fit.loglik - state.fit.loglik + kRounding};
  };
  if (!search_line(kWeightSearch, try_length)) return false;
  // Newton's method can make an outlying row's likelihood tiny, and would only double it in each
  // step.
  state = trial->fit.D.maxCoeff() > 1.1 ? em_step(likelihood, *trial) : std::move(*trial);
  return true;
}

double interpolated_gap(const std::vector<GradientMaximum>& maxima) {
  double max_gradient = 1;
  for (const GradientMaximum& maximum : maxima) max_gradient = std::max(max_gradient, maximum.D);
  return max_gradient - 1;
}

/// Evaluates D itself wherever its interpolant comes near the maximum.
double exact_gap(const Likelihood& likelihood, const State& state,
                 const std::vector<GradientMaximum>& maxima, double accuracy) {
  const double threshold = 1 + interpolated_gap(maxima) - accuracy - likelihood.noise;
  std::vector<double> theta;
  for (const GradientMaximum& maximum : maxima)
    if (maximum.D >= threshold) theta.push_back(maximum.theta);
  double max_gradient = std::max(1.0, state.fit.D.maxCoeff());
  for (const double D : evaluate_gradient_function(likelihood, state.fit.ratios,
                                                   Eigen::Map<Vector>(theta.data(), theta.size())))
    max_gradient = std::max(max_gradient, D);
  return max_gradient - 1;
}

double choose_accuracy(double tolerance) { return std::clamp(tolerance / 10, 1e-10, 1e-6); }

/// Atoms that share their nearest maximum become one.
Atoms merge(const Likelihood& likelihood, const Atoms& prior,
            const std::vector<GradientMaximum>& maxima) {
  if (maxima.empty()) return prior;
  Masses masses;
  std::size_t k = 0;
  const auto nearest = [&](double theta) {
    while (k + 1 < maxima.size() && maxima[k + 1].theta - theta < theta - maxima[k].theta) ++k;
    return k;
  };
  for (Index j = 0; j < prior.w.size();) {
    const std::size_t nearest_index = nearest(prior.theta[j]);
    const double origin = prior.theta[j];
    double mass = 0, moment = 0;
    for (; j < prior.w.size() && nearest(prior.theta[j]) == nearest_index; ++j)
      mass += prior.w[j], moment += prior.w[j] * (prior.theta[j] - origin);
    const double maximum = maxima[nearest_index].theta;
    const bool at_end = maximum == likelihood.lower || maximum == likelihood.upper;
    masses[at_end ? maximum : origin + moment / mass] += mass;
  }
  return as_atoms(masses);
}

/// False at a point that is not near a maximum, or is one to rounding.
bool joint_step(const Likelihood& likelihood, State& state) {
  const auto& [theta, w] = state.prior;
  auto [step, H] = curvature(likelihood, state.prior, state.fit.ratios, true);
  for (Index j = 0; j < w.size(); ++j) {
    if (likelihood.lower < theta[j] && theta[j] < likelihood.upper) continue;
    const Index k = 2 * j + 1;  // An atom at an end stays there.
    for (Index i = k - 1; i >= 0 && H.get_end(i) > k; --i) H.get_column(i)[k - i] = 0;
    H.get_column(k).setZero();
    H.get_column(k)[0] = 1, step[k] = 0;
  }
  const Vector scale = H.equilibrate();
  step.array() *= scale.array();
  if (step.cwiseAbs().maxCoeff() < 1e-14 + likelihood.noise) return false;
  for (double damping = 1e-15;; damping *= 10) {
    if (damping > 1e-3) return false;
    SkylineMatrix L = H;
    for (Index k = 0; k < L.size(); ++k) L.get_column(k)[0] += damping;
    if (!L.factorize(1e-16)) continue;
    L.solve(step);
    break;
  }
  step.array() *= scale.array();
  std::optional<State> trial;
  const auto try_length = [&, &theta = theta, &w = w,
                           &step = step](double length) -> std::optional<Trial> {
    Atoms moved = state.prior;
    for (Index j = 0; j < w.size(); ++j) {
      moved.w[j] = std::max(w[j] + length * step[2 * j], w[j] / 10);
      moved.theta[j] =
          std::clamp(theta[j] + length * step[2 * j + 1], likelihood.lower, likelihood.upper);
    }
    if (!moved.w.allFinite() || !moved.theta.allFinite()) return std::nullopt;
    trial.emplace(likelihood, as_atoms(as_masses(moved)));
    if (!std::isfinite(trial->fit.loglik)) return Trial{};
    // The ridge is narrow and curved. The best weights for the new positions lead back to it.
    newton_step(likelihood, *trial, {});
    return Trial{trial->fit.loglik - state.fit.loglik + kRounding};
  };
  if (!search_line(kJointSearch, try_length)) return false;
  state = std::move(*trial);
  return true;
}

}  // namespace

Solution maximize_likelihood(const Likelihood& likelihood, Atoms start, double tolerance,
                             double target_loglik) {
  State state(likelihood,
              start.w.size() ? as_atoms(as_masses(start)) : build_covering_atoms(likelihood));
  if (!std::isfinite(state.fit.loglik)) state = State(likelihood, build_covering_atoms(likelihood));
  if (!std::isfinite(state.fit.loglik)) return {state.prior, kNaN, kInfinity, 0};
  if (state.fit.D.maxCoeff() > 1.1) state = em_step(likelihood, state);

  const double accuracy = choose_accuracy(tolerance);
  double min_gap = kInfinity, previous = -kInfinity;
  for (int step = 0, stalled_steps = 0;; ++step) {
    const auto maxima = find_candidate_atoms(likelihood, state.fit.ratios, accuracy);
    const double gap = interpolated_gap(maxima), loglik = state.fit.loglik + likelihood.offset;
    stalled_steps = gap < min_gap || loglik > previous + 1e-12 ? 0 : stalled_steps + 1;
    min_gap = std::min(min_gap, gap), previous = loglik;
    const bool is_finished = gap <= tolerance + likelihood.noise || loglik >= target_loglik ||
                             loglik + gap < target_loglik;
    if (is_finished || stalled_steps == kMaxStalledSteps || step == kMaxSteps ||
        !newton_step(likelihood, state, maxima))
      return {state.prior, loglik, exact_gap(likelihood, state, maxima, accuracy),
              merge(likelihood, state.prior, maxima).w.size()};
  }
}

Solution polish(const Likelihood& likelihood, const Solution& solution, double tolerance) {
  const double accuracy = choose_accuracy(tolerance);
  auto maxima =
      find_candidate_atoms(likelihood, marginal(likelihood, solution.prior).ratios, accuracy);
  State state(likelihood, merge(likelihood, solution.prior, maxima));
  if (!std::isfinite(state.fit.loglik)) return solution;
  newton_step(likelihood, state, {});
  for (int step = 0; step < 20 && joint_step(likelihood, state);) ++step;
  maxima = find_candidate_atoms(likelihood, state.fit.ratios, accuracy);
  const double gap = exact_gap(likelihood, state, maxima, accuracy);
  if (!(gap <= std::max(tolerance, solution.gap))) return solution;
  return {state.prior, state.fit.loglik + likelihood.offset, gap, state.prior.w.size()};
}

}  // namespace rootn::eb
