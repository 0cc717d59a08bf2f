// The reverse-mode derivative of the Kalman filter. The adjoint x_bar of a quantity x is dH/dx.
//
// It costs a few evaluations of H for any number of parameters. Each block of rows is filtered
// again from a checkpoint, so the memory grows as the square root of the number of rows.
#pragma once

#include "base/parallel.hpp"
#include "models/state_space/kalman/filter.hpp"

namespace rootn::kalman {

template <class T, class Size>
class AdjointFilter : public Filter<T, Size> {
  using Base = Filter<T, Size>;
  using Base::d_, Base::m_, Base::data_, Base::layout_, Base::program_, Base::state_;
  using Vec = StateVector<T, Size>;
  using Mat = StateMatrix<T, Size>;

 public:
  AdjointFilter(const System& system, Size m, std::vector<T> seeds, Index block_size)
      : Base(system, m, std::move(seeds), block_size, true),
        block_size_(block_size),
        a_bar_(m),
        P_bar_(m),
        D_bar_(m),
        entries_bar_(layout_.size),
        gains_bar_(d_ * (m + 1)),
        transitions_bar_(this->transitions_.size(), Transition<T, Size>(m)) {}

  /// Returns H, and fills `gradient`. If `curvature` is not null, it adds the part of the Hessian
  /// that is due to the entries' second derivatives. The rest is the gradient's tangent.
  double differentiate(std::vector<T>& gradient, Matrix* curvature) {
    gradient.assign(program_.get_parameter_count(), T{});
    gradient_ = gradient.data(), curvature_ = curvature;
    const Index n = data_.get_row_count();
    std::vector<typename Base::State> checkpoints;
    double value = 0;
    for (Index begin = 0; begin < n; begin += block_size_) {
      check_interrupt();
      checkpoints.push_back(state_);
      value += this->filter_block(begin, std::min(n, begin + block_size_));
    }
    if (!std::isfinite(value)) return kNaN;
    for (Index block = checkpoints.size(); block-- > 0;) {
      check_interrupt();
      const Index begin = block * block_size_, end = std::min(n, begin + block_size_);
      if (end < n) state_ = checkpoints[block], this->filter_block(begin, end);
      for (Index row = end; row > begin;) row = reverse_run(row - 1);
    }

    if (!program_.has_varying_initial) flush_initial_transition();
    for (std::size_t k = 0; k < data_.distinct_steps.size(); ++k) {
      this->compute_transition(data_.distinct_steps[k], this->transitions_[Base::kUncached]);
      this->dynamics_.add_adjoint(transitions_bar_[Base::kFirstCached + k]);
    }
    this->dynamics_.flush_adjoint(&entries_bar_[layout_.A]);
    apply_chain_rule(program_.constant, this->system_.constant_terms.data(), 1);
    return value;
  }

 private:
  /// Reverses the rows that share the gains of `last_row`, and returns the first of them.
  Index reverse_run(Index last_row) {
    const auto [gain_row, unused] = this->get_row(last_row);
    this->load_row(last_row);
    const int index = this->prepare_transition(gain_row);
    const Transition<T, Size>& transition = this->transitions_[index];
    Transition<T, Size>& bar = transitions_bar_[index];
    Vec shift_bar(m_);
    if (last_row > gain_row) reverse_steady_rows(last_row, gain_row, transition, bar, shift_bar);

    for (int j = d_; j-- > 0;) {
      const Update update = this->get_update(gain_row, j);
      if (update == Update::missing) continue;
      reverse_mean_update(gain_row, gain_row, j, update == Update::regular, state_.a, a_bar_);
      if (update == Update::regular)
        reverse_covariance_update(gain_row, j, last_row - gain_row + 1);
      else
        reverse_diffuse_update(gain_row, j);
    }

    reverse_mean_prediction(gain_row, transition, bar, shift_bar, state_.a, a_bar_);
    flush_shift(transition, bar, shift_bar, index == Base::kInitial);
    bar.Q += P_bar_;
    state_.P.load(this->get_previous_covariance(gain_row));
    reverse_covariance_prediction(transition.F, bar.F, state_.P, P_bar_);
    if (this->get_row(gain_row).was_diffuse) {
      state_.D.load(this->pop_diffuse(m_ * m_));
      reverse_covariance_prediction(transition.F, bar.F, state_.D, D_bar_);
    } else if (index == Base::kInitial) {
      state_.D.set_zero(), D_bar_.set_zero();
    }

    if (index == Base::kInitial && program_.has_varying_initial) flush_initial_transition();
    if (index == Base::kUncached) this->dynamics_.add_adjoint(bar);
    if (program_.has_varying_dynamics) this->dynamics_.flush_adjoint(&entries_bar_[layout_.A]);
    flush_row(gain_row);
    return gain_row;
  }

