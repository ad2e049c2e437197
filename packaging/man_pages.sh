#!/usr/bin/env bash
# Writes a man page for each service and each subcommand of `tenure`, from its --help.
# usage: man_pages.sh BIN_DIR OUT_DIR
set -euo pipefail
bin=$1 out=$2
mkdir -p "$out"

mapfile -t subcommands < <("$bin/tenure" --help | sed -En 's/^  ([a-z]+)  .*/\1/p')
((${#subcommands[@]} > 0))
pages=(tenure "${subcommands[@]/#/tenure-}" tenure-gcs tenure-raylet)
version=$("$bin/tenure" --version)

# The help is a summary, a usage line, lists under headings, and a footer. In a list, an item's
# text starts in column 31, or on the next line if the item is too long for that.
to_roff() {
  sed 's/\\/\\e/g' | awk -v page="$1" -v version="${version%%,*}" -v pages="${pages[*]}" '
    function text(line) { gsub(/-/, "\\-", line); print "\\&" line }
    NR == 1 {
      print ".TH " toupper(page) " 1 \"\" \"" version "\" \"Tenure manual\"\n.SH NAME"
      print page " \\- " $0
      next
    }
    /^Usage: / { print ".SH SYNOPSIS"; text(substr($0, 8)); next }
    /^[A-Z][a-z]+:$/ { print ".SH " toupper(substr($0, 1, length - 1)); next }
    /^   / { sub(/^ +/, ""); text($0); next }
    /^  / {
      print ".TP\n.B"
      item = substr($0, 3, 28)
      if (item !~ / $/ || NF == 2) item = substr($0, 3)
      rest = substr($0, 3 + length(item))
      sub(/ +$/, "", item)
      text(item)
      if (rest != "") text(rest)
      next
    }
    /./ { print ".SH FILES"; text($0) }
    END {
      print ".SH SEE ALSO\n.ad l\n.nh"
      count = split(pages, others)
      for (i = 1; i <= count; ++i) if (others[i] != page) print ".BR " others[i] " (1),"
      print ".I /usr/share/doc/tenure"
    }'
}

# write_page NAME COMMAND...
write_page() {
  local page=$1
  shift
  "$@" --help | to_roff "$page" | gzip -9n >"$out/$page.1.gz"
}

for program in tenure tenure-gcs tenure-raylet; do write_page "$program" "$bin/$program"; done
for name in "${subcommands[@]}"; do write_page "tenure-$name" "$bin/tenure" "$name"; done
