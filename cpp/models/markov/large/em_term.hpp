// The terms of a large model. Each gives its values as a table, and from the expected counts its
// gradient, its M-step and its complete-data information. None has second derivatives.
#pragma once

#include <mutex>

#include "models/markov/large/row_table.hpp"
#include "models/markov/large/tabulated_term.hpp"

namespace rootn::hmm::large {

/// The allowed parameters: a box, and disjoint groups whose sums have an upper bound.
struct Domain {
  Vector lower, upper;
  Flags is_logarithmic;            // optimised on a log scale
  std::vector<int> simplex_index;  // (p): each parameter's group, or -1
  std::vector<double> simplex_totals;
  Vector guess;  // a point at which the likelihood is finite
};

/// What an E-step finds. Each vector has an entry for each parameter.
struct Statistics {
  Vector gradient;
  Vector information;  // the diagonal of the complete-data information, outside the simplices
  Vector counts;       // the expected number of rows that depend on the parameter
  Vector estimate_sums, estimate_weights;  // their ratio is the M-step
  int collapsed_state = -1;                // one whose likelihood is becoming unbounded

  void reset(Index parameter_count);

  /// A parameter that several states share gets the weighted mean of their estimates.
  void add_estimate(int parameter, double estimate, double weight) {
    estimate_sums[parameter] += weight * estimate, estimate_weights[parameter] += weight;
  }
};

/// A term at one theta. Its buffers are reused.
struct TermValues {
  Vector theta;
  Matrix table;             // (the term's rows, outputs)
  Matrix responsibilities;  // (rows, components), within each state's mixture
  Matrix distances;         // (rows, components): squared Mahalanobis distances, for Student's t
};

class EmTerm : public TabulatedTerm {
 public:
  /// Free probabilities are raised to `floor`, so that they have a derivative at 0.
  virtual void evaluate(const Vector& theta, double floor, TermValues& values) const = 0;

  /// `counts` is (the term's rows, outputs times `component_count`). Only an emission adds to the
  /// gradient; the other terms implement `add_derivatives`.
  virtual void accumulate(const TermValues& values, const Matrix& counts,
                          Statistics& statistics) const = 0;

  /// Sets the guesses of its parameters, and any constraints that only it knows.
  virtual void declare_parameters(Domain& domain) const = 0;

  /// Overwrites entries of `step` with the inverse complete-data information times `gradient`, if
  /// the diagonal is not accurate enough.
  virtual void precondition(const Vector& /* theta */, const Statistics&,
                            const Vector& /* gradient */, Vector& /* step */) const {}

  /// The term on some rows. `data` has those rows of the observations.
  virtual std::shared_ptr<const EmTerm> select_rows(const std::vector<Index>& rows,
                                                    std::shared_ptr<const RowTable> data) const = 0;

  void add_derivatives(const Vector&, const Matrix&, Vector&, Matrix*) const override;

  int component_count = 1;  // of each state's mixture

 private:
  /// Decoders create a reader for each task, so the last table is kept.
  std::shared_ptr<const Matrix> get_table(const Vector& theta) const final;

  mutable std::mutex mutex_;
  mutable std::shared_ptr<const TermValues> last_values_;
};

/// The first state whose spread is negligible, or is small and rests on too few rows; or -1.
/// `spreads` is (columns, components), with NaN for a spread that cannot collapse.
int find_collapsed_component(const Matrix& spreads, const Vector& counts, double min_count);

/// A spread under this fraction of a typical one has collapsed, whatever the number of rows.
inline constexpr double kCollapsedSpreadRatio = 1e-7;
/// A state with fewer rows than its parameters per column, plus this, must not be narrow.
inline constexpr double kSpareRowCount = 2.5;

}  // namespace rootn::hmm::large