  EIGEN_DONT_INLINE void reverse_steady_rows(Index last_row, Index gain_row,
                                             const Transition<T, Size>& transition,
                                             Transition<T, Size>& bar, Vec& total_shift_bar) {
    Vec a = state_.a, a_bar = a_bar_, shift_bar(m_);
    for (Index row = last_row; row > gain_row; --row) {
      for (int j = d_; j-- > 0;)
        if (this->get_update(gain_row, j) == Update::regular)
          reverse_mean_update(row, gain_row, j, true, a, a_bar);
      reverse_mean_prediction(row, transition, bar, shift_bar, a, a_bar);
      if (!program_.has_varying_entries) continue;
      flush_shift(transition, bar, shift_bar, false);
      shift_bar.set_zero();
      flush_row(row);
      this->load_row(row - 1);
    }
    state_.a = a, a_bar_ = a_bar, total_shift_bar = shift_bar;
  }

  /// a += K v, with v = y - o - z'a and the term -v^2 / 2f. It sums K_bar and v^2 in `gains_bar_`.
  EIGEN_ALWAYS_INLINE void reverse_mean_update(Index row, Index gain_row, int j, bool has_term,
                                               Vec& a, Vec& a_bar) {
    const T *gain = this->get_gain(gain_row, j), v = this->get_innovation(row, j);
    T* gain_bar = &gains_bar_[j * (m_ + 1)];
    T minus_v_bar = -dot(a_bar, gain);
    if (has_term) minus_v_bar += v * gain[m_], gain_bar[m_] += v * v;
    for (int i = 0; i < m_; ++i) gain_bar[i] += a_bar[i] * v;
    entries_bar_[layout_.o + j] += minus_v_bar;
    const int z = layout_.z + j * m_;
    for (int i = 0; i < m_; ++i) a_bar[i] += this->entries_[z + i] * minus_v_bar;
    if (!program_.has_free_loadings) return;
    for (int i = 0; i < m_; ++i) entries_bar_[z + i] += (a[i] -= gain[i] * v) * minus_v_bar;
  }

  /// P -= K M', with the term -log(f) / 2 in each of `row_count` rows.
  EIGEN_ALWAYS_INLINE void reverse_covariance_update(Index row, int j, Index row_count) {
    const T precision = this->get_gain(row, j)[m_];
    const T squares = std::exchange(gains_bar_[j * (m_ + 1) + m_], T{});
    const T f_bar = (squares * precision + double(-row_count)) * precision * 0.5;
    entries_bar_[layout_.r + j] += reverse_gain(row, j, f_bar, state_.P, P_bar_);
  }

  /// P += f K K' - K M' - M K', where K is the gain of D.
  EIGEN_DONT_INLINE void reverse_diffuse_update(Index row, int j) {
    const T* record = this->pop_diffuse(m_ + 1);
    const Vec M(m_, record), K(m_, this->get_gain(row, j)), N = K * P_bar_;
    const T f = record[m_], f_bar = dot(K, N);
    Vec change = M;
    change.add_scaled(K, f * -0.5);
    add_rank_two(state_.P, K, change);
    Vec K_bar = N.scale(f * 2.0);
    K_bar.add_scaled(M * P_bar_, -2.0);
    K_bar.add_to(&gains_bar_[j * (m_ + 1)]);
    entries_bar_[layout_.r + j] += f_bar;
    reverse_projection(j, M, N.scale(-2.0), f_bar, state_.P, P_bar_);
    reverse_gain(row, j, T{}, state_.D, D_bar_);
  }

