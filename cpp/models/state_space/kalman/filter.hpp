// The Kalman filter, with one column at a time and the exact diffuse start of Koopman and Durbin
// (2000). It records a block of rows, from which the adjoint and the smoother run backward.
//
// The state's mean is a and its covariance P + infinity * D. A column with loadings z has the
// innovation v, its variance f, the covariance M = P z and the gain K.
#pragma once

#include <memory>
#include <utility>

#include "models/state_space/kalman/discretization.hpp"
#include "models/state_space/kalman/system.hpp"

namespace rootn::kalman {

struct FilterOptions {
  /// The covariance has converged once a row changes it by less than this, in correlation units.
  double steady_tolerance = 2e-14;
  /// Its derivatives converge later, so the run continues by this fraction and that many rows.
  double steady_extension = 0.25;
  int steady_extension_rows = 6;
  /// If noise is a smaller fraction of f, the update cancels digits and needs a correction.
  double min_noise_fraction = 1e-3;
  /// A diffuse variance is rounding error if it is a smaller fraction of the terms that form it.
  double diffuse_tolerance = 1e-11;
};
inline constexpr FilterOptions kFilterOptions;

/// Sums the log-densities of innovations, with one logarithm for many of them.
struct InnovationSum {
  double squares = 0, logarithms = 0, product = 1, count = 0;

  EIGEN_ALWAYS_INLINE void add_variance(double f) {
    ++count;
    if (const double next = product * f; 1e-200 < next && next < 1e200)
      product = next;
    else
      logarithms += std::log(product) + (f > 0 ? std::log(f) : kNaN), product = 1;
  }
  double get_log_density() const {
    return -0.5 * (squares + logarithms + std::log(product) + count * std::log(2 * EIGEN_PI));
  }
};

/// Removes the rounding error of P -= K M' along z, as Joseph's form of the update does.
template <class T, class Size>
void correct_update(StateMatrix<T, Size>& P, const StateVector<T, Size>& z,
                    const StateVector<T, Size>& K, const T& r) {
  StateVector<T, Size> error = K.scale(r);
  error.add_scaled(z * P, -1.0);
  error.add_scaled(K, dot(z, error) * -0.5);
  add_rank_two(P, error, K);
}

/// Decides when the gains have converged, in a run of rows that repeat one covariance update.
template <class T, class Size>
class SteadyStateTest {
 public:
  explicit SteadyStateTest(Size m) : previous_(m) {}

  /// Takes the predicted covariance at a row. `is_less` is whether a < b, in every lane.
  template <class IsLess>
  bool is_steady(const StateMatrix<T, Size>& P, bool is_repeated, IsLess is_less) {
    constexpr double kBound = kFilterOptions.steady_tolerance * kFilterOptions.steady_tolerance;
    if (!is_repeated) run_length_ = 0, steady_length_ = kInfinity;
    bool has_converged = is_repeated && steady_length_ == kInfinity;
    for (int i = 0; i < P.m && has_converged; ++i)
      for (int j = 0; j <= i; ++j) {
        const T change = P(i, j) - previous_(i, j);
        has_converged &= is_less(change * change, P(i, i) * P(j, j) * kBound);
      }
    if (has_converged)
      steady_length_ = run_length_ * (1 + kFilterOptions.steady_extension) + P.m +
                       kFilterOptions.steady_extension_rows;
    previous_ = P;
    return ++run_length_ > steady_length_;
  }

 private:
  StateMatrix<T, Size> previous_;
  double run_length_ = 0, steady_length_ = kInfinity;
};

enum class Update : std::uint8_t { missing, regular, diffuse };

template <class T, class Size>
class Filter {
 public:
  using Vec = StateVector<T, Size>;
  using Mat = StateMatrix<T, Size>;

  struct State {
    Vec a;
    Mat P, D;
    SteadyStateTest<T, Size> steady_test;
    int diffuse_count = 0;  // the rank of D
  };

