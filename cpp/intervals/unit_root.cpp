#include "intervals/unit_root.hpp"

#include <algorithm>
#include <array>
#include <boost/random/normal_distribution.hpp>
#include <cmath>
#include <memory>
#include <mutex>
#include <random>

#include "base/linear_algebra.hpp"
#include "formula/evaluator.hpp"
#include "intervals/options.hpp"

namespace rootn {
namespace {

constexpr int kPathCount = kUnitRootOptions.path_count, kStepCount = kUnitRootOptions.step_count;
constexpr int kMaxNodeCount = 64;

/// Simulated paths at one c. A path is y = level g + J, where g is deterministic. Each statistic is
/// an integral over [0, 1], and g and J are centred in all but the means.
struct LimitPaths {
  using Column = std::array<float, kPathCount>;
  Column noise, mean_J, J_J, g_J, J_noise, g_noise;
  float mean_g, g_g;
};

/// (steps, paths): the increments of W, which every c shares.
const std::vector<float>& get_limit_increments() {
  static const std::vector<float> increments = [] {
    std::mt19937_64 engine(0);
    boost::random::normal_distribution<> normal(0, 1 / std::sqrt(kStepCount));
    std::vector<float> draws(kStepCount * kPathCount);
    for (float& draw : draws) draw = normal(engine);
    return draws;
  }();
  return increments;
}

std::unique_ptr<LimitPaths> simulate_limit_paths(double c) {
  // The autoregression keeps the exact decay, and the exact variance of one step.
  const double h = 1.0 / kStepCount;
  const float decay = std::exp(-c * h);
  const double gain = c ? -std::expm1(-c * h) / c : h;
  const float noise_gain = c ? std::sqrt(-std::expm1(-2 * c * h) / (2 * c * h)) : 1;
  std::array<float, kStepCount> g{};
  double mean_g = 0, g_g = 0;
  for (int t = 1; t < kStepCount; ++t) mean_g += h * (g[t] = decay * g[t - 1] + gain);
  for (float& value : g) value -= mean_g, g_g += h * value * value;

  auto paths = std::make_unique<LimitPaths>();
  paths->mean_g = mean_g, paths->g_g = g_g;
  constexpr int kBlockSize = 64;
  for (int first = 0; first < kPathCount; first += kBlockSize) {
    std::array<float, kBlockSize> J{}, W{}, sum_J{}, J_J{}, g_J{}, J_noise{}, g_noise{};
    for (int t = 0; t < kStepCount; ++t) {
      std::array<float, kBlockSize> dW;
      std::copy_n(&get_limit_increments()[t * kPathCount + first], kBlockSize, dW.begin());
      for (int i = 0; i < kBlockSize; ++i) {
        W[i] += dW[i], sum_J[i] += J[i], J_J[i] += J[i] * J[i], g_J[i] += g[t] * J[i];
        J_noise[i] += J[i] * dW[i], g_noise[i] += g[t] * dW[i];
        J[i] = decay * J[i] + noise_gain * dW[i];
      }
    }
    for (int i = 0; i < kBlockSize; ++i) {
      const double mean = h * sum_J[i];
      paths->noise[first + i] = W[i];
      paths->mean_J[first + i] = mean;
      paths->J_J[first + i] = h * J_J[i] - mean * mean;
      paths->g_J[first + i] = h * g_J[i];
      paths->J_noise[first + i] = J_noise[i] - mean * W[i];
      paths->g_noise[first + i] = g_noise[i];
    }
  }
  return paths;
}

double get_node_position(double c) { return std::asinh(c / 2) / kUnitRootOptions.node_spacing; }

/// The paths at the c whose position is `node`. They are simulated on first use.
const LimitPaths& get_limit_paths(int node) {
  static std::array<std::unique_ptr<LimitPaths>, kMaxNodeCount> paths;
  static std::array<std::once_flag, kMaxNodeCount> flags;
  const int index = node - int(std::floor(get_node_position(kUnitRootOptions.min_reversion)));
  std::call_once(flags.at(index), [&] {
    paths[index] = simulate_limit_paths(2 * std::sinh(node * kUnitRootOptions.node_spacing));
  });
  return *paths[index];
}

double compute_normal_tail(double z) { return std::erfc(z / std::sqrt(2.0)) / 2; }

/// The value that `rank` others exceed. A subsample gives a threshold that most values fail.
float select_upper_order_statistic(LimitPaths::Column& values, int rank) {
  constexpr int kSubsampleSize = 256, kStride = kPathCount / kSubsampleSize;
  float *begin = values.data(), *end = begin + kPathCount;
  float* pivot = begin + std::min(rank / kStride * 3 / 2 + 6, kSubsampleSize - 1);
  std::nth_element(begin, pivot, begin + kSubsampleSize, std::greater());
  float* split =
      std::partition(begin, end, [threshold = *pivot](float x) { return x > threshold; });
  std::nth_element(begin, begin + rank, begin + rank < split ? split : end, std::greater());
  return begin[rank];
}

/// The value that the t statistic of w'(level, slope) exceeds with the tail probability of z. With
/// a `known_offset`, the regression has no intercept, and its regressor is y plus that offset.
double compute_limit_quantile(double c, float level, float w_level, float w_slope,
                              std::optional<float> known_offset, double z) {
  const double position = get_node_position(c);
  const int node = std::floor(position);
  const LimitPaths &a = get_limit_paths(node), &b = get_limit_paths(node + 1);
  const float fraction = position - node;
  const float mean_g = std::lerp(a.mean_g, b.mean_g, fraction);
  const float g_g = std::lerp(a.g_g, b.g_g, fraction);

  using Block = Eigen::Array4f;
  LimitPaths::Column signed_squares;  // t |t|, which has the order of t
  for (int i = 0; i < kPathCount; i += Block::SizeAtCompileTime) {
    const auto mix = [&](LimitPaths::Column LimitPaths::* column) -> Block {
      const Block first = Block::Map(&(a.*column)[i]);
      return first + fraction * (Block::Map(&(b.*column)[i]) - first);
    };
    const Block variance =
        level * (level * g_g + 2 * mix(&LimitPaths::g_J)) + mix(&LimitPaths::J_J);
    const Block score = level * mix(&LimitPaths::g_noise) + mix(&LimitPaths::J_noise);
    const Block mean = level * mean_g + mix(&LimitPaths::mean_J), noise = Block::Map(&a.noise[i]);
    Block error, error_variance;
    if (known_offset) {
      const Block distance = mean + *known_offset;
      error = std::copysign(1.0f, w_slope) * (distance * noise + score);
      error_variance = distance.square() + variance;
    } else {
      const Block leverage = w_slope - w_level * mean;
      error = w_level * noise * variance + leverage * score;
      error_variance = variance * (w_level * w_level * variance + leverage.square());
    }
    Block::Map(&signed_squares[i]) = error * error.abs() / error_variance;
  }

  double simulated_z = z;
  while (kPathCount * compute_normal_tail(simulated_z) < kUnitRootOptions.min_tail_count)
    simulated_z = std::min(simulated_z, 3.0) - 0.05;
  const float square =
      select_upper_order_statistic(signed_squares, kPathCount * compute_normal_tail(simulated_z));
  return std::copysign(std::sqrt(std::abs(square)), square) + z - simulated_z;
}

}  // namespace

UnitRootCalibration::UnitRootCalibration(const LinearDrift& drift, const Maximum& maximum,
                                         double term_count)
    : drift_(drift), maximum_(maximum), term_count_(term_count) {
  const Index p = maximum.theta.size();
  const Vector outputs = evaluate_drift(maximum.theta);
  const Vector gradients[] = {outputs.segment(2, p), outputs.segment(2 + p, p)};
  for (int k = 0; k < 2; ++k)
    covariances_[k] = multiply_vector(maximum.inverse_hessian, gradients[k]);
  const double level_variance = gradients[0].dot(covariances_[0]);
  const double slope_variance = gradients[1].dot(covariances_[1]);
  const double covariance = gradients[0].dot(covariances_[1]);
  const double determinant = level_variance * slope_variance - covariance * covariance;
  parameter_mask_ = gradients[0].array() != 0 || gradients[1].array() != 0;
  estimate_ = {outputs[0], outputs[1]};
  double noise_variance = determinant / slope_variance;  // of the level, if the slope is known
  if (determinant > kUnitRootOptions.min_independence * level_variance * slope_variance) {
    precision_ << slope_variance, -covariance, -covariance, level_variance;
    precision_ /= determinant;
  } else {
    // The drift is 0 at a known state. The initial state is this far above it.
    const double offset = covariance / slope_variance;
    double mean_square = 0;
    for (Index i = 0; i < drift.rows.rows(); ++i)
      mean_square += std::pow(offset - drift.rows(i, drift.rows.cols() - 1), 2) / drift.rows.rows();
    noise_variance = slope_variance * mean_square;
    precision_ << 0, 0, 0, 1 / slope_variance;
    known_offset_ = offset / (std::sqrt(noise_variance * drift.path_count) * drift.span);
  }
  units_ = {1 / std::sqrt(noise_variance * drift.path_count), drift.span};
  const double c = -estimate_[1] * drift.span;
  is_needed_ = noise_variance > 0 && c < kUnitRootOptions.max_reversion &&
               c > 2 * kUnitRootOptions.min_reversion;
}

Vector UnitRootCalibration::evaluate_drift(const Vector& theta) const {
  const Index p = theta.size(), row_count = drift_.rows.rows();
  Vector inputs(p + drift_.rows.cols()), outputs(2 + 2 * p), total = Vector::Zero(2 + 2 * p);
  std::copy_n(theta.data(), p, inputs.data());
  for (Index i = 0; i < row_count; ++i) {
    std::copy_n(&drift_.rows(i, 0), drift_.rows.cols(), inputs.data() + p);
    Evaluator(*drift_.tape, inputs.data()).run_epilogue(outputs.data());
    total += outputs;
  }
  return total / row_count;
}

double UnitRootCalibration::compute_value(const Vector& theta) const {
  Vector gradient;
  Matrix hessian;
  return compute_hessian(theta, gradient, hessian);
}

double UnitRootCalibration::compute_hessian(const Vector& theta, Vector& gradient,
                                            Matrix& hessian) const {
  const Index p = size();
  const Vector outputs = evaluate_drift(theta);
  const auto get_derivative = [&](Index j) {
    return Eigen::Vector2d{outputs[2 + j], outputs[2 + p + j]};
  };
  const Eigen::Vector2d error{outputs[0] - estimate_[0], outputs[1] - estimate_[1]};
  gradient.resize(p), hessian.resize(p, p);
  for (Index j = 0; j < p; ++j) {
    const Eigen::Vector2d weighted = precision_ * get_derivative(j);
    gradient[j] = -weighted.dot(error);
    for (Index k = 0; k < p; ++k) hessian(j, k) = -weighted.dot(get_derivative(k));
  }
  return maximum_.value - error.dot(precision_ * error) / 2;
}

double UnitRootCalibration::compute_variance_share(const ParameterFunction& function) const {
  Vector gradient;
  function.compute_linked(maximum_.theta, &gradient);
  const Eigen::Vector2d covariances{covariances_[0].dot(gradient), covariances_[1].dot(gradient)};
  return covariances.dot(precision_ * covariances) /
         compute_quadratic_form(maximum_.inverse_hessian, gradient);
}

RootCorrection UnitRootCalibration::create_correction(const ParameterFunction& function,
                                                      double z) const {
  // The other parameters, and further independent paths, add normal noise to the root.
  const double weight = std::sqrt(compute_variance_share(function) / drift_.path_count);
  // The Bartlett factor of a regression on two variables, with an unknown variance.
  const double bartlett_factor = term_count_ / std::max(term_count_ - 2.5, 1.0);
  const auto compute = [=, this](const ProfilePoint& point) {
    const Vector outputs = evaluate_drift(point.theta);
    const Eigen::Vector2d hypothesis{outputs[0], outputs[1]};
    // The constraint's normal is the direction in which H increases.
    const Eigen::Vector2d normal =
        (precision_ * (estimate_ - hypothesis)).cwiseQuotient(units_).normalized();
    const double level = hypothesis[0] * units_[0], c = -hypothesis[1] * units_[1];
    if (!std::isfinite(level + c) || !(normal.norm() > 0)) return 0.0;
    constexpr double kMaxLevel = 1e4;  // the root is then normal, and its square fits in a float
    // The estimate of the level has variance 1, which inflates its square.
    const double magnitude =
        std::min(std::sqrt(std::max(level * level - !known_offset_, 0.0)), kMaxLevel);
    const double quantile = compute_limit_quantile(
        std::clamp(c, kUnitRootOptions.min_reversion, kUnitRootOptions.max_reversion),
        std::copysign(magnitude, level), normal[0], normal[1], known_offset_, z);
    return z - (z + weight * (quantile - z)) * std::sqrt(bartlett_factor);
  };
  return {compute, kUnitRootOptions.root_tolerance};
}

}  // namespace rootn
