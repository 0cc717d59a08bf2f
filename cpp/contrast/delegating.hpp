// The base of contrasts that take their initial estimates and symmetries from another contrast.
#pragma once

#include "contrast/contrast.hpp"

namespace rootn {

class DelegatingContrast : public Contrast {
 public:
  /// `delegate` has the same parameters, and must outlive this contrast.
  explicit DelegatingContrast(const Contrast& delegate) : delegate_(delegate) {}

  Index size() const final { return delegate_.size(); }
  Vector guess_parameters() const final { return delegate_.guess_parameters(); }
  Vector canonicalize(const Vector& theta, const FeasibleSet& feasible_set) const final {
    return delegate_.canonicalize(theta, feasible_set);
  }

 private:
  const Contrast& delegate_;
};

}  // namespace rootn
