#include "models/state_space/nonlinear/grid_filter.hpp"

#include <cmath>

namespace rootn::filtering {
namespace {

/// What a pass must satisfy.
struct GridLimits {
  double end_probability_factor;  // times `max_end_probability`
  /// A normal density with the alternating sum A is integrated with an error of A^4 / 8.
  double max_alternation;
  double min_cutoff_margin;  // as a fraction of `min_log_cutoff`
};

struct AdaptationOptions {
  GridLimits strict{1, 0.05, 0.6}, loose{1000, 0.2, 0.35};
  /// The spacing under the parameters over that intended. At 1.3 the error is 2e-8 in each row.
  double min_spacing_ratio = 0.6, max_spacing_ratio = 1.3;
  /// One revision multiplies the spacing by a power of this, up to the maximum exponent.
  double spacing_factor = 0.84;
  int max_spacing_exponent = 7;
  /// An end moves outwards by this fraction of the nodes, and at least by that many.
  double growth_fraction = 0.4;
  Index min_growth = 8;
  /// It stops where the drift is strong, since such nodes need a wide band and are seldom reached.
  double max_log_density_decrease = 25;
  /// A grid with more nodes is costly, so it first shrinks to a much narrower stationary
  /// distribution.
  Index max_cheap_node_count = 200;
  /// It moves inwards to where the probability is this fraction of the limit.
  double shrinkage_threshold = 0.03;
  /// A strict grid is rebuilt if it needs less than this fraction of its nodes.
  double min_used_fraction = 0.85;
  /// Nodes that crowd towards a boundary have reached it once their spacing has this ratio, times
  /// the fourth root of `max_end_probability`, to that of the others.
  double boundary_spacing_ratio = 2;
  /// The product of two probabilities and a density must not underflow. It is 18 sd for a normal.
  double max_log_cutoff = 165;
  /// These bound one matrix to about 10 MB, and its creation to about 0.1 s.
  Index max_node_count = 6000;
  double max_entry_count = 1.2e6;
  /// Far from the estimate, H is undefined if it needs more nodes than this multiple of those at
  /// the estimate, plus this many. That takes a rate near 0, or a noise near 0, and bounds a
  /// profile's work.
  Index max_node_ratio = 8, min_node_limit = 600;
  int max_rounds = 30;
  /// A density of 0 may be due to the range, which is therefore extended this many times.
  int max_blind_extensions = 3;
};
constexpr AdaptationOptions kAdaptationOptions;

}  // namespace

GridFilter::GridFilter(std::shared_ptr<const GridProblem> problem, Index typical_transition,
                       const Vector& theta, const Discretization& discretization)
    : problem_(std::move(problem)),
      typical_transition_(typical_transition),
      discretization_(discretization),
      scalars_(append_row(theta, problem_->transitions, typical_transition)),
      initial_point_(compute_initial_point(theta)) {
  // These ignore an initial point that is NaN.
  double lower = std::min(discretization.lower, initial_point_),
         upper = std::max(discretization.upper, initial_point_);
  const Matrix coefficients = sde::evaluate_at_states(problem_->coefficients, scalars_,
                                                      Vector::LinSpaced(kTileWidth, lower, upper));
  double min_ratio = 1;
  for (Index i = 0; i < kTileWidth; ++i)
    min_ratio = std::min(min_ratio, coefficients(i, 2) / coefficients(i, 1));
  node_spacing_ = discretization.spacing * min_ratio;
  if (!(node_spacing_ > 0)) return;

  if (std::isfinite(initial_point_)) {
    const Index count = create_grid(lower, initial_point_).size();
    const sde::StateGrid around =
        create_grid(initial_point_, initial_point_, std::max<Index>(1, count - 3));
    if (!around.size()) return;
    lower = around.get_nodes()[0];
  }
  sde::StateGrid grid = create_grid(lower, upper);
  const double band_width =
      std::sqrt(8 * discretization.log_cutoff * scalars_[theta.size()]) / node_spacing_;
  is_too_large_ =
      grid.size() * std::min<double>(grid.size(), band_width) > kAdaptationOptions.max_entry_count;
  if (grid.size() >= 2 && !is_too_large_) transitions_.emplace(*problem_, std::move(grid), theta);
}

sde::StateGrid GridFilter::create_grid(double lower, double upper, Index margin_count,
                                       double max_decrease) const {
  return {problem_->grid,
          scalars_,
          lower,
          upper,
          {.spacing = node_spacing_,
           .margin = margin_count * node_spacing_,
           .max_node_count = kAdaptationOptions.max_node_count,
           .max_log_density_decrease = max_decrease,
           .min_margin_node_count = int(std::min(margin_count, kAdaptationOptions.min_growth))}};
}

double GridFilter::compute_initial_point(const Vector& theta) const {
  if (problem_->initial_kind != InitialKind::point) return kNaN;
  return sde::evaluate_at_states(problem_->initial, append_row(theta, problem_->values, 0),
                                 Vector::Zero(1))(0, 0);
}

bool GridFilter::is_anchored(const Vector& theta) const {
  return std::isnan(initial_point_) || compute_initial_point(theta) == initial_point_;
}

Index GridFilter::count_nodes(const Discretization& next) const {
  return 3 + std::ranges::count_if(get_nodes(),
                                   [&](double x) { return next.lower <= x && x <= next.upper; });
}

bool GridFilter::suits_transitions(const Vector& theta) const {
  const Matrix coefficients = sde::evaluate_at_states(
      problem_->coefficients, append_row(theta, problem_->transitions, typical_transition_),
      get_nodes());
  double max_ratio = 0;
  for (Index i = 0; i < coefficients.rows(); ++i) {
    const double ratio = transitions_->get_grid().get_scales()[i] * node_spacing_ /
                         (coefficients(i, 2) * discretization_.spacing);
    if (!(ratio <= kAdaptationOptions.max_spacing_ratio)) return false;
    max_ratio = std::max(max_ratio, ratio);
  }
  return max_ratio >= kAdaptationOptions.min_spacing_ratio;
}

GridRecursions GridFilter::create_recursions(const Vector& theta) const {
  return {*problem_, *transitions_, theta, discretization_.log_cutoff};
}

TiledMatrix GridFilter::create_matrix(const Vector& theta, Index transition) const {
  return transitions_->create_matrix(theta, transition, discretization_.log_cutoff);
}

Vector GridFilter::compute_terms(const Vector& theta) const {
  return is_anchored(theta) ? create_recursions(theta).run_forward().terms : evaluate(theta).terms;
}

Filter::Evaluation GridFilter::evaluate(const Vector& theta) const {
  auto [filter, pass, failure] = adapt(theta, false);
  if (!failure.empty()) return {Vector::Constant(problem_->get_row_count(), kNaN), nullptr};
  return {std::move(pass.terms), std::move(filter)};
}

bool GridFilter::revise_range(const Vector& envelope, double limit, bool may_shrink,
                              Discretization& next) const {
  const AdaptationOptions& options = kAdaptationOptions;
  const Vector& nodes = get_nodes();
  const Index size = nodes.size(),
              growth = std::max<Index>(options.min_growth, options.growth_fraction * size);
  bool has_grown = false;
  for (const Index direction : {-1, 1}) {
    double& bound = direction < 0 ? next.lower : next.upper;
    Index end = direction < 0 ? 0 : size - 1;
    if (envelope[end] > limit) {
      const sde::StateGrid around =
          create_grid(nodes[end], nodes[end], growth, options.max_log_density_decrease);
      if (!around.size()) continue;
      const Matrix coefficients =
          sde::evaluate_at_states(problem_->coefficients, scalars_, around.get_nodes());
      const double min_ratio =
          options.boundary_spacing_ratio * std::pow(next.max_end_probability, 0.25);
      Index j = around.get_first_interior();
      while (0 <= j + direction && j + direction < around.size() &&
             around.get_scales()[j] > min_ratio * coefficients(j, 1))
        j += direction;
      if (j != around.get_first_interior()) bound = around.get_nodes()[j], has_grown = true;
    } else if (may_shrink) {
      const Index outermost = end;
      while (0 <= end - direction && end - direction < size &&
             envelope[end] < options.shrinkage_threshold * next.max_end_probability)
        end -= direction;
      if (std::abs(end - outermost) > 1) bound = nodes[end];
    }
  }
  if (next.lower > next.upper) std::swap(next.lower, next.upper);
  return has_grown;
}

GridFilter::Adaptation GridFilter::adapt(const Vector& theta, bool is_strict) const {
  const AdaptationOptions& options = kAdaptationOptions;
  const GridLimits& limits = is_strict ? options.strict : options.loose;
  Adaptation result;
  const GridFilter* current = this;
  const auto rebuild = [&](const Discretization& next, const char* cause) {
    result.filter = std::make_shared<GridFilter>(problem_, typical_transition_, theta, next);
    current = result.filter.get(), result.failure = cause;
  };
  if (is_strict || !is_valid() || !is_anchored(theta) || !suits_transitions(theta))
    rebuild(discretization_, "domain");

  int blind_extension_count = 0;
  bool has_shrunk = false;
  for (int round = 0; round < options.max_rounds && current->is_valid(); ++round) {
    Discretization next = current->discretization_;
    const double end_limit = limits.end_probability_factor * next.max_end_probability;
    GridRecursions recursions = current->create_recursions(theta);
    const Index size = current->get_nodes().size();
    if (!problem_->is_conditioned[0]) {
      const Vector initial = recursions.compute_initial_probabilities(0);
      bool has_changed = current->revise_range(initial, end_limit, false, next);
      if (round == 0 && size > options.max_cheap_node_count &&
          problem_->initial_kind == InitialKind::stationary) {
        Discretization narrow = next;
        current->revise_range(initial, end_limit, true, narrow);
        if (2 * current->count_nodes(narrow) < size) next = narrow, has_changed = true;
      }
      if (has_changed) {
        rebuild(next, "range");
        continue;
      }
    }
    if (!is_strict && is_valid() &&
        size > options.max_node_ratio * get_nodes().size() + options.min_node_limit)
      break;
    const ForwardPass& pass = result.pass = recursions.run_forward();
    const bool is_complete = std::isfinite(pass.max_surprise);
    const bool has_grown = current->revise_range(pass.envelope, end_limit, is_complete, next);
    const bool is_coarse = pass.max_alternation > limits.max_alternation;
    const auto get_cutoff = [&](const GridLimits& limits) {
      return pass.max_surprise + limits.min_cutoff_margin * next.min_log_cutoff;
    };
    const bool is_truncated = get_cutoff(limits) > next.log_cutoff;

    if (!has_grown && !is_coarse && !is_truncated) {
      if (is_strict && !has_shrunk &&
          current->count_nodes(next) < options.min_used_fraction * size) {
        has_shrunk = true;
        rebuild(next, "range");
        continue;
      }
      if (result.filter) result.filter->cost_ = pass.cost;
      result.failure.clear();
      return result;
    }

    // The exponent at which a normal density would meet the strict limit.
    const double ratio = std::log(2 / std::max(pass.max_alternation, 1e-6)) /
                         std::log(2 / options.strict.max_alternation);
    const int exponent = std::ceil(std::log(ratio) / 2 / std::log(options.spacing_factor));
    if (is_coarse && !has_grown) {
      // An alternating sum near 1 only shows that the density is much narrower than the spacing.
      const int count =
          pass.max_alternation > 0.9 ? options.max_spacing_exponent : std::max(1, exponent);
      next.spacing *= std::pow(options.spacing_factor, count);
    } else if (is_complete && !is_coarse && !is_strict && round == 0) {
      next.spacing = std::min(
          next.max_spacing, next.spacing * std::pow(options.spacing_factor, std::min(0, exponent)));
    }
    if (is_truncated && !has_grown && !is_coarse) {
      if (next.log_cutoff < options.max_log_cutoff) {
        next.log_cutoff =
            std::min(options.max_log_cutoff, 4 * std::ceil(get_cutoff(options.strict) / 4 + 1));
      } else if (is_complete || ++blind_extension_count > options.max_blind_extensions ||
                 !current->revise_range(Vector::Ones(pass.envelope.size()), 0, false, next)) {
        result.failure = "row";
        return result;
      }
    }
    rebuild(next, has_grown ? "range" : is_coarse ? "spacing" : "row");
  }
  if (result.failure.empty() || (result.failure == "domain" && current->is_too_large_))
    result.failure = "spacing";
  return result;
}

}  // namespace rootn::filtering
