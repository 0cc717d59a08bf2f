#include "models/empirical_bayes/modes.hpp"

#include <bit>
#include <cmath>
#include <cstdint>

#include "base/parallel.hpp"

namespace rootn::eb {
namespace {

constexpr int kScannedRows = 64;
using Lanes = Eigen::Array<double, kScannedRows, 1>;

/// Doubles as integers in the same order. Bisecting these needs no idea of the scale.
std::int64_t flip(std::int64_t bits) { return bits ^ (bits >> 63 & INT64_MAX); }
std::int64_t rank(double x) { return flip(std::bit_cast<std::int64_t>(x)); }
double unrank(std::int64_t rank) { return std::bit_cast<double>(flip(rank)); }

/// In each lane, the point up to which `beyond(points)` is positive.
template <class Beyond>
Lanes bisect(double from, double to, int steps, Beyond beyond) {
  std::int64_t low[kScannedRows], high[kScannedRows];
  std::fill_n(low, kScannedRows, rank(from));
  std::fill_n(high, kScannedRows, rank(to));
  Lanes middle;
  for (int step = 0;; ++step) {
    for (int i = 0; i < kScannedRows; ++i) middle[i] = unrank((low[i] >> 1) + (high[i] >> 1));
    if (step == steps) return middle;
    const Lanes sign = beyond(middle);
    for (int i = 0; i < kScannedRows; ++i) {
      const std::int64_t middle_rank = rank(middle[i]);
      low[i] = sign[i] > 0 ? middle_rank : low[i];
      high[i] = sign[i] > 0 ? high[i] : middle_rank;
    }
  }
}

}  // namespace

void find_modes(const Tape& value, const Tape& derivative, const Table& table, double lower,
                double upper, double* out) {
  const Index n = table.rows;
  parallel_for((n + kScannedRows - 1) / kScannedRows, 4000.0 * n, [&](Index block) {
    check_interrupt();
    const Index begin = block * kScannedRows;
    const int count = std::min<Index>(kScannedRows, n - begin);
    std::vector<const double*> columns;
    for (const double* column : table.columns) columns.push_back(column + begin);
    columns.push_back(nullptr);
    Evaluator values(value, nullptr), derivatives(derivative, nullptr);
    const auto at = [&](Evaluator& evaluator, const Lanes& theta) {
      columns.back() = theta.data();
      evaluator.run_block(columns.data(), 0, count);
      Lanes result = Lanes::Zero();
      std::copy_n(evaluator.get_row_output(0), count, result.data());
      return result;
    };

    const Lanes mode = bisect(lower, upper, 62, [&](const Lanes& theta) {
      Lanes g = at(derivatives, theta);
      // A derivative overflows or underflows only far from the mode, so bisect towards 0.
      for (int i = 0; i < kScannedRows; ++i) g[i] = std::abs(g[i]) > 0 ? g[i] : -theta[i];
      return g;
    });
    const Lanes max_loglik = at(values, mode);
    const auto excess = [&](const Lanes& theta) -> Lanes {
      return at(values, theta) - max_loglik + 0.5;
    };
    const auto end = [&](double direction) -> Lanes {
      const auto point = [&](const Lanes& d) -> Lanes {
        return (mode + direction * d).max(lower).min(upper);
      };
      return point(bisect(1e-100, upper - lower, 40, [&](auto& d) { return excess(point(d)); }));
    };
    const Lanes left = end(-1), right = end(1);
    const Lanes left_derivative = at(derivatives, left), right_derivative = at(derivatives, right);
    const Lanes open_left = excess(Lanes::Constant(lower));
    const Lanes open_right = excess(Lanes::Constant(upper));

    for (int i = 0; i < count; ++i) {
      const int side = (open_right[i] > 0) - (open_left[i] > 0);
      const double steepest = std::fmax(left_derivative[i], -right_derivative[i]);
      double centre = mode[i], width = std::fmin((right[i] - left[i]) / 2, 1 / steepest);
      if (side) {
        centre = side < 0 ? right[i] : left[i];
        width = 0.5 / std::abs(side < 0 ? right_derivative[i] : left_derivative[i]);
      } else if (open_left[i] > 0) {
        centre = 0, width = kInfinity;
      }
      double* cell = out + begin + i;
      for (const double result : {centre, width, double(side), max_loglik[i], mode[i]})
        *cell = result, cell += n;
    }
  });
}

}  // namespace rootn::eb
