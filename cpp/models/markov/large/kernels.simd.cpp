#include "models/markov/large/kernels.hpp"

#include "simd/math.hpp"

namespace rootn::hmm::large {
namespace {

using simd::broadcast;
using simd::kLanes;
using simd::load;
using simd::Packet;
using simd::store;

/// A panel has this many packets of rows, whose sums hide the latency of a multiply-add.
constexpr int kPanelPackets = 8, kPanelRows = kPanelPackets * kLanes;
constexpr int kTileRows = 4;       // of the register tile in `add_outer_products`
constexpr int kBufferedRows = 64;  // residuals that stay in the L1 cache

/// Lanes from `count` on repeat the last value.
EIGEN_ALWAYS_INLINE Packet load_partial(const double* source, Index count) {
  if (count >= kLanes) return load(source);
  return simd::make_packet([&](int lane) { return source[std::min<Index>(lane, count - 1)]; });
}

EIGEN_ALWAYS_INLINE void store_partial(double* destination, Packet x, Index count) {
  if (count >= kLanes) return store(destination, x);
  for (int lane = 0; lane < count; ++lane) destination[lane] = x[lane];
}

template <int Width>
void add_tile(const double* A, const double* B, Index row_count, Index stride, double* sums) {
  Packet tile[kTileRows][Width];
  for (int i = 0; i < kTileRows; ++i)
    for (int k = 0; k < Width; ++k) tile[i][k] = load(sums + i * stride + k * kLanes);
  for (Index t = 0; t < row_count; ++t, A += stride, B += stride)
    for (int i = 0; i < kTileRows; ++i)
      for (int k = 0; k < Width; ++k) tile[i][k] += A[i] * load(B + k * kLanes);
  for (int i = 0; i < kTileRows; ++i)
    for (int k = 0; k < Width; ++k) store(sums + i * stride + k * kLanes, tile[i][k]);
}

/// Transposes the rows from `begin`, less `origin`: panel[d * kPanelPackets + k] gets column d of
/// packet k.
void load_panel(const RowTable& data, Index begin, Index end, const double* origin, Packet* panel) {
  for (int k = 0; k < kPanelPackets; ++k)
    for (Index d = 0; d < data.get_column_count(); d += kLanes) {
      simd::Tile tile;
      for (int lane = 0; lane < kLanes; ++lane)
        tile.packet[lane] =
            load(data.get_row(std::min(begin + k * kLanes + lane, end - 1)) + d) - load(origin + d);
      simd::transpose(tile);
      for (int i = 0; i < kLanes; ++i) panel[(d + i) * kPanelPackets + k] = tile.packet[i];
    }
}

/// For a triangular W. Two of its rows at a time share each load from half of the panel.
void add_whitened_squares(const Packet* panel, const double* W, const double* shift, Index size,
                          Packet* squares) {
  constexpr int kHalf = kPanelPackets / 2;
  for (int half = 0; half < kPanelPackets; half += kHalf)
    for (Index last = size - 1; last >= 0; last -= 2) {
      const Index rows[2] = {last, std::max<Index>(last - 1, 0)};
      Packet z[2][kHalf];
      for (int r = 0; r < 2; ++r)
        for (int k = 0; k < kHalf; ++k) z[r][k] = broadcast(shift[rows[r]]);
      for (Index i = 0; i <= last; ++i)
        for (int k = 0; k < kHalf; ++k)
          for (int r = 0; r < 2; ++r)
            z[r][k] += W[rows[r] * size + i] * panel[i * kPanelPackets + half + k];
      for (int k = 0; k < kHalf; ++k)
        squares[half + k] += z[0][k] * z[0][k] + (last ? z[1][k] * z[1][k] : Packet{});
    }
}

template <int Width>
void add_squares(const RowTable& data, const Index* rows, const double* weights, int count,
                 Index column, const double* center, ResidualSums& sums) {
  Packet first[Width] = {}, second[Width] = {};
  for (int s = 0; s < count; ++s)
    for (int k = 0; k < Width; ++k) {
      const Index d = column + k * kLanes;
      const Packet residual = load(data.get_row(rows[s]) + d) - load(center + d);
      const Packet weighted = weights[s] * residual;
      first[k] += weighted, second[k] += weighted * residual;
    }
  for (int k = 0; k < Width; ++k) {
    const Index d = column + k * kLanes;
    store(sums.first.data() + d, load(sums.first.data() + d) + first[k]);
    store(sums.second.data() + d, load(sums.second.data() + d) + second[k]);
  }
}

}  // namespace

Index get_padded_size(Index size) {
  constexpr Index kUnit = std::max(kLanes, kTileRows);
  return (size + kUnit - 1) / kUnit * kUnit;
}

void add_outer_products(const double* A, const double* B, Index row_count, Index size, Index stride,
                        bool is_lower, double* sums) {
  for (Index i = 0; i < size; i += kTileRows) {
    const Index width = is_lower ? std::min(size, i + kTileRows) : size;
    Index j = 0;
    for (; j + kLanes < width; j += 2 * kLanes)
      add_tile<2>(A + i, B + j, row_count, stride, sums + i * stride + j);
    if (j < width) add_tile<1>(A + i, B + j, row_count, stride, sums + i * stride + j);
  }
}

void evaluate_forms(const RowTable& data, Index begin, Index end,
                    const std::vector<QuadraticForm>& forms, Matrix& values) {
  const Index size = data.get_column_count();
  std::vector<Packet> panel(get_padded_size(size) * kPanelPackets);
  // W (x - center) = W (x - origin) + shift. An origin among the data prevents cancellation.
  std::vector<double> origin(get_padded_size(size)), shifts(forms.size() * size);
  std::copy_n(forms[0].center.data(), size, origin.data());
  for (Index c = 0; c < std::ssize(forms); ++c) {
    const auto& [center, whitening, offset, factor] = forms[c];
    const bool is_diagonal = whitening.cols() == 1;
    for (Index d = 0; d < size; ++d)
      for (Index i = is_diagonal ? d : 0; i <= d; ++i)
        shifts[c * size + d] += whitening(i, is_diagonal ? 0 : d) * (origin[i] - center[i]);
  }
  for (Index t = begin; t < end; t += kPanelRows) {
    load_panel(data, t, end, origin.data(), panel.data());
    for (Index c = 0; c < std::ssize(forms); ++c) {
      const QuadraticForm& form = forms[c];
      const double *const shift = &shifts[c * size], *const W = form.whitening.data();
      Packet squares[kPanelPackets] = {};
      if (form.whitening.cols() == 1) {
        for (Index d = 0; d < size; ++d)
          for (int k = 0; k < kPanelPackets; ++k) {
            const Packet z = panel[d * kPanelPackets + k] * W[d] + shift[d];
            squares[k] += z * z;
          }
      } else {
        add_whitened_squares(panel.data(), W, shift, size, squares);
      }
      double* const destination = &values(t, c);
      for (int k = 0; k < kPanelPackets; ++k)
        store_partial(destination + k * kLanes, form.offset + form.factor * squares[k],
                      end - t - k * kLanes);
    }
  }
}

void mix_components(Index begin, Index end, Matrix& components, Matrix& totals) {
  constexpr double kMinLogRatio = -230;  // keeps products of probabilities from being subnormal
  const Index group_size = components.cols() / totals.cols();
  std::vector<Packet> terms(group_size);
  for (Index j = 0; j < totals.cols(); ++j)
    for (Index t = begin; t < end; t += kLanes) {
      Packet maximum = broadcast(-kInfinity), total = {};
      for (Index m = 0; m < group_size; ++m) {
        terms[m] = load_partial(&components(t, j * group_size + m), end - t);
        maximum = simd::maximum(maximum, terms[m]);
      }
      for (Packet& term : terms)
        total += term = simd::exp(simd::maximum(term - maximum, broadcast(kMinLogRatio)));
      const Packet inverse = 1 / total;
      for (Index m = 0; m < group_size; ++m)
        store_partial(&components(t, j * group_size + m), terms[m] * inverse, end - t);
      store_partial(&totals(t, j), maximum + simd::log(total), end - t);
    }
}

void add_residuals(const RowTable& data, Index begin, Index end, const double* row_weights,
                   const Vector& center, ResidualSums& sums) {
  // The lanes beyond the last column read the next row. Their sums are never used.
  const Index size = data.get_column_count(), stride = sums.first.size();
  const bool is_full = sums.second.cols() > 1;
  std::vector<double> buffer(stride * (1 + 2 * kBufferedRows * is_full));
  double *const padded_center = buffer.data(), *const residuals = padded_center + stride;
  std::copy_n(center.data(), size, padded_center);
  for (Index t = begin; t < end;) {
    Index rows[kBufferedRows];
    double weights[kBufferedRows];
    int count = 0;
    for (; t < end && count < kBufferedRows; ++t) {
      rows[count] = t, weights[count] = row_weights[t - begin];
      count += row_weights[t - begin] > kMinRowWeight;
    }
    std::fill(weights + count, weights + kBufferedRows, 0);
    Packet weight = {};
    for (int s = 0; s < count; s += kLanes) weight += load(weights + s);
    sums.weight += simd::reduce_sum(weight);
    if (!is_full) {
      Index d = 0;
      for (; d + 3 * kLanes < size; d += 4 * kLanes)
        add_squares<4>(data, rows, weights, count, d, padded_center, sums);
      for (; d + kLanes < size; d += 2 * kLanes)
        add_squares<2>(data, rows, weights, count, d, padded_center, sums);
      if (d < size) add_squares<1>(data, rows, weights, count, d, padded_center, sums);
      continue;
    }
    double* const weighted = residuals + stride * kBufferedRows;
    for (Index d = 0; d < size; d += kLanes) {
      Packet first = load(sums.first.data() + d);
      for (int s = 0; s < count; ++s) {
        const Packet residual = load(data.get_row(rows[s]) + d) - load(padded_center + d);
        store(residuals + s * stride + d, residual);
        store(weighted + s * stride + d, weights[s] * residual);
        first += weights[s] * residual;
      }
      store(sums.first.data() + d, first);
    }
    add_outer_products(weighted, residuals, count, size, stride, true, sums.second.data());
  }
}

ResidualSums::ResidualSums(Index column_count, bool is_full)
    : first(Vector::Zero(get_padded_size(column_count))),
      second(Matrix::Zero(first.size(), is_full ? first.size() : 1)) {}

}  // namespace rootn::hmm::large
