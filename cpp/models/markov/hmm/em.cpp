#include "models/markov/hmm/em.hpp"

#include <utility>

#include "base/parallel.hpp"
#include "models/markov/chain/stationary.hpp"
#include "models/markov/recursions/posterior.hpp"
#include "optimize/initial_points.hpp"
#include "optimize/line_search.hpp"
#include "optimize/quadratic_model.hpp"
#include "simd/lane_count.hpp"

namespace rootn::hmm {
namespace {

struct EmOptions {
  /// A state whose spread is below this fraction of the spread of all the data is degenerate. It is
  /// checked only after an iteration that increases H by that much, as a collapse does.
  double min_relative_spread = 1e-7, min_collapse_increase = 3;
  /// A transition with a smaller expected count is taken to converge to probability 0.
  double negligible_count = 1e-3;
  /// Added to the counts, since EM never leaves a probability of 0.
  double pseudocount = 1e-9, initial_pseudocount = 1e-3;
  /// The first iterations may be slow near a saddle, so they are never pruned. After them, the
  /// recent progress is extrapolated over at most that many iterations, since EM slows down.
  int min_iterations_before_pruning = 9, pruning_horizon = 30;
  /// Each successful step lengthens the next by this factor (Salakhutdinov and Roweis).
  double overrelaxation_growth = 1.5;
  /// The first steps are long and change direction, so they are not lengthened.
  int plain_iterations = 3;
  /// A Newton step in the M-step is tried undamped, then from `min_damping` up by factors of 5.
  LineSearchOptions line_search{.contraction = 0.2, .max_trials = 10};
  double min_damping = 0.02;
  /// An M-step needs no more Newton steps after one that increases its objective by less than this.
  double m_step_tolerance = 0.1;
  /// A step with a smaller predicted increase is well within a standard error, and not checked.
  double trusted_increase = 0.01;
  /// The starts of one thread. Several for each lane keep the lanes busy as runs end.
  int starts_per_task = 16;
};
constexpr EmOptions kEmOptions;

/// EM leaves out the stationary distribution, so it would close every way into the states that
/// occur only at the start, which makes that start impossible. A first state whose stationary
/// probability is under half its share of the rows is credited with up to half an arrival.
void keep_reachable(const Chain& chain, Counts& counts) {
  const int n = chain.states;
  Matrix flows = Matrix::Zero(n, n);
  for (Index e = 0; const auto [i, j] : chain.entries)
    flows(i, j) = counts.transition_counts.col(e++).sum();
  Vector masses = flows.rowwise().sum();
  // As rates, the flows have a stationary distribution proportional to that ratio.
  Vector ratios = Stationary(std::move(flows)).distribution();
  ratios *= masses.sum() / ratios.dot(masses);
  masses.array() *= ratios.array();
  for (int state = 0; state < n; ++state) {
    if (!(ratios[state] < 0.5)) continue;
    const double arrivals =
        (0.5 - ratios[state]) * std::min(counts.initial_counts.col(state).sum(), 1.0);
    double total = 0;
    for (const auto [i, j] : chain.entries) total += i != j && j == state ? masses[i] : 0;
    for (Index e = 0; const auto [i, j] : chain.entries) {
      if (i != j && j == state && total > 0)
        counts.transition_counts.col(e).array() +=
            arrivals * masses[i] / total / counts.transition_counts.rows();
      ++e;
    }
  }
}

}  // namespace

/// The expected log-likelihood of states and data, in the parts that have no closed form.
class Em::Objective final : public Contrast {
 public:
  Objective(const Em& em, const Counts& counts) : em_(em), counts_(counts) {}

  Index size() const override { return em_.feasible_set_.size(); }
  double estimate_evaluation_cost() const override { return 0; }
  double compute_value(const Vector& theta) const override {
    return sum(&Formulas::objective, theta, nullptr, nullptr);
  }
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override {
    return sum(&Formulas::newton, theta, &gradient.setZero(size()),
               &hessian.setZero(size(), size()));
  }

