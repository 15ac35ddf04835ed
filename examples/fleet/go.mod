module github.com/weir/weir/examples/fleet

go 1.27.0

require (
	github.com/alicebob/miniredis/v2 v2.41.0
	github.com/redis/go-redis/v9 v9.24.1
	github.com/weir/weir v0.0.0-20270110042235-bfe44ead9bcf
	github.com/weir/weir/adapter/grpclimit v0.0.0-20270110042235-bfe44ead9bcf
	github.com/weir/weir/adapter/redislimit v0.0.0-20270110042235-bfe44ead9bcf
	google.golang.org/grpc v1.86.0
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/yuin/gopher-lua v1.1.2 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	golang.org/x/net v0.65.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
	golang.org/x/text v0.45.0 // indirect
	google.golang.org/genproto/googleapis/rpc v0.0.0-20261221170044-6871568f69e5 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)

replace (
	github.com/weir/weir => ../..
	github.com/weir/weir/adapter/grpclimit => ../../adapter/grpclimit
	github.com/weir/weir/adapter/redislimit => ../../adapter/redislimit
)
