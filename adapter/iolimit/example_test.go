package iolimit_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/iolimit"
	"github.com/weir/weir/atomicbucket"
)

// Copy at 1 MB/s, after a first burst of 64 KiB.
func Example() {
	ctx, dst, src := context.Background(), os.Stdout, strings.NewReader("a long download\n")

	bandwidth, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerSecond(1_000_000), Burst: 64 << 10})
	if err != nil {
		log.Fatal(err)
	}
	limited, err := iolimit.NewReader(ctx, src, bandwidth)
	if err != nil {
		log.Fatal(err)
	}
	_, err = io.Copy(dst, limited)
	if err != nil {
		log.Fatal(err)
	}
	// Output: a long download
}

// Each connection is sent at most 1 MB/s, and all together 10 MB/s.
func ExampleNewListener() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	uplink, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerSecond(10_000_000), Burst: 256 << 10})
	if err != nil {
		log.Fatal(err)
	}
	limited, err := iolimit.NewListener(listener, iolimit.ListenerConfig{
		PerConnWrite: atomicbucket.Config{Rate: weir.PerSecond(1_000_000), Burst: 64 << 10},
		SharedWrite:  uplink,
	})
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Handler: http.NotFoundHandler()}
	go func() { _ = server.Serve(limited) }()

	response, err := http.Get("http://" + listener.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	response.Body.Close()
	server.Close()
	fmt.Println(response.Status)
	// Output: 404 Not Found
}