  /// `seeds` has each parameter's tangent, or is empty if T has none. A block has up to
  /// `block_size` rows. With `allows_steady`, rows reuse gains that have converged.
  Filter(const System& system, Size m, std::vector<T> seeds, Index block_size, bool allows_steady)
      : system_(system),
        program_(system.program),
        layout_(system.program.layout),
        data_(system.data),
        m_(m),
        d_(layout_.d),
        allows_steady_(allows_steady),
        seeds_(std::move(seeds)),
        entries_(layout_.size),
        state_{Vec(m), Mat(m), Mat(m), SteadyStateTest<T, Size>(m)},
        dynamics_(m, data_.max_step, data_.span, program_.feedback),
        initial_dynamics_(m, kInfinity, kInfinity, std::max(program_.feedback, Feedback::diagonal)),
        transitions_(data_.distinct_steps.size() + 2, Transition<T, Size>(m)),
        means_(std::make_unique_for_overwrite<T[]>(block_size * (m + d_))),
        covariances_(std::make_unique_for_overwrite<T[]>(block_size * get_covariance_stride())),
        updates_(block_size * d_),
        rows_(block_size) {
    load_entries(program_.constant, system.constant_terms.data(), 1);
    if (!program_.has_varying_initial) compute_initial_transition();
    if (!program_.has_varying_dynamics) dynamics_.set_dynamics(&entries_[layout_.A]);
    for (std::size_t k = 0; k < data_.distinct_steps.size(); ++k)
      compute_transition(data_.distinct_steps[k], transitions_[kFirstCached + k]);
  }

  /// Filters and records rows [begin, end), and returns their log-likelihood.
  EIGEN_DONT_INLINE double filter_block(Index begin, Index end) {
    start_block(begin);
    InnovationSum sum;
    for (Index row = begin; row < end;) {
      const Transition<T, Size>& transition = predict_row(row);
      const bool is_steady =
          allows_steady_ && (data_.is_repeated[row] | data_.is_repeated[row + 1]) &&
          state_.steady_test.is_steady(
              state_.P, data_.is_repeated[row] && !state_.diffuse_count,
              [](const T& a, const T& b) { return get_value(a) < get_value(b); });
      for (int j = 0; j < d_; ++j) get_update(row, j) = update_column(row, j, sum);
      row = is_steady ? filter_steady_rows(row, end, transition, sum) : row + 1;
    }
    return sum.get_log_density();
  }

  /// Filters the first `count` rows, block by block, and returns their log-likelihood.
  double filter_rows(Index count) {
    const Index block_size = rows_.size();
    double value = 0;
    for (Index begin = 0; begin < count && std::isfinite(value); begin += block_size)
      value += filter_block(begin, std::min(count, begin + block_size));
    return value;
  }

  const State& get_state() const { return state_; }

  /// Calls visit(j, v, 1 / f) for each column of a recorded row that has a term in the likelihood.
  template <class Visit>
  void visit_innovations(Index row, Visit visit) {
    const Index gain_row = get_row(row).gain_row;
    for (int j = 0; j < d_; ++j)
      if (get_update(gain_row, j) == Update::regular)
        visit(j, get_innovation(row, j), get_gain(gain_row, j)[m_]);
  }

 protected:
  // The indices in `transitions_`.
  static constexpr int kInitial = 0, kUncached = 1, kFirstCached = 2;

  struct RowRecord {
    Index gain_row;    // this row, or the earlier one whose gains it reuses
    bool was_diffuse;  // whether the previous D is on `diffuse_stack_`
  };

  // The record of a row. A gain is K, 1 / f and f; for a diffuse update, those of D.
  Index get_covariance_stride() const { return m_ * m_ + d_ * (m_ + 2); }
  RowRecord& get_row(Index row) { return rows_[row - begin_]; }
  Update& get_update(Index row, int j) { return updates_[(row - begin_) * d_ + j]; }
  T* get_previous_mean(Index row) { return &means_[(row - begin_) * (m_ + d_)]; }
  T& get_innovation(Index row, int j) { return get_previous_mean(row)[m_ + j]; }
  T* get_previous_covariance(Index row) {
    return &covariances_[(row - begin_) * get_covariance_stride()];
  }
  T* get_gain(Index row, int j) { return get_previous_covariance(row) + m_ * m_ + j * (m_ + 2); }

  void start_block(Index begin) { begin_ = begin, diffuse_stack_.clear(); }

