#!/bin/bash
# Calls the OpenADR server on port 3000 as its operator. `secret` prints the key that the server must sign with.
# usage: openadr.sh secret | METHOD PATH [JSON]
set -euo pipefail
key=the-key-of-a-server-that-lives-for-one-test
[ "$1" != secret ] || { printf %s "$key" | base64 -w0; exit; }
encode() { basenc --base64url -w0 | tr -d =; }
scopes='read_all write_programs write_events write_users'
token=$(printf '{"alg":"HS256","typ":"JWT"}' | encode).$(printf '{"sub":"utility","exp":%d,"scope":"%s"}' $(($(date +%s) + 600)) "$scopes" | encode)
token=$token.$(printf %s "$token" | openssl dgst -sha256 -hmac "$key" -binary | encode)
curl --silent --show-error --fail-with-body --noproxy '*' --request "$1" --header "Authorization: Bearer $token" \
  ${3:+--json "$3"} "http://127.0.0.1:3000/$2"
