#include "models/diffusion/numerical/grid_contrast.hpp"

#include "models/diffusion/numerical/transition_kernel.hpp"
#include "numerics/array_math.hpp"
#include "simd/math.hpp"

namespace rootn::sde {
namespace {

constexpr int kOrder = GridContrast::kOrder;

/// The first of the kOrder nodes around a fractional index, out of `size` nodes.
Index find_first_node(double position, Index size) {
  return std::clamp<Index>(Index(position) - (kOrder / 2 - 1), 0, size - kOrder);
}

/// Lagrange's weights for the nodes from `first` on.
struct InterpolationWeights {
  InterpolationWeights(double position, Index size) : first(find_first_node(position, size)) {
    constexpr double kFactors[kOrder] = {-1.0 / 120, 1.0 / 24,  -1.0 / 12,
                                         1.0 / 12,   -1.0 / 24, 1.0 / 120};
    const double t = position - first;
    double left = 1, right = 1;
    for (int k = 0; k < kOrder; ++k) values[k] = kFactors[k] * left, left *= t - k;
    for (int k = kOrder; k--;) values[k] *= right, right *= t - k;
  }

  Index first;
  double values[kOrder];
};

/// The most halvings of `step` that leave at least `min_substep`. Negative if it is shorter.
int count_squarings(double step, double min_substep) {
  constexpr double kRoundingMargin = 1 + 1e-9;
  return step > 0 ? std::ilogb(kRoundingMargin * step / min_substep) : -1;
}

}  // namespace

template <class Visit>
void GridContrast::visit_rows(Visit visit) const {
  const Index step_count = data_.tabulated_steps.size();
  const double factor = -std::pow(grid_.get_spacing(), 2) / 2;
  for (Index row = 0; row < data_.starts.size(); ++row) {
    const InterpolationWeights x(data_.starts[row], grid_.size()), y(data_.ends[row], grid_.size());
    if (step_count == 1) {
      visit(row, 0, 1.0, x, y);
      continue;
    }
    const double distance = data_.ends[row] - data_.starts[row];
    visit(row, step_count, factor * distance * distance / data_.steps[row], x, y);
    if (const double position = data_.step_positions[row]; position == Index(position)) {
      visit(row, Index(position), 1.0, x, y);
    } else {
      const InterpolationWeights h(position, step_count);
      for (int k = 0; k < kOrder; ++k) visit(row, h.first + k, h.values[k], x, y);
    }
  }
}

GridContrast::GridContrast(const Contrast& delegate, Stencil stencil, StateGrid grid, GridData data,
                           double min_substep, bool is_smooth)
    : NumericalContrast(delegate, std::move(stencil)),
      grid_(std::move(grid)),
      data_(std::move(data)),
      min_substep_(min_substep),
      is_smooth_(is_smooth),
      slices_(data_.tabulated_steps.size() + 1),
      offset_sum_(data_.offsets.sum()) {
  Vector &starts = data_.starts, &ends = data_.ends;
  std::vector<bool> continues_path(starts.size());
  for (Index row = 1; row < starts.size(); ++row)
    continues_path[row] = starts[row] == ends[row - 1];
  grid_.locate_states({ends.data(), size_t(ends.size())});
  for (Index row = 0; row < starts.size(); ++row) {
    if (continues_path[row]) {
      starts[row] = ends[row - 1];
    } else {
      grid_.locate_states({&starts[row], 1});
    }
  }
  visit_rows([&](Index, Index slice, double, const auto& x, const auto& y) {
    Index& half_width = slices_[slice].half_width;
    half_width = std::max(half_width, std::abs(x.first - y.first) + kOrder - 1);
  });

  constexpr double kCostPerEntry = 50;  // for exponentials and logarithms
  Index entry_count = 0;
  for (Index k = 0; k < std::ssize(slices_); ++k) {
    const Index width = 2 * slices_[k].half_width + 1;
    slices_[k].offset = entry_count;
    entry_count += grid_.size() * width;
    const double step = k < data_.tabulated_steps.size() ? data_.tabulated_steps[k] : 0;
    const double product_count = std::max(0, count_squarings(step, min_substep_) + 1);
    const double stored_width = std::min(width, grid_.size());
    evaluation_cost_ +=
        grid_.size() * stored_width * (kCostPerEntry + product_count * stored_width);
  }
  weights_.setZero(entry_count);
  visit_rows([&](Index, Index slice, double factor, const auto& x, const auto& y) {
    for (int k = 0; k < kOrder; ++k)
      for (int l = 0; l < kOrder; ++l)
        weights_[slices_[slice].get_index(x.first + k, y.first + l)] +=
            factor * x.values[k] * y.values[l];
  });
}

Vector GridContrast::compute_table(const Vector& theta) const {
  const TransitionKernel kernel(grid_, theta, is_smooth_);
  const Vector &z = kernel.get_coordinates(), &node_weights = kernel.get_weights();
  const double spacing = grid_.get_spacing();
  Vector table = Vector::Zero(weights_.size()), log_scale_ratios(grid_.size());
  for (Index j = 0; j < grid_.size(); ++j)
    log_scale_ratios[j] = std::log(node_weights[j] / spacing);
  const auto visit_entries = [&](const Slice& slice, auto visit) {
    for (Index i = 0; i < grid_.size(); ++i) {
      const Index end = std::min(grid_.size(), i + slice.half_width + 1);
      for (Index j = std::max<Index>(0, i - slice.half_width); j < end; ++j)
        if (const Index index = slice.get_index(i, j); weights_[index]) visit(index, i, j);
    }
  };
  const auto fill_slice = [&](const Slice& slice, auto compute_entry) {
    visit_entries(slice,
                  [&](Index index, Index i, Index j) { table[index] = compute_entry(i, j); });
  };

  fill_slice(slices_.back(), [&](Index i, Index j) {
    const double slope = (i == j ? node_weights[i] : (z[j] - z[i]) / (j - i)) / spacing;
    return slope * slope;
  });
  for (Index k = 0; k < data_.tabulated_steps.size(); ++k) {
    const Slice& slice = slices_[k];
    if (!slice.half_width) continue;
    const double step = data_.tabulated_steps[k];
    const auto compute_exponent = [&, half_precision = 0.5 / step](Index i, Index j) {
      return half_precision * (z[j] - z[i]) * (z[j] - z[i]);
    };
    const bool is_only_step = data_.tabulated_steps.size() == 1;
    // Far from the reference, a smaller diffusion needs longer substeps on the same nodes.
    const int squaring_count =
        count_squarings(step, std::max(min_substep_, kernel.get_min_substep()));
    if (squaring_count < 0) {
      fill_slice(slice, [&](Index i, Index j) {
        return kernel.approximate_log_ratio(i, j, step) + log_scale_ratios[j] -
               (is_only_step ? compute_exponent(i, j) : 0);
      });
    } else {
      const BandMatrix P = kernel.compute_probabilities(step, squaring_count, slice.half_width);
      const double factor = std::sqrt(2 * std::numbers::pi * step) / spacing;
      Column ratios = Column::Ones(grid_.size() * (2 * slice.half_width + 1));
      visit_entries(slice, [&](Index index, Index i, Index j) {
        ratios[index - slice.offset] = factor * P.get_row(i)[j];
      });
      table.segment(slice.offset, ratios.size()) = compute_log(ratios);
      if (!is_only_step)
        visit_entries(
            slice, [&](Index index, Index i, Index j) { table[index] += compute_exponent(i, j); });
    }
  }
  return table;
}

double GridContrast::compute_value(const Vector& theta) const {
  const double sum = weights_.dot(compute_table(theta));
  return std::isfinite(sum) ? offset_sum_ + sum : kNaN;  // A weight can have either sign.
}

Matrix GridContrast::interpolate_tables(const Matrix& tables) const {
  // The lanes hold different tables.
  Matrix terms = Matrix::Zero(data_.starts.size(), tables.cols());
  Matrix entries = Matrix::Zero(simd::kLanes, tables.rows());
  for (Index first = 0; first < tables.cols(); first += simd::kLanes) {
    const Index count = std::min<Index>(simd::kLanes, tables.cols() - first);
    entries.topRows(count) = tables.middleCols(first, count).transpose();
    visit_rows([&](Index row, Index slice, double factor, const auto& x, const auto& y) {
      simd::Packet sum{};
      for (int k = 0; k < kOrder; ++k) {
        const double* values = &entries(0, slices_[slice].get_index(x.first + k, y.first));
        simd::Packet row_sum{};
        for (int l = 0; l < kOrder; ++l)
          row_sum += y.values[l] * simd::load(values + l * simd::kLanes);
        sum += x.values[k] * row_sum;
      }
      for (int lane = 0; lane < count; ++lane) terms(row, first + lane) += factor * sum[lane];
    });
  }
  return terms;
}

Vector GridContrast::compute_terms(const Vector& theta) const {
  return data_.offsets + interpolate_tables(compute_table(theta));
}

Matrix GridContrast::compute_term_differences(const RowMatrix& points) const {
  Matrix differences(weights_.size(), size());
  for (Index j = 0; j < size(); ++j)
    differences.col(j) = compute_table(points.row(2 * j)) - compute_table(points.row(2 * j + 1));
  return interpolate_tables(differences);
}

}  // namespace rootn::sde
