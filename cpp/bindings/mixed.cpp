#include "bindings/common.hpp"
#include "models/mixed/marginal_contrast.hpp"
#include "models/mixed/starts.hpp"

namespace rootn::mixed {
namespace {

using Indices = std::vector<Index>;

bool are_in_range(const Indices& indices, Index end) {
  return std::ranges::all_of(indices, [=](Index i) { return 0 <= i && i < end; });
}

bool are_offsets(const Indices& offsets, Index total) {
  return offsets.size() > 1 && offsets[0] == 0 && offsets.back() == total &&
         std::ranges::is_sorted(offsets);
}

void bind_groups(py::module_ m) {
  py::class_<Groups>(m, "Groups")
      .def("estimate_effect_scales", [](const Groups& groups, const Vector& beta) {
        require(beta.size() == groups.common_count, "beta has the wrong size");
        const ScopedGilRelease released;
        return estimate_effect_scales(groups, beta);
      });

  py::class_<ContrastGroups, Groups>(m, "ContrastGroups")
      .def(py::init([](std::vector<std::shared_ptr<const Contrast>> contrasts, Indices indices,
                       int effect_count) {
             for (const auto& contrast : contrasts)
               require(contrast && contrast->size() == std::ssize(indices) &&
                           are_in_range(indices, contrast->size()),
                       "the indices do not match a contrast");
             return new ContrastGroups(std::move(contrasts), std::move(indices), effect_count);
           }),
           py::keep_alive<1, 2>());

  py::class_<PredictorProgram>(m, "PredictorProgram")
      .def(py::init<Tape, Tape, Index, Indices, Indices>());

  py::class_<RowGroups, Groups>(m, "RowGroups")
      .def(py::init([](const PredictorProgram& program, RowMatrix rows, Indices offsets,
                       int effect_count) {
             const Index p = program.value.scalar_input_count;
             const Index term_count = program.term_parameters.size();
             require(are_offsets(offsets, rows.rows()), "the offsets do not match the rows");
             require(are_offsets(program.term_offsets, term_count) &&
                         are_in_range(program.term_parameters, p + effect_count) &&
                         rows.cols() == term_count + program.value.column_input_count -
                                            program.column_predictor_count,
                     "the program does not match the rows");
             return new RowGroups(program, std::move(rows), std::move(offsets), p, effect_count);
           }),
           py::keep_alive<1, 2>());
}

/// A method of the factor contrast, as a function of the marginal contrast's parameters.
template <class Result, class... Arguments>
auto forward_to_factor(Result (FactorContrast::*method)(const Vector&, Arguments...) const) {
  return [=](const MarginalContrast& contrast, const Vector& theta, Arguments... arguments) {
    require(theta.size() == contrast.size(), "theta has the wrong size");
    const ScopedGilRelease released;
    return (contrast.get_factor_contrast().*method)(contrast.convert_to_factor(theta),
                                                    arguments...);
  };
}

}  // namespace

void bind_module(py::module_ m) {
  bind_groups(m);
  m.attr("MAX_EFFECTS") = kMaxEffects;

  m.def("list_local_maxima", &list_local_maxima, py::call_guard<ScopedGilRelease>());
  m.def("search_separately", &search_separately, py::call_guard<ScopedGilRelease>());

  py::class_<QuadratureRules>(m, "QuadratureRules")
      .def(py::init<int, double, int, std::vector<int>, Index>());

  py::classh<MarginalContrast, Contrast>(m, "MarginalContrast")
      .def(py::init([](const Groups& groups, const QuadratureRules& rules, const Contrast& pooled,
                       const FeasibleSet& pooled_set, Indices indices, Vector counts,
                       Vector fixed_entries, Vector start) {
             const int q = groups.effect_count;
             require(0 < q && q <= kMaxEffects && rules.effect_count == q &&
                         fixed_entries.size() == get_triangle_index(q, 0) &&
                         counts.size() == groups.group_count && counts.maxCoeff() > 0 &&
                         std::ssize(indices) == groups.common_count + q &&
                         pooled.size() == std::ssize(indices) &&
                         are_in_range(indices, pooled.size()),
                     "the arguments do not match the groups");
             const Index size = start.size();
             auto contrast = std::make_unique<MarginalContrast>(
                 groups, rules, std::move(counts), PooledModel{pooled, pooled_set, indices},
                 std::move(fixed_entries), std::move(start));
             require(size == contrast->size(), "the start has the wrong size");
             return contrast;
           }),
           py::keep_alive<1, 2>(), py::keep_alive<1, 3>(), py::keep_alive<1, 4>())
      .def("compute_group_terms", forward_to_factor(&FactorContrast::compute_terms))
      .def("summarize_posteriors", forward_to_factor(&FactorContrast::summarize_posteriors))
      .def("compute_posterior_rule", forward_to_factor(&FactorContrast::compute_posterior_rule));
}

}  // namespace rootn::mixed

namespace rootn {
void bind_mixed(py::module_ m) { mixed::bind_module(m); }
}  // namespace rootn
