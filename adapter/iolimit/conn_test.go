package iolimit_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/iolimit"
	"github.com/weir/weir/atomicbucket"
)

type halfCloser interface {
	CloseRead() error
	CloseWrite() error
}

// dialLoopback returns the two ends of a TCP connection.
func dialLoopback(t *testing.T) (client, server net.Conn) {
	listener := mustSucceed(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	client = mustSucceed(net.Dial("tcp", listener.Addr().String()))
	server = mustSucceed(listener.Accept())
	t.Cleanup(func() {
		client.Close()
		server.Close()
	})
	return client, server
}

func TestConnPassesNettest(t *testing.T) {
	for name, newLimiter := range map[string]func() weir.Limiter{
		"unlimited": func() weir.Limiter { return nil },
		"limited":   func() weir.Limiter { return newBucket(8<<20, 16<<10) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nettest.TestConn(t, func() (client, server net.Conn, closeBoth func(), err error) {
				client, server = dialLoopback(t)
				client = mustSucceed(iolimit.NewConn(client, newLimiter(), newLimiter()))
				server = mustSucceed(iolimit.NewConn(server, newLimiter(), newLimiter()))
				return client, server, func() {
					client.Close()
					server.Close()
				}, nil
			})
		})
	}
}

// A readyConn never blocks, so a call on its wrapper can only wait for the limiter.
type readyConn struct{ net.Conn }

func (readyConn) Read(p []byte) (int, error)  { return len(p), nil }
func (readyConn) Write(p []byte) (int, error) { return len(p), nil }
func (readyConn) CloseRead() error            { return nil }
func (readyConn) CloseWrite() error           { return nil }

// A blockedConn is one direction of a connection whose next byte is admitted in a minute.
type blockedConn struct {
	net.Conn
	transfer       streamFunc
	setDeadline    func(time.Time) error
	closeDirection func() error
	halfCloseError error
}

func forEachBlockedDirection(t *testing.T, test func(t *testing.T, conn blockedConn)) {
	for _, direction := range []string{"Read", "Write"} {
		t.Run(direction, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				limiter := mustSucceed(atomicbucket.New(atomicbucket.Config{Rate: weir.PerMinute(1)}))
				require.True(t, limiter.Allow())
				pipe, _ := net.Pipe()
				conn := mustSucceed(iolimit.NewConn(readyConn{pipe}, limiter, limiter))
				defer conn.Close()
				if direction == "Read" {
					test(t, blockedConn{conn, conn.Read, conn.SetReadDeadline, conn.(halfCloser).CloseRead, io.EOF})
				} else {
					test(t, blockedConn{conn, conn.Write, conn.SetWriteDeadline, conn.(halfCloser).CloseWrite, net.ErrClosed})
				}
			})
		})
	}
}

// assertOutcome transfers one byte, and checks the error and the duration.
func (c blockedConn) assertOutcome(t *testing.T, expectedErr error, expectedDuration time.Duration) {
	t.Helper()
	start := time.Now()
	n, err := c.transfer(make([]byte, 1))
	assert.Equal(t, expectedDuration, time.Since(start))
	assert.Equal(t, expectedErr == nil, n == 1)
	assert.Equal(t, errors.Is(expectedErr, os.ErrDeadlineExceeded), os.IsTimeout(err))
	assert.ErrorIs(t, err, expectedErr)
}

func TestConnDeadlineInterruptsWaitAndConsumesNothing(t *testing.T) {
	forEachBlockedDirection(t, func(t *testing.T, conn blockedConn) {
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Second)))
		conn.assertOutcome(t, os.ErrDeadlineExceeded, time.Second)
		conn.assertOutcome(t, os.ErrDeadlineExceeded, 0)
		require.NoError(t, conn.setDeadline(time.Time{}))
		conn.assertOutcome(t, nil, 59*time.Second)
	})
}

func TestConnWaitFollowsChangedDeadline(t *testing.T) {
	forEachBlockedDirection(t, func(t *testing.T, conn blockedConn) {
		for _, c := range []struct {
			timeoutAfterChange time.Duration
			expectedErr        error
			expectedDuration   time.Duration
		}{
			{-time.Hour, os.ErrDeadlineExceeded, time.Second},
			{time.Second, os.ErrDeadlineExceeded, 2 * time.Second},
			{9 * time.Second, os.ErrDeadlineExceeded, 10 * time.Second},
			{time.Hour, nil, 47 * time.Second},
		} {
			require.NoError(t, conn.setDeadline(time.Now().Add(5*time.Second)))
			time.AfterFunc(time.Second, func() { assert.NoError(t, conn.setDeadline(time.Now().Add(c.timeoutAfterChange))) })
			conn.assertOutcome(t, c.expectedErr, c.expectedDuration)
		}
	})
}

// An idleConn's Read returns after an hour, like one that is still blocked
// because its deadline was extended before it could observe the expiry.
type idleConn struct{ readyConn }

func (idleConn) Read(p []byte) (int, error) {
	time.Sleep(time.Hour)
	return copy(p, "data"), nil
}

