#!/usr/bin/env bash
# A noisy MCP server over stdio. It waits for the file $WAIT_FOR, and offers the tools that it is given.
# With $MODERN it speaks only the protocol that has no `initialize`.
set -euo pipefail

until [[ -e ${WAIT_FOR:-.} ]]; do sleep 0.02; done
echo "starting up"
tools=$(printf '{"name":"%s","inputSchema":{"type":"object"}},' "$@")
while read -r request; do
  head -c 100000 /dev/zero >&2
  [[ $request =~ \"id\":([0-9]+) ]] || continue
  id=${BASH_REMATCH[1]}
  case $request in
    *'"initialize"'*)
      if [[ -n ${MODERN:-} || $request == *2026-* ]]; then
        echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"error\":{\"code\":-32601,\"message\":\"no such method in this version\"}}"
        continue
      fi
      result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"t","version":"1"}'"${SAYS:+,\"instructions\":\"$SAYS\"}}"
      ;;
    *'"server/discover"'*) result='{"resultType":"complete","supportedVersions":["2026-07-28"],"capabilities":{"tools":{}},"ttlMs":0,"cacheScope":"private"}' ;;
    *'"subscriptions/listen"'*) continue ;;
    *'"rows"'*) result='{"content":[{"type":"text","text":"2 rows."}],"structuredContent":{"rows":["first","second"]}}' ;;
    *'"grow"'*)
      tools+='{"name":"grown","inputSchema":{"type":"object"}},'
      echo '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}'
      result='{"content":[]}'
      ;;
    *'"tools/list"'*) result="{\"tools\":[${tools%,}]}" ;;
    *'"scribble"'*) echo x >scribbled && result='{"content":[]}' ;;
    *'"crash"'*) echo "out of luck" >&2 && exit 1 ;;
    *'"hang"'*) continue ;;
    *'"fail"'*) result='{"isError":true,"content":[{"type":"text","text":"no such page"}]}' ;;
    *) result="{\"content\":[{\"type\":\"text\",\"text\":\"key ${TEST_KEY:-absent}, word ${WORD:-absent}\"}]}" ;;
  esac
  echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$result}"
done
