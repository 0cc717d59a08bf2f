#include "models/diffusion/system/dual_matrix.hpp"

#include "base/linear_algebra.hpp"

namespace rootn::sde {
namespace {

void accumulate(Matrix& sum, Matrix term) {
  if (!sum.size())
    sum = std::move(term);
  else if (term.size())
    sum += term;
}

}  // namespace

DualMatrix DualMatrix::transpose() const { return {value.transpose(), tangent.transpose()}; }

DualMatrix operator*(const DualMatrix& A, const DualMatrix& B) {
  DualMatrix product{multiply(A.value, B.value)};
  if (A.tangent.size()) product.tangent = multiply(A.tangent, B.value);
  if (B.tangent.size()) accumulate(product.tangent, multiply(A.value, B.tangent));
  return product;
}

DualMatrix operator*(double factor, DualMatrix A) {
  A.value *= factor, A.tangent *= factor;
  return A;
}

DualMatrix operator+(DualMatrix A, const DualMatrix& B) {
  A.value += B.value;
  accumulate(A.tangent, B.tangent);
  return A;
}

DualMatrix operator-(DualMatrix A, DualMatrix B) { return std::move(A) + -1 * std::move(B); }

DualMatrix add_transpose(const DualMatrix& A) { return A.transpose() + A; }

}  // namespace rootn::sde
