#!/bin/bash
# Compiles FILE once, and checks that it produces exactly the errors that its comments name.
#
# usage: check_compile_errors.sh FILE COMPILER [FLAG...]
set -euo pipefail
file=$1
shift
mapfile -t expected < <(sed -n 's|^ .*; *// ||p' "$file")
# clang stops at its twentieth error unless told not to, and g++ does not know that flag.
if "$1" --version | grep -q clang; then set -- "$@" -ferror-limit=0; fi
errors=$(LC_ALL=C "$@" -std=c++20 -fsyntax-only -w -x c++ "$file" 2>&1 | grep 'error: ' || true)

status=0
for message in "${expected[@]}"; do
  if ! grep -qF -- "$message" <<<"$errors"; then
    echo "no error says: $message"
    status=1
  fi
done
if [[ $(grep -c 'tenure: ' <<<"$errors") != "${#expected[@]}" ]] || grep -qv 'tenure: ' <<<"$errors"; then
  printf 'expected %d errors, all from static_asserts, but got:\n%s\n' "${#expected[@]}" "$errors"
  status=1
fi
exit $status
