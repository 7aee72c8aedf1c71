#!/usr/bin/env bash
# A language server that finds nothing in a.x, and does not say in which version of it.
export LC_ALL=C

send() { printf 'Content-Length: %d\r\n\r\n%s' "${#1}" "$1"; }

while read -r _ length && read -r _; do
  message=$(dd bs=1 count="${length%$'\r'}" 2>/dev/null)
  case $message in
  *'"initialize"'*) send '{"id": 1, "result": {"capabilities": {}}}' ;;
  *textDocument/did*)
    params='{"uri": "file://'$PWD'/a.x", "diagnostics": []}'
    send '{"method": "textDocument/publishDiagnostics", "params": '"$params"'}'
    ;;
  esac
done
