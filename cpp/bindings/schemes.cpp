#include "bindings/common.hpp"
#include "models/diffusion/numerical/grid_contrast.hpp"
#include "models/diffusion/numerical/moment_contrast.hpp"

namespace rootn {

void bind_schemes(py::module_ m) {
  using namespace sde;
  using ReleaseGil = py::call_guard<ScopedGilRelease>;

  py::class_<Stencil>(m, "Stencil").def(py::init<Vector, Flags, Matrix, Matrix>());
  py::classh<NumericalContrast, Contrast>(m, "NumericalContrast")
      .def("terms", &NumericalContrast::compute_terms, ReleaseGil());

  py::class_<MomentRows>(m, "MomentRows")
      .def(py::init([](const Tape& rates, const Tape& density, Vector constants, Matrix columns,
                       Eigen::VectorXi substep_counts, Eigen::VectorXi term_indices,
                       Vector weights) {
        require(substep_counts.size() == columns.rows() && term_indices.size() == columns.rows() &&
                    weights.size() == columns.rows() &&
                    rates.column_input_count == std::ssize(rates.row_outputs) + 1 + columns.cols(),
                "the tapes do not match the columns");
        return MomentRows{rates,
                          density,
                          std::move(constants),
                          std::move(columns),
                          std::move(substep_counts),
                          std::move(term_indices),
                          std::move(weights)};
      }))
      .def("estimate_evaluation_cost", &MomentRows::estimate_evaluation_cost)
      .def("integrate", &MomentRows::integrate, ReleaseGil());
  py::classh<MomentContrast, NumericalContrast>(m, "MomentContrast")
      .def(py::init<const Contrast&, Stencil, std::vector<MomentRows>, Index>(),
           py::keep_alive<1, 2>());

  py::class_<StateGrid>(m, "StateGrid")
      .def(py::init([](const Tape& integrands, const Tape& nodes, const Vector& theta, double lower,
                       double upper, double spacing, double margin, Index max_node_count) {
        require(lower < upper && nodes.scalar_input_count == theta.size(),
                "the range is empty, or theta does not match the tapes");
        return StateGrid({integrands, nodes}, theta, lower, upper,
                         {.spacing = spacing, .margin = margin, .max_node_count = max_node_count});
      }))
      .def_property_readonly("nodes", &StateGrid::get_nodes);

  py::classh<GridContrast, NumericalContrast>(m, "GridContrast")
      .def(py::init([](const Contrast& delegate, const Stencil& stencil, const StateGrid& grid,
                       Vector starts, Vector ends, Vector offsets, Vector tabulated_steps,
                       Vector steps, Vector step_positions, double min_substep, bool is_smooth) {
             require(grid.size() >= GridContrast::kOrder, "the grid has too few nodes");
             require(ends.size() == starts.size() && offsets.size() == starts.size() &&
                         step_positions.size() == steps.size() &&
                         (tabulated_steps.size() == 1 || steps.size() == starts.size()),
                     "a column has the wrong length");
             return std::make_unique<GridContrast>(
                 delegate, stencil, grid,
                 GridData{std::move(starts), std::move(ends), std::move(offsets),
                          std::move(tabulated_steps), std::move(steps), std::move(step_positions)},
                 min_substep, is_smooth);
           }),
           py::keep_alive<1, 2>())
      .def_property_readonly_static("ORDER", [](py::handle) { return GridContrast::kOrder; });
}

}  // namespace rootn
