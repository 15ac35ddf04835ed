package iolimit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/compose"
)

// NewConn returns conn with its reads limited by read and its writes by write.
// A nil limiter leaves that direction unlimited. Use conn only through the
// result from then on, and set deadlines there.
//
// A deadline, a changed deadline and Close interrupt a wait for the limiter as
// they interrupt I/O, with [os.ErrDeadlineExceeded] or [net.ErrClosed]. A Read
// that times out loses no bytes, and concurrent writes do not interleave.
//
// The result has CloseWrite if conn has, and CloseRead if conn has both. Its
// NetConn method returns conn, for setting socket options.
func NewConn(conn net.Conn, read, write weir.Limiter) (net.Conn, error) {
	if compose.IsNil(conn) {
		return nil, errors.New("iolimit: conn is nil")
	}
	if isMessageOriented(conn) {
		return nil, fmt.Errorf("iolimit: conn must be a byte stream: chunking would split the messages of this %T", conn)
	}
	limited := &limitedConn{Conn: conn, reads: newDirection(conn, "read"), writes: newDirection(conn, "write")}
	if !compose.IsNil(read) {
		limited.source = &source{meter: meter{read}, reader: conn}
	}
	if !compose.IsNil(write) {
		limited.writeMeter = &meter{write}
	}

	// Callers detect half-close by a type assertion, so the method set follows conn's.
	writeCloser, hasCloseWrite := conn.(closeWriter)
	if !hasCloseWrite {
		return limited, nil
	}
	withCloseWrite := &closeWriteConn{limited, writeCloser}
	readCloser, hasCloseRead := conn.(closeReader)
	if !hasCloseRead {
		return withCloseWrite, nil
	}
	return &halfCloseConn{withCloseWrite, readCloser}, nil
}

func isMessageOriented(conn net.Conn) bool {
	switch conn := conn.(type) {
	case *net.UDPConn, *net.IPConn:
		return true
	case *net.UnixConn:
		addr, _ := conn.LocalAddr().(*net.UnixAddr)
		return addr != nil && addr.Net != "unix"
	}
	return false
}

// A limitedConn embeds only the net.Conn interface, so that io.Copy cannot
// bypass the limit through the underlying ReadFrom or WriteTo.
type limitedConn struct {
	net.Conn
	reads, writes *direction
	source        *source // nil if reads are unlimited
	writeMeter    *meter  // nil if writes are unlimited
}

func (c *limitedConn) Read(p []byte) (int, error) {
	if c.source == nil {
		return c.Conn.Read(p)
	}
	return c.reads.runExclusive(p, c.source.read)
}

func (c *limitedConn) Write(p []byte) (int, error) {
	if c.writeMeter == nil || len(p) == 0 {
		return c.Conn.Write(p)
	}
	return c.writes.runExclusive(p, func(ctx context.Context, p []byte) (int, error) {
		return c.writeMeter.writeChunks(ctx, c.Conn, p)
	})
}

func (c *limitedConn) SetDeadline(deadline time.Time) error {
	c.reads.setDeadline(deadline)
	c.writes.setDeadline(deadline)
	return c.Conn.SetDeadline(deadline)
}

func (c *limitedConn) SetReadDeadline(deadline time.Time) error {
	c.reads.setDeadline(deadline)
	return c.Conn.SetReadDeadline(deadline)
}

func (c *limitedConn) SetWriteDeadline(deadline time.Time) error {
	c.writes.setDeadline(deadline)
	return c.Conn.SetWriteDeadline(deadline)
}

func (c *limitedConn) Close() error {
	c.reads.closeWithError(net.ErrClosed)
	c.writes.closeWithError(net.ErrClosed)
	return c.Conn.Close()
}

// NetConn returns the underlying connection.
func (c *limitedConn) NetConn() net.Conn { return c.Conn }

type (
	closeWriter interface{ CloseWrite() error }
	closeReader interface{ CloseRead() error }
)

type closeWriteConn struct {
	*limitedConn
	writeCloser closeWriter
}

func (c *closeWriteConn) CloseWrite() error {
	c.writes.closeWithError(net.ErrClosed)
	return c.writeCloser.CloseWrite()
}

type halfCloseConn struct {
	*closeWriteConn
	readCloser closeReader
}

func (c *halfCloseConn) CloseRead() error {
	c.reads.closeWithError(io.EOF)
	return c.readCloser.CloseRead()
}
