#include "posterior/target/surrogate.hpp"

namespace rootn::posterior {

namespace {

constexpr int kBlock = 64;
using Block = Eigen::Array<double, kBlock, 1>;

/// c + sum over j >= first of y_j times a polynomial of lower degree in y_j, ..., y_d.
Block horner(const std::vector<Block>& y, std::size_t first, int degree, const double*& c) {
  Block sum = Block::Constant(*c++);
  for (std::size_t j = first; j < y.size(); ++j) {
    if (degree == 1) {
      sum += *c++ * y[j];
    } else if (j + 1 == y.size()) {
      Block inner = Block::Constant(c[degree - 1]);
      for (int k = degree - 1; k--;) inner = inner * y[j] + c[k];
      sum += inner * y[j], c += degree;
    } else {
      sum += y[j] * horner(y, j, degree - 1, c);
    }
  }
  return sum;
}

}  // namespace

Column Surrogate::Patch::polynomial(const Matrix& white) const {
  Column result(white.rows());
  std::vector<Block> y(white.cols(), Block::Zero());
  for (Index i = 0; i < white.rows(); i += kBlock) {
    const Index count = std::min<Index>(kBlock, white.rows() - i);
    for (Index j = 0; j < white.cols(); ++j) std::copy_n(&white(i, j), count, y[j].data());
    const double* c = coefficients.data();
    const Block sum = horner(y, 0, degree, c);
    std::copy_n(sum.data(), count, &result[i]);
  }
  return result;
}

}  // namespace rootn::posterior
