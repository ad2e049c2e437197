// Counts the words of every regular file under a directory, and prints the ten most common.
// A word is a maximal run of ASCII letters, lowercased.
//
// The driver cuts the text into Arrays. A map task counts one Array and splits its counts by the
// words' hashes; reduce tasks merge each partition.

#include <fcntl.h>
#include <tenure/tenure.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr std::size_t kChunkBytes = 4 << 20;   // of text, for one map task
constexpr std::size_t kMaxPendingChunks = 16;  // submitted but not yet counted
constexpr std::size_t kPartitionCount = 4;
constexpr std::size_t kFanIn = 16;  // inputs of one reduce task
constexpr std::size_t kTopWordCount = 10;

struct WordCount {
  std::string word;
  std::uint64_t count;
};
using WordCounts = std::vector<WordCount>;

constexpr char ToLower(char c) { return static_cast<char>(c | 0x20); }
constexpr bool IsLetter(char c) { return ToLower(c) >= 'a' && ToLower(c) <= 'z'; }

// The tasks.

std::vector<WordCounts> CountWords(const tenure::Array<char>& text) {
  std::unordered_map<std::string, std::uint64_t> counts;
  std::string word;
  for (const char c : text) {
    if (IsLetter(c)) {
      word += ToLower(c);
    } else if (!word.empty()) {
      ++counts[word];
      word.clear();
    }
  }
  if (!word.empty()) ++counts[word];

  std::vector<WordCounts> parts(kPartitionCount);
  for (const auto& [key, count] : counts) {
    parts[std::hash<std::string>{}(key) % kPartitionCount].push_back({key, count});
  }
  return parts;
}

WordCounts MergeCounts(const std::vector<WordCounts>& count_lists) {
  std::unordered_map<std::string_view, std::uint64_t> counts;
  for (const WordCounts& word_counts : count_lists) {
    for (const auto& [word, count] : word_counts) counts[word] += count;
  }
  WordCounts sum;
  for (const auto& [word, count] : counts) sum.push_back({std::string(word), count});
  return sum;
}

WordCounts SelectTopWords(const std::vector<WordCounts>& count_lists) {
  const WordCounts all = MergeCounts(count_lists);
  WordCounts top(std::min(kTopWordCount, all.size()));
  std::ranges::partial_sort_copy(all, top, [](const WordCount& a, const WordCount& b) {
    return a.count != b.count ? a.count > b.count : a.word < b.word;
  });
  return top;
}

// The driver.

// Counts a stream of text of any length, in bounded memory.
class Counter {
 public:
  void Add(std::string_view text) {
    const auto gap = std::find_if_not(text.rbegin(), text.rend(), IsLetter);
    text_ += text;
    if (text_.size() < kChunkBytes || gap == text.rend()) return;
    Submit(text_.size() - static_cast<std::size_t>(gap - text.rbegin()));  // never within a word
  }

  WordCounts Finish() && {
    Submit(text_.size());
    std::vector<tenure::ObjectRef<WordCounts>> tops;
    tops.reserve(kPartitionCount);
    for (const auto& part : parts_) tops.push_back(tenure::Task<SelectTopWords>().Remote(part));
    return SelectTopWords(tenure::Get(tops));
  }

 private:
  void Submit(std::size_t size) {
    if (pending_chunks_.size() == kMaxPendingChunks)
      pending_chunks_ = tenure::Wait(pending_chunks_, 1).pending;
    const auto chunk = tenure::Put(std::span(text_.data(), size));
    text_.erase(0, size);

    const auto count_lists = tenure::Task<CountWords>().Returns(kPartitionCount).Remote(chunk);
    pending_chunks_.push_back(count_lists.front());
    for (std::size_t i = 0; i < kPartitionCount; ++i) parts_[i].push_back(count_lists[i]);
    // Like the carries of a counter, so the reduce tasks form a balanced tree.
    for (std::size_t n = ++chunk_count_; n % kFanIn == 0; n /= kFanIn) ReduceNewest();
  }

