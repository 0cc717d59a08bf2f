// The exact transition of dx = (A x + c) dt + dW over a step h, and its reverse-mode derivative.
//
// A Taylor series gives the transition over h / 2^k, which is then composed with itself k times.
// Each doubling only adds a positive semidefinite term to Q, so nothing cancels for any step.
#pragma once

#include <cmath>
#include <vector>

#include "models/state_space/kalman/diagonal_discretization.hpp"
#include "models/state_space/kalman/system.hpp"

namespace rootn::kalman {

struct DiscretizationOptions {
  /// The series is used up to this |A| h. It then needs 14 terms.
  double max_norm = 0.25;
  /// The size of the first term that is omitted, relative to the first.
  double tolerance = 1e-16;
  /// The stationary distribution is reached once the diagonal of F has stayed under this bound for
  /// that many doublings. Each squares F, so it and its derivatives are then negligible.
  double max_stationary_entry = 1e-5;
  int stationary_doubling_count = 3;
  /// Allows for rates that differ by a factor of 1e25.
  int max_doubling_count = 90;
  /// The derivatives of the closed form cancel unless each rate times the data's span exceeds this.
  double min_closed_form_decay = 0.1;
};
inline constexpr DiscretizationOptions kDiscretizationOptions;

template <class T, class Size>
class SeriesDiscretization {
 public:
  using Mat = StateMatrix<T, Size>;
  using Result = Transition<T, Size>;

  /// `max_step` is infinite for the stationary distribution. Without feedback, A is always 0.
  SeriesDiscretization(Size m, double max_step, bool has_feedback)
      : m_(m), max_step_(max_step ? max_step : 1), has_feedback_(has_feedback), A_(m), A_bar_(m) {}

  /// Computes the series from A and B, which are consecutive in `entries`.
  EIGEN_DONT_INLINE void set_dynamics(const T* entries) {
    A_.load(entries);
    const double norm = has_feedback_ ? estimate_norm() : 0;
    unit_ = std::min(kOptions.max_norm / norm, max_step_);
    term_count_ = has_feedback_ ? count_terms(2 * norm * unit_) : 1;
    series_.resize(2 * term_count_ * A_.count());
    series_bar_.clear();
    Mat G(m_), Q = Mat(m_, entries + A_.count()).scale(unit_);
    for (int i = 0; i < m_; ++i) G(i, i) = T{} + unit_;
    for (int k = 0; k < term_count_; ++k) {
      if (k) {
        const Mat scaled = A_.scale(unit_ / (k + 1));
        G = scaled * G;
        Q = scaled * Q;
        Q += transpose(Q);
      }
      G.store(&series_[get_offset(k)]);
      Q.store(&series_[get_offset(k)] + A_.count());
    }
  }

  /// The transition over `step`, which may be a packet of steps up to `max_step`.
  template <class Step>
  EIGEN_DONT_INLINE void compute_transition(Step step, double max_step, Result& result) {
    double scale = 1 / unit_;
    for (level_count_ = 0; max_step * scale > 1 + 1e-9; scale /= 2)
      if (++level_count_ > kOptions.max_doubling_count) scale = kNaN;
    if constexpr (std::is_same_v<Step, double>) fraction_ = step * scale;
    sum_series(step * scale, result);
    for (int level = 0; level < level_count_; ++level) double_step(level, result);
    add_identity(result.F);
  }

  /// The limit of long steps. Q is NaN unless A is stable.
  EIGEN_DONT_INLINE void compute_stationary(Result& result) {
    sum_series(fraction_ = 1, result);
    level_count_ = 0;
    for (int small_count = 0; small_count < kOptions.stationary_doubling_count; ++level_count_) {
      if (level_count_ > kOptions.max_doubling_count || !std::isfinite(get_value(result.F[0]))) {
        result.Q = result.Q.scale(kNaN);
        break;
      }
      double_step(level_count_, result);
      ++small_count;
      for (int i = 0; i < m_; ++i)
        if (!(std::abs(1 + get_value(result.F(i, i))) < kOptions.max_stationary_entry))
          small_count = 0;
    }
    result.F.set_zero();
  }

