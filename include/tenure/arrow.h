#pragma once

// Makes a std::shared_ptr to an Arrow Table, RecordBatch, ChunkedArray or Array serializable. The
// value is an Arrow IPC stream. The reader's buffers point into it, and keep it valid.

#include <arrow/buffer.h>
#include <arrow/chunked_array.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <arrow/record_batch.h>
#include <arrow/result.h>
#include <arrow/table.h>
#include <tenure/tenure.h>

#include <cstdint>
#include <memory>
#include <utility>

namespace tenure {
namespace detail {

// An IPC stream, or empty for a null pointer.
using ArrowStream = Array<std::uint8_t>;

inline void CheckArrowStatus(const arrow::Status& status) {
  if (!status.ok()) throw Error("Cannot serialize or parse Arrow data: " + status.ToString());
}

template <class T>
T UnwrapArrowResult(arrow::Result<T> result) {
  CheckArrowStatus(result.status());
  return std::move(result).ValueUnsafe();
}

class ArrowStreamBuffer final : public arrow::Buffer {
 public:
  explicit ArrowStreamBuffer(ArrowStream stream)
      : Buffer(stream.data(), static_cast<std::int64_t>(stream.size())),
        stream_(std::move(stream)) {}

 private:
  ArrowStream stream_;
};

inline ArrowStream WriteArrowStream(const std::shared_ptr<arrow::Schema>& schema,
                                    const arrow::RecordBatchVector& batches) {
  const auto write = [&](arrow::io::OutputStream& sink) {
    arrow::ipc::IpcWriteOptions options = arrow::ipc::IpcWriteOptions::Defaults();
    options.allow_64bit = true;
    options.alignment = 64;
    const auto writer = UnwrapArrowResult(arrow::ipc::MakeStreamWriter(&sink, schema, options));
    for (const auto& batch : batches) CheckArrowStatus(writer->WriteRecordBatch(*batch));
    CheckArrowStatus(writer->Close());
  };
  arrow::io::MockOutputStream size_calculator;
  write(size_calculator);
  const std::int64_t size = size_calculator.GetExtentBytesWritten();
  ArrayBuilder<std::uint8_t> stream(size, kUninitialized);
  arrow::io::FixedSizeBufferWriter sink(
      std::make_shared<arrow::MutableBuffer>(stream.data(), size));
  write(sink);
  return std::move(stream).Seal();
}

inline std::shared_ptr<arrow::RecordBatchReader> OpenArrowStream(ArrowStream stream) {
  const auto buffer = std::make_shared<ArrowStreamBuffer>(std::move(stream));
  return UnwrapArrowResult(
      arrow::ipc::RecordBatchStreamReader::Open(std::make_shared<arrow::io::BufferReader>(buffer)));
}

inline std::shared_ptr<arrow::Schema> MakeColumnSchema(std::shared_ptr<arrow::DataType> type) {
  return arrow::schema({arrow::field("values", std::move(type))});
}

}  // namespace detail

template <>
struct Serializer<std::shared_ptr<arrow::Table>> {
  static detail::ArrowStream Encode(const std::shared_ptr<arrow::Table>& table) {
    if (table == nullptr) return {};
    detail::CheckArrowStatus(table->Validate());
    return detail::WriteArrowStream(
        table->schema(),
        detail::UnwrapArrowResult(arrow::TableBatchReader(*table).ToRecordBatches()));
  }
  static std::shared_ptr<arrow::Table> Decode(detail::ArrowStream stream) {
    if (stream.empty()) return nullptr;
    return detail::UnwrapArrowResult(detail::OpenArrowStream(std::move(stream))->ToTable());
  }
};

template <>
struct Serializer<std::shared_ptr<arrow::RecordBatch>> {
  static detail::ArrowStream Encode(const std::shared_ptr<arrow::RecordBatch>& batch) {
    if (batch == nullptr) return {};
    detail::CheckArrowStatus(batch->Validate());
    return detail::WriteArrowStream(batch->schema(), {batch});
  }
  static std::shared_ptr<arrow::RecordBatch> Decode(detail::ArrowStream stream) {
    if (stream.empty()) return nullptr;
    return detail::UnwrapArrowResult(detail::OpenArrowStream(std::move(stream))->Next());
  }
};

template <>
struct Serializer<std::shared_ptr<arrow::ChunkedArray>> {
  static std::shared_ptr<arrow::Table> Encode(const std::shared_ptr<arrow::ChunkedArray>& column) {
    if (column == nullptr) return nullptr;
    return arrow::Table::Make(detail::MakeColumnSchema(column->type()), {column});
  }
  static std::shared_ptr<arrow::ChunkedArray> Decode(const std::shared_ptr<arrow::Table>& table) {
    return table != nullptr ? table->column(0) : nullptr;
  }
};

template <>
struct Serializer<std::shared_ptr<arrow::Array>> {
  static std::shared_ptr<arrow::RecordBatch> Encode(const std::shared_ptr<arrow::Array>& array) {
    if (array == nullptr) return nullptr;
    return arrow::RecordBatch::Make(detail::MakeColumnSchema(array->type()), array->length(),
                                    {array});
  }
  static std::shared_ptr<arrow::Array> Decode(const std::shared_ptr<arrow::RecordBatch>& batch) {
    return batch != nullptr ? batch->column(0) : nullptr;
  }
};

}  // namespace tenure
