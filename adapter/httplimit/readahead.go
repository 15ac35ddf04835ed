package httplimit

import (
	"bytes"
	"io"
	"net/http"
	"sync"
)

const (
	// maxReadAhead bounds the memory that a queued request's body may take.
	maxReadAhead       = 256 << 10
	readAheadChunkSize = 4 << 10
)

// canReadAhead reports whether r has an HTTP/1 body that can be read to its end
// within maxReadAhead, and without sending "100 Continue".
func canReadAhead(r *http.Request) bool {
	return r.ProtoMajor == 1 && r.ContentLength > 0 && r.ContentLength <= maxReadAhead && r.Header.Get("Expect") == ""
}

// A readAheadBody reads a request's body on another goroutine, and replays it.
type readAheadBody struct {
	body io.ReadCloser
	done chan struct{} // closed when the goroutine has stopped using body

	mu        sync.Mutex // guards the fields below
	buffer    bytes.Buffer
	err       error // from body; it follows the buffered bytes
	isStopped bool
}

func startReadAhead(body io.ReadCloser) *readAheadBody {
	b := &readAheadBody{body: body, done: make(chan struct{})}
	go b.fillBuffer()
	return b
}

func (b *readAheadBody) fillBuffer() {
	defer close(b.done)
	chunk := make([]byte, readAheadChunkSize)
	for isFinished := false; !isFinished; {
		n, err := b.body.Read(chunk)
		b.mu.Lock()
		b.buffer.Write(chunk[:n])
		b.err = err
		// Outer middleware may have replaced the body with a longer one than declared.
		isFinished = err != nil || b.isStopped || b.buffer.Len() >= maxReadAhead
		b.mu.Unlock()
	}
}

// stopReading makes the read in progress the goroutine's last.
func (b *readAheadBody) stopReading() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.isStopped = true
}

func (b *readAheadBody) Read(p []byte) (int, error) {
	n, err := b.readBuffered(p)
	if n > 0 || err != nil {
		return n, err
	}
	<-b.done
	n, err = b.readBuffered(p)
	if n > 0 || err != nil {
		return n, err
	}
	return b.body.Read(p)
}

func (b *readAheadBody) readBuffered(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.buffer.Len() > 0 {
		return b.buffer.Read(p)
	}
	return 0, b.err
}

func (b *readAheadBody) Close() error {
	<-b.done
	return b.body.Close()
}