 private:
  double sum(Totals Formulas::* totals, const Vector& theta, Vector* g, Matrix* H) const {
    double value = 0;
    for (const auto [term, part, weights] : em_.open_)
      value += term->add(*part, *part->formulas.*totals, theta, counts_.*weights, g, H);
    return value;
  }

  const Em& em_;
  const Counts& counts_;
};

Em::Em(const Model& model, const FeasibleSet& feasible_set)
    : model_(model),
      feasible_set_(feasible_set),
      is_open_(Flags::Constant(feasible_set.size(), false)) {
  std::vector<Use> all;
  const auto list = [&](const FormulaTerm& term, Matrix Counts::* weights) {
    for (const Part& part : term.parts()) all.push_back({&term, &part, weights});
  };
  list(model.emission(), &Counts::state_occupancy);
  list(model.transition(), &Counts::transition_counts);
  if (!model.chain->stationary) list(model.start(), &Counts::initial_counts);
  const Index p = feasible_set.size();
  std::vector<int> uses(p);
  for (const Use& use : all)
    for (const int k : use.part->inputs)
      if (k < p) uses[k] += 1 + feasible_set.is_fixed(k);
  for (const Use& use : all) {
    const std::vector<int>& inputs = use.part->inputs;
    if (std::ranges::none_of(inputs, [p](int k) { return k < p; })) continue;
    const bool closed = use.part->formulas->exact &&
                        std::ranges::all_of(inputs, [&](int k) { return k >= p || uses[k] == 1; });
    (closed ? closed_ : open_).push_back(use);
    for (const int k : inputs)
      if (k < p && !closed) is_open_[k] = true;
  }

  const int n = model.chain->states;
  const Counts even = compute_counts(Matrix::Constant(model.chain->rows(), n, 1.0 / n),
                                     Matrix::Constant(n, n, 1.0 / n));
  pooled_ = maximize(even, estimate_by_moments(even, model.hints->guess), 0);
  const Objective objective(*this, even);
  if (pooled_.hasNaN() || !feasible_set.contains(pooled_) ||
      !std::isfinite(objective.compute_value(pooled_))) {
    const Vector guess = pooled_;
    for (int k = 0; k < 8; ++k) {
      const Vector known = k % 2 ? Vector(is_open_.select(kNaN, guess)) : guess;
      pooled_ = generate_initial_point(objective, fix_closed_form_parameters(guess), known, k / 2);
      if (feasible_set.contains(pooled_) && std::isfinite(objective.compute_value(pooled_))) break;
    }
  }
  pooled_ = maximize(even, pooled_, 10);
  pooled_widths_ = model.emission().by_part(&Formulas::widths, pooled_, even.state_occupancy);
  // A transition that is fixed at 0 needs the exact recursions.
  uses_lanes_ = supports_lane_counts(*model.chain) &&
                tabulate(model.transition(), pooled_, Quantity::values).minCoeff() > 0;
}

Counts Em::compute_counts(Matrix distributions, const Matrix& P) const {
  const Chain& chain = *model_.chain;
  const bool constant = chain.transition->is_constant();
  Matrix transition_counts(constant ? 1 : chain.rows(), chain.entries.size());
  const Vector totals = distributions.colwise().sum();
  for (Index e = 0; e < transition_counts.cols(); ++e) {
    const auto [i, j] = chain.entries[e];
    if (constant)
      transition_counts(0, e) = totals[i] * P(i, j);
    else
      transition_counts.col(e) = distributions.col(i) * P(i, j);
  }
  return {chain.emission->condense(std::move(distributions)),
          chain.transition->condense(std::move(transition_counts)),
          Matrix::Ones(chain.start->rows, chain.states)};
}

/// Fixes every parameter that has a closed form.
FeasibleSet Em::fix_closed_form_parameters(const Vector& theta) const {
  FeasibleSet feasible_set = feasible_set_;
  for (Index k = 0; k < theta.size(); ++k)
    if (!is_open_[k] && !std::isnan(theta[k]))
      feasible_set.lower[k] = feasible_set.upper[k] = theta[k], feasible_set.is_scale[k] = false;
  return feasible_set;
}

/// A parameter that several parts share gets the average of their moment estimates.
Vector Em::estimate_by_moments(const Counts& counts, Vector theta) const {
  Vector sums = Vector::Zero(theta.size()), masses = sums;
  for (const auto [term, part, weights] : open_) {
    const Vector estimates = term->totals(*part, part->formulas->update, theta, counts.*weights);
    const double mass = (counts.*weights).middleCols(part->first_output, part->outputs()).sum();
    for (Index a = 0; a < estimates.size(); ++a)
      if (const int k = part->inputs[a]; k < theta.size() && std::isfinite(estimates[a]))
        sums[k] += mass * estimates[a], masses[k] += mass;
  }
  for (Index k = 0; k < theta.size(); ++k)
    if (masses[k])
      theta[k] = std::clamp(sums[k] / masses[k], feasible_set_.lower[k], feasible_set_.upper[k]);
  return theta;
}

Vector Em::maximize(const Counts& counts, Vector theta, int steps) const {
  for (const auto [term, part, weights] : closed_) {
    const Vector estimates = term->totals(*part, part->formulas->update, theta, counts.*weights);
    for (Index a = 0; a < estimates.size(); ++a)
      if (const int k = part->inputs[a]; k < theta.size())
        theta[k] = std::clamp(estimates[a], feasible_set_.lower[k], feasible_set_.upper[k]);
  }
  if (open_.empty() || !steps || theta.hasNaN()) return theta;
  const Objective objective(*this, counts);
  const FeasibleSet feasible_set = fix_closed_form_parameters(theta);
  QuadraticModel model;
  Vector gradient;
  Matrix hessian;
  for (double increase = kInfinity; steps-- && increase > kEmOptions.m_step_tolerance;) {
    const double value = objective.compute_hessian(theta, gradient, hessian);
    if (!std::isfinite(value + hessian.sum())) break;
    model.update(feasible_set, theta, gradient, hessian);
    Vector next;
    const auto try_length = [&](double length) -> Trial {
      const std::optional<Step> step = model.maximize(
          length < 1 ? kEmOptions.min_damping * kEmOptions.line_search.contraction / length : 0);
      if (!step || !feasible_set_.contains(next = model.apply_step(step->u))) return {};
      increase = step->predicted_increase < kEmOptions.trusted_increase
                     ? 0
                     : objective.compute_value(next) - value;
      return {increase};
    };
    if (!search_line(kEmOptions.line_search, try_length, [&] { return increase < kInfinity; }))
      break;
    theta = next;
  }
  return theta;
}

Vector Em::fit(const Counts& counts, const Vector& theta) const {
  const Vector moments = estimate_by_moments(counts, theta);
  const Objective objective(*this, counts);
  const bool better = feasible_set_.contains(moments) &&
                      objective.compute_value(moments) > objective.compute_value(theta);
  return maximize(counts, better ? moments : theta, 6);
}

EmResult Em::expect(Vector theta) const {
  if (!feasible_set_.contains(theta)) return {std::move(theta), kNaN, {}};
  const Chain& chain = *model_.chain;
  const EvaluatedChain at(chain, theta);
  Weights weights = hmm::expect(at);
  Counts counts{std::move(weights.emission), std::move(weights.transition),
                weights.initial.transpose()};
  if (chain.transition->is_constant())
    counts.transition_counts.array() *=
        Matrix::Map(at.transition.constants(), 1, counts.transition_counts.cols()).array();
  else
    counts.transition_counts.array() *=
        tabulate(*chain.transition, theta, Quantity::values).array();
  for (Index r = 0; r < counts.initial_counts.rows(); ++r)
    for (int j = 0; j < chain.states; ++j)
      counts.initial_counts(r, j) *= at.initial.distribution(r)[j];
  add_pseudocounts(counts);
  return {std::move(theta), weights.value, std::move(counts)};
}

void Em::add_pseudocounts(Counts& counts) const {
  const Chain& chain = *model_.chain;
  counts.transition_counts.array() += kEmOptions.pseudocount;
  counts.initial_counts.array() += kEmOptions.initial_pseudocount;
  if (chain.stationary) keep_reachable(chain, counts);
  // It would put a floor under a spread, and so hide a collapse.
  if (chain.emission->codes && !pooled_widths_.size())
    for (auto row : counts.state_occupancy.rowwise())
      row.array() += kEmOptions.pseudocount * row.sum();
}

/// Goes `factor` times as far; toward a bound, by that power of the remaining fraction of the
/// distance.
Vector Em::extend(const Vector& from, const Vector& to, double factor) const {
  Vector theta = from + factor * (to - from);
  for (Index k = 0; k < theta.size(); ++k) {
    double bound = to[k] < from[k] ? feasible_set_.lower[k] : feasible_set_.upper[k];
    if (feasible_set_.is_scale[k] && std::abs(to[k]) < std::abs(from[k]) && std::isinf(bound))
      bound = 0;
    if (std::isinf(bound) || to[k] == from[k]) continue;
    const double fraction = (to[k] - bound) / (from[k] - bound);
    theta[k] = bound + (from[k] - bound) * std::max(std::pow(fraction, factor), 0.1 * fraction);
  }
  // The step uses at most half the slack of each inequality.
  double fraction = 1;
  const Vector slack = feasible_set_.compute_slack(to), left = feasible_set_.compute_slack(theta);
  for (Index i = 0; i < slack.size(); ++i)
    if (left[i] < 0.5 * slack[i])
      fraction = std::min(fraction, 0.5 * slack[i] / (slack[i] - left[i]));
  return to + fraction * (theta - to);
}

Vector Em::make_interior(const Vector& theta, double fraction) const {
  const Vector moved = theta + fraction * (pooled_ - theta);
  return feasible_set_.contains(moved) ? moved : theta;
}

Vector Em::snap_to_boundary(const EmResult& end) const {
  Counts counts = end.counts;
  if (model_.chain->sequences() ==
      1) {  // H is linear in the initial distribution, so a vertex is best.
    Index best;
    counts.initial_counts.row(0).maxCoeff(&best);
    counts.initial_counts = Vector::Unit(counts.initial_counts.cols(), best).transpose();
  }
  counts.transition_counts = (counts.transition_counts.array() < kEmOptions.negligible_count)
                                 .select(0, counts.transition_counts);
  const Vector theta = maximize(counts, end.theta, 0);
  const bool is_acceptable =
      feasible_set_.contains(theta) &&
      log_likelihoods(EvaluatedChain(*model_.chain, theta)).sum() > end.value - 0.1;
  return is_acceptable ? theta : end.theta;
}

bool Em::has_degenerate_state(const EmResult& result) const {
  const Matrix widths =
      model_.emission().by_part(&Formulas::widths, result.theta, result.counts.state_occupancy);
  return (widths.array() < kEmOptions.min_relative_spread * pooled_widths_.array()).any();
}

/// One run of over-relaxed EM. The caller performs each E-step, so that runs can share a pass.
class Em::Iteration {
 public:
  Iteration(const Em& em, Vector start, const EmStopping& stopping)
      : trial{.theta = std::move(start), .counts = {}}, em_(&em), stopping_(stopping) {}

