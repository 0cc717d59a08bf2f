#include "models/markov/large/coordinates.hpp"

namespace rootn::hmm::large {
namespace {

constexpr double kMaxLogStep = 2;

using Simplex = Coordinates::Simplex;

double compute_squared_norm(const Simplex& simplex, const Vector& z) {
  double sum = 0;
  for (const Index k : simplex.indices) sum += z[k] * z[k];
  return sum;
}

double get_row_count(const Simplex& simplex, const Vector& counts) {
  return std::max(counts[simplex.indices[0]], 1.0);
}

/// The derivative of H in a probability, if the reference takes up the change.
double get_slope(const Point& point, Index k) {
  return k < point.theta.size() ? point.statistics.gradient[k] : 0;
}

double compute_mean_slope(const Simplex& simplex, const Point& point, double squared_norm) {
  double sum = 0;
  for (const Index k : simplex.indices) sum += point.z[k] * point.z[k] * get_slope(point, k);
  return sum / squared_norm;
}

}  // namespace

Coordinates::Coordinates(const Model& model)
    : model_(model), domain_(*model.domain), simplices_(domain_.simplex_totals.size()) {
  const Index p = domain_.lower.size(), size = p + simplices_.size();
  lower_.setConstant(size, -kInfinity), upper_.setConstant(size, kInfinity);
  for (std::size_t g = 0; g < simplices_.size(); ++g)
    simplices_[g].mass = domain_.simplex_totals[g];
  for (Index k = 0; k < p; ++k) {
    if (const int g = domain_.simplex_index[k]; g >= 0) {
      simplices_[g].indices.push_back(k), simplices_[g].mass -= domain_.lower[k];
      continue;
    }
    plain_indices_.push_back(k);
    lower_[k] = domain_.is_logarithmic[k] ? std::log(domain_.lower[k]) : domain_.lower[k];
    upper_[k] = domain_.is_logarithmic[k] ? std::log(domain_.upper[k]) : domain_.upper[k];
  }
  for (Index k = p; Simplex& simplex : simplices_) simplex.indices.push_back(k++);
}

Vector Coordinates::encode(const Vector& theta, const Vector& counts, double min_count) const {
  Vector z(lower_.size());
  for (const Index k : plain_indices_)
    z[k] = domain_.is_logarithmic[k] ? std::log(std::max(theta[k], 0.0)) : theta[k];
  for (const Simplex& simplex : simplices_) {
    const double floor = min_count / get_row_count(simplex, counts);
    long double remainder = 1;
    for (const Index k : simplex.indices) {
      const double q = k < theta.size() ? std::max(theta[k] - domain_.lower[k], 0.0) / simplex.mass
                                        : double(remainder);
      z[k] = std::sqrt(std::max(q, floor)), remainder -= q;
    }
  }
  return clamp(std::move(z));
}

Vector Coordinates::decode(const Vector& z) const {
  Vector theta(domain_.lower.size());
  for (const Index k : plain_indices_)
    theta[k] = z[k] <= lower_[k]           ? domain_.lower[k]
               : z[k] >= upper_[k]         ? domain_.upper[k]
               : domain_.is_logarithmic[k] ? std::exp(z[k])
                                           : z[k];
  for (const Simplex& simplex : simplices_) {
    const double factor = simplex.mass / compute_squared_norm(simplex, z);
    long double rounding_error = simplex.mass;
    Index largest = simplex.indices.back();
    for (const Index k : simplex.indices) {
      const double share = factor * z[k] * z[k];
      rounding_error -= share;
      if (k < theta.size()) theta[k] = domain_.lower[k] + share;
      if (std::abs(z[k]) > std::abs(z[largest])) largest = k;
    }
    if (largest < theta.size()) theta[largest] += double(rounding_error);
  }
  return theta;
}

Vector Coordinates::clamp(Vector z) const {
  for (const Index k : plain_indices_) z[k] = std::clamp(z[k], lower_[k], upper_[k]);
  return z;
}

Vector Coordinates::get_estimates(const Statistics& statistics, Vector theta) const {
  for (Index k = 0; k < theta.size(); ++k)
    if (statistics.estimate_weights[k] > 0)
      theta[k] = statistics.estimate_sums[k] / statistics.estimate_weights[k];
  return theta;
}

void Coordinates::transform_gradient(Point& point) const {
  point.gradient.resize(point.z.size());
  for (const Index k : plain_indices_)
    point.gradient[k] = get_slope(point, k) * (domain_.is_logarithmic[k] ? point.theta[k] : 1);
  for (const Simplex& simplex : simplices_) {
    const double squared_norm = compute_squared_norm(simplex, point.z);
    const double mean_slope = compute_mean_slope(simplex, point, squared_norm);
    const double factor = 2 * simplex.mass / squared_norm;
    for (const Index k : simplex.indices)
      point.gradient[k] = factor * point.z[k] * (get_slope(point, k) - mean_slope);
  }
}

void Coordinates::remove_active(const Point& point, Vector& vector) const {
  for (const Index k : plain_indices_)
    if (point.gradient[k] < 0 ? point.z[k] <= lower_[k] : point.z[k] >= upper_[k]) vector[k] = 0;
}

void Coordinates::remove_radial(const Point& point, Vector& vector) const {
  for (const Simplex& simplex : simplices_) {
    double product = 0;
    for (const Index k : simplex.indices) product += vector[k] * point.z[k];
    product /= compute_squared_norm(simplex, point.z);
    for (const Index k : simplex.indices) vector[k] -= product * point.z[k];
  }
}

Vector Coordinates::precondition(const Point& point, const Vector& gradient) const {
  const Statistics& statistics = point.statistics;
  Vector free_gradient = gradient, step(gradient.size());
  remove_active(point, free_gradient);
  for (const Index k : plain_indices_) {
    double information = statistics.information[k];
    // On a log scale the curvature has a term as large as the gradient.
    if (domain_.is_logarithmic[k])
      information = information * point.theta[k] * point.theta[k] + std::abs(point.gradient[k]);
    step[k] = information > 0 ? free_gradient[k] / information : 0;
  }
  model_.get_emission().precondition(point.theta, statistics, free_gradient, step);
  for (const Simplex& simplex : simplices_) {
    const double factor =
        compute_squared_norm(simplex, point.z) / (4 * get_row_count(simplex, statistics.counts));
    for (const Index k : simplex.indices) step[k] = factor * gradient[k];
  }
  remove_active(point, step);
  return step;
}

Vector Coordinates::compute_gradient_scales(const Point& point) const {
  Vector scales(point.z.size());
  for (const Index k : plain_indices_)
    scales[k] = std::sqrt(point.statistics.information[k]) *
                (domain_.is_logarithmic[k] ? point.theta[k] : 1);
  for (const Simplex& simplex : simplices_)
    for (const Index k : simplex.indices)
      scales[k] = 2 * std::sqrt(get_row_count(simplex, point.statistics.counts));
  return scales;
}

double Coordinates::limit_step(const Vector& step) const {
  double longest = kMaxLogStep;
  for (const Index k : plain_indices_)
    if (domain_.is_logarithmic[k]) longest = std::max(longest, std::abs(step[k]));
  return kMaxLogStep / longest;
}

std::vector<SimplexEntry> Coordinates::find_rare_entries(const Point& point,
                                                         double max_count) const {
  std::vector<SimplexEntry> entries;
  for (const Simplex& simplex : simplices_) {
    const double n = get_row_count(simplex, point.statistics.counts);
    const double squared_norm = compute_squared_norm(simplex, point.z);
    const double mean_slope = compute_mean_slope(simplex, point, squared_norm);
    const double unit = std::sqrt(squared_norm / n);
    // The bound on the share keeps at least one entry of a simplex that has few rows.
    const double limit = std::min(max_count, 0.5 * n / simplex.indices.size());
    for (const Index k : simplex.indices)
      if (const double count = n * point.z[k] * point.z[k] / squared_norm; count < limit)
        entries.push_back({k, count, unit, simplex.mass * (get_slope(point, k) - mean_slope) / n});
  }
  return entries;
}

}  // namespace rootn::hmm::large
