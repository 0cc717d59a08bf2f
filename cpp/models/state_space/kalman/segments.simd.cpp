// One long series in the SIMD lanes. Each lane starts early, from the state of an earlier row, and
// must have forgotten that start when it reaches the end of the previous lane.
#include <cstring>

#include "models/state_space/kalman/filter.hpp"
#include "models/state_space/kalman/likelihood.hpp"
#include "models/state_space/kalman/packet_decay.hpp"

namespace rootn::kalman {
namespace {

struct SegmentOptions {
  /// The rows that the scalar filter takes first, which determine any diffuse states.
  Index head_size = 32;
  /// The first burn-in, and the factor for each further one.
  Index min_burn_in = 256, burn_in_ratio = 8;
  /// A segment must be this many times as long as its burn-in.
  Index min_length_ratio = 3;
  /// The states must agree to this many standard deviations, or to this fraction of their size.
  double tolerance = 1e-11, relative_tolerance = 1e-14;
};
constexpr SegmentOptions kSegmentOptions;

template <int M>
class SegmentFilter {
  using Size = FixedSize<M>;
  using Packet = simd::Packet;
  using Vec = StateVector<Packet, Size>;
  using Mat = StateMatrix<Packet, Size>;
  static constexpr Size m{};
  static constexpr int kLanes = simd::kLanes;

 public:
  explicit SegmentFilter(const System& system)
      : system_(system),
        data_(system.data),
        layout_(system.program.layout),
        d_(layout_.d),
        dynamics_(m, data_.max_step, data_.span, system.program.feedback),
        entries_(layout_.size),
        gains_(d_ * (M + 1)) {
    for (Index k = 0; const Term& term : system.program.constant.values)
      entries_[term.entry] = simd::broadcast(system.constant_terms[k++]);
    dynamics_.set_dynamics(entries_.data());
  }

  std::optional<double> compute_log_likelihood() {
    const Index n = data_.get_row_count();
    for (Index burn_in = kSegmentOptions.min_burn_in;; burn_in *= kSegmentOptions.burn_in_ratio) {
      // Lane k has the rows [first_ + k * length_, first_ + (k + 1) * length_ + burn_in).
      length_ = (n - kSegmentOptions.head_size - burn_in) / kLanes;
      if (length_ < kSegmentOptions.min_length_ratio * burn_in) return std::nullopt;
      first_ = n - burn_in - kLanes * length_;
      auto [value, mean, covariance, is_diffuse] = filter_first_rows(system_, first_);
      if (!std::isfinite(value)) return value;
      if (is_diffuse) return std::nullopt;
      for (int i = 0; i < M; ++i) a_[i] = simd::broadcast(mean[i]);
      for (int i = 0; i < M * M; ++i) P_[i] = simd::broadcast(covariance[i]);
      value += filter_rows(0, burn_in)[0];
      const Vec start_a = a_;
      const Mat start_P = P_;
      value += simd::reduce_sum(filter_rows(burn_in, burn_in + length_));
      if (!std::isfinite(value)) return std::nullopt;
      if (has_forgotten(start_a, start_P)) return value;
    }
  }

 private:
  EIGEN_ALWAYS_INLINE Packet gather(const double* column, Index row) const {
    return simd::make_packet([&](int lane) { return column[first_ + lane * length_ + row]; });
  }

  EIGEN_ALWAYS_INLINE bool is_repeated(Index row) const {
    bool result = true;
    for (int lane = 0; lane < kLanes; ++lane)
      result &= data_.is_repeated[first_ + lane * length_ + row];
    return result;
  }

  /// Returns the log-likelihood of the rows [begin, end) of each lane.
  EIGEN_DONT_INLINE Packet filter_rows(Index begin, Index end) {
    // Products of this many variances, from 1e-18 to 1e18, stay in range. Others give NaN.
    constexpr int kFactorCount = 16;
    Transition<Packet, Size> transition(m);
    SteadyStateTest<Packet, Size> steady_test(m);
    Vec a = a_, shift(m);
    Mat P = P_;
    Packet squares{}, logarithms{}, counts{}, product = simd::broadcast(1);
    const auto flush_product = [&] {
      logarithms += product > 1e-290 ? simd::log(product) : simd::broadcast(kNaN);
      product = simd::broadcast(1);
    };
    for (Index row = begin, factor_count = 0; row < end; ++row) {
      const bool repeats = row > begin && is_repeated(row);
      if (!repeats) {
        const Packet steps = gather(data_.steps.data(), row);
        dynamics_.compute_transition(steps, simd::reduce_max(steps), transition);
        shift = transition.G * Vec(m, &entries_[layout_.c]);
      }
      a = transition.F * a;
      a += shift;
      P = add_congruent(transition.Q, transition.F, P);
      const bool is_steady =
          data_.repeated_row_count && steady_test.is_steady(P, repeats, [](Packet x, Packet y) {
            return !simd::reduce_any(x >= y);
          });
      for (int j = 0; j < d_; ++j) {
        const Packet y = gather(&data_.values(0, j), row), r = entries_[layout_.r + j];
        const Vec z(m, &entries_[layout_.z + j * M]), covariance = z * P;
        const Packet f = dot(z, covariance) + r, precision = y == y ? 1.0 / f : Packet{};
        const Packet v = y == y ? y - entries_[layout_.o + j] - dot(z, a) : Packet{};
        const Vec K = covariance.scale(precision);
        a.add_scaled(K, v);
        add_rank_one(P, K, covariance.scale(-1.0));
        if (simd::reduce_any(r < kFilterOptions.min_noise_fraction * f)) correct_update(P, z, K, r);
        squares += v * v * precision;
        counts += y == y ? simd::broadcast(1) : Packet{};
        product *= y == y ? (f > 0 ? f : Packet{}) : simd::broadcast(1);
        if (++factor_count % kFactorCount == 0) flush_product();
        K.store(&gains_[j * (M + 1)]);
        gains_[j * (M + 1) + M] = precision;
      }
      if (!is_steady) continue;
      a_ = a;
      const Index count = filter_steady_rows(row + 1, end, transition.F, shift, squares);
      a = a_, row += count;
      for (int j = 0; j < d_; ++j) {
        const Packet precision = gains_[j * (M + 1) + M];
        logarithms -= precision > 0 ? simd::log(precision) * double(count) : Packet{};
        counts += precision > 0 ? simd::broadcast(count) : Packet{};
      }
    }
    flush_product();
    a_ = a, P_ = P;
    return -0.5 * (squares + logarithms + counts * double(std::log(2 * EIGEN_PI)));
  }