  bool is_first_row(Index row) const { return data_.steps[row] == kInfinity; }
  Vec get_loadings(int j) const { return Vec(m_, &entries_[layout_.z + j * m_]); }
  Vec get_intercept(bool is_initial) const {
    return Vec(m_, &entries_[layout_.c + is_initial * layout_.initial]);
  }

  EIGEN_ALWAYS_INLINE void load_row(Index row) {
    if (program_.has_varying_entries)
      load_entries(program_.varying, &system_.varying_terms(row, 0), data_.get_row_count());
  }

  /// Returns the index in `transitions_` of the transition into a row, which must be loaded.
  int prepare_transition(Index row) {
    if (is_first_row(row)) {
      if (program_.has_varying_initial) compute_initial_transition();
      return kInitial;
    }
    if (!data_.step_indices.empty()) return kFirstCached + data_.step_indices[row];
    if (program_.has_varying_dynamics) dynamics_.set_dynamics(&entries_[layout_.A]);
    compute_transition(data_.steps[row], transitions_[kUncached]);
    return kUncached;
  }

  EIGEN_DONT_INLINE void compute_transition(double step, Transition<T, Size>& result) {
    dynamics_.compute_transition(step, step, result);
  }

  /// Records the state, and advances it to the time of `row`.
  const Transition<T, Size>& predict_row(Index row) {
    auto& [a, P, D, steady_test, diffuse_count] = state_;
    a.store(get_previous_mean(row));
    P.store(get_previous_covariance(row));
    get_row(row) = {row, diffuse_count > 0};
    if (diffuse_count) push_diffuse(D.data, D.count());
    load_row(row);
    const Transition<T, Size>& transition = transitions_[prepare_transition(row)];
    const auto& [F, G, Q] = transition;
    a = F * a;
    a += G * get_intercept(is_first_row(row));
    P = add_congruent(Q, F, P);
    if (diffuse_count) D = transform(F, D);
    if (is_first_row(row)) {
      for (const int i : program_.diffuse_states) D(i, i) = T{} + 1.0;
      diffuse_count = program_.diffuse_states.size();
    }
    return transition;
  }

  /// Returns z' D z, or 0 if that is rounding error.
  T compute_diffuse_variance(const Vec& z) const {
    double magnitude = 0;
    for (int i = 0; i < m_; ++i)
      magnitude += get_value(z[i]) * get_value(z[i]) * get_value(state_.D(i, i));
    const T variance = dot(z, z * state_.D);
    return get_value(variance) > kFilterOptions.diffuse_tolerance * magnitude ? variance : T{};
  }

  /// Returns the last `count` numbers that were pushed. They are valid until the next push.
  const T* pop_diffuse(int count) {
    return diffuse_stack_.data() + diffuse_stack_.size() - (popped_count_ += count);
  }

  EIGEN_ALWAYS_INLINE Update update_column(Index row, int j, InnovationSum& sum) {
    const double y = data_.values(row, j);
    if (std::isnan(y)) return Update::missing;
    const Vec z = get_loadings(j), M = z * state_.P;
    const T& r = entries_[layout_.r + j];
    const T v = y - entries_[layout_.o + j] - dot(z, state_.a), f = dot(z, M) + r;
    get_innovation(row, j) = v;
    if (state_.diffuse_count && update_diffuse(row, j, M, f)) return Update::diffuse;
    const Vec K = record_gain(row, j, M, f);
    state_.a.add_scaled(K, v);
    add_rank_one(state_.P, K, M.scale(-1.0));
    if (get_value(r) < kFilterOptions.min_noise_fraction * get_value(f))
      correct_update(state_.P, z, K, r);
    sum.squares += get_value(v) * get_value(v) * get_value(get_gain(row, j)[m_]);
    sum.add_variance(get_value(f));
    return Update::regular;
  }

  const System& system_;
  const Program& program_;
  const Layout layout_;
  const Observations& data_;
  const Size m_;
  const int d_;
  const bool allows_steady_;
  const std::vector<T> seeds_;
  std::vector<T> entries_;
  State state_;
  Discretization<T, Size> dynamics_, initial_dynamics_;
  std::vector<Transition<T, Size>> transitions_;

