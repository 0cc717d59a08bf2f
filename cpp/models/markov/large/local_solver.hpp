// A local maximum without a Hessian: EM, and then L-BFGS with the EM step as its preconditioner.
// Either kind of step costs one E-step, and the second converges superlinearly.
#pragma once

#include "contrast/optimum.hpp"
#include "models/markov/large/coordinates.hpp"

namespace rootn::hmm::large {

struct LocalResult {
  Status status = Status::no_start;  // `stalled` if it was pruned, or is not verified
  Vector theta = {};
  double value = -kInfinity;
  int collapsed_state = -1;
  int evaluation_count = 0;

  bool is_usable() const { return status == Status::converged || status == Status::stalled; }
};

/// A run stops if `horizon` times its recent increase per iteration would not reach `threshold`.
struct Pruning {
  double threshold = -kInfinity, horizon = 0;

  bool rejects(double value, double increase) const {
    return value + horizon * increase < threshold;
  }
};

class LocalSolver {
 public:
  explicit LocalSolver(const Model& model)
      : model_(model), coordinates_(model), evaluator_(model) {}

  /// Comes close enough to compare maxima, unless it is pruned.
  LocalResult approach_maximum(const Vector& start, const Pruning& pruning);

  /// Converges, verifies the maximum by Hessian-vector products, and puts probabilities on 0.
  LocalResult refine_maximum(const Vector& start);

  Evaluator& get_evaluator() { return evaluator_; }

 private:
  struct Stopping {
    double tolerance;
    Pruning pruning;
    double min_count;
    int max_iterations;
  };

  /// Returns whether H and its gradient are finite.
  bool evaluate(Vector z, Point& point);
  Status run(const Vector& start, const Stopping& stopping);
  Status run_em(const Stopping& stopping);
  Status run_lbfgs(const Stopping& stopping);
  bool search_line(const Vector& direction, double min_increase);
  bool release_probabilities(double min_increase);
  bool improve_by_conjugate_gradients(Vector residual, bool is_gradient, double min_increase);
  Status verify_maximum(const Stopping& stopping);
  LocalResult create_result(Status status) const;

  const Model& model_;
  Coordinates coordinates_;
  Evaluator evaluator_;
  Point point_, trial_;
  double recent_increase_ = 0;
  int evaluation_count_ = 0;
};

}  // namespace rootn::hmm::large
