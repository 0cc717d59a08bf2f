#include "models/empirical_bayes/compression.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/parallel.hpp"
#include "numerics/unique_row_index.hpp"
#include "simd/math.hpp"

namespace rootn::eb {
namespace {

constexpr int kDegree = 5, kMoments = (kDegree + 1) * (kDegree + 2) / 2, kGroups = 64;
using Groups = Eigen::Array<double, kGroups, 1>;

/// A width, rounded down to its two leading bits after the point.
std::int64_t width_class(double width) { return std::bit_cast<std::int64_t>(width) >> 50; }
double class_width(std::int64_t number) { return std::bit_cast<double>(number << 50); }

/// Moves weight between groups, keeping T w, until no more are left than T has independent rows.
void eliminate(Groups (&T)[kMoments], Groups& w) {
  int basic[kMoments];
  Groups nonbasic = (w > 0).cast<double>();
  const auto pivot = [&](int row, int group) {
    T[row] /= double(T[row][group]);
    for (int other = 0; other < kMoments; ++other)
      if (other != row) T[other] -= double(T[other][group]) * T[row];
    basic[row] = group;
  };
  for (int row = 0; row < kMoments; ++row) {
    int group;
    basic[row] = -1;
    if ((T[row].abs() * nonbasic).maxCoeff(&group) < 1e-10) continue;
    pivot(row, group);
    nonbasic[group] = 0;
  }
  for (int group = 0; group < kGroups; ++group) {
    if (!nonbasic[group]) continue;
    double moved = w[group];
    int leaving_row = -1;
    for (int row = 0; row < kMoments; ++row)
      if (basic[row] >= 0 && T[row][group] < -1e-12 && w[basic[row]] + moved * T[row][group] < 0)
        moved = -w[basic[row]] / T[row][group], leaving_row = row;
    for (int row = 0; row < kMoments; ++row)
      if (basic[row] >= 0) w[basic[row]] = std::max(0.0, w[basic[row]] + moved * T[row][group]);
    w[group] -= moved;
    if (leaving_row < 0) continue;
    w[basic[leaving_row]] = 0;
    pivot(leaving_row, group);
  }
}

/// Assigns the rows to groups in rotation, keeps the groups that `eliminate` leaves, and repeats.
Subset reduce_cell(const RowModes& modes, const double* weights, const Index* rows, Index count) {
  Subset kept{{rows, rows + count}, std::vector<double>(count + kGroups)};
  std::vector<double>&w = kept.weights, u(w.size()), v(w.size());
  const double origin = modes.centre[rows[0]], unit = modes.width[rows[0]];
  for (Index i = 0; i < count; ++i) {
    w[i] = weights[rows[i]];
    u[i] = (modes.centre[rows[i]] - origin) * (3 / unit);
    v[i] = (modes.width[rows[i]] - unit) * (6 / unit);
  }
  while (count > kMoments) {
    Groups T[kMoments];
    for (Groups& moment : T) moment.setZero();
    std::fill_n(&w[count], kGroups, 0.0);
    for (Index i = 0; i < count; i += simd::kLanes) {
      simd::Packet outer = simd::load(&w[i]);
      for (int a = 0, moment = 0; a <= kDegree; ++a, outer *= simd::load(&v[i])) {
        simd::Packet term = outer;
        for (int b = a; b <= kDegree; ++b, term *= simd::load(&u[i])) {
          double* sum = &T[moment++][i % kGroups];
          simd::store(sum, simd::load(sum) + term);
        }
      }
    }
    const Groups before = T[0].max(1e-300);
    Groups after = T[0];
    for (Groups& moment : T) moment /= before;
    eliminate(T, after);
    after /= before;
    Index left = 0;
    for (Index i = 0; i < count; ++i) {
      kept.rows[left] = kept.rows[i], u[left] = u[i], v[left] = v[i];
      w[left] = w[i] * after[i % kGroups];
      left += w[left] > 0;
    }
    count = left;
  }
  return {{kept.rows.begin(), kept.rows.begin() + count}, {w.begin(), w.begin() + count}};
}

}  // namespace

Cells::Cells(const RowModes& modes, Index rows) : order(rows) {
  UniqueRowIndex cells(2);
  std::vector<int> cell(rows);
  for (Index i = 0; i < rows; ++i) {
    const double step = class_width(width_class(modes.width[i])) / 2;
    const double key[] = {modes.side[i] ? step * (1 + (modes.side[i] + 2) / 64) : step,
                          std::floor(modes.centre[i] / step) * step};
    cell[i] = cells.find_or_insert(key);
  }
  const auto band = [&](int k) { return int(width_class(cells.get_key(k)[0]) / 2); };
  std::vector<int> sorted(cells.size());
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::sort(sorted, {}, [&](int k) {
    return std::tuple(band(k), cells.get_key(k)[1], cells.get_key(k)[0]);
  });

  std::vector<Index> next(cells.size());
  for (const int k : cell) ++next[k];
  starts = {0};
  for (const int k : sorted) {
    bands.push_back(band(k));
    starts.push_back(starts.back() + next[k]);
    next[k] = starts.end()[-2];
  }
  for (Index i = 0; i < rows; ++i) order[next[cell[i]]++] = i;
}

Subset compress(const RowModes& modes, const double* weights, Index rows) {
  const Cells cells(modes, rows);
  std::vector<Subset> parts(cells.bands.size());
  parallel_for(parts.size(), 200.0 * rows, [&](Index k) {
    check_interrupt();
    const Index begin = cells.starts[k];
    parts[k] = reduce_cell(modes, weights, &cells.order[begin], cells.starts[k + 1] - begin);
  });
  Subset all;
  for (const Subset& part : parts) {
    all.rows.insert(all.rows.end(), part.rows.begin(), part.rows.end());
    all.weights.insert(all.weights.end(), part.weights.begin(), part.weights.end());
  }
  return all;
}

}  // namespace rootn::eb
