// Coordinates z in which only a box constrains the parameters.
//
// The probabilities of a simplex are q = u^2 / |u|^2, with one more u than there are parameters. A
// maximum at q = 0 is then a regular maximum at u = 0, and the complete-data information of n rows
// is 4 n in every direction. The other coordinates are the parameters or their logarithms.
#pragma once

#include "models/markov/large/model.hpp"

namespace rootn::hmm::large {

/// A point with its E-step.
struct Point {
  Vector z, theta, gradient;  // the gradient is in z
  double value = -kInfinity;
  Statistics statistics;
};

/// One probability of a simplex, at a point.
struct SimplexEntry {
  Index index;         // in z
  double count;        // its expected number of rows
  double unit;         // the u that gives it one row
  double growth_rate;  // the relative increase that an EM step would give it
};

class Coordinates {
 public:
  explicit Coordinates(const Model& model);

  /// Each probability is raised until it has `min_count` of the expected `counts`.
  Vector encode(const Vector& theta, const Vector& counts, double min_count) const;
  Vector decode(const Vector& z) const;
  Vector clamp(Vector z) const;

  /// The parameters of the M-step, with those of `theta` where it has no estimate.
  Vector get_estimates(const Statistics& statistics, Vector theta) const;

  /// Sets `point.gradient` from the statistics.
  void transform_gradient(Point& point) const;

  /// Sets the entries of `vector` to 0 where the gradient holds z on a bound.
  void remove_active(const Point& point, Vector& vector) const;

  /// Removes the parts of `vector` along which H is constant, since they only scale a simplex's u.
  void remove_radial(const Point& point, Vector& vector) const;

  /// The inverse complete-data information times `gradient`. It is about the step of EM.
  Vector precondition(const Point& point, const Vector& gradient) const;

  /// The square root of the diagonal of the complete-data information.
  Vector compute_gradient_scales(const Point& point) const;

  /// The factor, at most 1, that keeps a step from changing a logarithm by too much.
  double limit_step(const Vector& step) const;

  /// The entries with under `max_count` expected rows.
  std::vector<SimplexEntry> find_rare_entries(const Point& point, double max_count) const;

  struct Simplex {
    std::vector<Index> indices;  // in z; the last is the reference, which is not in theta
    double mass;                 // its total, less the lower bounds
  };
  const std::vector<Simplex>& get_simplices() const { return simplices_; }

 private:
  const Model& model_;
  const Domain& domain_;
  std::vector<Simplex> simplices_;
  std::vector<Index> plain_indices_;  // of the parameters in no simplex
  Vector lower_, upper_;              // of z
};

}  // namespace rootn::hmm::large
