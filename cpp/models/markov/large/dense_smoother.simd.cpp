#include "models/markov/large/dense_smoother.hpp"

#include "base/parallel.hpp"
#include "models/markov/large/kernels.hpp"
#include "simd/math.hpp"

namespace rootn::hmm::large {
namespace {

using simd::broadcast;
using simd::kLanes;
using simd::load;
using simd::Packet;
using simd::store;

/// Blocks are long beside the filter's memory, and few enough that each can have its own sums.
constexpr Index kMinBlockRows = 512, kMaxBlockCount = 128;
constexpr Index kProductRows = 64;  // of one matrix product, which stay in the L1 cache
/// A lower density, relative to the row's highest, is raised to this: 1e-100. That is negligible
/// beside kProbabilityFloor squared, and keeps products from being subnormal.
constexpr double kMinRelativeLogDensity = -230;
constexpr Index kMaxInterleavedStride = 32;
constexpr double kAgreementTolerance = 1e-13;
constexpr double kMinProduct = 1e-200;  // of densities, before its logarithm is taken

/// Whole packets, since the transposes of neighbouring blocks must not overlap.
Index choose_block_rows(Index row_count) {
  return std::max(kMinBlockRows, (row_count / kMaxBlockCount / kProductRows + 1) * kProductRows);
}

/// `Width` packets of factor A'u. Even and odd rows have separate sums, to halve the latency.
template <int Width>
EIGEN_ALWAYS_INLINE void multiply_part(const double* A, const double* u, Index size, Index stride,
                                       double factor, double* out) {
  Packet even[Width] = {}, odd[Width] = {};
  for (Index i = 0; i < size; i += 2, A += 2 * stride)
    for (int k = 0; k < Width; ++k) {
      even[k] += u[i] * load(A + k * kLanes);
      odd[k] += u[i + 1] * load(A + stride + k * kLanes);
    }
  for (int k = 0; k < Width; ++k) store(out + k * kLanes, (even[k] + odd[k]) * factor);
}

/// Writes the elementwise product, and returns its sum.
EIGEN_ALWAYS_INLINE double multiply_rows(const double* a, const double* b, Index stride,
                                         double* out) {
  Packet sum = {};
  for (Index j = 0; j < stride; j += kLanes) {
    const Packet product = load(a + j) * load(b + j);
    store(out + j, product), sum += product;
  }
  return simd::reduce_sum(sum);
}

/// Short rows are dominated by the overhead of loops, unless their length is a constant.
template <class Action>
void dispatch_stride(Index stride, const Action& action) {
  if (stride == 2 * kLanes) return action.template operator()<2 * kLanes>();
  if (stride == 3 * kLanes) return action.template operator()<3 * kLanes>();
  if (stride == 4 * kLanes) return action.template operator()<4 * kLanes>();
  action.template operator()<0>();
}

}  // namespace

DenseSmoother::DenseSmoother(const Chain& chain)
    : chain_(chain),
      stride_(get_padded_size(chain.states)),
      is_first_(chain.rows() + 1),
      densities_(get_padded_size(chain.emission->rows) * stride_),
      log_maxima_(get_padded_size(chain.emission->rows)) {
  for (const Index offset : chain.offsets) is_first_[offset] = true;
  for (Recursion* recursion : {&forward_, &backward_}) {
    recursion->direction = recursion == &forward_ ? 1 : -1;
    recursion->A.setZero(stride_ * stride_);
    recursion->initial.setZero(stride_);
    recursion->x.resize(chain.rows() * stride_);
  }
  std::fill_n(backward_.initial.data(), chain.states, 1);
}

void DenseSmoother::exponentiate(const Matrix& log_densities, Index begin, Index end) {
  const Index n = chain_.states;
  std::vector<Packet> values(stride_);
  for (Index t = begin; t < end; t += kLanes) {
    Packet maximum = broadcast(-kInfinity);
    for (Index j = 0; j < n; ++j) {
      const double* column = log_densities.data() + j * log_densities.rows();
      values[j] = t + kLanes <= end ? load(column + t) : simd::make_packet([&](int lane) {
        return column[std::min(t + lane, end - 1)];
      });
      maximum = simd::maximum(maximum, values[j]);
    }
    store(log_maxima_.data() + t, maximum);
    for (Index j = 0; j < n; ++j) {
      const Packet ratio = values[j] - maximum, floor = broadcast(kMinRelativeLogDensity);
      values[j] = simd::exp(ratio > floor ? ratio : floor);
    }
    for (Index j = 0; j < stride_; j += kLanes) {
      simd::Tile tile;
      for (int k = 0; k < kLanes; ++k) tile.packet[k] = values[j + k];
      simd::transpose(tile);
      for (int k = 0; k < kLanes; ++k)
        store(densities_.data() + (t + k) * stride_ + j, tile.packet[k]);
    }
  }
}

bool DenseSmoother::is_restart(const Recursion& recursion, Index t) const {
  return is_first_[t + (recursion.direction < 0)];
}

template <int Stride>
EIGEN_ALWAYS_INLINE void DenseSmoother::compute_row(const Recursion& recursion, Index t, double* u,
                                                    double* x) const {
  const Index previous = t - recursion.direction, n = chain_.states,
              stride = Stride ? Stride : stride_;
  const double* const A = recursion.A.data();
  const double factor =
      1 / multiply_rows(get_densities(previous), recursion.x.data() + previous * stride, stride, u);
  Index j = 0;
  for (; j + 4 * kLanes <= stride; j += 4 * kLanes)
    multiply_part<4>(A + j, u, n, stride, factor, x + j);
  const Index remainder = (stride - j) / kLanes;
  if (remainder == 3) multiply_part<3>(A + j, u, n, stride, factor, x + j);
  if (remainder == 2) multiply_part<2>(A + j, u, n, stride, factor, x + j);
  if (remainder == 1) multiply_part<1>(A + j, u, n, stride, factor, x + j);
}

template <int Stride>
void DenseSmoother::run_block(Index begin, Index end) {
  Vector workspace(2 * stride_);
  const auto advance = [&](Recursion& recursion, Index t, bool is_guess, double* u) {
    double* const x = recursion.x.data() + t * stride_;
    if (is_guess || is_restart(recursion, t))
      std::copy_n(recursion.initial.data(), stride_, x);
    else
      compute_row<Stride>(recursion, t, u, x);
  };
  // The processor overlaps the two directions, unless their matrices overflow the L1 cache
  // together.
  const Index count = end - begin, turn_rows = stride_ > kMaxInterleavedStride ? count : 1;
  for (Index first = 0; first < count; first += turn_rows) {
    for (Index s = first; s < first + turn_rows; ++s)
      advance(forward_, begin + s, s == 0, workspace.data());
    for (Index s = first; s < first + turn_rows; ++s)
      advance(backward_, end - 1 - s, s == 0, workspace.data() + stride_);
  }
}

void DenseSmoother::correct_block(Recursion& recursion, Index first, Index last) {
  Vector workspace(2 * stride_);
  double* const corrected = workspace.data() + stride_;
  for (Index t = first; t != last + recursion.direction && !is_restart(recursion, t);
       t += recursion.direction) {
    compute_row<0>(recursion, t, workspace.data(), corrected);
    double* const x = recursion.x.data() + t * stride_;
    bool has_changed = false;
    for (Index j = 0; j < chain_.states; ++j)
      has_changed |= std::abs(corrected[j] - x[j]) > kAgreementTolerance * corrected[j];
    if (!has_changed) return;
    std::copy_n(corrected, stride_, x);
  }
}

template <int Stride>
double DenseSmoother::combine_block(Index begin, Index end, double* sums, Matrix& occupancy) {
  // Row s of `filtered` is for the row before that of `ratios`, which has b beta / (p' b beta).
  const Index stride = Stride ? Stride : stride_, n = chain_.states;
  Vector buffer = Vector::Zero((2 * kProductRows + 1) * stride);
  double *const ratios = buffer.data(), *const filtered = ratios + kProductRows * stride;
  double* const initial_sums = sums + stride * stride;
  const auto compute_filtered = [&](Index t, double* row) {
    const double total =
        multiply_rows(get_densities(t), forward_.x.data() + t * stride, stride, row);
    const double factor = is_first_[t + 1] ? 0 : 1 / total;
    for (Index j = 0; j < stride; j += kLanes) store(row + j, load(row + j) * factor);
    return total;
  };
  std::fill_n(sums, block_sums_.rows(), 0);
  if (begin) compute_filtered(begin - 1, filtered);
  double value = 0, product = 1;
  for (Index first = begin; first < end; first += kProductRows) {
    const Index count = std::min(kProductRows, end - first);
    for (Index s = 0; s < count; ++s) {
      const Index t = first + s;
      double *const ratio = ratios + s * stride, *const beta = backward_.x.data() + t * stride;
      value += log_maxima_[chain_.emission->row(t)];
      product *= compute_filtered(t, filtered + (s + 1) * stride);
      if (product < kMinProduct) value += std::log(product), product = 1;
      multiply_rows(get_densities(t), beta, stride, ratio);
      const double factor = 1 / multiply_rows(ratio, forward_.x.data() + t * stride, stride, beta);
      for (Index j = 0; j < stride; j += kLanes) {
        store(ratio + j, load(ratio + j) * factor);
        store(beta + j, load(beta + j) * factor);  // now the smoothed probabilities
      }
      for (Index j = 0; is_first_[t] && j < n; ++j) initial_sums[j] += ratio[j];
    }
    add_outer_products(filtered, ratios, count, n, stride, false, sums);
    std::copy_n(filtered + count * stride, stride, filtered);
    for (Index j = 0; j < n && !chain_.emission->codes; ++j) {
      const double* source = backward_.x.data() + first * stride + j;
      double* destination = &occupancy(first, j);
      for (Index s = 0; s < count; ++s) destination[s] = source[s * stride];
    }
  }
  return value + std::log(product);
}

void DenseSmoother::compute_weights(const Matrix& log_densities, const double* probabilities,
                                    const double* initial, Weights& weights) {
  const Index n = chain_.states, row_count = chain_.rows(), table_rows = log_densities.rows();
  const Index block_rows = choose_block_rows(row_count), blocks = (row_count - 1) / block_rows + 1;
  const auto get_end = [&](Index k) { return std::min(row_count, (k + 1) * block_rows); };
  const double cost = double(row_count) * n * (n + 10);
  const bool has_codes = chain_.emission->codes;
  for (const auto [from, to] : chain_.entries)
    forward_.A[from * stride_ + to] = backward_.A[to * stride_ + from] = *probabilities++;
  std::copy_n(initial, n, forward_.initial.data());

  if (has_codes) exponentiate(log_densities, 0, table_rows);
  parallel_for(blocks, 2 * cost, [&](Index k) {
    if (!has_codes) exponentiate(log_densities, k * block_rows, get_end(k));
    dispatch_stride(stride_, [&]<int Stride>() { run_block<Stride>(k * block_rows, get_end(k)); });
  });
  for (Index k = 1; k < blocks; ++k) correct_block(forward_, k * block_rows, get_end(k) - 1);
  for (Index k = blocks - 2; k >= 0; --k) correct_block(backward_, get_end(k) - 1, k * block_rows);

  weights.emission.resize(table_rows, n);
  block_sums_.resize(stride_ * (stride_ + 1), blocks);
  std::vector<double> values(blocks);
  parallel_for(blocks, cost, [&](Index k) {
    dispatch_stride(stride_, [&]<int Stride>() {
      values[k] =
          combine_block<Stride>(k * block_rows, get_end(k), &block_sums_(0, k), weights.emission);
    });
  });
  weights.value = values[0];
  double* const sums = block_sums_.data();
  for (Index k = 1; k < blocks; ++k) {
    weights.value += values[k];
    for (Index i = 0; i < block_sums_.rows(); ++i) sums[i] += block_sums_(i, k);
  }
  weights.transition.resize(1, chain_.entries.size());
  for (Index e = 0; const auto [from, to] : chain_.entries)
    weights.transition(e++) = sums[from * stride_ + to];
  weights.initial.resize(n, 1);
  std::copy_n(sums + stride_ * stride_, n, weights.initial.data());
  if (!has_codes) return;

  std::fill_n(densities_.data(), densities_.size(), 0);  // now the sums by code
  for (Index t = 0; t < row_count; ++t) {
    double* const row = densities_.data() + chain_.emission->row(t) * stride_;
    for (Index j = 0; j < stride_; j += kLanes)
      store(row + j, load(row + j) + load(backward_.x.data() + t * stride_ + j));
  }
  for (Index j = 0; j < n; ++j)
    for (Index r = 0; r < table_rows; ++r) weights.emission(r, j) = densities_[r * stride_ + j];
}

}  // namespace rootn::hmm::large
