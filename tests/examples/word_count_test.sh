#!/bin/bash
# word_count agrees with grep, sort and uniq on awkward trees.
#
# usage: word_count_test.sh WORD_COUNT
set -euo pipefail
export LC_ALL=C
program=$1
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT

# Root reads any file, unless it gives up the right to.
as_user=()
((EUID != 0)) || as_user=(setpriv '--bounding-set=-dac_override,-dac_read_search')

agrees_on() {
  "${as_user[@]}" "$program" "$1" >"$root/out" 2>"$root/err" || { cat "$root/err" && exit 1; }
  diff <(grep -E '^[0-9]+ [a-z]+$' "$root/out") \
    <("${as_user[@]}" grep -rahoE '[A-Za-z]+' "$1" 2>/dev/null | tr '[:upper:]' '[:lower:]' | sort |
      uniq -c | sort -k1,1nr -k2,2 | sed -nE '1,10s/^ +//p')
  grep -qx 'No object is left.' "$root/out"
}

mkdir "$root/empty"
agrees_on "$root/empty"

odd="$root/odd tree"
mkdir -p "$odd/-a/b c" "$odd/closed"
printf 'Tie tIE zebra apple' >"$odd/-a/b c/"$'new\nline \xff'
printf 'apple\0zebra\xc3\xa9x9y_z@[`{Z' >"$odd/binary"
printf 'q' >"$odd/one letter"
touch "$odd/empty"
echo secret secret secret | tee "$odd/unreadable" "$odd/closed/file" >"$root/outside"
chmod 0 "$odd/unreadable" "$odd/closed"
ln -s "$root/outside" "$odd/link"
ln -s . "$odd/loop"
mkfifo "$odd/pipe"
agrees_on "$odd"
chmod 700 "$odd/closed"
grep -q 'skipped .*/unreadable: Permission denied' "$root/err"
grep -q 'skipped .*/closed: Permission denied' "$root/err"

# More chunks than one reduce task takes, with words across their ends, and one longer than a chunk.
mkdir "$root/huge"
letters() { head -c "$1" /dev/zero | tr '\0' "$2"; }
head -c 72M <(yes "$(letters 997 a) $(letters 1999 B)") >"$root/huge/many"
letters 9M c >"$root/huge/one word"
agrees_on "$root/huge"

if "$program" "$root/missing" 2>"$root/err"; then exit 1; fi
grep -q 'missing: No such file' "$root/err"
