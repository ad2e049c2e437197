// A server with its own main, threads, Asio loop, Protobuf messages and glog, which hands its heavy
// work to Tenure. No thread of the server ever blocks on a ref: it uses co_await and OnReady.
//
// The server replies to UDP requests on loopback with the number of primes below a limit. The main
// thread is a client, and checks the replies.

#include <glog/logging.h>
#include <google/protobuf/wrappers.pb.h>
#include <tenure/tenure.h>

#include <array>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/udp.hpp>
#include <boost/asio/post.hpp>
#include <coroutine>
#include <cstdint>
#include <exception>
#include <set>
#include <string>
#include <thread>
#include <vector>

namespace {

namespace asio = boost::asio;
using asio::ip::udp;
using Number = google::protobuf::UInt32Value;

constexpr std::uint32_t kMaxLimit = 100'000'000;

std::uint32_t CountPrimesBelow(std::uint32_t limit) {
  if (limit > kMaxLimit) throw std::out_of_range("the limit is too large");
  std::vector<bool> composite(limit);
  std::uint32_t count = 0;
  for (std::uint64_t n = 2; n < limit; ++n) {
    if (composite[n]) continue;
    ++count;
    for (std::uint64_t multiple = n * n; multiple < limit; multiple += n)
      composite[multiple] = true;
  }
  return count;
}

void Send(udp::socket& socket, const udp::endpoint& to, std::uint32_t value) {
  Number number;
  number.set_value(value);
  socket.send_to(asio::buffer(number.SerializeAsString()), to);
}

// A coroutine that starts eagerly, and is never awaited.
struct Detached {
  struct promise_type {  // NOLINT(readability-identifier-naming): the language's name
    Detached get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
};

class Server {
 public:
  explicit Server(asio::io_context& loop) : socket_(loop, {asio::ip::address_v4::loopback(), 0}) {}

  [[nodiscard]] udp::endpoint address() const { return socket_.local_endpoint(); }

  // Serves once a first task has shown that a worker is up.
  void Start() {
    tenure::OnReady(tenure::Task<CountPrimesBelow>().Remote(0),
                    [this] { asio::post(socket_.get_executor(), [this] { Receive(); }); });
  }

 private:
  void Receive() {
    socket_.async_receive_from(asio::buffer(buffer_), client_,
                               [this](auto error, std::size_t size) {
                                 if (error) return;
                                 Number limit;
                                 if (limit.ParseFromString(std::string(buffer_.data(), size)))
                                   HandleRequest(client_, limit.value());
                                 Receive();
                               });
  }

  Detached HandleRequest(udp::endpoint client, std::uint32_t limit) {
    std::uint32_t count = 0;
    try {
      count = co_await tenure::Task<CountPrimesBelow>().Remote(limit);
    } catch (const tenure::Error& error) {
      LOG(WARNING) << "Answering 0 for " << limit << ": " << error.what();
    }
    // The coroutine is now on Tenure's callback thread, and the socket belongs to the loop.
    asio::post(socket_.get_executor(), [this, client, count] { Send(socket_, client, count); });
  }

  udp::socket socket_;
  udp::endpoint client_;
  std::array<char, 64> buffer_{};
};

// Sends every request before it reads a reply.
std::set<std::uint32_t> SendRequests(const udp::endpoint& server,
                                     const std::set<std::uint32_t>& limits) {
  asio::io_context own_loop;
  udp::socket socket(own_loop, {asio::ip::address_v4::loopback(), 0});
  for (const std::uint32_t limit : limits) Send(socket, server, limit);

  std::set<std::uint32_t> replies;
  for (std::size_t i = 0; i < limits.size(); ++i) {
    std::string reply(64, '\0');
    reply.resize(socket.receive(asio::buffer(reply)));
    if (Number count; count.ParseFromString(reply)) replies.insert(count.value());
  }
  return replies;
}

}  // namespace

int main(int argc, char** argv) try {
  // Workers are this same program. They must not start a second server.
  if (tenure::IsWorker()) tenure::RunWorker();

  FLAGS_logtostderr = true;
  google::InitGoogleLogging(argv[0]);
  asio::io_context loop;
  Server server(loop);
  // After the server, so that it ends first: callbacks that are still due run as it ends.
  const auto runtime = tenure::Init(argc, argv);

  server.Start();
  const std::jthread thread([&loop](const std::stop_token& stop) {
    const std::stop_callback on_stop(stop, [&loop] { loop.stop(); });
    const auto work_guard = asio::make_work_guard(loop);
    loop.run();
  });
  LOG(INFO) << "Serving on " << server.address();

  const auto replies = SendRequests(server.address(), {100, 10'000, 1'000'000, kMaxLimit + 1});
  if (replies != std::set<std::uint32_t>{25, 1229, 78498, 0})
    throw std::logic_error("wrong answers");
  LOG(INFO) << "All " << replies.size() << " answers are right, the refusal included";
} catch (const std::exception& error) {
  LOG(ERROR) << error.what();
  return 1;
}
