// Firth's estimate: the root of the score less I b, which may exist where the MLE does not.
#pragma once

#include "contrast/contrast.hpp"
#include "models/iid/bias_expansion.hpp"

namespace rootn {

/// The root reached from `start`, which may be NaN; else NaN. The contrast has n observations.
Vector firth(const Contrast& contrast, const FeasibleSet& feasible_set, const Expansion& expansion,
             double n, Vector start);

}  // namespace rootn