  /// Takes the E-step in `trial`. Returns whether the run continues, from a new `trial.theta`.
  bool advance() {
    if (factor_ > 1 && !(trial.value > current.value)) {
      factor_ = 1, trial.theta = em_theta_;
      return true;
    }
    if (!std::isfinite(trial.value)) {
      current.is_degenerate = iteration_count_ > 0;
      if (!iteration_count_) current.theta = trial.theta;
      return false;
    }
    std::swap(current, trial);
    if (iteration_count_ && should_stop(std::abs(current.value - trial.value))) return false;
    if (iteration_count_++ == stopping_.max_iterations) return false;
    if (iteration_count_ > kEmOptions.plain_iterations) factor_ *= kEmOptions.overrelaxation_growth;
    em_theta_ = em_->maximize(current.counts, current.theta, 1);
    trial.theta = factor_ > 1 ? em_->extend(current.theta, em_theta_, factor_) : em_theta_;
    return true;
  }

  EmResult current, trial;

 private:
  bool should_stop(double increase) {
    if (increase > kEmOptions.min_collapse_increase && em_->has_degenerate_state(current))
      return current.is_degenerate = true;
    recent_increase_ = std::max(increase, 0.5 * recent_increase_);
    if (increase < stopping_.tolerance && recent_increase_ < 10 * stopping_.tolerance) return true;
    const int horizon =
        std::min(kEmOptions.pruning_horizon, stopping_.max_iterations + 1 - iteration_count_);
    return iteration_count_ > kEmOptions.min_iterations_before_pruning &&
           current.value + recent_increase_ * horizon < stopping_.pruning_threshold;
  }