 private:
  EIGEN_DONT_INLINE void load_entries(const Terms& terms, const double* values, Index stride) {
    for (const Term& term : terms.values) entries_[term.entry] = T{} + *values, values += stride;
    if (seeds_.empty()) return;
    for (const Term& term : terms.first_derivatives)
      entries_[term.entry] += seeds_[term.i] * *values, values += stride;
  }

  void compute_initial_transition() {
    initial_dynamics_.set_dynamics(&entries_[layout_.initial]);
    initial_dynamics_.compute_stationary(transitions_[kInitial]);
  }

  EIGEN_DONT_INLINE void push_diffuse(const T* values, int count) {
    diffuse_stack_.insert(diffuse_stack_.end(), values, values + count);
    popped_count_ = 0;
  }

  EIGEN_ALWAYS_INLINE Vec record_gain(Index row, int j, const Vec& M, const T& f) {
    const T precision = 1.0 / f;
    const Vec K = M.scale(precision);
    T* gain = get_gain(row, j);
    K.store(gain);
    gain[m_] = precision, gain[m_ + 1] = f;
    return K;
  }

  /// If the column has an infinite variance, conditions on it and returns true.
  EIGEN_DONT_INLINE bool update_diffuse(Index row, int j, const Vec& M, const T& f) {
    auto& [a, P, D, steady_test, diffuse_count] = state_;
    const Vec z = get_loadings(j), diffuse_M = z * D;
    const T diffuse_f = compute_diffuse_variance(z);
    if (!get_value(diffuse_f)) return false;
    const Vec K = record_gain(row, j, diffuse_M, diffuse_f);
    push_diffuse(M.data, m_);
    push_diffuse(&f, 1);
    a.add_scaled(K, get_innovation(row, j));
    Vec change = K.scale(f * 0.5);
    change.add_scaled(M, -1.0);
    add_rank_two(P, K, change);
    const Mat previous = D;
    add_rank_one(D, K, diffuse_M.scale(-1.0));
    --diffuse_count;
    for (int i = 0; i < m_; ++i)
      if (!diffuse_count ||
          get_value(D(i, i)) < kFilterOptions.diffuse_tolerance * get_value(previous(i, i)))
        for (int k = 0; k < m_; ++k) D(i, k) = D(k, i) = T{};
    return true;
  }

  /// Filters the rows that repeat `gain_row` with its gains, and returns the row after them.
  EIGEN_DONT_INLINE Index filter_steady_rows(Index gain_row, Index end,
                                             const Transition<T, Size>& transition,
                                             InnovationSum& sum) {
    Vec a = state_.a, shift = transition.G * get_intercept(false);
    double squares = 0;
    Index row = gain_row + 1;
    for (; row < end && data_.is_repeated[row]; ++row) {
      a.store(get_previous_mean(row));
      get_row(row).gain_row = gain_row;
      if (program_.has_varying_entries) load_row(row), shift = transition.G * get_intercept(false);
      a = transition.F * a;
      a += shift;
      for (int j = 0; j < d_; ++j) {
        if (get_update(gain_row, j) == Update::missing) continue;
        const T* gain = get_gain(gain_row, j);
        const T v =
            data_.values(row, j) - entries_[layout_.o + j] - dot(a, &entries_[layout_.z + j * m_]);
        for (int i = 0; i < m_; ++i) a[i] += gain[i] * v;
        get_innovation(row, j) = v;
        squares += get_value(v) * get_value(v) * get_value(gain[m_]);
      }
    }
    state_.a = a;
    sum.squares += squares;
    visit_innovations(gain_row, [&, count = row - gain_row - 1](int, const T&, const T& precision) {
      sum.count += count;
      sum.logarithms -= count * std::log(get_value(precision));
    });
    return row;
  }

  Index begin_ = 0;
  std::unique_ptr<T[]> means_, covariances_;
  std::vector<Update> updates_;
  std::vector<RowRecord> rows_;
  std::vector<T> diffuse_stack_;  // D before each row, and M and f of each diffuse update
  Index popped_count_ = 0;
};

}  // namespace rootn::kalman