  /// Filters the rows from `begin` that repeat the last gains in every lane. Returns their count.
  EIGEN_DONT_INLINE Index filter_steady_rows(Index begin, Index end, const Mat& F, const Vec& shift,
                                             Packet& total_squares) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const std::uint8_t* flags = &data_.is_repeated[first_ + lane * length_];
      if (const void* other = std::memchr(flags + begin, 0, end - begin))
        end = static_cast<const std::uint8_t*>(other) - flags;
    }
    if (begin == end) return 0;
    // The last column's update acts after the transition, which halves the latency of a row.
    const int last = d_ - 1;
    const Vec last_gain(m, &gains_[last * (M + 1)]), advanced_gain = F * last_gain;
    Vec predicted = F * a_, a(m);
    predicted += shift;
    Packet squares{}, v{};
    for (Index row = begin; row < end; ++row) {
      const auto compute_innovation = [&](int j) {
        const Packet y = gather(&data_.values(0, j), row);
        v = y == y ? y - entries_[layout_.o + j] : Packet{};
        for (int i = 0; i < M; ++i) v -= entries_[layout_.z + j * M + i] * a[i];
        squares += v * v * gains_[j * (M + 1) + M];
      };
      a = predicted;
      for (int j = 0; j < last; ++j) {
        compute_innovation(j);
        for (int i = 0; i < M; ++i) a[i] += gains_[j * (M + 1) + i] * v;
      }
      compute_innovation(last);
      predicted = shift;
      for (int i = 0; i < M; ++i)
        for (int k = 0; k < M; ++k) predicted[i] += F(i, k) * a[k];
      predicted.add_scaled(advanced_gain, v);
    }
    a.add_scaled(last_gain, v);
    a_ = a, total_squares += squares;
    return end - begin;
  }

  /// Whether each lane's state after its burn-in equals the final state of the previous lane.
  bool has_forgotten(const Vec& start_a, const Mat& start_P) const {
    const auto [tolerance, relative_tolerance] =
        std::pair(kSegmentOptions.tolerance, kSegmentOptions.relative_tolerance);
    bool result = true;
    for (int lane = 1; lane < kLanes; ++lane) {
      const auto get_sd = [&](int i) { return std::sqrt(std::abs(start_P(i, i)[lane])); };
      for (int i = 0; i < M; ++i) {
        const double mean = start_a[i][lane];
        const double rounding = relative_tolerance * std::abs(mean);
        result &= std::abs(mean - a_[i][lane - 1]) <= tolerance * get_sd(i) + rounding;
        for (int j = 0; j <= i; ++j)
          result &= std::abs(start_P(i, j)[lane] - P_(i, j)[lane - 1]) <=
                    tolerance * get_sd(i) * get_sd(j) + rounding * rounding;
      }
    }
    return result;
  }

  const System& system_;
  const Observations& data_;
  const Layout layout_;
  const int d_;
  Discretization<Packet, Size> dynamics_;
  std::vector<Packet> entries_, gains_;  // a gain is K and 1 / f, or 0 if missing
  Vec a_{m};
  Mat P_{m};
  Index first_ = 0, length_ = 0;
};

}  // namespace

std::optional<double> compute_log_likelihood_in_segments(const System& system) {
  constexpr Index kMinRows =
      simd::kLanes * (kSegmentOptions.min_length_ratio + 1) * kSegmentOptions.min_burn_in;
  if (system.program.has_varying_entries || system.data.sequence_count > 1 ||
      system.data.get_row_count() < kMinRows)
    return std::nullopt;
  switch (system.program.layout.m) {
    case 1:
      return SegmentFilter<1>(system).compute_log_likelihood();
    case 2:
      return SegmentFilter<2>(system).compute_log_likelihood();
    case 3:
      return SegmentFilter<3>(system).compute_log_likelihood();
    case 4:
      return SegmentFilter<4>(system).compute_log_likelihood();
  }
  return std::nullopt;
}

}  // namespace rootn::kalman
