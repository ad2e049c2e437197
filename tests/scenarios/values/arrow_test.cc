#include <arrow/array.h>
#include <arrow/builder.h>
#include <tenure/arrow.h>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

using ArrowValues = OneNode;
using Table = std::shared_ptr<arrow::Table>;

// Its columns are an int64 with nulls and a dictionary of strings.
Table MakeTable(int row_count) {
  arrow::Int64Builder numbers;
  arrow::StringDictionaryBuilder labels;
  for (int row = 0; row < row_count; ++row) {
    detail::CheckArrowStatus(row % 7 == 0 ? numbers.AppendNull() : numbers.Append(row));
    detail::CheckArrowStatus(labels.Append(std::to_string(row_count + row % 3)));
  }
  const arrow::ArrayVector columns{*numbers.Finish(), *labels.Finish()};
  const auto schema = arrow::schema(
      {arrow::field("number", columns[0]->type()), arrow::field("label", columns[1]->type())});
  return arrow::Table::Make(schema, columns);
}

Table Concatenate(const std::vector<Table>& tables) { return *arrow::ConcatenateTables(tables); }

const std::uint8_t* GetFirstColumnData(const Table& table) {
  return table->column(0)->chunk(0)->data()->buffers[1]->data();
}

TEST_F(ArrowValues, TablesCrossAsArgumentsAndResults) {
  const std::vector refs{Task<MakeTable>().Remote(10), Task<MakeTable>().Remote(100'000)};
  const Table table = Await(Task<Concatenate>().Remote(refs));
  EXPECT_TRUE(table->Equals(*Concatenate({MakeTable(10), MakeTable(100'000)})));
}

TEST_F(ArrowValues, LargeTableIsReadInPlaceAndOutlivesItsRef) {
  ObjectRef<Table> ref = Put(MakeTable(100'000));
  const Table table = Get(ref);
  EXPECT_EQ(GetFirstColumnData(table), GetFirstColumnData(Get(ref)));
  ref.Reset();
  EXPECT_EQ(Get(Put(MakeTable(100'001)))->num_rows(), 100'001);
  EXPECT_TRUE(table->Equals(*MakeTable(100'000)));
}

TEST_F(ArrowValues, EmptyNullAndSlicedValuesRoundTrip) {
  EXPECT_EQ(Get(Put(Table())), nullptr);
  const Table table = MakeTable(100);
  for (const Table& expected : {MakeTable(0), table->Slice(3, 20)}) {
    EXPECT_TRUE(Get(Put(expected))->Equals(*expected));
  }
  const std::shared_ptr<arrow::RecordBatch> batch = *table->CombineChunksToBatch();
  EXPECT_TRUE(Get(Put(batch))->Equals(*batch));
  EXPECT_EQ(Get(Put(batch->Slice(0, 0)))->num_rows(), 0);
  EXPECT_TRUE(Get(Put(table->column(1)))->Equals(table->column(1)));
  EXPECT_TRUE(Get(Put(batch->column(0)))->Equals(batch->column(0)));
}

}  // namespace
}  // namespace tenure::scenarios
