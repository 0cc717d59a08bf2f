#include "models/mixed/integrator.hpp"

#include <numbers>

#include "base/linear_algebra.hpp"

namespace rootn::mixed {
namespace {

struct IntegratorOptions {
  /// The scan covers this many prior standard deviations. A mode beyond is found from its edge.
  double scan_radius = 3.5, max_scan_spacing = 2;
  /// The highest local maxima of the scan from which a mode is located.
  std::size_t max_modes = 4;
  /// Two modes closer than this, in standard deviations of the higher one, are the same.
  double min_mode_distance = 1.5;

  int max_mode_iterations = 50;
  /// The search for a mode ends after a step under this many standard deviations, which changed
  /// no variance by more than that ratio. The ratio grows in each iteration, to end a cycle.
  double mode_tolerance = 0.5, variance_ratio = 2, variance_ratio_growth = 0.25;
  /// These bound a step, and the width of a mode, in prior standard deviations.
  double max_step = 3, max_width = 1.5;
  /// A variance grows by at most the inverse of this in one iteration.
  double min_curvature = 0.01;
  /// A step that lowers the log-integrand by more is halved.
  double max_decrease = 1;

  /// Laplace's approximation confirms the first rule only if the integrand is normal to this.
  double normal_tolerance = 1e-9;
  /// The lattice covers the log-integrand down to the tolerance's logarithm minus this margin.
  double cutoff_margin = 4;
  /// The alternating sum is the error of twice the spacing, so the error is about its square. That
  /// must be under this fraction of the tolerance.
  double lattice_error_ratio = 0.01;
  /// The fraction of the predicted spacing that is used, and the range of one refinement.
  double spacing_safety = 0.9, min_spacing_ratio = 0.4, max_spacing_ratio = 0.8;
  /// A node with less than this fraction of the tolerance as its weight adds nothing to moments.
  double min_weight_ratio = 1e-4;
};
constexpr IntegratorOptions kOptions;

// A tile packs one coordinate for each axis. That of the first axis counts runs of kTileSize.
constexpr int kTileSize = 4, kCoordinateBits = 16, kOrigin = 1 << (kCoordinateBits - 1);

std::uint64_t get_tile_step(int axis) { return std::uint64_t(1) << (kCoordinateBits * axis); }

int get_coordinate(std::uint64_t tile, int axis) {
  return int(tile >> (kCoordinateBits * axis) & (2 * kOrigin - 1)) - kOrigin;
}

/// The points whose coordinates each take all of `values`. The first varies fastest.
NodeTable create_product_grid(const Vector& values, int dimension) {
  NodeTable grid;
  grid.resize(std::lround(std::pow(values.size(), dimension)), dimension);
  for (Index a = 0, period = 1; a < dimension; ++a, period *= values.size())
    for (Index k = 0; k < grid.size(); ++k) grid[a][k] = values[k / period % values.size()];
  return grid;
}

/// By the eigenvalues of the Jacobi matrix (Golub and Welsch 1969).
QuadratureRules::HermiteRule create_hermite_rule(int order, int dimension) {
  Matrix jacobi = Matrix::Zero(order, order);
  for (int i = 1; i < order; ++i) jacobi(i, i - 1) = jacobi(i - 1, i) = std::sqrt(i);
  auto [points, vectors] = decompose_symmetric(jacobi);
  Vector log_weights(order);
  for (int i = 0; i < order; ++i)
    log_weights[i] = 2 * std::log(std::abs(vectors(0, i))) + points[i] * points[i] / 2;
  const NodeTable factors = create_product_grid(log_weights, dimension);
  std::vector<double> sums(factors.size());
  for (int a = 0; a < dimension; ++a)
    for (Index k = 0; k < factors.size(); ++k) sums[k] += factors[a][k];
  return {create_product_grid(points, dimension), std::move(sums)};
}

double compute_norm(const Point& x) {
  return std::sqrt(x[0] * x[0] + x[1] * x[1] + x[2] * x[2] + x[3] * x[3]);
}

}  // namespace

QuadratureRules::QuadratureRules(int effect_count, double tolerance, int scan_count,
                                 const std::vector<int>& hermite_orders, Index max_node_count)
    : effect_count(effect_count),
      tolerance(tolerance),
      scan_count(scan_count),
      max_node_count(max_node_count),
      scan_spacing(
          std::min(kOptions.max_scan_spacing, 2 * kOptions.scan_radius / (scan_count - 1))) {
  Vector points(scan_count);
  for (int i = 0; i < scan_count; ++i) points[i] = scan_spacing * (i - (scan_count - 1) / 2.0);
  scan_nodes = create_product_grid(points, effect_count);
  for (const int order : hermite_orders)
    hermite_rules.push_back(create_hermite_rule(order, effect_count));
}

bool factorize(Square& S, int size, double min_pivot) {
  for (int i = 0; i < size; ++i) {
    for (int j = 0; j <= i; ++j) {
      double x = S[i][j];
      for (int k = 0; k < j; ++k) x -= S[i][k] * S[j][k];
      if (i == j && !(x >= min_pivot)) return false;
      S[i][j] = i == j ? std::sqrt(x) : x / S[j][j];
    }
  }
  return true;
}

void solve_lower(const Square& C, int size, Point& x) {
  for (int i = 0; i < size; ++i) {
    for (int k = 0; k < i; ++k) x[i] -= C[i][k] * x[k];
    x[i] /= C[i][i];
  }
}

void solve_transposed(const Square& C, int size, Point& x) {
  for (int i = size - 1; i >= 0; --i) {
    for (int k = i + 1; k < size; ++k) x[i] -= C[k][i] * x[k];
    x[i] /= C[i][i];
  }
}

Point GroupIntegrator::Mode::whiten(Point z, int size) const {
  for (int a = size - 1; a >= 0; --a) {
    z[a] -= centre[a];
    for (int b = a + 1; b < size; ++b) z[a] -= R[a][b] * z[b];
    z[a] /= R[a][a];
  }
  return z;
}

void GroupIntegrator::compute_effects(const NodeTable& nodes) {
  const Index size = nodes.size();
  effects_.resize(size, q_);
  for (int a = 0; a < q_; ++a) {
    double* const u = effects_[a];
    for (int b = 0; b <= a; ++b) {
      const double factor = L_[a][b], *const z = nodes[b];
      for (Index k = 0; k < size; ++k) u[k] = (b ? u[k] : 0) + factor * z[k];
    }
  }
  effects_.repeat_last_node();
}

/// h(beta, L z) - z'z / 2 at each node, and -infinity where that is undefined.
const double* GroupIntegrator::compute_log_integrand(const NodeTable& nodes) {
  const Index size = nodes.size();
  compute_effects(nodes);
  values_.resize(size, 1);
  evaluator_.compute_values(effects_, values_);
  double* const values = values_[0];
  for (int a = 0; a < q_; ++a) {
    const double* const z = nodes[a];
    for (Index k = 0; k < size; ++k) values[k] -= z[k] * z[k] / 2;
  }
  for (Index k = 0; k < size; ++k) values[k] = values[k] < kInfinity ? values[k] : -kInfinity;
  return values;
}

void GroupIntegrator::transform_nodes(const Mode& mode, const NodeTable& standard_nodes) {
  const Index size = standard_nodes.size();
  nodes_.resize(size, q_);
  for (int a = 0; a < q_; ++a) {
    double* const z = nodes_[a];
    std::fill_n(z, size, mode.centre[a]);
    for (int b = a; b < q_; ++b) {
      const double factor = mode.R[a][b], *const t = standard_nodes[b];
      for (Index k = 0; k < size; ++k) z[k] += factor * t[k];
    }
  }
}

/// Adds `nodes_` to the rule.
void GroupIntegrator::append_nodes(const double* log_weights) {
  const Index first = rule_nodes_.size();
  rule_nodes_.resize(first + nodes_.size());
  for (int a = 0; a < q_; ++a)
    for (Index k = 0; k < nodes_.size(); ++k) rule_nodes_[first + k][a] = nodes_[a][k];
  weights_.insert(weights_.end(), log_weights, log_weights + nodes_.size());
}

/// Newton's method, with central differences over one standard deviation of the approximation.
GroupIntegrator::Mode GroupIntegrator::locate_mode(const Point& start) {
  // The stencil is the centre, and then +-(e_a + e_b) for each b < a and +-e_a, for each a.
  const auto get_stencil_index = [](int a, int b) { return 1 + a * (a + 1) + 2 * b; };
  standard_nodes_.resize(1 + q_ * (q_ + 1), q_);
  standard_nodes_.set_zero();
  Mode mode{.centre = start, .R = {}, .log_volume = 0, .log_mass = -kInfinity};
  for (int a = 0; a < q_; ++a) {
    mode.R[a][a] = std::min(1.0, rules_.scan_spacing);
    for (int b = 0; b <= a; ++b)
      for (const int k : {0, 1})
        standard_nodes_[a][get_stencil_index(a, b) + k] =
            standard_nodes_[b][get_stencil_index(a, b) + k] = 1 - 2 * k;
  }

  Point previous_centre = start;
  double previous_value = -kInfinity;
  for (int iteration = 0; iteration < kOptions.max_mode_iterations; ++iteration) {
    transform_nodes(mode, standard_nodes_);
    const double* const f = compute_log_integrand(nodes_);
    if (!(f[0] > previous_value - kOptions.max_decrease)) {
      for (int a = 0; a < q_; ++a) mode.centre[a] = (mode.centre[a] + previous_centre[a]) / 2;
      continue;
    }
    previous_centre = mode.centre, previous_value = mode.log_mass = f[0];
    if (*std::min_element(f, f + nodes_.size()) < -1e300) {
      for (Point& row : mode.R)
        for (double& x : row) x /= 2;
      continue;
    }

    Point step{};
    Square curvature{}, C;
    for (int a = 0; a < q_; ++a) {
      for (int b = a; b >= 0; --b) {
        const double* const pair = f + get_stencil_index(a, b);
        const double decrease = 2 * f[0] - pair[0] - pair[1];
        curvature[a][b] = a == b ? decrease : (decrease - curvature[a][a] - curvature[b][b]) / 2;
        if (a == b) step[a] = (pair[0] - pair[1]) / 2;
      }
    }
    for (double damping = kOptions.min_curvature;
         !factorize(C = curvature, q_, kOptions.min_curvature) && damping < kInfinity; damping *= 4)
      for (int a = 0; a < q_; ++a) curvature[a][a] += damping;

    // In the new standard coordinates, the step is C^-1 times the gradient.
    solve_lower(C, q_, step);
    Point shift{};
    for (int a = 0; a < q_; ++a) {
      solve_lower(C, q_, mode.R[a]);
      for (int b = a; b < q_; ++b) shift[a] += mode.R[a][b] * step[b];
    }
    const double length = compute_norm(step);
    const double fraction = std::min(1.0, kOptions.max_step / compute_norm(shift));
    const double max_ratio = kOptions.variance_ratio + iteration * kOptions.variance_ratio_growth;
    bool has_converged = length < kOptions.mode_tolerance;
    for (int b = 0; b < q_; ++b) {
      mode.centre[b] += fraction * shift[b];
      const double width = compute_norm({mode.R[0][b], mode.R[1][b], mode.R[2][b], mode.R[3][b]});
      if (width > kOptions.max_width)
        for (Point& row : mode.R) row[b] *= kOptions.max_width / width;
      const double pivot = C[b][b] * C[b][b];
      has_converged &= pivot < max_ratio && pivot * max_ratio > 1;
    }
    if (has_converged) {
      mode.log_mass += length * length / 2;
      break;
    }
  }
  double volume = 1;
  for (int a = 0; a < q_; ++a) volume *= mode.R[a][a];
  mode.log_mass += mode.log_volume = std::log(volume);
  return mode;
}

/// Sets the distinct modes whose mass matters, the highest first.
void GroupIntegrator::find_modes() {
  const NodeTable& scan = rules_.scan_nodes;
  const double* const f = compute_log_integrand(scan);
  scan_maxima_.clear();
  for (Index k = 0; k < scan.size(); ++k) {
    bool is_maximum = f[k] > -kInfinity;
    for (Index a = 0, step = 1; a < q_ && is_maximum; ++a, step *= rules_.scan_count)
      is_maximum = (scan[a][k] == scan[a][0] || f[k] > f[k - step]) &&
                   (scan[a][k] == scan[a][scan.size() - 1] || f[k] >= f[k + step]);
    if (is_maximum) scan_maxima_.emplace_back(-f[k], k);
  }
  std::ranges::sort(scan_maxima_);
  scan_maxima_.resize(std::min(scan_maxima_.size(), kOptions.max_modes));

  modes_.clear();
  for (const auto& [negative_value, k] : scan_maxima_) {
    Point start{};
    for (int a = 0; a < q_; ++a) start[a] = scan[a][k];
    const Mode mode = locate_mode(start);
    const auto is_same = [&](const Mode& other) {
      return compute_norm(other.whiten(mode.centre, q_)) < kOptions.min_mode_distance;
    };
    if (!std::isfinite(mode.log_mass) || std::ranges::any_of(modes_, is_same)) continue;
    modes_.push_back(mode);
    if (mode.log_mass > modes_[0].log_mass) std::swap(modes_[0], modes_.back());
  }
  if (modes_.size() < 2) return;
  const double threshold = modes_[0].log_mass + std::log(rules_.tolerance) - kOptions.cutoff_margin;
  std::erase_if(modes_, [&](const Mode& mode) { return mode.log_mass < threshold; });
}

double GroupIntegrator::apply_hermite_rule(const QuadratureRules::HermiteRule& rule) {
  rule_nodes_.clear(), weights_.clear();
  transform_nodes(modes_[0], rule.nodes);
  append_nodes(compute_log_integrand(nodes_));
  for (std::size_t k = 0; k < weights_.size(); ++k) weights_[k] += rule.log_weights[k];
  return normalize_log_weights(weights_) + modes_[0].log_volume;
}

/// The trapezoid rule on the tiles that are connected to a mode and are not negligible.
double GroupIntegrator::apply_lattice_rule(const Mode& basis, double spacing) {
  rule_nodes_.clear(), weights_.clear(), tiles_.clear(), sorted_tiles_.clear();
  const auto add_tile = [&](Tile tile) {
    const auto position = std::ranges::lower_bound(sorted_tiles_, tile);
    if (position != sorted_tiles_.end() && *position == tile) return;
    sorted_tiles_.insert(position, tile), tiles_.push_back(tile);
  };
  const double cutoff = kOptions.cutoff_margin - std::log(rules_.tolerance);
  const int half_length = std::ceil(std::sqrt(2 * cutoff) / (spacing * kTileSize));
  for (const Mode& mode : modes_) {
    Point t = basis.whiten(mode.centre, q_);
    if (!(compute_norm(t) < spacing * kOrigin / 2)) continue;
    t[0] /= kTileSize;
    Tile centre = 0;
    for (int a = 0; a < q_; ++a)
      centre += (kOrigin + std::lround(t[a] / spacing)) * get_tile_step(a);
    for (int i = -half_length; i < half_length; ++i) add_tile(centre + i);
  }

  double maximum = -kInfinity;
  for (Index begin = 0, end; (end = tiles_.size()) > begin; begin = end) {
    standard_nodes_.resize((end - begin) * kTileSize, q_);
    for (int a = 0; a < q_; ++a) {
      for (Index i = begin; i < end; ++i) {
        const int x = get_coordinate(tiles_[i], a);
        for (int k = 0; k < kTileSize; ++k)
          standard_nodes_[a][(i - begin) * kTileSize + k] =
              spacing * (a ? x : x * kTileSize + k + 0.5);
      }
    }
    transform_nodes(basis, standard_nodes_);
    append_nodes(compute_log_integrand(nodes_));
    maximum = std::max(maximum, *std::max_element(values_[0], values_[0] + nodes_.size()));
    if (std::ssize(weights_) > 2 * rules_.max_node_count) break;
    const double threshold = maximum - cutoff;
    for (Index i = begin; i < end; ++i) {
      const double* const f = &weights_[i * kTileSize];
      if (f[0] > threshold) add_tile(tiles_[i] - 1);
      if (f[kTileSize - 1] > threshold) add_tile(tiles_[i] + 1);
      for (int a = 1; a < q_ && *std::max_element(f, f + kTileSize) > threshold; ++a)
        add_tile(tiles_[i] - get_tile_step(a)), add_tile(tiles_[i] + get_tile_step(a));
    }
  }
  return normalize_log_weights(weights_) + basis.log_volume +
         q_ * std::log(spacing / std::sqrt(2 * std::numbers::pi));
}

/// The largest difference between the weights of the even and of the odd points along an axis.
double GroupIntegrator::compute_alternating_sum() const {
  Point sums{};
  for (std::size_t i = 0; i < tiles_.size(); ++i) {
    const double* const w = &weights_[i * kTileSize];
    sums[0] += w[0] - w[1] + w[2] - w[3];
    for (int a = 1; a < q_; ++a)
      sums[a] += (get_coordinate(tiles_[i], a) % 2 ? -1 : 1) * (w[0] + w[1] + w[2] + w[3]);
  }
  return compute_norm(sums);
}

double GroupIntegrator::integrate_on_lattice() {
  const Mode& basis = *std::ranges::min_element(modes_, {}, &Mode::log_volume);
  const double log_target = std::log(kOptions.lattice_error_ratio * rules_.tolerance) / 2;
  // For a normal integrand, the alternating sum is at most 2 exp(-pi^2 / (2 spacing^2)).
  double spacing =
      kOptions.spacing_safety * std::numbers::pi / std::sqrt(2 * (std::numbers::ln2 - log_target));
  while (true) {
    const double log_likelihood = apply_lattice_rule(basis, spacing);
    const double log_sum = std::log(compute_alternating_sum());
    if (!(log_sum > log_target)) return log_likelihood;
    const double ratio = std::clamp(kOptions.spacing_safety * log_sum / log_target,
                                    kOptions.min_spacing_ratio, kOptions.max_spacing_ratio);
    if (weights_.size() > rules_.max_node_count * std::pow(ratio, q_)) return log_likelihood;
    spacing *= ratio;
  }
}

double GroupIntegrator::integrate(Index group) {
  evaluator_.select_group(group);
  find_modes();
  if (modes_.empty()) return -kInfinity;
  if (modes_.size() == 1) {
    double previous = modes_[0].log_mass, tolerance = kOptions.normal_tolerance;
    for (const QuadratureRules::HermiteRule& rule : rules_.hermite_rules) {
      const double log_likelihood = apply_hermite_rule(rule);
      if (std::abs(log_likelihood - previous) < tolerance) return log_likelihood;
      previous = log_likelihood, tolerance = rules_.tolerance;
    }
  }
  return integrate_on_lattice();
}

void GroupIntegrator::select_nodes() {
  const double min_weight = kOptions.min_weight_ratio * rules_.tolerance;
  Index count = 0;
  double sum = 0;
  for (std::size_t k = 0; k < weights_.size(); ++k) {
    if (weights_[k] < min_weight) continue;
    rule_nodes_[count] = rule_nodes_[k], sum += weights_[count++] = weights_[k];
  }
  weights_.resize(count);
  for (double& weight : weights_) weight *= 1 / sum;
  nodes_.resize(count, q_);
  for (int a = 0; a < q_; ++a)
    for (Index k = 0; k < count; ++k) nodes_[a][k] = rule_nodes_[k][a];
  nodes_.repeat_last_node();
  compute_effects(nodes_);
}

}  // namespace rootn::mixed
