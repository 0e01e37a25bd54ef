version: v2
clean: true
inputs:
  - directory: ../../protos
  - directory: protos
plugins:
  - local: protoc-gen-ts_proto
    out: src/generated
    strategy: all
    opt:
      - outputServices=grpc-js
      - outputClientImpl=false
      - outputJsonMethods=false
      - outputPartialMethods=false
      - importSuffix=.js
      - env=node
      - esModuleInterop=true
