// The likelihood of one group: the mean of exp h(beta, L z) over standard normal z.
//
// A scan of the prior's range and Newton steps locate the modes of the integrand. With one mode,
// Gauss-Hermite rules of increasing order are tried until two agree. Otherwise the trapezoid rule
// runs on a lattice that grows from the modes, and is refined until its alternating sums vanish.
// Only values of h are used, so h may have kinks.
#pragma once

#include <cstdint>

#include "models/mixed/groups.hpp"

namespace rootn::mixed {

using Point = std::array<double, kMaxEffects>;
using Square = std::array<Point, kMaxEffects>;  // by rows

/// The tables that all groups share.
struct QuadratureRules {
  struct HermiteRule {
    NodeTable nodes;
    std::vector<double> log_weights;  // divided by the normal density's kernel
  };

  /// `tolerance` bounds the difference between two rules' logarithms for one group. The error of
  /// the finer rule is typically a hundredth of that. The scan has `scan_count` points on each
  /// axis, and a lattice is not refined beyond `max_node_count`.
  QuadratureRules(int effect_count, double tolerance, int scan_count,
                  const std::vector<int>& hermite_orders, Index max_node_count);

  int effect_count;
  double tolerance;
  int scan_count;
  Index max_node_count;
  double scan_spacing;
  NodeTable scan_nodes;
  std::vector<HermiteRule> hermite_rules;
};

/// Solves C C' = S for a lower triangular C, in place. False if a pivot is under `min_pivot`.
bool factorize(Square& S, int size, double min_pivot);

/// x becomes C^-1 x, or C'^-1 x.
void solve_lower(const Square& C, int size, Point& x);
void solve_transposed(const Square& C, int size, Point& x);

/// Runs on one thread. The arguments must outlive it.
class GroupIntegrator {
 public:
  GroupIntegrator(const QuadratureRules& rules, GroupEvaluator& evaluator, const Square& L)
      : rules_(rules), q_(rules.effect_count), evaluator_(evaluator), L_(L) {}

  /// Returns the log-likelihood. It is -infinity if no node has a finite value.
  double integrate(Index group);

  /// The posterior rule, without its negligible nodes: z, u = L z, and their probabilities.
  const NodeTable& get_nodes() const { return nodes_; }
  const NodeTable& get_effects() const { return effects_; }
  const std::vector<double>& get_weights() const { return weights_; }

  /// Sets the posterior rule after a call of `integrate` with a finite result.
  void select_nodes();

 private:
  /// A normal approximation: z = centre + R t for standard normal t, with R upper triangular.
  struct Mode {
    Point centre;
    Square R;
    double log_volume, log_mass;  // of R, and of Laplace's approximation
    Point whiten(Point z, int size) const;
  };
  using Tile = std::uint64_t;  // a run of lattice points along the first axis

  void compute_effects(const NodeTable& nodes);
  const double* compute_log_integrand(const NodeTable& nodes);
  void transform_nodes(const Mode& mode, const NodeTable& standard_nodes);
  void append_nodes(const double* log_weights);
  void find_modes();
  Mode locate_mode(const Point& start);
  double apply_hermite_rule(const QuadratureRules::HermiteRule& rule);
  double apply_lattice_rule(const Mode& basis, double spacing);
  double compute_alternating_sum() const;
  double integrate_on_lattice();

  const QuadratureRules& rules_;
  const int q_;
  GroupEvaluator& evaluator_;
  const Square& L_;
  std::vector<Mode> modes_;
  std::vector<std::pair<double, Index>> scan_maxima_;
  std::vector<Tile> tiles_, sorted_tiles_;
  NodeTable standard_nodes_, nodes_, effects_, values_;
  std::vector<Point> rule_nodes_;  // of the latest rule
  std::vector<double> weights_;
};

}  // namespace rootn::mixed
