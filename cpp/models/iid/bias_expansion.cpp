#include "models/iid/bias_expansion.hpp"

#include <algorithm>

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"

namespace rootn {
namespace {

constexpr double kIntegralTolerance = 1e-4;
// Rounding in the expectations reaches a bias divided by the square of the information's pivot.
constexpr double kSingular = 1e-12, kIllConditioned = 2e-6;

Index count_pairs(Index q) { return q * (q + 1) / 2; }
Index get_pair_index(Index a, Index b) { return count_pairs(std::max(a, b)) + std::min(a, b); }

/// One factor at one row of the design.
class Term {
 public:
  Term(const Factor& factor, const Vector& theta, const Vector& z)
      : p_(theta.size()),
        hessian_size_(factor.is_linear ? 0 : count_pairs(p_)),
        q_(factor.indices.scalar_outputs.size() / (1 + p_ + hessian_size_)) {
    Vector inputs(p_ + z.size());
    inputs << theta, z;
    indices_.resize(factor.indices.scalar_outputs.size());
    Evaluator(factor.indices, inputs.data()).run_epilogue(indices_.data());
    inputs.resize(q_ + z.size());
    inputs << indices_.head(q_), z;
    factor.integrand ? integrate(*factor.integrand, inputs) : sum(factor, inputs);
    if (status == Regularity::regular) check_identities();
  }

  Regularity status = Regularity::regular;
  bool smooth = true;  // whether E l_a l_b = -E l_ab

  /// (p, q): the gradient of each index.
  Matrix get_index_jacobian() const {
    Matrix D(p_, q_);
    for (Index a = 0; a < q_; ++a) D.col(a) = Vector::Map(derivatives(a), p_);
    return D;
  }

  /// -E l_ab is the more accurate where the score has a pole.
  Matrix information() const { return smooth ? Matrix(-curvature()) : outer(); }

  Index count_indices() const { return q_; }

  /// `VD` is V times the Jacobian.
  Vector adjustment(const Matrix& V, const Matrix& VD) const {
    const Matrix D = get_index_jacobian(), W = multiply(D.transpose(), VD), I = information();
    Vector inner = Vector::Zero(q_);
    for (Index b = 0; b < q_; ++b) {
      if (hessian_size_) inner -= I.col(b) * V.cwiseProduct(get_index_hessian(b)).sum() / 2;
      for (Index a = 0; a < q_; ++a)
        for (Index c = 0; c < q_; ++c) inner[a] += W(b, c) * (mixed(a, b, c) + third(a, b, c) / 2);
    }
    return multiply_vector(D, inner);
  }

  /// G_ijj for each i.
  Vector compute_repeated_third_derivatives(Index j) const {
    const Matrix D = get_index_jacobian(), I = information();
    Vector inner = Vector::Zero(q_), result = Vector::Zero(p_);
    for (Index b = 0; b < q_; ++b) {
      if (hessian_size_) {
        const Matrix index_hessian = get_index_hessian(b);
        inner -= I.col(b) * index_hessian(j, j);
        result -= 2 * I.col(b).dot(D.row(j)) * index_hessian.col(j);
      }
      for (Index a = 0; a < q_; ++a)
        for (Index c = 0; c < q_; ++c) inner[a] += D(j, b) * D(j, c) * third(a, b, c);
    }
    return result + multiply_vector(D, inner);
  }

 private:
  void integrate(const Integrand& integrand, const Vector& scalars) {
    Integrator integrator(integrand, scalars.data());
    const Integral& integral = integrator.integrate();
    means_ = integral.means;
    if (!(std::abs(integral.log_mass) < kIntegralTolerance))
      status = Regularity::undefined;
    else if (!(integral.error < kIntegralTolerance))
      status = Regularity::divergent;
  }

  void sum(const Factor& factor, const Vector& scalars) {
    Table table{{}, factor.nodes.rows()};
    for (Index j = 0; j < factor.nodes.cols(); ++j)
      table.columns.push_back(factor.nodes.col(j).data());
    means_.resize(factor.cubature->scalar_outputs.size());
    evaluate_tape(*factor.cubature, scalars.data(), table, means_.data());
    if (!means_.allFinite()) status = Regularity::undefined;
  }

