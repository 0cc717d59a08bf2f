// Probabilities and expectations under any log-density of one variable, in any units.
//
// The mode of each mixture component is found first. Gauss-Kronrod panels of doubling width extend
// from it to each end of the support, in a variable u in which power-distribution tails decay
// exponentially. The panels with the largest errors are then bisected. At the end of the
// floating-point range, the decay rate in u gives the remainder or shows divergence. A discrete
// distribution is summed outward from its modes.
#pragma once

#include <cmath>
#include <vector>

#include "formula/evaluator.hpp"

namespace rootn {

/// Both tapes take the same scalars, and the column y.
struct Integrand {
  Tape components;  // the two ends of the support; by row, the log-density of each mode's component
  Tape values;      // by row, log f(y) and then each function g(y) to be averaged
  bool discrete;
  bool has_kinks;  // f or its derivative may be discontinuous
  bool atom;       // a continuous distribution that also has the probability f(0) at 0

  Index functions() const { return values.row_outputs.size() - 1; }
};

struct Integral {
  double log_mass;  // log P(lower < Y <= upper)
  Vector means;     // of each g, given that event
  double error;     // relative to the mean of |g|; infinite if one of them diverges
};

/// Not thread-safe: use one for each thread.
class Integrator {
 public:
  Integrator(const Integrand& integrand, const double* scalars);

  /// Moves to another distribution of the family. Returns false at once if it is the same one.
  bool reset(const double* scalars);

  const Integral& integrate(double lower = -kInfinity, double upper = kInfinity);
  double log_density(double y);

  struct Mode {
    double location, width;
  };
  const Mode& get_first_mode() const { return modes_.front(); }
  double lowest() const { return ends_[0]; }
  double highest() const { return ends_[1]; }
  bool discrete() const { return integrand_.discrete; }

 private:
  /// y(u), for u >= 0: from an anchor towards one end of the support.
  struct HalfLineTransform {
    double anchor, end, width;
    double invert(double y) const;
  };
  struct Panel {
    HalfLineTransform transform;
    double lower, upper;  // equal if the panel cannot be bisected
    double shift;         // its sums are relative to exp(shift)
    Index column;         // of its sums
  };

  void find_modes();
  void add_tail_panels(const HalfLineTransform& transform, double limit);
  void sum_terms(double first, double limit, int direction);
  void refine();

  Panel& add_panel(const HalfLineTransform& transform = {}, double lower = 0, double upper = 0);
  Index add_column();
  void integrate_panel(Panel& panel);
  void add_remainder(const HalfLineTransform& transform, double u);
  void add_terms(double first, int count, int direction);
  void merge_last_panels();
  void map_nodes(const HalfLineTransform& transform, const double* u);
  void accumulate_panel(Panel& panel, int count, const double* weights, const double* check);

  double get_term(Index k, int node) const;  // f g_k in the latest panel, where g_0 = 1
  bool is_tail_negligible(int node) const;
  double get_relative_scale(double shift) const {
    return shift == shift_ ? 1 : std::exp(shift - shift_);
  }

  static constexpr int kNodes = 16;

  const Integrand& integrand_;
  Evaluator components_, values_;
  std::vector<double> scalars_;
  double ends_[2];
  std::vector<Mode> modes_;  // ascending

  double y_[kNodes], log_jacobian_[kNodes], density_[kNodes];  // of the latest panel
  std::vector<Panel> panels_;
  Matrix sums_, sizes_,
      errors_;   // (1 + functions, panels): of f g, of |f g|, and the error estimate
  Vector size_;  // sizes_ summed, relative to exp(shift_)
  double shift_;
  Index column_count_;
  Integral result_;
};

/// Writes the least y at which the cdf reaches each of `levels`, which must ascend.
void find_quantiles(Integrator& integrator, const double* levels, Index count, double* quantiles);

}  // namespace rootn
