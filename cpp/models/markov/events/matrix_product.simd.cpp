#include "models/markov/events/matrix_product.hpp"

#include "base/parallel.hpp"
#include "models/markov/chain/evaluated_chain.hpp"
#include "models/markov/chain/extended_exponent.hpp"
#include "models/markov/chain/reader.hpp"

namespace rootn::hmm {
namespace {

constexpr Index kRowsPerProduct = 32768;

/// In each lane, the product of a run of steps is `matrix` times e^`log_scale`.
template <int N>
struct StepProduct {
  Packet matrix[N * N], log_scale;
  bool is_safe;

  void multiply(const Chain& chain, const Vector& theta, const Lanes& lanes) {
    const auto transitions = chain.transition->reader(theta, Quantity::values);
    const auto scales = chain.emission->reader(theta, Quantity::values);
    const Packet lengths =
        make_packet([&](int l) { return l < lanes.count ? lanes.length[l] : 0; });
    const Index common_steps = lanes.count < kLanes ? 0 : lanes.shortest;
    Packet M[N * N], steps[kBlock * N * N], logs[kBlock * N], shift = broadcast(0);
    for (int e = 0; e < N * N; ++e) M[e] = broadcast(e % (N + 1) == 0);
    LogProduct rescalings;
    Range range;
    for (Index t = 0; t < lanes.steps; t += kBlock) {
      const int count = lanes.block_at(t);
      transitions->read(lanes, t, count, steps, N * N), scales->read(lanes, t, count, logs, N);
      for (Index s = std::max<Index>(common_steps - t, 0); s < count; ++s) {
        const auto is_active = broadcast(t + s) < lengths;
        logs[s * N] = is_active ? logs[s * N] : broadcast(0);
        for (int e = 0; e < N * N; ++e)
          steps[s * N * N + e] = is_active ? steps[s * N * N + e] : broadcast(e % (N + 1) == 0);
      }
      Packet sum = broadcast(0);
      for (int s = 0; s < count; ++s)
        sum += logs[s * N], rescalings.times(advance(M, steps + s * N * N, range));
      shift += sum;
    }
    std::copy_n(M, N * N, matrix);
    log_scale = shift - rescalings.value(), is_safe = range.is_safe();
  }

  /// M <- M P, times the power of 2 that it returns.
  static EIGEN_ALWAYS_INLINE Packet advance(Packet* M, const Packet* P, Range& range) {
    Packet next[N * N], total = broadcast(0);
    Range step_range;
    for (int i = 0; i < N; ++i)
      for (int j = 0; j < N; ++j) {
        Packet sum = M[i * N] * P[j];
        for (int k = 1; k < N; ++k) sum += M[i * N + k] * P[k * N + j];
        next[i * N + j] = sum, total += M[i * N + j];
        step_range.small(P[i * N + j]), step_range.small(sum);
      }
    const Packet scale = rescaling(total);
    for (int e = 0; e < N * N; ++e) M[e] = next[e] * scale;
    range.small(step_range.minimum());
    return scale;
  }
};

template <int N>
std::optional<double> multiply_fixed(const Chain& chain, const Vector& theta) {
  const Index rows = chain.rows(), count = (rows + kRowsPerProduct - 1) / kRowsPerProduct;
  std::vector<StepProduct<N>> products(count);
  parallel_for(count, rows * chain.transition->cost_per_row, [&](Index k) {
    const Index begin = k * rows / count;
    products[k].multiply(chain, theta, spread(begin, (k + 1) * rows / count - begin));
  });
  std::array<double, N> distribution;
  std::copy_n(Initial(chain, theta, 0).distribution(0), N, distribution.begin());
  double value = 0;
  for (const StepProduct<N>& product : products)
    for (int l = 0; l < kLanes; ++l) {
      std::array<double, N> next{};
      double total = 0;
      for (int i = 0; i < N; ++i) {
        if (!product.is_safe || (distribution[i] && !(distribution[i] > kMinSafeProbability)))
          return {};
        for (int j = 0; j < N; ++j) next[j] += distribution[i] * product.matrix[i * N + j][l];
      }
      for (const double x : next) total += x;
      for (int j = 0; j < N; ++j) distribution[j] = next[j] / total;
      value += product.log_scale[l] + std::log(total);
    }
  return std::isfinite(value) ? std::optional(value) : std::nullopt;
}

}  // namespace

std::optional<double> multiply_steps(const Chain& chain, const Vector& theta) {
  if (chain.states == 2) return multiply_fixed<2>(chain, theta);
  if (chain.states == 3) return multiply_fixed<3>(chain, theta);
  if (chain.states == 4) return multiply_fixed<4>(chain, theta);
  return {};
}

}  // namespace rootn::hmm