  /// Accumulates the adjoint of the last transition that was computed. It overwrites `bar`.
  EIGEN_DONT_INLINE void add_adjoint(Result& bar) {
    for (int level = level_count_; level-- > 0;) {
      const auto& [E, G, Q] = levels_[level];
      Mat F = E;
      add_identity(F);
      const Mat Ft = transpose(F);
      Mat E_bar = bar.F;
      add_product(E_bar, Ft, bar.F);
      add_product(E_bar, bar.F, transpose(E));
      add_product(E_bar, bar.G, transpose(G));
      add_product(E_bar, bar.Q, (F * Q).scale(2.0));
      bar.F = E_bar;
      bar.G += Ft * bar.G;
      bar.Q = add_congruent(bar.Q, Ft, bar.Q);
    }
    if (has_feedback_) {
      add_product(A_bar_, bar.F, transpose(levels_[0].G));
      add_product(bar.G, transpose(A_), bar.F);
    }
    series_bar_.resize(series_.size());
    double power = 1;
    for (int k = 0; k < term_count_; ++k) {
      T* term = &series_bar_[get_offset(k)];
      power *= fraction_;
      for (int i = 0; i < A_.count(); ++i) {
        term[i] += bar.G[i] * power;
        term[A_.count() + i] += bar.Q[i] * power;
      }
    }
  }

  /// Adds the accumulated adjoint to those of A and B, which are consecutive in `entries_bar`.
  EIGEN_DONT_INLINE void flush_adjoint(T* entries_bar) {
    if (series_bar_.empty()) return;
    Mat G_bar(m_), Q_bar(m_);
    for (int k = term_count_ - 1;; --k) {
      G_bar += Mat(m_, &series_bar_[get_offset(k)]);
      Q_bar += Mat(m_, &series_bar_[get_offset(k)] + A_.count());
      if (!k) break;
      G_bar = G_bar.scale(unit_ / (k + 1));
      Q_bar = Q_bar.scale(2 * unit_ / (k + 1));
      add_product(A_bar_, G_bar, transpose(Mat(m_, &series_[get_offset(k - 1)])));
      add_product(A_bar_, Q_bar, Mat(m_, &series_[get_offset(k - 1)] + A_.count()));
      const Mat At = transpose(A_);
      G_bar = At * G_bar;
      Q_bar = (At * Q_bar).scale(0.5);
      Q_bar += transpose(Q_bar);
    }
    A_bar_.add_to(entries_bar);
    Q_bar.scale(unit_).add_to(entries_bar + A_.count());
    A_bar_.set_zero();
    series_bar_.clear();
  }

 private:
  static constexpr const DiscretizationOptions& kOptions = kDiscretizationOptions;

  int get_offset(int term) const { return 2 * term * A_.count(); }

  EIGEN_ALWAYS_INLINE void add_identity(Mat& E) const {
    for (int i = 0; i < m_; ++i) E(i, i) = E(i, i) + 1.0;
  }

  /// The maximum row sum of |A| after a diagonal scaling that nearly minimises it, so that the
  /// states' units do not matter.
  double estimate_norm() const {
    constexpr int kIterationCount = 4;
    StateVector<double, Size> scales(m_), sums(m_);
    for (int i = 0; i < m_; ++i) scales[i] = 1;
    double norm = 0;
    for (int iteration = 0; iteration < (m_ > 1 ? kIterationCount : 1); ++iteration) {
      sums.set_zero();
      for (int i = 0; i < m_; ++i)
        for (int j = 0; j < m_; ++j) sums[i] += std::abs(get_value(A_(i, j))) * scales[j];
      norm = 0;
      for (int i = 0; i < m_; ++i) norm = std::max(norm, sums[i] / scales[i]);
      for (int i = 0; i < m_; ++i)
        if (sums[i] > 0) scales[i] = std::sqrt(scales[i] * sums[i] / norm);
    }
    return norm;
  }

