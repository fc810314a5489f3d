#!/bin/sh
# Stops an Informatica instance, or prints its schemas or its checkpoint. See docs/informatica.md.
usage='PwxCDCAdmin.sh [INSTANCE=name] SHUTDOWN|REPORT=FORMAT|REPORT=CHECKPOINT|CLEAR=FORMAT|RESET=FORMAT [TABLE=ALL|name]'
# shellcheck source=scripts/informatica/pwx-instance.sh
. "$(dirname "$(readlink -f "$0")")/pwx-instance.sh"

action='' table=ALL
for argument; do
  word=$(upper "$argument")
  case $word in
    INSTANCE=*) ;;
    TABLE=?*) table=${word#*=} ;;
    SHUTDOWN | REPORT=FORMAT | REPORT=CHECKPOINT | CLEAR=FORMAT | RESET=FORMAT)
      [ -z "$action" ] || fail "$action and $word are two commands" "give one at a time"
      action=$word
      ;;
    *) fail "$argument is not an argument of this script" "write $usage" ;;
  esac
done

case $action:$table in
  SHUTDOWN:*) publisher stop ;;
  REPORT=CHECKPOINT:*) publisher checkpoint show ;;
  REPORT=FORMAT:ALL) publisher schema ;;
  # The name is d8shop.public_orders, public_orders or orders.
  REPORT=FORMAT:*) publisher schema "/(?i)(.*\\.)?$(printf '%s' "${table#*.}" | sed 's/[][\\.+?(){}|^$]/\\&/g; s/\*/.*/g; s/_/[._]/g')/" ;;
  :*) fail "there is no command" "write $usage" ;;
  *) echo "nothing to do: a table's schema is made anew whenever the table changes" ;;
esac
