#include "models/mixed/node_table.hpp"

#include "simd/math.hpp"

namespace rootn::mixed {

using simd::kLanes, simd::load, simd::Packet, simd::store;

double normalize_log_weights(std::vector<double>& weights) {
  const std::size_t size = weights.size();
  const double maximum = *std::ranges::max_element(weights);
  weights.resize((size + kLanes - 1) / kLanes * kLanes, -kInfinity);
  Packet sums = simd::broadcast(0);
  for (std::size_t k = 0; k < size; k += kLanes) {
    const Packet weight = simd::exp(Packet(load(&weights[k]) - maximum));
    store(&weights[k], weight);
    sums += weight;
  }
  const double sum = simd::reduce_sum(sums), factor = 1 / sum;
  for (std::size_t k = 0; k < size; k += kLanes) store(&weights[k], load(&weights[k]) * factor);
  weights.resize(size);
  return maximum + std::log(sum);
}

void compute_moments(NodeTable& table, const double* weights, Vector& mean, Matrix& covariance) {
  const Index stride = table.get_stride();
  for (Index i = 0; i < table.get_column_count(); ++i) {
    double* const x = table[i];
    Packet sums = simd::broadcast(0);
    for (Index k = 0; k < stride; k += kLanes) sums += load(weights + k) * load(x + k);
    const double centre = mean[i] = simd::reduce_sum(sums);
    for (Index k = 0; k < stride; k += kLanes) store(x + k, load(x + k) - centre);
    for (Index j = 0; j <= i; ++j) {
      const double* const y = table[j];
      sums = simd::broadcast(0);
      for (Index k = 0; k < stride; k += kLanes)
        sums += load(weights + k) * load(x + k) * load(y + k);
      covariance(i, j) = covariance(j, i) = simd::reduce_sum(sums);
    }
  }
}

}  // namespace rootn::mixed