  /// The noise can take a chain of m states to reach one, so an entry of Q can start at term 2m.
  /// Second derivatives at A = 0 need two more terms.
  int count_terms(double rate) const {
    const int max_count = 12 + 2 * std::min<int>(m_, 6);
    int count = 1;
    for (double term = rate / 2; term > kOptions.tolerance && count < max_count;)
      term *= rate / (++count + 1);
    return std::min(count + 2 * m_, max_count);
  }

  /// From here until `add_identity`, `result.F` holds E = F - I, which keeps slow rates precise.
  template <class Step>
  EIGEN_ALWAYS_INLINE void sum_series(Step fraction, Result& result) {
    Mat G(m_), Q(m_);
    Step power = fraction;
    for (int k = 0; k < term_count_; ++k, power *= fraction) {
      const T* term = &series_[get_offset(k)];
      for (int i = 0; i < G.count(); ++i) G[i] += term[i] * power;
      for (int i = 0; i < m_; ++i)
        for (int j = 0; j <= i; ++j) Q(i, j) += term[G.count() + i * m_ + j] * power;
    }
    for (int i = 0; i < m_; ++i)
      for (int j = 0; j < i; ++j) Q(j, i) = Q(i, j);
    result.F = A_ * G;
    levels_[0].G = result.G = G;
    result.Q = Q;
  }

  EIGEN_DONT_INLINE void double_step(int level, Result& result) {
    if (level == std::ssize(levels_)) levels_.emplace_back(m_);
    const auto& [E, G, Q] = levels_[level] = result;
    Mat F = E;
    add_identity(F);
    add_product(result.F, F, E);
    add_product(result.G, F, G);
    result.Q = add_congruent(Q, F, Q);
  }

  Size m_;
  double max_step_;
  bool has_feedback_;
  Mat A_, A_bar_;
  double unit_ = 1;  // the series is in powers of step / unit_, from the first
  int term_count_ = 0;
  std::vector<T> series_, series_bar_;  // the coefficients of G and of Q, for each power

  // The last transition: the series' argument, and the input of each doubling.
  double fraction_ = 0;
  int level_count_ = 0;
  std::vector<Result> levels_{Result(m_)};
};

/// Takes the closed form where it applies, and otherwise the series. See those for the methods.
template <class T, class Size>
class Discretization {
 public:
  using Result = Transition<T, Size>;

  /// `span` is the sum of the steps. Both it and `max_step` are infinite for a stationary state.
  Discretization(Size m, double max_step, double span, Feedback feedback)
      : is_diagonal_(feedback == Feedback::diagonal),
        min_rate_(kDiscretizationOptions.min_closed_form_decay / span),
        series_(m, max_step, feedback != Feedback::none),
        diagonal_(m) {}

  EIGEN_DONT_INLINE void set_dynamics(const T* entries) {
    is_closed_form_ = is_diagonal_ && diagonal_.set_dynamics(entries, min_rate_);
    if (!is_closed_form_) series_.set_dynamics(entries);
  }

  template <class Step>
  void compute_transition(Step step, double max_step, Result& result) {
    is_closed_form_ ? diagonal_.compute_transition(step, result)
                    : series_.compute_transition(step, max_step, result);
  }

  EIGEN_DONT_INLINE void compute_stationary(Result& result) {
    is_closed_form_ ? diagonal_.compute_stationary(result) : series_.compute_stationary(result);
  }

  /// It also sets `bar` to 0.
  EIGEN_DONT_INLINE void add_adjoint(Result& bar) {
    is_closed_form_ ? diagonal_.add_adjoint(bar) : series_.add_adjoint(bar);
    bar.F.set_zero(), bar.G.set_zero(), bar.Q.set_zero();
  }

  EIGEN_DONT_INLINE void flush_adjoint(T* entries_bar) {
    is_closed_form_ ? diagonal_.flush_adjoint(entries_bar) : series_.flush_adjoint(entries_bar);
  }

 private:
  bool is_diagonal_, is_closed_form_ = false;
  double min_rate_;
  SeriesDiscretization<T, Size> series_;
  DiagonalDiscretization<T, Size> diagonal_;
};

}  // namespace rootn::kalman
