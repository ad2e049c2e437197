#!/usr/bin/env bash
# Installs a build, moves the prefix, and builds and runs the README's program against it, with
# CMake and with pkg-config.
# usage: package_test.sh SOURCE_DIR BUILD_DIR CMAKE
set -euo pipefail
source_dir=$1 build_dir=$2 cmake=$3

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export TENURE_TMPDIR=$scratch/run
unset TENURE_ADDRESS LD_LIBRARY_PATH

fail() {
  echo "FAILED: $1" >&2
  exit 1
}

# readme_block LANGUAGE: the README's first code block in that language.
readme_block() {
  awk -v start='```'"$1" 'inside && /^```/ { exit } inside; $0 == start { inside = 1 }' \
    "$source_dir/README.md"
}

"$cmake" --install "$build_dir" --prefix "$scratch/first" >/dev/null
prefix="$scratch/moved prefix"
mv first "$prefix"

if grep -rIlF -e "$source_dir" -e "$build_dir" -e "$scratch" "$prefix"; then
  fail "these installed files name a path that may not last"
fi
[[ -s $prefix/include/tenure/third_party/pfr/LICENSE_1_0.txt ]] || fail "Boost's notice is missing"
for program in "$prefix"/bin/*; do
  [[ $(ldd "$program") != *@("not found"|"$build_dir")* ]] || fail "$program lacks a library"
done

mkdir app
readme_block cpp >app/main.cc
{
  echo 'cmake_minimum_required(VERSION 3.16)'
  echo 'project(app CXX)'
  echo 'add_executable(app main.cc)'
  readme_block cmake
} >app/CMakeLists.txt
"$cmake" -S app -B app/build -G Ninja -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
"$cmake" --build app/build
app/build/app || fail "the program built with CMake ended with status $?"

# pkg-config quotes the space in the prefix for a shell to read.
eval "flags=($(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs tenure) $CXXFLAGS)"
# shellcheck disable=SC2154
"$CXX" -std=c++20 -Wall -Wextra -Werror -MD -MF headers.txt app/main.cc "${flags[@]}" -o by_pkgconfig
./by_pkgconfig || fail "the program built with pkg-config ended with status $?"
if grep -E '/(boost|absl|google|glog|grpc|grpcpp)/' headers.txt; then
  fail "the public headers need these"
fi

if nm -DC --defined-only "$prefix/lib/libtenure.so" | grep -E ' (absl|boost|google|grpc)::'; then
  fail "the library exports its dependencies' symbols"
fi