  void ReduceNewest() {
    for (auto& part : parts_) {
      const std::vector newest(part.end() - kFanIn, part.end());
      part.resize(part.size() - kFanIn);
      part.push_back(tenure::Task<MergeCounts>().Remote(newest));
    }
  }

  std::string text_;
  std::size_t chunk_count_ = 0;
  std::vector<tenure::ObjectRef<WordCounts>> pending_chunks_;
  std::vector<std::vector<tenure::ObjectRef<WordCounts>>> parts_{kPartitionCount};
};

// A file's name may hold line breaks and terminal escapes.
std::string EscapePath(const fs::path& path) {
  std::string name = path.native();
  std::ranges::replace_if(name, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return name;
}

// Feeds files to a Counter. What cannot be read is named and skipped.
struct DirectoryWalker {
  void Walk(const fs::path& directory) {
    std::vector<fs::directory_entry> entries;
    std::error_code error;
    for (fs::directory_iterator next(directory, error), end; !error && next != end;
         next.increment(error)) {
      entries.push_back(*next);
    }
    if (error) Skip(directory, error.value());
    for (const fs::directory_entry& entry : entries) {
      const fs::file_status status = entry.symlink_status(error);
      if (error) Skip(entry, error.value());
      if (fs::is_directory(status)) Walk(entry);
      if (fs::is_regular_file(status)) Read(entry);
    }
  }

  void Read(const fs::path& path) {
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0) return Skip(path, errno);
    ssize_t size = 0;
    while ((size = read(file, buffer.data(), buffer.size())) > 0) {
      counter.Add({buffer.data(), static_cast<std::size_t>(size)});
      bytes += static_cast<std::size_t>(size);
    }
    if (size < 0) Skip(path, errno);
    if (size == 0) ++files;
    close(file);
    counter.Add("\n");  // a word ends with its file
  }

  static void Skip(const fs::path& path, int error) {
    std::cerr << "word_count: skipped " << EscapePath(path) << ": "
              << std::generic_category().message(error) << '\n';
  }

  Counter counter;
  std::size_t files = 0;
  std::size_t bytes = 0;
  std::vector<char> buffer = std::vector<char>(256 << 10);
};

void CountDirectory(const fs::path& directory) {
  const auto start = Clock::now();
  DirectoryWalker walker;
  walker.Walk(directory);
  for (const auto& [word, count] : std::move(walker.counter).Finish()) {
    std::cout << count << ' ' << word << '\n';
  }
  const std::chrono::duration<double> time = Clock::now() - start;
  std::cout << std::fixed << std::setprecision(2) << "Counted " << walker.files << " files ("
            << static_cast<double>(walker.bytes) / 1e6 << " MB) in " << time.count() << " s.\n";
}

// Polls, because other processes learn of released refs asynchronously.
std::uint64_t CountLeakedObjects(std::uint64_t expected) {
  const auto deadline = Clock::now() + std::chrono::seconds(10);
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    const std::uint64_t objects = tenure::ClusterMemory().objects;
    if (objects <= expected) return 0;
    if (Clock::now() > deadline) return objects - expected;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view argument = argc > 1 ? argv[1] : "/usr/include";
  if (argc > 2 || argument == "--help" || argument == "-h") {
    (argc > 2 ? std::cerr : std::cout)
        << "usage: word_count [DIR]\nPrints the most common words under DIR (/usr/include).\n";
    return argc > 2 ? 2 : 0;
  }
  const auto runtime = tenure::Init(argc, argv);

  std::error_code error;
  if (const fs::directory_iterator probe(argument, error); error) {
    std::cerr << "word_count: cannot list " << EscapePath(argument) << ": " << error.message()
              << '\n';
    return 1;
  }
  const std::uint64_t baseline = tenure::ClusterMemory().objects;
  CountDirectory(argument);
  if (const std::uint64_t left = CountLeakedObjects(baseline); left != 0) {
    std::cerr << "word_count: " << left << " objects are left; `tenure memory` lists them\n";
    return 1;
  }
  std::cout << "No object is left." << std::endl;
  return std::cout ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "word_count: " << error.what() << '\n';
  return 1;
}
