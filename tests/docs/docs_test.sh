#!/usr/bin/env bash
# Checks the manual against the product.
# usage: docs_test.sh compile_blocks|run_guide|follow_links BUILD_DIR [GUIDE]
set -euo pipefail
check=$1 build_dir=$2
cd "$(dirname "$0")/../.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
pages=(./*.md docs/*/*.md ./*/README.md)
read -ra flags <<<"${CXXFLAGS:-}"
compile=("${CXX:-g++}" -std=c++20 -Wall -Werror -Wno-unused "${flags[@]}" -Iinclude
  -isystem "$build_dir/include")

fail() {
  echo "FAILED: $1" >&2
  exit 1
}

# The pages are compiled as one file with a namespace for each, so a block may use earlier blocks.
# A block that is marked "cpp statements" goes inside a function.
compile_blocks() {
  awk '
    FNR == 1 { ++page }
    inside && /^ *```/ { inside = 0; code = code (statements ? "}" : "") (global ? "" : "}") "\n"; next }
    inside && /^#include/ { print; $0 = "" }
    inside { code = code $0 "\n" }
    /^ *```(cpp|c\+\+)/ {
      inside = 1
      statements = $2 == "statements"
      global = $2 == "global"
      if (!global) code = code "namespace page" page " {"
      if (statements) code = code "void Line" FNR "(int argc, char** argv) {"
      code = code "\n#line " FNR + 1 " \"" FILENAME "\"\n"
    }
    END { print code }' README.md docs/reference/*.md >"$scratch/blocks.cc"
  grep -q 'tenure::Init' "$scratch/blocks.cc" || fail "no block was found"
  # In a namespace, main does not return 0 by itself.
  "${compile[@]}" -fsyntax-only -Wno-return-type -isystem "$(pkg-config --variable=prefix eigen3)/include/eigen3" \
    "$scratch/blocks.cc"
}

# extract_blocks LANGUAGE PAGE
extract_blocks() {
  awk -v start='```'"$1" '/^```/ { inside = $0 == start; next } inside' "$2"
}

# run_guide PAGE: the page's C++ blocks are one program, whose output is the page's text blocks.
run_guide() {
  extract_blocks cpp "$1" >"$scratch/guide.cc"
  local libraries=(-ltenure)
  if grep -q '<gtest/gtest.h>' "$scratch/guide.cc"; then libraries+=(-lgtest); fi
  "${compile[@]}" "$scratch/guide.cc" -L"$build_dir/lib" -Wl,-rpath,"$build_dir/lib" \
    "${libraries[@]}" -o "$scratch/guide"
  TENURE_ADDRESS='' TENURE_TMPDIR=$scratch/run "$scratch/guide" >"$scratch/output"
  extract_blocks text "$1" | diff - "$scratch/output"
}

# list_anchors PAGE: its headings, as links name them.
list_anchors() {
  sed -En 's/^#+ //p' "$1" | tr '[:upper:] ' '[:lower:]-' | tr -cd '[:alnum:]_\n-'
}

follow_links() {
  local page link target broken=()
  for page in "${pages[@]}"; do
    while read -r link; do
      target=$(dirname "$page")/${link%%#*}
      [[ $link != '#'* ]] || target=$page
      if [[ ! -e $target ]] ||
        { [[ $link == *'#'* ]] && ! grep -qxF -- "${link#*#}" <(list_anchors "$target"); }; then
        broken+=("$page -> $link")
      fi
    done < <(grep -oP '\]\(\K[^): ]+(?=\))' "$page")
  done
  for page in docs/*/*.md; do
    grep -qF "]($page) |" README.md || broken+=("README.md's table lacks $page")
  done
  ((${#broken[@]} == 0)) || fail "$(printf '\n  %s' "${broken[@]}")"
}

case $check in
  compile_blocks) compile_blocks ;;
  run_guide) run_guide "$3" ;;
  follow_links) follow_links ;;
  *) fail "unknown check '$check'" ;;
esac
