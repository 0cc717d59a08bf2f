#include "models/state_space/nonlinear/grid_steps.hpp"

#include "models/diffusion/series.hpp"
#include "models/diffusion/series_sum.hpp"

namespace rootn::filtering {
namespace {

using simd::kLanes, simd::load, simd::Packet, simd::store;

constexpr int kTilePacketCount = kTileWidth / kLanes;

/// A relative density below exp of this is 0, so that no product is a slow subnormal number.
constexpr double kMinLogDensity = -370;

/// Adds source[i] times get_entries(i * kTileWidth + column) to the sums, for each i < count.
template <class GetEntries>
EIGEN_ALWAYS_INLINE void accumulate_tile(const double* source, Index count, Packet* sums,
                                         GetEntries get_entries) {
  constexpr int kChainCount = 8 / kTilePacketCount;  // independent sums hide the latency
  Packet chains[kChainCount][kTilePacketCount] = {};
  const auto add_row = [&](Index i, Packet* chain) {
    for (int k = 0; k < kTilePacketCount; ++k)
      chain[k] += source[i] * get_entries(i * kTileWidth + k * kLanes);
  };
  Index i = 0;
  for (; i + kChainCount <= count; i += kChainCount)
#pragma GCC unroll 8
    for (int c = 0; c < kChainCount; ++c) add_row(i + c, chains[c]);
  for (; i < count; ++i) add_row(i, sums);
#pragma GCC unroll 8
  for (int c = 0; c < kChainCount; ++c)
    for (int k = 0; k < kTilePacketCount; ++k) sums[k] += chains[c][k];
}

}  // namespace

double propagate(const TiledMatrix& matrix, Evaluator* density, double weight, const double* source,
                 Window active, double* target, Window& reached) {
  Packet max_density = simd::broadcast(density ? 0 : 1);
  Index first = 0;
  for (const TiledMatrix::Tile& tile : matrix.tiles) {
    if (const auto [begin, end] = tile.sources.intersect(active); begin < end) {
      Packet sums[kTilePacketCount] = {};
      if (!density) {
        const double* entries = &matrix.values[tile.locate(begin)];
        accumulate_tile(source + begin, end - begin, sums,
                        [=](Index k) { return load(entries + k); });
      }
      for (Index i = begin, count; density && i < end; i += count) {
        count = std::min(end - i, density->get_block_size() / kTileWidth);
        density->run_block(matrix.column_starts.data(), tile.locate(i), count * kTileWidth);
        const double *entries = &matrix.values[tile.locate(i)],
                     *factors = density->get_row_output(0);
        accumulate_tile(source + i, count, sums, [&](Index k) {
          const Packet factor = load(factors + k);
          max_density = factor > max_density ? factor : max_density;
          return factor * load(entries + k);
        });
      }
      for (int k = 0; k < kTilePacketCount; ++k)
        store(target + first + k * kLanes, load(target + first + k * kLanes) + weight * sums[k]);
      reached.include({first, first + kTileWidth});
    }
    first += kTileWidth;
  }
  return simd::reduce_max(max_density);
}

double apply_log_density(Evaluator& log_density, const double* const* columns, Window window,
                         double* workspace, double* values) {
  Packet maxima = simd::broadcast(-kInfinity);
  for (Index begin = window.begin, count; begin < window.end; begin += count) {
    count = std::min<Index>(window.end - begin, log_density.get_block_size());
    log_density.run_block(columns, begin, count);
    const double* output = log_density.get_row_output(0);
    for (Index k = 0; k < count; k += kLanes) {
      const Packet value = load(output + k);
      maxima = value > maxima ? value : maxima;
      store(workspace + begin + k, value);
    }
  }
  const double maximum = simd::reduce_max(maxima);
  const Packet zero{};
  for (Index j = window.begin; j < window.end; j += kLanes) {
    const Packet exponent = load(workspace + j) - maximum;
    const simd::Mask is_kept = exponent > kMinLogDensity;
    store(values + j, is_kept ? load(values + j) * simd::exp(is_kept ? exponent : zero) : zero);
  }
  return maximum;
}

Normalization normalize(double* values, Window window, double min_probability,
                        double* probabilities, double* envelope) {
  const Packet zero{};
  Packet sums{};
  for (Index j = window.begin; j < window.end; j += kLanes) sums += load(values + j);
  const double sum = simd::reduce_sum(sums), factor = 1 / sum;
  for (Index j = window.begin; j < window.end; j += kLanes) {
    const Packet scaled = load(values + j) * factor, previous = load(envelope + j);
    store(probabilities + j, scaled > min_probability ? scaled : zero);
    store(envelope + j, scaled > previous ? scaled : previous);
    store(values + j, zero);
  }
  while (window.begin < window.end && !probabilities[window.begin]) ++window.begin;
  while (window.begin < window.end && !probabilities[window.end - 1]) --window.end;
  double alternating_sum = 0;
  for (int lane = 0; lane < kLanes; lane += 2) alternating_sum += sums[lane] - sums[lane + 1];
  return {sum, alternating_sum * factor, window};
}

void add_log_bessel(const double* orders, const double* log_arguments, Index size, double* values) {
  for (Index k = 0; k < size; k += kLanes) {
    const Packet arguments[] = {load(orders + k), load(log_arguments + k)};
    Packet result;
    sde::kLogBessel.apply(arguments, false, &result);
    store(values + k, load(values + k) + result);
  }
}

}  // namespace rootn::filtering
