// A streaming ETL job over the files of a directory. Generators extract batches of lines, tasks
// transform each batch as soon as it is yielded, and the driver loads the results. One generator is
// killed midway, and the output must still equal that of a serial run.
//
// usage: streaming_etl [INPUT_DIRECTORY [OUTPUT_FILE]]

#include <tenure/tenure.h>

#include <algorithm>
#include <cctype>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace {

namespace fs = std::filesystem;

constexpr std::size_t kShardCount = 4;
constexpr std::size_t kBatchBytes = std::size_t{256} << 10;
constexpr int kMaxBufferedBatches = 4;
constexpr std::size_t kMaxPendingTransforms = 16;

using Shard = std::vector<fs::path>;

// Whole lines of one file.
struct Batch {
  fs::path file;
  std::string text;
  int attempt_number = 0;  // of the generator that read it
};

// One row of the output. Its fields are sums, so a batch that is lost or repeated changes them.
struct FileStats {
  bool operator==(const FileStats&) const = default;

  std::uint64_t line_count = 0;
  std::uint64_t word_count = 0;
  std::uint64_t byte_count = 0;
};

struct Row {
  fs::path file;
  FileStats stats;
  int attempt_number = 0;
};

using Table = std::map<fs::path, FileStats>;

// Extract. It reads no more than its consumer has room for, however large the files are.
tenure::Generator<Batch> ReadBatches(Shard files) {
  for (const fs::path& file : files) {
    std::ifstream input(file, std::ios::binary);
    if (!input) throw std::runtime_error("Cannot open " + file.string());
    Batch batch{file, ""};
    for (std::string line; std::getline(input, line);) {
      batch.text += line;
      if (!input.eof()) batch.text += '\n';
      if (batch.text.size() < kBatchBytes) continue;
      co_yield batch;
      batch.text.clear();
    }
    if (input.bad()) throw std::runtime_error("Cannot read " + file.string());
    co_yield batch;
  }
}

// ReadBatches, except that the first attempt kills its process when it reaches `crash_file`.
tenure::Generator<Batch> ReadBatchesAndCrash(Shard files, fs::path crash_file) {
  const int attempt_number = tenure::GetRuntimeContext().attempt_number;
  for (Batch batch : ReadBatches(std::move(files))) {
    if (attempt_number == 0 && batch.file == crash_file) static_cast<void>(std::raise(SIGKILL));
    batch.attempt_number = attempt_number;
    co_yield batch;
  }
}

// Transform.
Row CountBatch(const Batch& batch) {
  FileStats stats{.byte_count = batch.text.size()};
  bool is_in_word = false;
  for (const unsigned char character : batch.text) {
    const bool is_space = std::isspace(character) != 0;
    if (character == '\n') ++stats.line_count;
    if (!is_space && !is_in_word) ++stats.word_count;
    is_in_word = !is_space;
  }
  return {batch.file, stats, batch.attempt_number};
}

// Load.
void AddRow(const Row& row, Table& table) {
  FileStats& total = table[row.file];
  total.line_count += row.stats.line_count;
  total.word_count += row.stats.word_count;
  total.byte_count += row.stats.byte_count;
}

std::vector<Shard> ListShards(const fs::path& directory) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(directory)) {
    if (entry.is_regular_file()) files.push_back(entry.path());
  }
  if (files.empty()) throw std::runtime_error(directory.string() + " has no regular file");
  std::ranges::sort(files);
  std::vector<Shard> shards(kShardCount);
  for (std::size_t index = 0; index < files.size(); ++index) {
    shards[index % kShardCount].push_back(files[index]);
  }
  return shards;
}

Table RunSerially(const std::vector<Shard>& shards) {
  Table table;
  for (const Shard& shard : shards) {
    for (const Batch& batch : ReadBatches(shard)) AddRow(CountBatch(batch), table);
  }
  return table;
}

struct PipelineResult {
  Table table;
  std::size_t batch_count = 0;
  std::size_t retried_batch_count = 0;  // read by a generator's second or later attempt
};

PipelineResult RunPipeline(const std::vector<Shard>& shards) {
  const fs::path& crash_file = shards.front()[shards.front().size() / 2];
  std::vector<tenure::ObjectRefGenerator<Batch>> streams;
  for (const Shard& shard : shards) {
    streams.push_back(tenure::Task<ReadBatchesAndCrash>()
                          .MaxBuffered(kMaxBufferedBatches)
                          .Remote(shard, crash_file));
  }

  PipelineResult result;
  std::deque<tenure::ObjectRef<Row>> pending_rows;
  const auto load_oldest_row = [&] {
    const Row row = tenure::Get(pending_rows.front());
    pending_rows.pop_front();
    AddRow(row, result.table);
    ++result.batch_count;
    if (row.attempt_number != 0) ++result.retried_batch_count;
  };
  while (!streams.empty()) {
    auto [ready, pending] = tenure::Wait(std::move(streams));
    streams = std::move(pending);
    const std::optional<tenure::ObjectRef<Batch>> batch = ready.front().Next();
    if (!batch) continue;
    streams.push_back(ready.front());  // last, so that the streams take turns
    // The driver passes the ref on, and never fetches a large batch itself.
    pending_rows.push_back(tenure::Task<CountBatch>().Remote(*batch));
    if (pending_rows.size() == kMaxPendingTransforms) load_oldest_row();
  }
  while (!pending_rows.empty()) load_oldest_row();
  return result;
}

void WriteTable(const Table& table, const fs::path& output_file) {
  std::ofstream output(output_file);
  output << "lines\twords\tbytes\tfile\n";
  for (const auto& [file, stats] : table) {
    output << stats.line_count << '\t' << stats.word_count << '\t' << stats.byte_count << '\t'
           << file.string() << '\n';
  }
  output.close();
  if (!output) throw std::runtime_error("Cannot write " + output_file.string());
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 3 || (argc > 1 && argv[1][0] == '-')) {
    std::cerr << "usage: streaming_etl [INPUT_DIRECTORY [OUTPUT_FILE]]\n";
    return 2;
  }
  const auto runtime = tenure::Init(argc, argv);
  const std::vector<Shard> shards = ListShards(fs::absolute(argc > 1 ? argv[1] : "/usr/include"));
  const PipelineResult result = RunPipeline(shards);
  if (result.retried_batch_count == 0) throw std::runtime_error("No generator was retried");
  if (result.table != RunSerially(shards)) {
    throw std::runtime_error("The output differs from that of the serial run");
  }
  if (argc > 2) WriteTable(result.table, argv[2]);
  std::cout << "Loaded " << result.batch_count << " batches of " << result.table.size()
            << " files, " << result.retried_batch_count
            << " of them after a generator was killed. The output equals the serial run's.\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << argv[0] << ": " << error.what() << '\n';
  return 1;
}
