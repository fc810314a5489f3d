#!/bin/sh
# Reports on a running Informatica instance. See docs/informatica.md.
usage='PwxCDCInfo.sh [INSTANCE=name] STATUS|STATS=TOPIC|STATS=LATENCY|STATS=ALL'
# shellcheck source=scripts/informatica/pwx-instance.sh
. "$(dirname "$(readlink -f "$0")")/pwx-instance.sh"

reports=
for argument; do
  word=$(upper "$argument")
  case $word in
    INSTANCE=*) ;;
    STATUS | STATS=TOPIC | STATS=LATENCY | STATS=ALL) reports="$reports ${word#*=}" ;;
    *) fail "$argument is not an argument of this script" "write $usage" ;;
  esac
done

code=0
for report in ${reports:-STATUS}; do
  if [ "$report" = STATUS ]; then publisher status; else publisher stats "$report"; fi || code=$?
done
exit "$code"
