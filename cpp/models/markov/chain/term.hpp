// Numbers that depend on the parameters and perhaps on the row: emissions, transitions, or the
// initial distribution.
#pragma once

#include <memory>
#include <vector>

#include "base/types.hpp"

namespace rootn::hmm {

enum class Quantity {
  values,
  lifted,       // the values, with a density that is 0 on a bound raised just enough to have a
                // derivative
  derivatives,  // the first derivatives listed in Term::slopes
};

/// A derivative that is not always 0.
struct JacobianNonzero {
  int output, parameter;
};

class Reader;  // in reader.hpp, for SIMD code only

class Term {
 public:
  virtual ~Term() = default;

  /// Its lanes count the term's own rows.
  virtual std::unique_ptr<Reader> reader(const Vector& theta, Quantity quantity) const = 0;

  /// Adds the weighted sum over rows and outputs of the first derivatives, and of the second if
  /// `hessian` is given. For an emission l = log b these are b'/b and b''/b.
  virtual void add_derivatives(const Vector& theta,
                               const Matrix& weights,  // (rows, outputs)
                               Vector& gradient, Matrix* hessian) const = 0;

  int width(Quantity quantity) const {
    return quantity == Quantity::derivatives ? derivatives.size() : outputs;
  }
  bool is_constant() const { return rows == 1 && !codes; }

  /// The term's own row for a row of the data.
  Index row(Index t) const {
    if (codes) return codes[t] < rows - 1 ? Index(codes[t]) : rows - 1;
    return rows > 1 ? t : 0;
  }

  /// Weights by row of the data, as weights by row of the term.
  Matrix condense(Matrix weights) const;

  int outputs = 0;
  std::vector<JacobianNonzero> derivatives;  // each pair at most once
  double cost_per_row = 0;                   // to read the values of one row

  // A term has one row for all the data, or one for each row of it, or one for each code. Codes
  // are whole numbers, with NaN for the last row.
  Index rows = 1;
  const double* codes = nullptr;
};

/// (rows, width): the quantity on each of the term's own rows.
RowMatrix tabulate(const Term& term, const Vector& theta, Quantity quantity);

/// A quantity of a term at one theta, by row of the data. Threads may share it.
class EvaluatedTerm {
 public:
  EvaluatedTerm(const Term& term, const Vector& theta, Quantity quantity);

  std::unique_ptr<Reader> reader() const;

  /// For log-densities: reads what `exponentiate` makes of them, one number more.
  std::unique_ptr<Reader> density_reader() const;

  /// The numbers of a constant term.
  const double* constants() const { return table_.data(); }

 private:
  const Term& term_;
  const Vector& theta_;
  Quantity quantity_;
  RowMatrix table_, densities_;  // with rows padded to whole packets, if there are codes
};

}  // namespace rootn::hmm
