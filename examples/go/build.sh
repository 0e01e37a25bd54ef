#!/bin/sh
# Generates the stubs and builds the example as the file OUTPUT, with no network. It needs these Debian packages:
# golang-go golang-google-grpc-dev golang-google-protobuf-dev protobuf-compiler libprotobuf-dev
# protoc-gen-go protoc-gen-go-grpc
set -eu

output=${1:?usage: build.sh OUTPUT}
example=$(cd "$(dirname "$0")" && pwd)
protos=$example/../../protos
gopath=$(mktemp -d)
trap 'rm -rf "$gopath"' EXIT

mkdir "$gopath/src"
protoc -I "$protos" --go_out="$gopath/src" --go-grpc_out="$gopath/src" "$protos"/loadplan/v1/*.proto
GO111MODULE=off GOPATH=$gopath:/usr/share/gocode go build -o "$output" "$example"/*.go
