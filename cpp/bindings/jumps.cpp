#include "bindings/common.hpp"
#include "models/diffusion/jumps/convolution_contrast.hpp"
#include "models/diffusion/jumps/corrected_contrast.hpp"

namespace rootn {

void bind_jumps(py::module_ m) {
  using namespace sde;

  py::class_<SizeProgram>(m, "SizeProgram").def(py::init<Tape, bool, Vector, Vector>());
  py::class_<ConvolutionProgram>(m, "ConvolutionProgram")
      .def(py::init<Tape, Tape, std::vector<SizeProgram>>());
  py::class_<ConvolutionData>(m, "ConvolutionData")
      .def(py::init<Vector, Matrix, Eigen::VectorXi, RowMatrix, RowMatrix, Eigen::VectorXi,
                    Vector>());

  py::classh<ConvolutionContrast, Contrast>(m, "ConvolutionContrast")
      .def(py::init([](const Contrast& delegate, const ConvolutionProgram& program,
                       const ConvolutionData& data, int refinement, Vector lower, Vector upper) {
             require(program.rows.scalar_input_count == delegate.size() + data.constants.size() +
                                                            data.block_variables.cols() + 1 &&
                         program.rows.column_input_count == data.columns.cols() &&
                         data.block_radii.cols() == std::ssize(program.sizes),
                     "the tapes do not match the columns");
             return std::make_unique<ConvolutionContrast>(delegate, program, data, refinement,
                                                          std::move(lower), std::move(upper));
           }),
           py::keep_alive<1, 2>())
      .def("terms", &ConvolutionContrast::compute_terms, py::call_guard<ScopedGilRelease>());

  py::classh<CorrectedContrast, Contrast>(m, "CorrectedContrast")
      .def(py::init<const Contrast&, Vector, Matrix, Vector>(), py::keep_alive<1, 2>());
}

}  // namespace rootn
