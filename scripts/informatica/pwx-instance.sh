#!/bin/sh
# Read by the three PwxCDC scripts. Finds the program, and the instance that INSTANCE= names.

fail() {
  printf 'error: %s\n  fix: %s\n' "$1" "$2" >&2
  exit 2
}

upper() {
  printf '%s' "$1" | LC_ALL=C tr '[:lower:]' '[:upper:]'
}

publisher() {
  "$program" --config "$folder" "$@"
}

here=$(dirname "$(readlink -f "$0")")
instance=instanceA
for argument; do
  case $(upper "$argument") in INSTANCE=*) instance=${argument#*=} ;; esac
done
folder=${PWXPUB_HOME:-$(dirname "$here")}/$instance
[ -d "$folder/config" ] ||
  fail "there is no folder $folder/config" "set PWXPUB_HOME to the folder that holds the instances, and INSTANCE= to one of them"

program=${CDCPUBLISHER:-}
for candidate in "$here/cdcPublisher" cdcPublisher "$here/../../target/release/cdcPublisher" "$here/../../target/debug/cdcPublisher"; do
  [ -n "$program" ] || program=$(command -v "$candidate")
done
[ -n "$program" ] || fail "cdcPublisher was not found" "put it beside this script or on PATH, or set CDCPUBLISHER to its path"
