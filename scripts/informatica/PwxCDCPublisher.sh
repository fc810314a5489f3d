#!/bin/sh
# Publishes an Informatica instance, in the foreground. See docs/informatica.md.
usage='PwxCDCPublisher.sh [INSTANCE=name] [RESTART=FROM_BEGINNING|FROM_END|FROM_CONFIG] [COLDSTART=Y|N]'
# shellcheck source=scripts/informatica/pwx-instance.sh
. "$(dirname "$(readlink -f "$0")")/pwx-instance.sh"

restart='' cold=N
for argument; do
  word=$(upper "$argument")
  case $word in
    INSTANCE=*) ;;
    RESTART=FROM_BEGINNING | RESTART=FROM_END | RESTART=FROM_CONFIG) restart=${word#*=} ;;
    COLDSTART=Y | COLDSTART=N) cold=${word#*=} ;;
    *) fail "$argument is not an argument of this script" "write $usage" ;;
  esac
done

token=$(cat "$folder"/config/cdc*[Ee]xchange.cfg 2>/dev/null | tr '\r' '\n' |
  grep -i '^[^#]*Extract\.restart1[[:space:]]*=' | tail -n 1 | cut -d = -f 2- | tr -d "[:space:]\"'")
[ "$cold$restart" = Y ] && [ -n "$token" ] && restart=FROM_CONFIG
case $restart in
  FROM_BEGINNING) publisher checkpoint reset --yes --from beginning || exit ;;
  FROM_END) publisher checkpoint reset --yes --from now || exit ;;
  FROM_CONFIG)
    [ -n "$token" ] || fail "RESTART=FROM_CONFIG needs Extract.restart1" "set it in cdcPublisherPowerExchange.cfg"
    publisher checkpoint reset --yes --after="$token" || exit
    ;;
  # This fails where there is no slot yet, and then the start makes one. Any other fault stops the start too.
  *) [ "$cold" = N ] || publisher checkpoint reset --yes --from slot 2>/dev/null ;;
esac

set -- "$program" start --config "$folder" --set log.file=PwxCdcPublisher.out
# Monitors look for the script's and the instance's name in the process list, and signals must reach the publisher.
# shellcheck disable=SC2016
command -v bash >/dev/null && exec bash -c 'exec -a "$0" "$@"' "PwxCDCPublisher.sh INSTANCE=$instance" "$@"
exec "$@"
