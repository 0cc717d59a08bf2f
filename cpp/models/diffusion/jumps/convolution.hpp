// The log-density of normal noise plus a Poisson number of jumps, for the rows of a table.
#pragma once

#include <span>

#include "formula/table.hpp"
#include "models/diffusion/jumps/size_measure.hpp"

namespace rootn::sde {

/// Rows that share their size distributions. The sums of the sizes of q states are tabulated. If
/// there are several states, the others have normal sizes, and only the last two may share noise.
struct ConvolutionBlock {
  /// Its columns are the expected jump count, the q errors and their noise's variances. With
  /// several states there follow q lower variances, which leave the covariance positive if
  /// subtracted.
  Eigen::Ref<const Matrix> rows;
  /// For several states; otherwise it has no outputs. Its last scalar is a number of jumps. It
  /// gives the log-density of that number and of the normal states, then the conditional errors of
  /// the tabulated ones and the lower triangle of their noise's covariance, by rows.
  const Tape& conditional;
  const Table& columns;                // of that tape
  Index first_row;                     // of this block in `columns`
  std::span<const SizeProgram> sizes;  // (q)
  Vector scalars;                      // of all tapes, with room for the last
  Vector radii;                        // (q)  that contain all errors but a few outliers
  int refinement;                      // multiplies the grids' widths and their resolution
};

/// NaN if some row's arguments are invalid.
Column compute_convolution(const ConvolutionBlock& block);

}  // namespace rootn::sde
