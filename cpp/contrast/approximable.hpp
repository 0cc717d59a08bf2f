// An optional interface for contrasts whose derivatives cost many evaluations.
#pragma once

#include "contrast/contrast.hpp"

namespace rootn {

class Approximable {
 public:
  /// A much cheaper contrast that equals H to second order at theta, and has a similar shape
  /// further away; or null. It must not outlive this object.
  virtual std::unique_ptr<Contrast> create_approximation(const Vector& theta) const = 0;

 protected:
  ~Approximable() = default;
};

}  // namespace rootn