  const Em* em_;
  EmStopping stopping_;
  Vector em_theta_;
  int iteration_count_ = 0;
  double factor_ = 1, recent_increase_ = 0;
};

EmResult Em::run(Vector theta, const EmStopping& stopping) const {
  Iteration iteration(*this, std::move(theta), stopping);
  do {
    check_interrupt();
    iteration.trial = expect(std::move(iteration.trial.theta));
  } while (iteration.advance());
  return std::move(iteration.current);
}

/// Each run holds its start on entry. A lane whose run has ended takes the next one.
void Em::run_in_lanes(std::span<EmResult> runs, const EmStopping& stopping) const {
  std::vector<std::pair<Iteration, EmResult*>> lanes;
  std::vector<LaneTask> tasks;
  for (auto next = runs.begin(); next != runs.end() || !lanes.empty();) {
    check_interrupt();
    for (; next != runs.end() && std::ssize(lanes) < simd::get_lane_count(); ++next)
      lanes.emplace_back(Iteration(*this, next->theta, stopping), &*next);
    tasks.clear();
    for (auto& [iteration, result] : lanes)
      tasks.push_back({&iteration.trial.theta, &iteration.trial.value, &iteration.trial.counts});
    compute_lane_counts(*model_.chain, tasks);
    for (auto& [iteration, result] : lanes) {
      if (!feasible_set_.contains(iteration.trial.theta)) iteration.trial.value = kNaN;
      add_pseudocounts(iteration.trial.counts);
      if (iteration.advance()) continue;
      iteration.current.counts = {};
      *std::exchange(result, nullptr) = std::move(iteration.current);
    }
    std::erase_if(lanes, [](const auto& lane) { return !lane.second; });
  }
}

std::vector<EmResult> Em::run_batch(int count, const std::function<Vector(int)>& generate_start,
                                    const EmStopping& stopping) const {
  const Chain& chain = *model_.chain;
  const int task_size = uses_lanes_ ? kEmOptions.starts_per_task : 1;
  const double cost = chain.estimate_row_cost() * chain.rows() * stopping.max_iterations * count;
  std::vector<EmResult> runs(count);
  parallel_for((count + task_size - 1) / task_size, cost, [&](Index task) {
    const int first = task * task_size, size = std::min(task_size, count - first);
    for (int k = first; k < first + size; ++k) runs[k].theta = generate_start(k);
    if (uses_lanes_) return run_in_lanes(std::span(runs).subspan(first, size), stopping);
    runs[first] = run(runs[first].theta, stopping);
    runs[first].counts = {};
  });
  return runs;
}

}  // namespace rootn::hmm
