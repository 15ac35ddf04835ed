package redislimit_test

import (
	"bytes"
	"net"
	"sync/atomic"
	"testing"
)

// A proxy forwards to a server, and can drop the replies of scripts that have run.
type proxy struct {
	address   string
	dropCount atomic.Int32 // how many more replies to drop, with their connections
}

func startProxy(t *testing.T, target string) *proxy {
	listener := listenOnLoopback(t)
	p := &proxy{address: listener.Addr().String()}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.serveConn(client, target)
		}
	}()
	return p
}

func (p *proxy) serveConn(client net.Conn, target string) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	var dropsReply atomic.Bool
	go relayBytes(server, client, func(request []byte) bool {
		if left := p.dropCount.Load(); left > 0 && bytes.Contains(request, []byte("evalsha")) && p.dropCount.CompareAndSwap(left, left-1) {
			dropsReply.Store(true)
		}
		return true
	})
	relayBytes(client, server, func([]byte) bool { return !dropsReply.Load() })
}

// relayBytes copies while shouldForward returns true, and then closes the connection.
func relayBytes(to, from net.Conn, shouldForward func([]byte) bool) {
	defer to.Close()
	buffer := make([]byte, 1<<16)
	for {
		n, err := from.Read(buffer)
		if err != nil || !shouldForward(buffer[:n]) {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
