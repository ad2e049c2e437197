#include <tenure/eigen.h>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

using EigenValues = OneNode;
using Eigen::MatrixXd;

struct Layer {
  MatrixXd weights;
  Eigen::Vector3f bias;
  int index;
};

Layer EchoLayer(const Layer& layer) { return layer; }

// Whether `view` has the address of the stored elements of `ref`.
template <class View>
bool IsReadInPlace(const View& view, const ObjectRef<MatrixXd>& ref) {
  return view.data() == GetInPlace(ref).data();
}

double SumMatrices(const std::vector<SharedMatrix<MatrixXd>>& matrices) {
  double sum = 0;
  for (const SharedMatrix<MatrixXd>& matrix : matrices) sum += matrix.sum();
  return sum;
}

double SumView(const Eigen::Ref<const Eigen::VectorXd>& vector) { return vector.sum(); }

TEST_F(EigenValues, MatricesOfEveryShapeRoundTrip) {
  for (const auto& [row_count, column_count] : {std::pair(0, 0), {0, 3}, {2, 3}, {200, 300}}) {
    const Layer layer{MatrixXd::Random(row_count, column_count), {1, 2, 3}, 7};
    const Layer result = Await(Task<EchoLayer>().Remote(layer));
    ASSERT_EQ(result.weights.rows(), row_count);
    ASSERT_EQ(result.weights.cols(), column_count);
    EXPECT_TRUE(result.weights == layer.weights);
    EXPECT_TRUE(result.bias == layer.bias);
  }
  using RowMajorArray = Eigen::Array<int, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  EXPECT_EQ(Get(Put(RowMajorArray{{1, 2, 3}, {4, 5, 6}}))(1, 0), 4);
}

TEST_F(EigenValues, ViewParametersReadInPlace) {
  const ObjectRef<MatrixXd> ref = Put(MatrixXd::Ones(200, 300).eval());
  EXPECT_TRUE(Await(Task<IsReadInPlace<SharedMatrix<MatrixXd>>>().Remote(ref, ref)));
  EXPECT_TRUE(Await(Task<IsReadInPlace<Eigen::Ref<const MatrixXd>>>().Remote(ref, ref)));
  EXPECT_TRUE(Await(Task<IsReadInPlace<Eigen::Map<const MatrixXd>>>().Remote(ref, ref)));
  EXPECT_FALSE(Await(Task<IsReadInPlace<MatrixXd>>().Remote(ref, ref)));
  EXPECT_EQ(Await(Task<SumMatrices>().Remote(std::vector{ref, ref})), 2 * 200 * 300);
}

TEST_F(EigenValues, ViewParameterAcceptsAnExpression) {
  const MatrixXd matrix{{1, 2}, {3, 4}};
  EXPECT_EQ(Await(Task<SumView>().Remote(2 * matrix.row(1))), 14);
}

TEST_F(EigenValues, SharedMatrixOutlivesItsRefAndIsAssignable) {
  SharedMatrix<MatrixXd> matrix;
  EXPECT_EQ(matrix.size(), 0);
  matrix = GetInPlace(Put(MatrixXd::Ones(200, 300).eval()));
  EXPECT_EQ(GetInPlace(Put(MatrixXd::Zero(200, 300).eval())).sum(), 0);
  EXPECT_EQ(matrix.sum(), 200 * 300);
}

TEST(EigenDecoding, WrongShapeIsAnError) {
  const Array<double> elements(std::vector<double>(6));
  EXPECT_THROW(Serializer<MatrixXd>::Decode({2, 4, elements}), Error);
  EXPECT_THROW(Serializer<MatrixXd>::Decode({-2, -3, elements}), Error);
  EXPECT_THROW(Serializer<Eigen::Matrix3d>::Decode({2, 3, elements}), Error);
}

}  // namespace
}  // namespace tenure::scenarios