func TestConnIgnoresDeadlineThatWasCleared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pipe, _ := net.Pipe()
		conn := mustSucceed(iolimit.NewConn(idleConn{readyConn{pipe}}, newBucket(10, 10), nil))
		require.NoError(t, conn.SetReadDeadline(time.Now().Add(time.Second)))
		time.AfterFunc(2*time.Second, func() { assert.NoError(t, conn.SetReadDeadline(time.Time{})) })
		buffer := make([]byte, 10)
		n, err := conn.Read(buffer)
		require.NoError(t, err)
		assert.Equal(t, "data", string(buffer[:n]))
	})
}

func TestConnCloseInterruptsEveryWait(t *testing.T) {
	forEachBlockedDirection(t, func(t *testing.T, conn blockedConn) {
		time.AfterFunc(time.Second, func() { conn.Close() })
		var wg sync.WaitGroup
		for range 3 {
			wg.Go(func() { conn.assertOutcome(t, net.ErrClosed, time.Second) })
		}
		wg.Wait()
		require.Error(t, conn.setDeadline(time.Time{}))
		conn.assertOutcome(t, net.ErrClosed, 0)
	})
}

func TestConnHalfCloseInterruptsWait(t *testing.T) {
	forEachBlockedDirection(t, func(t *testing.T, conn blockedConn) {
		time.AfterFunc(time.Second, func() { assert.NoError(t, conn.closeDirection()) })
		conn.assertOutcome(t, conn.halfCloseError, time.Second)
	})
}

func TestConnTimeoutsLoseNoBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		data := makeRandomBytes(5000)
		go func() {
			mustSucceed(far.Write(data))
			far.Close()
		}()
		conn, start := mustSucceed(iolimit.NewConn(near, newBucket(1000, 100), nil)), time.Now()
		defer conn.Close()
		var received bytes.Buffer
		timeoutCount := 0
		for received.Len() < len(data) {
			_ = conn.SetReadDeadline(time.Now().Add(7 * time.Millisecond)) // a pipe fails this once its peer has closed
			_, err := received.ReadFrom(conn)
			if err != nil {
				require.ErrorIs(t, err, os.ErrDeadlineExceeded)
				timeoutCount++
			}
			require.LessOrEqual(t, received.Len(), 100+int(time.Since(start).Milliseconds()))
		}
		assert.Equal(t, data, received.Bytes())
		assert.Greater(t, timeoutCount, 500)
		assert.Less(t, time.Since(start), 5*time.Second)
	})
}

func TestConnConcurrentWritesDoNotInterleave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		conn := mustSucceed(iolimit.NewConn(near, nil, newBucket(1000, 10)))
		for value := range byte(4) {
			go func() { mustSucceed(conn.Write(bytes.Repeat([]byte{value}, 100))) }()
		}
		for range 4 {
			message := make([]byte, 100)
			mustSucceed(io.ReadFull(far, message))
			assert.Equal(t, bytes.Repeat(message[:1], 100), message)
		}
	})
}

func TestConnHalfCloseOverTCP(t *testing.T) {
	client, server := dialLoopback(t)
	limiter := mustSucceed(atomicbucket.New(atomicbucket.Config{Rate: weir.Every(time.Hour), Burst: 100}))
	client = mustSucceed(iolimit.NewConn(client, limiter, limiter))
	mustSucceed(io.Copy(client, bytes.NewBufferString("request")))
	require.NoError(t, client.(halfCloser).CloseWrite())
	assert.Equal(t, "request", string(mustSucceed(io.ReadAll(server))))

	mustSucceed(io.WriteString(server, "response"))
	require.NoError(t, server.Close())
	var response bytes.Buffer
	mustSucceed(io.Copy(&response, client))
	assert.Equal(t, "response", response.String())
	assert.Equal(t, 100-len("request")-len("response"), limiter.Peek(0).Remaining)
}

func TestConnMethodSetFollowsUnderlyingConn(t *testing.T) {
	pipe, _ := net.Pipe()
	tcp, _ := dialLoopback(t)
	for _, underlying := range []net.Conn{pipe, tls.Client(pipe, &tls.Config{}), tcp} {
		conn := mustSucceed(iolimit.NewConn(underlying, (*atomicbucket.Bucket)(nil), nil))
		assert.Equal(t, hasMethods[halfCloser](underlying), hasMethods[halfCloser](conn))
		assert.Equal(t, hasMethods[interface{ CloseWrite() error }](underlying), hasMethods[interface{ CloseWrite() error }](conn))
		assert.False(t, hasMethods[io.ReaderFrom](conn))
		assert.Same(t, underlying, conn.(interface{ NetConn() net.Conn }).NetConn())
	}
}

func hasMethods[Interface any](conn net.Conn) bool {
	_, ok := conn.(Interface)
	return ok
}

func TestNewConnRejectsInvalidConn(t *testing.T) {
	_, err := iolimit.NewConn(nil, nil, nil)
	require.ErrorContains(t, err, "conn is nil")

	udp := mustSucceed(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer udp.Close()
	_, err = iolimit.NewConn(udp, newBucket(1, 1), nil)
	require.ErrorContains(t, err, "must be a byte stream")
}
