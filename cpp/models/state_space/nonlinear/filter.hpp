// An approximate filter, seen as a function from the parameters to each row's log-likelihood.
#pragma once

#include <memory>

#include "base/types.hpp"

namespace rootn::filtering {

class Filter {
 public:
  struct Evaluation {
    Vector terms;
    std::shared_ptr<const Filter> replacement;  // the filter that gave them, unless it is this one
  };

  virtual ~Filter() = default;

  virtual double estimate_evaluation_cost() const = 0;

  /// Each row's log predictive density, with no check that the discretisation suits theta.
  virtual Vector compute_terms(const Vector& theta) const = 0;

  /// The terms on a discretisation that suits theta.
  virtual Evaluation evaluate(const Vector& theta) const { return {compute_terms(theta), nullptr}; }
};

/// Theta, followed by one row of `values`: the scalar inputs of a tape.
inline Vector append_row(const Vector& theta, const RowMatrix& values, Index row) {
  Vector scalars(theta.size() + values.cols());
  std::copy_n(values.data() + row * values.cols(), values.cols(),
              std::copy_n(theta.data(), theta.size(), scalars.data()));
  return scalars;
}

}  // namespace rootn::filtering
