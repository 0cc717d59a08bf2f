// A matrix with its derivative in one direction. Run on these, a gradient gives a Hessian's column.
#pragma once

#include "base/types.hpp"

namespace rootn::sde {

struct DualMatrix {
  Matrix value;
  Matrix tangent = {};  // empty if it is 0, which saves its products

  DualMatrix transpose() const;
};

DualMatrix operator*(const DualMatrix& A, const DualMatrix& B);
DualMatrix operator*(double factor, DualMatrix A);
DualMatrix operator+(DualMatrix A, const DualMatrix& B);
DualMatrix operator-(DualMatrix A, DualMatrix B);

/// A + A'.
DualMatrix add_transpose(const DualMatrix& A);

}  // namespace rootn::sde
