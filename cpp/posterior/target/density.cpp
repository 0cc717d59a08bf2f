#include "posterior/target/density.hpp"

#include "base/parallel.hpp"

namespace rootn::posterior {
namespace {

// The budget of one block. Costs are operation counts.
constexpr double kMaxPoints = 1 << 25, kMaxCost = 1.2e12, kMinEvaluations = 1 << 17;

}  // namespace

Density::Density(const Contrast& contrast, const Prior& prior, const FeasibleSet& full_set)
    : contrast(contrast), prior(prior), full_set(full_set) {
  for (Index j = 0; j < full_set.size(); ++j)
    if (!full_set.is_fixed(j)) block.push_back(j);
  const Index d = block.size();
  feasible_set = {extract(full_set.lower), extract(full_set.upper), Matrix(0, d), Vector(0),
                  Flags(d)};
  for (Index j = 0; j < d; ++j) feasible_set.is_scale[j] = full_set.is_scale[block[j]];
  const Vector fixed_values = embed(Vector::Zero(d));
  for (Index i = 0; i < full_set.b.size(); ++i) {
    const Vector row = full_set.A.row(i), block_row = extract(row);
    if (block_row.isZero(0)) continue;
    const Index k = feasible_set.b.size();
    feasible_set.A.conservativeResize(k + 1, d), feasible_set.b.conservativeResize(k + 1);
    feasible_set.A.row(k) = block_row, feasible_set.b[k] = full_set.b[i] - row.dot(fixed_values);
  }
}

Vector Density::embed(const Vector& point) const {
  Vector theta = full_set.lower;
  for (Index j = 0; j < point.size(); ++j) theta[block[j]] = point[j];
  return theta;
}

Matrix Density::embed_rows(const Matrix& points) const {
  Matrix thetas(points.rows(), full_set.size());
  for (Index j = 0; j < full_set.size(); ++j) thetas.col(j).setConstant(full_set.lower[j]);
  for (Index j = 0; j < size(); ++j) thetas.col(block[j]) = points.col(j);
  return thetas;
}

Vector Density::extract(const Vector& theta) const { return select_rows(theta, block); }

Vector Density::canonicalize(const Vector& point) const {
  const Vector theta = embed(point), image = contrast.canonicalize(theta, full_set);
  for (Index j = 0; j < theta.size(); ++j)
    if (full_set.is_fixed(j) && std::abs(image[j] - theta[j]) > 1e-9 * std::abs(theta[j]))
      return point;
  return extract(image);
}

Flags Density::inside(const Matrix& points) const {
  Flags result = find_rows_in_box(points, feasible_set.lower, feasible_set.upper);
  const Matrix sums = transform_rows(points, feasible_set.A);
  for (Index k = 0; k < sums.cols(); ++k)
    result = result && sums.col(k).array() < feasible_set.b[k];
  return result;
}

Column Density::exact(const Matrix& points) const {
  const Matrix thetas = embed_rows(points);
  const Column log_prior = prior.values(thetas);
  const Flags allowed = inside(points);
  std::vector<Index> valid_rows;
  Vector theta;
  for (Index i = 0; i < points.rows(); ++i) {
    if (!allowed[i] || !std::isfinite(log_prior[i])) continue;
    theta = thetas.row(i);
    const Vector point = points.row(i);
    if (contrast.canonicalize(theta, full_set) == theta ||
        ((canonicalize(point) - point).array().abs() <= 1e-9 * point.array().abs() + 1e-14).all())
      valid_rows.push_back(i);
    else
      folded = true;
  }
  const Vector log_densities = contrast.compute_values(select_rows(thetas, valid_rows));
  evaluations += valid_rows.size();
  Column result = Column::Constant(points.rows(), -kInfinity);
  for (Index k = 0; k < log_densities.size(); ++k)
    if (std::isfinite(log_densities[k]))
      result[valid_rows[k]] = log_densities[k] + log_prior[valid_rows[k]];
  return result;
}

Column Density::operator()(const Matrix& points) const {
  points_seen += points.rows();
  report_progress(get_spent_fraction());
  if (!surrogate) return exact(points);
  std::vector<Index> uncertain;
  Column result = surrogate->values(points, uncertain);
  const Flags allowed = inside(points);
  for (Index i = 0; i < result.size(); ++i)
    if (!allowed[i]) result[i] = -kInfinity;
  if (!uncertain.empty()) {
    const Column exact_values = exact(select_rows(points, uncertain));
    for (Index k = 0; k < exact_values.size(); ++k) result[uncertain[k]] = exact_values[k];
  }
  return result;
}

double Density::estimate_evaluation_cost() const {
  if (!contrast.estimate_evaluation_cost()) return 0;
  return 200 * size() + (surrogate ? 0 : contrast.estimate_evaluation_cost());
}

double Density::get_spent_fraction() const {
  return std::max(points_seen / kMaxPoints,
                  evaluations / std::max(kMinEvaluations, kMaxCost / cost()));
}

bool Density::is_within_budget(double points) const {
  const double exact_share = surrogate ? 0 : 1;
  return points_seen + points <= kMaxPoints &&
         evaluations + exact_share * points <= std::max(kMinEvaluations, kMaxCost / cost());
}

}  // namespace rootn::posterior