  /// K = M / f and S -= K M', for a covariance S. Returns the total f_bar.
  T reverse_gain(Index row, int j, T f_bar, Mat& S, Mat& S_bar) {
    const T* gain = this->get_gain(row, j);
    T* gain_bar = &gains_bar_[j * (m_ + 1)];
    const Vec K(m_, gain), M = K.scale(gain[m_ + 1]), N = K * S_bar;
    Vec M_bar = Vec(m_, gain_bar).scale(gain[m_]);
    Vec(m_).store(gain_bar);
    f_bar += dot(K, N) - dot(K, M_bar);
    M_bar.add_scaled(N, -2.0);
    if (program_.has_free_loadings) add_rank_one(S, K, M);
    reverse_projection(j, M, M_bar, f_bar, S, S_bar);
    return f_bar;
  }

  /// M = S z and f = z'M + r.
  EIGEN_ALWAYS_INLINE void reverse_projection(int j, const Vec& M, Vec M_bar, const T& f_bar,
                                              const Mat& S, Mat& S_bar) {
    const Vec z = this->get_loadings(j);
    M_bar.add_scaled(z, f_bar);
    add_rank_two(S_bar, M_bar.scale(0.5), z);
    if (!program_.has_free_loadings) return;
    Vec z_bar = M_bar * S;
    z_bar.add_scaled(M, f_bar);
    z_bar.add_to(&entries_bar_[layout_.z + j * m_]);
  }

  /// a = F a + shift.
  EIGEN_ALWAYS_INLINE void reverse_mean_prediction(Index row, const Transition<T, Size>& transition,
                                                   Transition<T, Size>& bar, Vec& shift_bar, Vec& a,
                                                   Vec& a_bar) {
    a.load(this->get_previous_mean(row));
    shift_bar += a_bar;
    add_outer(bar.F, a_bar, a.data);
    a_bar = a_bar * transition.F;
  }

  /// S = F S F'.
  void reverse_covariance_prediction(const Mat& F, Mat& F_bar, const Mat& S, Mat& S_bar) {
    if (program_.feedback != Feedback::none) add_product(F_bar, S_bar, (F * S).scale(2.0));
    S_bar = transform(transpose(F), S_bar);
  }

  /// shift = G c.
  EIGEN_ALWAYS_INLINE void flush_shift(const Transition<T, Size>& transition,
                                       Transition<T, Size>& bar, const Vec& shift_bar,
                                       bool is_initial) {
    const int c = layout_.c + is_initial * layout_.initial;
    add_outer(bar.G, shift_bar, &this->entries_[c]);
    (shift_bar * transition.G).add_to(&entries_bar_[c]);
  }

  void flush_initial_transition() {
    transitions_bar_[Base::kInitial].F.set_zero();
    this->initial_dynamics_.add_adjoint(transitions_bar_[Base::kInitial]);
    this->initial_dynamics_.flush_adjoint(&entries_bar_[layout_.initial]);
  }

  EIGEN_ALWAYS_INLINE void flush_row(Index row) {
    if (program_.has_varying_entries)
      apply_chain_rule(program_.varying, &this->system_.varying_terms(row, 0),
                       data_.get_row_count());
  }

  /// Moves the adjoints of these entries to the parameters.
  EIGEN_DONT_INLINE void apply_chain_rule(const Terms& terms, const double* values, Index stride) {
    values += terms.values.size() * stride;
    for (const Term& term : terms.first_derivatives)
      gradient_[term.i] += entries_bar_[term.entry] * *values, values += stride;
    if (curvature_)
      for (const Term& term : terms.second_derivatives)
        (*curvature_)(term.i, term.j) += get_value(entries_bar_[term.entry]) * *values,
            values += stride;
    for (const Term& term : terms.values) entries_bar_[term.entry] = T{};
  }

  const Index block_size_;
  Vec a_bar_;
  Mat P_bar_, D_bar_;
  std::vector<T> entries_bar_, gains_bar_;
  std::vector<Transition<T, Size>> transitions_bar_;
  T* gradient_ = nullptr;
  Matrix* curvature_ = nullptr;  // only its lower triangle
};

}  // namespace rootn::kalman