  /// The score has mean 0 unless the support moves with theta where the density is not 0.
  void check_identities() {
    const Matrix square = outer();
    const Vector unit = square.diagonal().cwiseSqrt();
    if ((means_.head(q_).array().abs() > 1e-3 * unit.array()).any()) status = Regularity::irregular;
    smooth =
        ((square + curvature()).array().abs() <= 1e-2 * (unit * unit.transpose()).array()).all();
  }

  const double* derivatives(Index a) const {
    return indices_.data() + q_ + a * (p_ + hessian_size_);
  }
  Matrix get_index_hessian(Index a) const { return unpack_symmetric(derivatives(a) + p_, p_); }
  Matrix outer() const { return unpack_symmetric(means_.data() + q_, q_); }
  Matrix curvature() const { return unpack_symmetric(means_.data() + q_ + count_pairs(q_), q_); }

  /// As a covariance, in which the errors of the quadrature largely cancel.
  double mixed(Index a, Index b, Index c) const {
    return means_[q_ + 2 * count_pairs(q_) + get_pair_index(a, b) * q_ + c] -
           means_[q_ + count_pairs(q_) + get_pair_index(a, b)] * means_[c];
  }
  double third(Index a, Index b, Index c) const {
    return means_[q_ + (2 + q_) * count_pairs(q_) + get_pair_index(a, b) * q_ + c];
  }

  Index p_, hessian_size_, q_;
  Vector indices_, means_;
};

/// Terms are grouped by this many, so that their products with p x p matrices are matrix products.
constexpr Index kTermsPerGroup = 256;

/// The matrices get_part(k), for k in the group that begins at `first`, side by side.
Matrix join_group(Index first, Index term_count, const std::function<Matrix(Index)>& get_part) {
  std::vector<double> entries;
  Index row_count = 0;
  for (Index k = first; k < std::min(term_count, first + kTermsPerGroup); ++k) {
    const Matrix part = get_part(k);
    entries.insert(entries.end(), part.data(), part.data() + part.size());
    row_count = part.rows();
  }
  return Matrix::Map(entries.data(), row_count, entries.size() / row_count);
}

}  // namespace

Expectations Expansion::at(const Vector& theta, Index repeated_index) const {
  const Index p = theta.size(), count = factors_.size();
  std::vector<std::optional<Term>> terms(design_.rows() * count);
  parallel_for(terms.size(), estimate_evaluation_cost(), [&](Index k) {
    terms[k].emplace(*factors_[k % count], theta, design_.row(k / count).transpose());
  });

  Expectations result{
      Regularity::regular, Matrix::Zero(p, p), {}, Vector::Zero(p), Vector::Zero(p)};
  for (Index k = 0; k < std::ssize(terms); ++k) {
    const Term& term = *terms[k];
    result.status = biases_ && !term.smooth ? Regularity::irregular : term.status;
    if (result.status != Regularity::regular) return result;
  }
  const auto get_jacobian = [&](Index k) { return terms[k]->get_index_jacobian(); };
  const auto compute_weighted_jacobian = [&](Index k) {
    return multiply(get_jacobian(k), row_weights_[k / count] * terms[k]->information());
  };
  for (Index first = 0; first < std::ssize(terms); first += kTermsPerGroup) {
    check_interrupt();
    result.information += multiply(join_group(first, terms.size(), compute_weighted_jacobian),
                                   join_group(first, terms.size(), get_jacobian).transpose());
  }
  const Cholesky factor(result.information);
  result.inverse = factor.compute_inverse();
  if (!biases_) return result;
  const auto is_ill_conditioned = [](const std::optional<Term>& term) {
    const double pivot = Cholesky(term->information()).get_min_pivot();
    return kSingular < pivot && pivot < kIllConditioned;
  };
  if (!(factor.get_min_pivot() > kSingular) || std::ranges::any_of(terms, is_ill_conditioned))
    return result.status = Regularity::singular, result;
  Matrix VD;  // of the current group
  for (Index k = 0, column = 0; k < std::ssize(terms); column += terms[k++]->count_indices()) {
    if (k % kTermsPerGroup == 0) {
      check_interrupt();
      VD = multiply(result.inverse, join_group(k, terms.size(), get_jacobian));
      column = 0;
    }
    result.adjustment +=
        row_weights_[k / count] *
        terms[k]->adjustment(result.inverse, VD.middleCols(column, terms[k]->count_indices()));
    if (repeated_index >= 0)
      result.repeated_third_derivatives +=
          row_weights_[k / count] * terms[k]->compute_repeated_third_derivatives(repeated_index);
  }
  return result;
}

}  // namespace rootn
