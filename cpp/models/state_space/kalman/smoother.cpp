#include "models/state_space/kalman/smoother.hpp"

#include "base/parallel.hpp"
#include "models/state_space/kalman/filter.hpp"

namespace rootn::kalman {
namespace {

/// The smoother of Koopman and Durbin (2000): the smoothed mean is a + P r and the covariance is
/// P - P N P. With a diffuse variance k D, r and N are series in 1 / k, of which it keeps the terms
/// that have a limit.
class Smoother : Filter<double, int> {
 public:
  Smoother(const System& system, Index block_size)
      : Filter(system, system.program.layout.m, {}, block_size, false) {}

  FilterResult describe_rows() {
    const Index n = data_.get_row_count();
    FilterResult result{{RowMatrix(n, m_), RowMatrix(n, m_)},
                        {RowMatrix(n, d_), RowMatrix(n, d_)},
                        RowMatrix::Constant(n, d_, kNaN),
                        Vector(n),
                        RowMatrix(m_, m_)};
    const auto& [a, P, D, steady_test, diffuse_count] = state_;
    for (Index row = 0; row < n; ++row) {
      start_block(row);
      predict_row(row);
      for (int j = 0; j < d_; ++j) {
        const Vec z = get_loadings(j);
        result.predictions.means(row, j) = dot(z, a) + entries_[layout_.o + j];
        result.predictions.variances(row, j) = diffuse_count && compute_diffuse_variance(z)
                                                   ? kInfinity
                                                   : dot(z, z * P) + entries_[layout_.r + j];
      }
      InnovationSum sum;
      for (int j = 0; j < d_; ++j) get_update(row, j) = update_column(row, j, sum);
      result.log_densities[row] = sum.get_log_density();
      visit_innovations(row, [&](int j, double v, double precision) {
        result.residuals(row, j) = v * std::sqrt(precision);
      });
      for (int i = 0; i < m_; ++i) {
        result.states.means(row, i) = a[i];
        result.states.variances(row, i) = D(i, i) > 0 ? kInfinity : P(i, i);
      }
    }
    P.store(result.final_covariance.data());
    return result;
  }

  Moments smooth_rows(bool has_variances) {
    const Index n = data_.get_row_count();
    has_variances_ = has_variances;
    Moments result{RowMatrix(n, m_), RowMatrix(n * has_variances, m_)};
    filter_block(0, n);
    for (Index row = n; row-- > 0;) {
      if (row % 1024 == 0) check_interrupt();
      write_moments(row, result);
      load_row(row);
      for (int j = d_; j-- > 0;) {
        if (get_update(row, j) == Update::regular) reverse_update(row, j);
        if (get_update(row, j) == Update::diffuse) reverse_diffuse_update(row, j);
      }
      const Mat Ft = transpose(transitions_[prepare_transition(row)].F);
      for (int order = 0; order < order_count_; ++order) {
        r_[order] = Ft * r_[order];
        if (has_variances) N_[order] = transform(Ft, N_[order]);
      }
      if (is_first_row(row)) order_count_ = 1;
      state_.a.load(get_previous_mean(row));
      state_.P.load(get_previous_covariance(row));
      state_.D = get_row(row).was_diffuse ? Mat(m_, pop_diffuse(m_ * m_)) : Mat(m_);
    }
    return result;
  }

 private:
  void write_moments(Index row, Moments& result) const {
    // A diffuse variance has vanished if it has decreased to this fraction.
    constexpr double kMaxRemainder = 1e-6;
    for (int i = 0; i < m_; ++i) {
      const Vec finite(m_, &state_.P(i, 0)), diffuse(m_, &state_.D(i, 0));
      result.means(row, i) = state_.a[i] + dot(finite, r_[0]) + dot(diffuse, r_[1]);
      if (!has_variances_) continue;
      const Vec mixed = diffuse * N_[1];
      result.variances(row, i) = diffuse[i] - dot(mixed, diffuse) > kMaxRemainder * diffuse[i]
                                     ? kInfinity
                                     : finite[i] - dot(finite, finite * N_[0]) -
                                           2 * dot(mixed, finite) - dot(diffuse, diffuse * N_[2]);
    }
  }

  /// r = z v / f + L'r and N = z z' / f + L'N L, for L = I - K z'.
  void reverse_update(Index row, int j) {
    const Vec z = get_loadings(j), K(m_, get_gain(row, j));
    for (int order = 0; order < order_count_; ++order) {
      const double precision = order ? 0 : get_gain(row, j)[m_];
      r_[order].add_scaled(z, get_innovation(row, j) * precision - dot(K, r_[order]));
      if (!has_variances_) continue;
      Vec change = (K * N_[order]).scale(-1.0);
      change.add_scaled(z, (precision - dot(K, change)) / 2);
      add_rank_two(N_[order], z, change);
    }
  }

  /// The same, where the gain is K + K1 / k, and 1 / f is a series that starts at 1 / k.
  void reverse_diffuse_update(Index row, int j) {
    const double *record = pop_diffuse(m_ + 1), precision = get_gain(row, j)[m_], f = record[m_];
    const Vec z = get_loadings(j), K(m_, get_gain(row, j));
    Vec K1 = Vec(m_, record).scale(precision);
    K1.add_scaled(K, -f * precision);
    order_count_ = 3;
    r_[1].add_scaled(z, get_innovation(row, j) * precision - dot(K, r_[1]) - dot(K1, r_[0]));
    r_[0].add_scaled(z, -dot(K, r_[0]));
    const double coefficients[] = {0, precision, dot(K1, K1 * N_[0]) - f * precision * precision};
    for (int order = 3 * has_variances_; order-- > 0;) {
      Vec change = (K * N_[order]).scale(-1.0);
      const Vec cross = order ? K1 * N_[order - 1] : Vec(m_);
      change.add_scaled(z, (coefficients[order] - dot(K, change)) / 2 + dot(K, cross));
      change.add_scaled(cross, -1.0);
      add_rank_two(N_[order], z, change);
    }
  }

  bool has_variances_ = true;
  int order_count_ = 1;  // of the terms that can be nonzero
  Vec r_[3] = {Vec(m_), Vec(m_), Vec(m_)};
  Mat N_[3] = {Mat(m_), Mat(m_), Mat(m_)};
};

}  // namespace

FilterResult run_filter(const System& system) { return Smoother(system, 1).describe_rows(); }

Moments run_smoother(const System& system, bool has_variances) {
  return Smoother(system, system.data.get_row_count()).smooth_rows(has_variances);
}

}  // namespace rootn::kalman
