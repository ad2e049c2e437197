#!/usr/bin/env bash
# Configures a project that fetches Tenure, and checks what its build would do. Nothing is compiled.
# usage: fetch_test.sh SOURCE_DIR CMAKE
set -euo pipefail
source_dir=$1 cmake=$2

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset CXXFLAGS LDFLAGS CMAKE_BUILD_TYPE

fail() {
  echo "FAILED: $1" >&2
  exit 1
}

# command_for PATTERN: the command in the file `plan` whose output ends so.
command_for() { grep -E -m1 -e "-o [^ ]*$1 " plan || fail "nothing would make $1"; }

touch main.cc
cat >CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.25)
project(app CXX)
enable_testing()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY_DEBUG ${PROJECT_BINARY_DIR}/parent)
include(FetchContent)
FetchContent_Declare(tenure GIT_REPOSITORY unused)
FetchContent_MakeAvailable(tenure)
add_executable(app main.cc)
target_link_libraries(app PRIVATE tenure::tenure)
add_executable(other main.cc)
END
"$cmake" -S . -B build -G Ninja -DFETCHCONTENT_SOURCE_DIR_TENURE="$source_dir" >/dev/null

ninja -C build -t commands app >plan
for made in lib/libtenure.so bin/tenure-raylet bin/tenure-keeper; do
  command_for "_deps/tenure-build/$made" >/dev/null
done
[[ $(command_for 'tenure_core_worker.dir/[^ ]*') == *" -O2 "* ]] || fail "the runtime is not optimised"

own_flags=' -([OWfwg]|DNDEBUG|std=c\+\+)'
[[ ! $(command_for app.dir/main.cc.o) =~ $own_flags ]] || fail "the program got ${BASH_REMATCH[0]}"
[[ $(command_for app) != *as-needed* ]] || fail "the program got our linker flags"

ninja -C build -t commands all >plan
command_for _deps/tenure-build/bin/tenure >/dev/null
[[ $(command_for other.dir/main.cc.o) != *@(-std|-I|-isystem)* ]] || fail "a bystander got flags"
if grep -E 'tenure-build/(tests|examples|benchmarks)/' plan; then fail "these are ours"; fi
if grep -E '^(CPACK_|CMAKE_INSTALL_[A-Z]*DIR|CMAKE_BUILD_TYPE:.*=.)' build/CMakeCache.txt; then
  fail "we put these in the project's cache"
fi
"$cmake" --install build --prefix prefix >/dev/null
[[ ! -e prefix ]] || fail "the project would install our files"

"$cmake" -B build -DCMAKE_BUILD_TYPE=Debug >/dev/null
ninja -C build -t commands app >plan
command_for _deps/tenure-build/bin/tenure-raylet >/dev/null
[[ $(command_for 'tenure_core_worker.dir/[^ ]*') != *" -O2 "* ]] || fail "Debug was overruled"
