// EM: cheap monotone iterations that bring a start close enough for Newton's method.
#pragma once

#include <functional>

#include "contrast/contrast.hpp"
#include "models/markov/expectation/lane_counts.hpp"
#include "models/markov/hmm/model.hpp"

namespace rootn::hmm {

struct EmResult {
  Vector theta;
  double value = -kInfinity;
  Counts counts;  // at theta
  bool is_degenerate = false;
};

/// EM stops when H increases by less than `tolerance`, or too slowly to reach the threshold.
struct EmStopping {
  int max_iterations;
  double tolerance;
  double pruning_threshold = -kInfinity;
};

class Em {
 public:
  Em(const Model& model, const FeasibleSet& feasible_set);

  /// A point at which every state has the distribution that fits all the rows.
  const Vector& pooled() const { return pooled_; }

  /// The parameters that fit the counts, sought from `theta` and from the moments.
  Vector fit(const Counts& counts, const Vector& theta) const;

  /// Counts for these probabilities of the states, (rows, N), and this transition matrix.
  Counts compute_counts(Matrix distributions, const Matrix& P) const;

  /// Theta with moment estimates in place of the parameters that have no closed form.
  Vector estimate_by_moments(const Counts& counts, Vector theta) const;

  /// Theta moved by `fraction` toward `pooled`, so that every transition and category is possible.
  Vector make_interior(const Vector& theta, double fraction = 1e-6) const;

  /// Theta with the probabilities that are on their way to 0 put there.
  Vector snap_to_boundary(const EmResult& end) const;

  /// The E-step: H and the expected counts at theta.
  EmResult expect(Vector theta) const;

  /// Iterates from theta.
  EmResult run(Vector theta, const EmStopping& stopping) const;

  /// Iterates from each of `count` starts, in SIMD lanes if possible. The results have no counts.
  std::vector<EmResult> run_batch(int count, const std::function<Vector(int)>& generate_start,
                                  const EmStopping& stopping) const;

 private:
  struct Use {
    const FormulaTerm* term;
    const Part* part;
    Matrix Counts::* weights;
  };
  class Objective;
  class Iteration;

  void run_in_lanes(std::span<EmResult> runs, const EmStopping& stopping) const;
  void add_pseudocounts(Counts& counts) const;
  Vector maximize(const Counts& counts, Vector theta, int steps) const;
  FeasibleSet fix_closed_form_parameters(const Vector& theta) const;
  Vector extend(const Vector& from, const Vector& to, double factor) const;
  bool has_degenerate_state(const EmResult& result) const;

  const Model& model_;
  const FeasibleSet& feasible_set_;
  std::vector<Use> closed_, open_;  // parts with their maximum in closed form, and the rest
  Flags is_open_;
  Vector pooled_;
  Matrix pooled_widths_;
  bool uses_lanes_;
};

}  // namespace rootn::hmm
